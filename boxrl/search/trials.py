"""Every point that a search tries passes through here: it is scored, recorded, and kept if it is a hit."""

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.search.objective import Objective
from boxrl.search.region import Region
from boxrl.search.spread import far_apart
from boxrl.spec.cases import Cases

# The most numbers in one array of a batch, and among the best points that are kept.
BATCH_NUMBERS = 4_000_000
KEPT_NUMBERS = 16_000_000
MOST_CANDIDATES = 32  # in one step
CALL_WORK = 100.0  # NumPy's and onnxruntime's overhead on one batch, in microseconds
COORDINATE_WORK = 0.012  # to draw, move and clip one free input


class Trials:
    """A goal is one case in one box, numbered `box * C + case`.

    A score is a margin whose rows were each divided by their spread over the first samples, so that
    rows in different units weigh the same. Its sign is the margin's.
    """

    def __init__(self, model: Model, cases: Cases, rng: np.random.Generator, deadline: Deadline) -> None:
        self.model, self.rng, self.deadline = model, rng, deadline
        self.region = region = Region(model.inputs, cases.inner_lower, cases.inner_upper)
        self.objective = Objective(cases)
        self.threads = 1
        self.work = 0.0
        box_count, self.case_count = len(cases.limits), len(cases.members)
        self.open: Array = np.repeat(region.usable, self.case_count)
        self.weights = np.ones(len(cases.rows))
        self.scores = np.full(len(self.open), np.inf)
        self.margins = np.full(len(self.open), np.inf)
        # Each goal has a slot for its best point. Goals share slots if that would take too much memory.
        slots = min(max(KEPT_NUMBERS // max(box_count * region.size, 1), 1), self.case_count)
        boxes, numbers = np.divmod(np.arange(len(self.open)), self.case_count)
        self._slot = boxes * slots + numbers % slots
        self._kept = np.zeros((box_count * slots, region.size), region.dtype)
        self._kept_scores = np.full(box_count * slots, np.inf)
        self.closest: tuple[Array, float] | None = None
        self._found: list[tuple[float, Array]] = []
        self._offered: set[int] = set()
        outputs = sum(port.size for port in model.outputs)
        self.capacity = max(BATCH_NUMBERS // (region.inputs + outputs + self.objective.footprint), 1)
        self.overhead = COORDINATE_WORK * region.size + 0.001 * region.inputs + self.objective.cost + 0.03

    @property
    def point_work(self) -> float:
        return self.model.cost + self.overhead

    def affordable(self, work: float, passes: float = 1) -> int:
        """How many points a batch may hold, if it is to take about this much work."""
        return min(max(int(work / (passes * self.point_work)), 1), self.capacity)

    def evaluate(self, boxes: Array, points: Array) -> Array:
        """Run a batch, and return its (R, N) weighted excesses."""
        x = self.region.expand(boxes, points)
        y = self.model.evaluate(x, self.threads)
        self.work += CALL_WORK + len(x) * self.point_work
        return self.record(boxes, points, x, y)

    def record(self, boxes: Array, points: Array, x: Array, y: Array) -> Array:
        """Take note of a batch that has been run, and return its (R, N) weighted excesses."""
        excess = self.objective.excess(boxes, x, y)
        weighted: Array = excess * self.weights[:, None]
        scores = self.objective.margins(weighted)
        known = self.scores.reshape(-1, self.case_count)
        if len(known) == 1:
            cases = np.flatnonzero(scores.min(axis=1) < self.scores)
            at = scores[cases].argmin(axis=1)
        else:
            cases, at = np.nonzero(scores < known[boxes].T)
        if len(at):
            self._improve(boxes[at] * self.case_count + cases, scores[cases, at], at, points, x, y, excess)
        if scores.min() <= 0:
            best = scores.min(axis=0)
            hits = np.flatnonzero(best <= 0)
            hits = hits[best[hits].argsort(kind="stable")]
            hits = hits[:: len(hits) // (8 * MOST_CANDIDATES) + 1]
            self._found += [(best[hit], x[hit].copy()) for hit in hits]
        return weighted

    def _improve(
        self, goals: Array, scores: Array, at: Array, points: Array, x: Array, y: Array, excess: Array
    ) -> None:
        np.minimum.at(self.scores, goals, scores)
        won = scores == self.scores[goals]
        goals, scores, at = goals[won], scores[won], at[won]
        rows, slots = self.objective.members[goals % self.case_count], self._slot[goals]
        own = excess[rows, at[:, None]]
        margins = own.max(axis=1)
        np.minimum.at(self.margins, goals, margins)
        np.minimum.at(self._kept_scores, slots, scores)
        kept = scores == self._kept_scores[slots]
        self._kept[slots[kept]] = points[at[kept]]
        best = margins.argmin()
        if self.closest is None or margins[best] < self.closest[1]:
            self.closest = x[at[best]].astype(np.float64), float(margins[best])
        # The gate runs points singly, and may round a near miss the other way.
        allowance = self.objective.rounding(x[at[best], None], y[at[best], None], self.region.resolution)
        if margins[best] > 0 and (own[best] <= allowance[rows[best], 0]).all():
            self._found.append((scores[best], x[at[best]].copy()))

    def calibrate(self, boxes: Array, x: Array, y: Array) -> None:
        """Weigh each row by its spread over these samples. Earlier scores no longer compare, and are dropped."""
        values = self.objective.excess(boxes, x, y) + self.objective.cases.limits[boxes].T
        values = np.sort(values[:, np.isfinite(values).all(axis=0)], axis=1)
        if count := values.shape[1]:
            spread = values[:, count - 1 - count // 8] - values[:, count // 8]
            spread = np.where(spread > 0, spread, values[:, -1] - values[:, 0])
            self.weights = 1 / np.clip(np.where(spread > 0, spread, 1), 1e-100, 1e15)
        self.scores[:] = self._kept_scores[:] = np.inf

    def own(self, weighted: Array, goals: Array) -> Array:
        """(K, N): each point's weighted excess on the rows of its own goal."""
        if self.case_count == 1:
            return weighted[self.objective.members[0]]  # type: ignore[no-any-return]
        rows = self.objective.members[goals % self.case_count]
        return weighted[rows.T, np.arange(len(goals))]  # type: ignore[no-any-return]

    def leaders(self, count: int) -> Array:
        """Up to `count` open goals, the nearest to a hit first."""
        goals = np.flatnonzero(self.open)
        self.work += 0.05 * len(goals)
        return goals[self.scores[goals].argsort(kind="stable")[:count]]

    def choose(self, count: int) -> Array:
        """Open goals at random: the nth nearest to a hit with a chance of about 1/n."""
        goals = self.leaders(len(self.open))
        quantiles = (np.arange(count) + self.rng.random()) / count
        return goals[((2 * len(goals) + 1) ** quantiles - 1).astype(int) // 2]  # type: ignore[no-any-return]

    def best_points(self, goals: Array) -> Array:
        """The best point so far of each goal, or some point of its box."""
        return self.region.snap(goals // self.case_count, self._kept[self._slot[goals]])

    def take_candidates(self) -> Array | None:
        """The hits and near misses not offered before: the best, then others far apart."""
        found, self._found = sorted(self._found, key=lambda pair: pair[0]), []
        fresh = {hash(point.tobytes()): point for _, point in found}
        keys = [key for key in fresh if key not in self._offered]
        if not keys:
            return None
        points = np.array([fresh[key] for key in keys], np.float64)
        chosen = far_apart(points, MOST_CANDIDATES)
        self._offered.update(keys[number] for number in chosen)
        return points[chosen]
