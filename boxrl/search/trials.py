"""Every point that a search tries passes through here: it is run, scored and recorded."""

from collections.abc import Callable

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.search.objective import Objective
from boxrl.search.region import ENDLESS, Region
from boxrl.search.runners import Singly
from boxrl.search.slopes import Slopes
from boxrl.search.spread import Candidates
from boxrl.spec.cases import Cases

# The most numbers in one array of a batch, and among the best points that are kept.
BATCH_NUMBERS = 4_000_000
KEPT_NUMBERS = 1_000_000
CALL_WORK = 100.0  # NumPy's and onnxruntime's overhead on one batch, in microseconds
UNINTERRUPTED_WORK = 50_000.0  # between two looks at the deadline
COORDINATE_WORK = 0.008  # to draw, move and clip one free input
SPARE = 0.1  # a row pulls until it is met by this share of what its case's worst row misses by


def _broken_rows(own: Array) -> Array:
    worst = own.max(axis=0)
    shares = np.maximum(own / worst + SPARE, 0)
    shares = np.where(worst > 0, shares, own == worst)
    return np.asarray(shares)


class Trials:
    """A goal is one case in one box, numbered `box * C + case`.

    A score is a margin whose rows were each divided by their spread over the first samples, so that
    rows in different units weigh the same. Its sign is the margin's.
    """

    def __init__(self, model: Model, cases: Cases, rng: np.random.Generator, deadline: Deadline) -> None:
        self.rng, self.deadline = rng, deadline
        self.runner = Singly(model)
        self.region = region = Region(model.inputs, cases.inner_lower, cases.inner_upper)
        self.objective = Objective(cases)
        self.objective.tie(region)
        widths = cases.inner_upper.max(axis=0) - cases.inner_lower.min(axis=0)
        self.candidates = Candidates(np.where(widths > ENDLESS, 1, widths))
        self.threads = 1
        self.work = self.runs = 0.0
        box_count, self.case_count = len(cases.limits), len(cases.members)
        self.open: Array = np.repeat(region.usable, self.case_count)
        self.out_of_range = np.zeros(len(self.open), bool)  # by the boundary check
        self.weights = np.ones(len(cases.rows))
        self.scores = np.full(len(self.open), np.inf)
        self.margins = np.full(len(self.open), np.inf)
        self.closest: tuple[Array, float] | None = None
        self.output_range = np.full((2, model.output_count), np.inf) * [[1], [-1]]
        # Each goal has a slot for its best point. Goals share slots if that would take too much memory.
        slots = min(max(KEPT_NUMBERS // max(box_count * region.size, 1), 1), self.case_count)
        boxes, numbers = np.divmod(np.arange(len(self.open)), self.case_count)
        self._slot = boxes * slots + numbers % slots
        self._kept = np.zeros((box_count * slots, region.size), region.dtype)
        self._kept_scores = np.full(box_count * slots, np.inf)
        self._footprint = region.inputs + model.output_count + self.objective.footprint
        self._overhead = COORDINATE_WORK * region.size + 0.001 * self._footprint + self.objective.cost + 0.03

    @property
    def capacity(self) -> int:
        """The most points that memory allows in one batch."""
        return min(max(BATCH_NUMBERS // self._footprint, 1), self.runner.capacity)

    @property
    def point_work(self) -> float:
        return self.runner.cost + self._overhead

    @property
    def gap(self) -> float:
        """The least score of an open goal."""
        return float(self.scores.min(where=self.open, initial=np.inf))

    def affordable(self, work: float, passes: float = 1) -> int:
        """How many points a batch may hold, if it is to take about this much work."""
        work = max(work, self.runner.batch_cost)
        return min(max(int(work * self.threads / (passes * self.point_work)), 1), self.capacity)

    def _spend(self, runs: float, calls: int) -> None:
        self.runs += runs
        self.work += runs * self.point_work + calls * (CALL_WORK + self.runner.batch_cost)

    def run(self, boxes: Array, points: Array) -> tuple[Array, Array]:
        """Whole inputs and the runner's outputs, not yet recorded."""
        x = self.region.expand(boxes, points)
        self._spend(len(x), 1)
        size, parts = self.affordable(UNINTERRUPTED_WORK), []
        for start in range(0, len(x), size):
            self.deadline.check()
            parts.append(self.runner.run(x[start : start + size], self.threads))
        return x, np.concatenate(parts)

    def evaluate(self, boxes: Array, points: Array) -> Array:
        """Run and record points of the region, and return their (R, N) weighted excesses."""
        return self.record(boxes, points, *self.run(boxes, points))

    def score(self, goals: Array, points: Array) -> tuple[Array, Array]:
        """Snap, run and record points. Returns the snapped points, and each one's score for its goal."""
        boxes = goals // self.case_count
        points = self.region.snap(boxes, points)
        return points, self.own(self.evaluate(boxes, points), goals).max(axis=0)

    def differentiate(
        self, slopes: Slopes, goals: Array, points: Array, blend: Callable[[Array], Array] = _broken_rows
    ) -> tuple[Array, Array]:
        """Run and record snapped points. Returns their `own` rows, and the gradient of a blend of those.

        `blend` maps the (K, N) own rows to their (K, N) shares.
        """
        boxes = goals // self.case_count
        x = self.region.expand(boxes, points)
        y, pullback = slopes.run(boxes, points, self.threads)
        self._spend(len(x) * slopes.passes, 2)
        own = self.own(self.record(boxes, points, x, y), goals)
        rows = self.objective.members[goals % self.case_count]
        shares = np.zeros((len(goals), len(self.weights)))
        np.maximum.at(shares, (np.arange(len(goals))[:, None], rows), blend(own).T * self.weights[rows])
        by_y, by_x = self.objective.slopes(shares, x, y)
        gradient = pullback(by_y).astype(self.region.dtype, copy=False)
        if by_x is not None:
            gradient += self.region.restrict(by_x)
        return own, gradient

    def record(self, boxes: Array, points: Array, x: Array, y: Array) -> Array:
        """Take note of a batch that has been run, and return its (R, N) weighted excesses."""
        guide = excess = self.objective.excess(boxes, x, y)
        if self.runner.finish:
            y = self.runner.finish(y)
            excess = self.objective.excess(boxes, x, y)
            guide = np.where(excess <= 0, np.minimum(guide, 0), guide)
        weighted: Array = guide * self.weights[:, None]
        scores = self.objective.margins(weighted)
        known = self.scores.reshape(-1, self.case_count)
        if len(known) == 1:
            cases = np.flatnonzero(scores.min(axis=1) < self.scores)
            at = scores[cases].argmin(axis=1)
        else:
            cases, at = np.nonzero(scores < known[boxes].T)
        if len(at):
            self._improve(boxes[at] * self.case_count + cases, scores[cases, at], at, points, x, y, excess)
            self.widen_range(y[at[:1]])
        if scores.min() <= 0:
            self.candidates.add_hits(x, scores.min(axis=0))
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
        kept = np.flatnonzero(scores == self._kept_scores[slots])
        kept = kept[slots[kept].argsort()]
        kept = kept[np.diff(slots[kept], prepend=-1) != 0]  # equal scores would copy a slot many times
        self._kept[slots[kept]] = points[at[kept]]
        best = np.lexsort((scores, margins))[0]
        point = at[best, None]
        if self.closest is None or margins[best] <= self.closest[1]:
            self.closest = x[at[best]].astype(np.float64), float(margins[best])
        # The gate runs points singly, and may round a near miss the other way.
        if 0 < margins[best] < 1e-2 / self.weights[rows[best]].min():
            allowance = self.objective.rounding(x[point], y[point], self.region.resolution)
            if (own[best] <= allowance[rows[best], 0]).all():
                self.candidates.add(x[at[best]], scores[best])

    def widen_range(self, y: Array) -> None:
        np.fmin(self.output_range[0], np.fmin.reduce(y), out=self.output_range[0])
        np.fmax(self.output_range[1], np.fmax.reduce(y), out=self.output_range[1])

    def calibrate(self, boxes: Array, x: Array, y: Array) -> None:
        """Weigh each row by its spread over these samples. Earlier scores no longer compare, and go."""
        values = self.objective.excess(boxes, x, y) + self.objective.limits[boxes].T
        values = np.sort(values[:, np.isfinite(values).all(axis=0)], axis=1)
        if count := values.shape[1]:
            spread = values[:, count - 1 - count // 8] - values[:, count // 8]
            whole = values[:, -1] - values[:, 0]
            spread = np.where(spread > 0, spread, whole)
            usual = spread[spread > 0].mean() if spread.any() else 1.0
            # Few samples measure a spread badly, so it is drawn towards the usual one.
            trust = count / (count + 16) if self.objective.members.shape[1] == 1 else 1.0
            spread = np.where((spread > 0) & ~self.objective.is_tie, spread, usual) ** trust * usual ** (
                1 - trust
            )
            self.weights = 1 / np.clip(spread, 1e-15, 1e15)
        self.scores[:] = self._kept_scores[:] = np.inf

    def own(self, weighted: Array, goals: Array) -> Array:
        """(K, N): each point's weighted excess on the rows of its own goal."""
        if self.case_count == 1:
            own = self.objective.members[0]
            return np.asarray(weighted.take(own, axis=0))
        rows = self.objective.members[goals % self.case_count]
        return np.asarray(weighted[rows.T, np.arange(len(goals))])

    def leaders(self, count: int) -> Array:
        """Up to `count` open goals, the nearest to a hit first. Being out of range counts against one."""
        goals = np.flatnonzero(self.open)
        self.work += 0.05 * len(goals)
        is_out = self.out_of_range[goals]
        handicaps = np.where(is_out, 4, 1)
        distances = self.scores[goals] * handicaps
        order = distances.argsort(kind="stable")[:count]
        closest: Array = goals[order]
        return closest

    def choose(self, count: int, phase: float | None = None) -> Array:
        """Open goals, in order. Over phases from 0 to 1, the nth nearest to a hit comes n^-1.5 as often."""
        goals = self.leaders(len(self.open))
        quantiles = (np.arange(count) + (self.rng.random() if phase is None else phase)) / count
        ranks = (1 - quantiles * (1 - (len(goals) + 1) ** -0.5)) ** -2 - 1
        return np.asarray(goals[np.minimum(ranks.astype(int), len(goals) - 1)])

    def best_points(self, goals: Array) -> Array:
        """The best point so far of each goal, or some point of its box."""
        return self.region.snap(goals // self.case_count, self._kept[self._slot[goals]])

    def best_inputs(self, count: int) -> Array:
        """The best points of the leading goals, as whole inputs."""
        goals = self.leaders(count)
        return self.region.expand(goals // self.case_count, self.best_points(goals))
