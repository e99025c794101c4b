"""Branch and prune on the inputs, under the many separate constraints that a tight case implies."""

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.campaigns import HINTS, Campaign, Hints
from boxrl.prove.clipping import clip
from boxrl.prove.enclosure import Enclosure, Planes
from boxrl.prove.frontier import Batch, Round, length, select
from boxrl.prove.goal import Goal
from boxrl.prove.links import ELEMENT_COST, MULTIPLY_COST
from boxrl.prove.milp.presolve import as_planes, squeezed_neurons
from boxrl.prove.root import by_intervals
from boxrl.spec.cases import Cases

FEWEST_CONSTRAINTS = 8
MOST_CASES = 16
MOST_COEFFICIENTS = 1 << 22  # of one case's constraints
MOST_PASSES = 30
# Only a constraint that takes this share off some input is applied, so that passes do not creep.
PROGRESS = 0.1
THINNEST = 2.0**-12  # of an input's whole range; a narrower one is not split


def propagation_campaign(
    root: Enclosure, cases: Cases, deadline: Deadline, box: int, open_cases: Array
) -> PropagationCampaign | None:
    """A campaign if every open case squeezes many of the bent neurons. It is then the one to try first."""
    if len(open_cases) > MOST_CASES:
        return None
    goal, layers = Goal(cases, np.array([box]), root), root.circuit.layers
    bent = sum(int(layer.bent(root.lower[k], root.upper[k]).sum()) for k, layer in layers.items())
    constraints = {}
    for case in open_cases.tolist():
        squeezed = squeezed_neurons(goal, np.unique(cases.members[case]))
        count = sum(len(neurons) for neurons, _ in squeezed.values())
        if count < max(FEWEST_CONSTRAINTS, bent / 8) or count * root.centre.shape[1] > MOST_COEFFICIENTS:
            return None
        constraints[case] = _Constraints(as_planes(root, squeezed), root.radius[0])
    return PropagationCampaign(root, cases, deadline, box, constraints)


class _Constraints:
    """Planes that are at most zero at every counterexample. Only `clip` narrows; the rest just chooses."""

    def __init__(self, planes: Planes, whole_radius: Array) -> None:
        self._planes, self._whole_radius = planes, whole_radius
        self._slopes = np.ascontiguousarray(planes.slopes.T)
        self._constants = planes.constants.astype(planes.slopes.dtype)
        self._sizes, self._squares = np.abs(self._slopes), self._slopes**2
        self._scales = (self._sizes * whole_radius[:, None]).max(axis=0) + 1e-30
        self.cost = MULTIPLY_COST * 3 * self._slopes.size + ELEMENT_COST * 10 * len(self._constants)

    def _view(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Each plane's value at each box's centre, and the boxes' radii."""
        centre, radius = (
            a.astype(self._slopes.dtype) for a in (0.5 * lower + 0.5 * upper, 0.5 * upper - 0.5 * lower)
        )
        return centre @ self._slopes + self._constants, radius

    def prune(self, lower: Array, upper: Array) -> float:
        """Narrow boxes in place, leaving empty ones crossed. Returns the work."""
        active, work = np.flatnonzero(~(lower > upper).any(axis=1)), 0.0
        for _ in range(MOST_PASSES):
            at_centre, radius = self._view(lower[active], upper[active])
            reach = radius @ self._sizes
            room = reach - at_centre
            # No input swings a plane by more than the root of the sum of squares.
            owners, planes = np.nonzero(room < 2 * (1 - PROGRESS) * np.sqrt(radius**2 @ self._squares))
            swings = (
                np.abs(self._planes.slopes[planes])
                * (radius * (radius > THINNEST * self._whole_radius))[owners]
            )
            bites = room[owners, planes] < 2 * (1 - PROGRESS) * swings.max(axis=1, initial=0)
            work += 150 + len(active) * self.cost + ELEMENT_COST * swings.size * 5
            owners, planes = active[owners[bites]], planes[bites]
            if not len(owners):
                break
            low, high = clip(lower[owners], upper[owners], Planes(*(a[planes, None] for a in self._planes)))
            active, starts = np.unique(owners, return_index=True)
            lower[active], upper[active] = np.maximum.reduceat(low, starts), np.minimum.reduceat(high, starts)
            active = active[~(lower[active] > upper[active]).any(axis=1)]
            work += ELEMENT_COST * low.size * 40
        return work

    def scores(self, lower: Array, upper: Array) -> Array:
        """How much each input bears on the constraints that a random corner is likely to break."""
        at_centre, radius = self._view(lower, upper)
        variance = radius**2 @ self._squares + 1e-30
        chance = np.exp(-0.5 * np.minimum(at_centre, 0) ** 2 / variance) * (
            at_centre + radius @ self._sizes > 0
        )
        weights = chance / self._scales
        both, net = weights @ self._sizes.T, weights @ self._slopes.T
        # An input that some want raised and others lowered makes progress in both halves.
        return np.asarray(np.nan_to_num((np.sqrt(np.maximum(both**2 - net**2, 0)) + 0.1 * both) * radius))


class PropagationCampaign(Campaign):
    method = "constraint propagation"

    def __init__(
        self,
        root: Enclosure,
        cases: Cases,
        deadline: Deadline,
        box: int,
        constraints: dict[int, _Constraints],
    ) -> None:
        super().__init__(root.circuit, cases, deadline)
        self._root, self._box, self._constraints = root, box, constraints
        count = len(constraints)
        lower, upper = (np.repeat(ends[0], count, axis=0) for ends in (root.lower, root.upper))
        self.start(
            {"case": np.array(list(constraints)), "share": np.ones(count), "lower": lower, "upper": upper}
        )

    def _split(self, batch: Batch) -> Round:
        self.deadline.check()
        lower, upper, work = self._clip_by_rows(batch)
        scores = np.zeros_like(lower)
        for case in np.unique(batch["case"]).tolist():
            mine, constraints = batch["case"] == case, self._constraints[case]
            low, high = lower[mine], upper[mine]
            work += constraints.prune(low, high) + 2 * len(low) * constraints.cost
            lower[mine], upper[mine], scores[mine] = low, high, constraints.scores(low, high)
        radius = self._root.radius
        # Where no constraint is in doubt, the rows themselves still are.
        scores = np.where(scores.max(axis=1, keepdims=True) > 0, scores, (upper - lower) / radius)
        scores[upper - lower <= 2 * THINNEST * radius] = -1
        parents = batch | {"lower": lower, "upper": upper}
        is_open, can_split = ~(lower > upper).any(axis=1), scores.max(axis=1) >= 0
        rows = np.flatnonzero(is_open & can_split)
        children, axes = select(parents, np.repeat(rows, 2)), scores[rows].argmax(axis=1)
        first = 2 * np.arange(len(rows))
        middles = 0.5 * lower[rows, axes] + 0.5 * upper[rows, axes]
        children["upper"][first, axes] = children["lower"][first + 1, axes] = middles
        children["share"] /= 2
        return Round(children, select(parents, is_open & ~can_split), work + 600)

    def _clip_by_rows(self, batch: Batch) -> tuple[Array, Array, float]:
        """The boxes as their rows' own planes narrow them, and the work."""
        count, root = length(batch), self._root
        enclosure = by_intervals(
            root.circuit, root.lower | {0: batch["lower"]}, root.upper | {0: batch["upper"]}
        )
        rows = self.cases.members[batch["case"]]
        goal = Goal(self.cases, np.full(count, self._box), enclosure)
        owners = np.repeat(np.arange(count), rows.shape[1])
        planes = goal.row_planes(owners, rows.ravel())
        by_box = Planes(planes.slopes.reshape(*rows.shape, -1), planes.constants.reshape(rows.shape))
        lower, upper = clip(batch["lower"], batch["upper"], by_box)
        lower[owners[enclosure.minimum(planes, owners) > 0]] = np.inf
        return lower, upper, enclosure.work

    def _pairs(self, batch: Batch) -> tuple[Array, Array]:
        return np.full(length(batch), self._box), batch["case"]

    def _narrowed(self, batch: Batch, wanted: Array) -> Batch:
        return select(batch, wanted[self._box, batch["case"]])

    def _hints(self, outcome: Round) -> Hints | None:
        batch = outcome.stuck if length(outcome.stuck) else outcome.children
        if not length(batch):
            return None
        smallest = select(batch, (batch["upper"] - batch["lower"]).sum(axis=1).argsort()[: 2 * HINTS : 2])
        lower, upper = smallest["lower"], smallest["upper"]
        outermost = np.where(self._root.upper[0] - upper < lower - self._root.lower[0], upper, lower)
        return Hints(np.full(len(lower), self._box), lower, upper, outermost)
