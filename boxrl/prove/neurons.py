"""One round of neuron splitting on a batch of subproblems of one box: tune, refute, and split the rest."""

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.clipping import HalfSpaces
from boxrl.prove.enclosure import Enclosure, Planes, both_sides
from boxrl.prove.frontier import Batch, Round, flattened, layered, length, select
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET_CHANGE
from boxrl.prove.rounding import dot
from boxrl.prove.tuning import Pace, Tuner
from boxrl.spec.cases import Cases

FIRST_PACE = Pace(40, 0.3, decay=0.95)
PACE = Pace(10, 0.2, multiplier_rate=0.7, decay=0.95)
# Bounding a subproblem's neurons again may cost this much, over the work of tuning it.
CHEAP_REFRESH = 6
REFRESH_SHARE = 0.3
# Where all the slack is under this share of the shortfall, only a contradiction can close a subproblem.
STALLED = 0.4
PRESSURE = 20


def first_subproblems(root: Enclosure, box: int, open_cases: Array, rows: int) -> Batch:
    count = len(open_cases)
    batch: Batch = {
        "box": np.full(count, box),
        "case": open_cases,
        "share": np.ones(count),
        "pressure": np.zeros(count),
        "needs program": np.zeros(count, bool),
        "age": np.zeros(count),  # rounds since its neurons were last bounded
        "weights": np.full((count, rows), 1 / rows, root.centre.dtype),
    }
    for k in root.circuit.layers:
        batch["lower", k], batch["upper", k] = (
            np.repeat(ends[k], count, axis=0) for ends in (root.lower, root.upper)
        )
        batch["side", k] = np.zeros(batch["lower", k].shape, np.int8)
    return batch


def split_neurons(root: Enclosure, cases: Cases, batch: Batch, deadline: Deadline) -> Round:
    enclosure = root.within(layered(batch, "lower"), layered(batch, "upper"))
    owners, settings = np.arange(length(batch)), layered(batch, "setting")
    sides = {k: side.astype(root.centre.dtype) for k, side in layered(batch, "side").items()}
    tuner = Tuner(enclosure, owners, root.circuit.last, deadline, settings, sides)
    tuner.press(batch["pressure"], {k: root.upper[k] - root.lower[k] for k in sides})
    goal = Goal(cases, batch["box"], enclosure)
    bounds, planes = tuner.refute(
        goal, cases.members[batch["case"]], batch["weights"], PACE if settings else FIRST_PACE
    )
    is_open, ages = ~(bounds > 0), batch["age"] + 1
    if is_open.any():
        tuner.follow(planes)
        chosen = _worth_refreshing(enclosure, np.flatnonzero(is_open), -bounds * ages)
        is_open[chosen] = _refresh(root, enclosure, chosen, planes, deadline)
        ages[chosen] = 0
    left = np.flatnonzero(is_open)
    if not len(left):
        return Round(select(batch, left), select(batch, left), enclosure.work)

    tuned = {k: tuner.best_settings.get(k, 0 * side) for k, side in sides.items()}
    parents = select(batch | flattened("setting", tuned) | {"bound": bounds, "age": ages}, left)
    scores, noise = _scores(tuner, root, left)
    slack, is_pressed = scores.sum(axis=1), parents["pressure"] > 0
    stuck = ~(slack > 0.05 * noise * is_pressed)
    is_stalled = ~is_pressed & (slack < -STALLED * parents["bound"]) & np.isfinite(parents["bound"])
    parents["pressure"][is_stalled] = -PRESSURE * parents["bound"][is_stalled]
    worst = left[bounds[left].argsort()[:4]]
    points = root.worst_points(Planes(planes.slopes[worst], planes.constants[worst]), worst)
    is_left = np.ones(len(left), bool)
    if stuck.any() or parents["needs program"].any():
        from boxrl.prove.milp.leaves import solve_leaves

        for row, leaf in solve_leaves(root, cases, parents, stuck, scores > 0, deadline).items():
            enclosure.work += leaf.work
            is_left[row] = not leaf.is_refuted
            if leaf.point is not None:
                points = np.vstack([leaf.point, points[:3]])
            if stuck[row] and leaf.errors is not None:
                scores[row], stuck[row] = leaf.errors, False
    going = is_left & ~stuck
    children = _halves(root, select(parents, going), scores[going].argmax(axis=1))
    return Round(children, select(parents, is_left & stuck), enclosure.work, points)


def _worth_refreshing(enclosure: Enclosure, rows: Array, urgency: Array) -> Array:
    """All of `rows` where that is cheap, else the most urgent few: their subtrees inherit the gain."""
    circuit, first = enclosure.circuit, rows[:1]
    each = sum(
        2
        * layer.bent(enclosure.lower[k][first], enclosure.upper[k][first]).sum()
        * (circuit.cost[k] + 3 * circuit.cost[0])
        for k, layer in circuit.layers.items()
    )
    if each * len(rows) <= CHEAP_REFRESH * enclosure.work:
        return rows
    count = int(REFRESH_SHARE * enclosure.work / each + 0.85)
    return rows[np.argsort(-urgency[rows], kind="stable")[:count]]


def _refresh(root: Enclosure, enclosure: Enclosure, rows: Array, cuts: Planes, deadline: Deadline) -> Array:
    """Bound some subproblems' neurons again, where their own planes allow a counterexample.

    It narrows `enclosure` in place, and returns which of them may still hold one.
    """
    layers, is_open = root.circuit.layers, np.ones(len(rows), bool)
    if not len(rows):
        return is_open
    inner = root.within(*({k: ends[k][rows] for k in layers} for ends in (enclosure.lower, enclosure.upper)))
    half_spaces = HalfSpaces(inner, Planes(cuts.slopes[rows], cuts.constants[rows]))
    for k, layer in layers.items():
        lower, upper = inner.lower[k], inner.upper[k]
        bent = np.nonzero(layer.bent(lower, upper))
        columns = both_sides(bent[0], bent[1], root.centre)
        for chunk in inner.chunks(k, len(columns[0])):
            deadline.check()
            owners, neurons, signs = (column[chunk] for column in columns)
            planes = inner.neuron_planes(k, owners, neurons, signs)
            inner.narrow(k, owners, neurons, signs, half_spaces.minimum(planes, owners))
        inner.tables[k] = layer.relax(lower, upper, inner.noise[k])
        enclosure.lower[k][rows], enclosure.upper[k][rows], enclosure.tables[k][:, rows] = (
            lower,
            upper,
            inner.tables[k],
        )
        is_open &= ~(lower > upper).any(axis=1)
    enclosure.work += inner.work
    return is_open


def _scores(tuner: Tuner, root: Enclosure, rows: Array) -> tuple[Array, Array]:
    """What each neuron's lines cost the bound, over all layers side by side; and what noise costs it."""
    enclosure = tuner.enclosure
    scores, noise = [], np.zeros(len(rows))
    for k, layer in root.circuit.layers.items():
        lower, upper = enclosure.lower[k][rows], enclosure.upper[k][rows]
        if k not in tuner.passes:
            scores.append(np.zeros_like(lower))
            continue
        coefficients, slopes, offsets = (values[rows] for values in tuner.passes[k])
        noise += dot(np.abs(coefficients * slopes), root.noise[k])
        at = tuner.typical[k][rows]
        at = np.maximum(at, lower)
        at = np.minimum(at, upper)
        error = layer.spread(np.abs(layer.gather(slopes * at + offsets) - layer.image(at, at)[0]))
        slack = np.abs(enclosure.tables[k][OFFSET_CHANGE][rows])
        # A tuned lower line is exact at the worst point, so only a later change of sign would cost.
        is_tuned = (layer.free_slopes[1] > layer.free_slopes[0]) & (coefficients > 0)
        score = np.abs(coefficients) * (slack + 2 * error - is_tuned * (0.7 * slack + 2 * error))
        factors = slice(layer.width - layer.products, None)
        widths, first_widths = upper - lower, root.upper[k] - root.lower[k]
        shrinkage = widths[:, factors] / first_widths[:, factors]
        score[:, factors] *= shrinkage
        top, bottom = layer.halves(lower, upper)
        can_split = layer.bent(lower, upper) & (lower < bottom) & (top < upper)
        scores.append(can_split * (np.nan_to_num(score, posinf=1e30) + 1e-30))
    return np.hstack(scores), noise


def _halves(root: Enclosure, parents: Batch, choices: Array) -> Batch:
    """Two children for each parent. Those with the worst bounds come last, and so go on first."""
    order = np.argsort(-parents["bound"], kind="stable")
    children, choices = select(parents, np.repeat(order, 2)), choices[order]
    children["share"] /= 2
    start = 0
    for k, layer in root.circuit.layers.items():
        mine = np.flatnonzero((choices >= start) & (choices < start + layer.size))
        below, above, neurons = 2 * mine, 2 * mine + 1, choices[mine] - start
        start += layer.size
        lower, upper, sides, settings = (children[name, k] for name in ("lower", "upper", "side", "setting"))
        ends = layer.halves(lower[below], upper[below])
        upper[below, neurons], lower[above, neurons] = ends[:, np.arange(len(mine)), neurons]
        sides[below, neurons], sides[above, neurons] = -1, 1
        settings[below, neurons] = settings[above, neurons] = 0
    return children
