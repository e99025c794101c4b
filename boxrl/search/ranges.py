"""A search for every output's extrema that keeps improving for as long as it is stepped."""

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.model import Model
from boxrl.search.designs import faces
from boxrl.search.extrema import Extrema, Records
from boxrl.search.objective import Objective
from boxrl.search.region import Region
from boxrl.search.runners import Batched
from boxrl.search.slopes import Exact, Pullback, Slopes
from boxrl.search.trials import BATCH_NUMBERS, CALL_WORK, COORDINATE_WORK
from boxrl.spec.cases import Cases
from boxrl.step import Step

ROUND_WORK = 2000.0
MOST_POINTS = 1024  # in one batch
FIRST_MOVES, MOVES = 8, 40  # of one climber, in the first sweep over the aims and in later ones
MOVES_PER_STEP = 8
# An aim that has been climbed keeps a whole input of its own. Past this many numbers, the rest only share.
RECORD_NUMBERS = 60_000_000
QUIET_SWEEPS = 12  # over all aims without a gain, before the search is settled
GAIN = 1e-5  # of an output's range


class RangeSearch:
    """Samples, then a climber for each end of each output's range, from its record or from a new point.

    With `cases`, a point counts only if it meets the side constraints of some case.
    """

    def __init__(
        self,
        model: Model,
        lower: Array,
        upper: Array,
        rng: np.random.Generator,
        deadline: Deadline,
        cases: Cases | None = None,
    ) -> None:
        self._model, self._rng, self._deadline = model, rng, deadline
        self._region = region = Region(model.inputs, lower, upper)
        objective = Objective(cases) if cases else None
        self._sides = objective if objective and objective.is_side.any() else None
        if self._sides:
            self._sides.tie(region)
        runner = Batched(model)
        self._records = Records.empty(model.output_count, lower[0])
        self._aim_count = min(2 * model.output_count, max(RECORD_NUMBERS // region.inputs, 2))
        self._point_work = runner.cost + COORDINATE_WORK * (2 * region.size + model.output_count) + 0.2
        capacity = min(BATCH_NUMBERS // (region.inputs + 2 * model.output_count), runner.capacity)
        self._batch = max(min(max(int(ROUND_WORK / self._point_work), 4), capacity, MOST_POINTS), 1)
        self._slopes: Slopes | None
        try:
            self._slopes = Exact(runner, region)
        except Unsupported:
            self._slopes = None
        self._launched = self._moves_left = self._quiet_since = 0
        self._marks = self._records.values.copy()
        self._sampled = False

    @property
    def extrema(self) -> Extrema | None:
        """None until some point has counted."""
        return self._records.extrema if np.isfinite(self._records.values).any() else None

    @property
    def settled(self) -> bool:
        if not self._region.usable.any() or (self._sampled and not self._region.size):
            return True
        return self._launched - self._quiet_since > QUIET_SWEEPS * max(self._aim_count, self._batch // 2)

    def suggest(self, points: Array) -> None:
        """Try these whole inputs. One that sets a record becomes a climber's start."""
        if len(points) and self._region.usable.any():
            with np.errstate(all="ignore"):
                self._run(*self._region.locate(points), 1)

    def step(self, threads: int = 1) -> Step:
        if not self._region.usable.any():
            return Step("sampling", CALL_WORK)
        with np.errstate(all="ignore"):
            if self._moves_left <= 0:
                return Step("sampling", self._launch(threads) * self._point_work + 3 * CALL_WORK)
            for _ in range(MOVES_PER_STEP):
                self._deadline.check()
                self._move(threads)
        passes = self._slopes.passes if self._slopes else 1
        return Step(
            "climbing", MOVES_PER_STEP * (len(self._aims) * passes * self._point_work + 3 * CALL_WORK)
        )

    def _launch(self, threads: int) -> int:
        """Sample, and start the next aims' climbers. Returns how many points were run."""
        region, rng, records = self._region, self._rng, self._records
        usable = np.flatnonzero(region.usable)
        count = self._batch if region.size else len(usable)
        boxes = usable[(self._launched + np.arange(count)) % len(usable)]
        points = region.place(boxes, faces(count, region.size, rng))
        y, violations, _ = self._run(boxes, points, threads)
        self._sampled = True
        extent = np.tile(-records.values.reshape(2, -1).sum(axis=0), 2)
        gained = records.values < self._marks - GAIN * np.abs(extent)
        if gained.any():
            self._marks, self._quiet_since = records.values.copy(), self._launched
        if not region.size:
            return count
        numbers = self._launched + np.arange(max(self._batch // 2, 1))
        self._launched += len(numbers)
        self._aims = numbers % self._aim_count
        self._seeds = records.seeds(self._aims)
        # Each new start is the best of a few samples, or the nearest to counting.
        rivals = rng.integers(count, size=(len(numbers), 8))
        values = (y[rivals, self._aims[:, None] % y.shape[1]].T * self._seeds.sum(axis=1)).T
        ranking = np.lexsort((values, violations[rivals]))
        chosen = rivals[np.arange(len(numbers)), ranking[:, 0]]
        self._boxes, self._points = boxes[chosen], points[chosen]
        warm = (numbers // self._aim_count % 3 == 0) & np.isfinite(records.values[self._aims])
        if warm.any():
            starts = np.array([records.points[aim] for aim in self._aims[warm]])
            self._boxes[warm], self._points[warm] = region.locate(starts)
        self._strides = np.where(
            warm & (numbers >= self._aim_count), 10 ** rng.uniform(-3, -1, len(warm)), 0.3
        )
        self._heading = np.zeros(self._points.shape)
        self._trial = self._points.copy()
        self._standing = np.full((2, len(numbers)), np.inf)
        self._moves_left = FIRST_MOVES if numbers[-1] < self._aim_count else MOVES
        return count

    def _move(self, threads: int) -> None:
        """Try each climber's next point: keep it and lengthen the stride, or shorten the stride."""
        region, rng = self._region, self._rng
        points = region.snap(self._boxes, self._trial)
        y, violations, pullback = self._run(self._boxes, points, threads, self._slopes)
        values = np.where(self._seeds != 0, y * self._seeds, 0).sum(axis=1)
        better = (violations < self._standing[0]) | (violations == self._standing[0]) & (
            values <= self._standing[1]
        )
        self._points[better] = (points if region.ties else self._trial)[better]
        self._standing[:, better] = violations[better], values[better]
        self._strides = np.minimum(self._strides * np.where(better, 1.2, 0.7 if pullback else 0.9), 1)
        span = region.span(self._boxes, self._points)
        if pullback:
            uphill = pullback(self._seeds)
            if self._sides and violations.any():
                outside = violations > 0
                uphill[outside] = self._side_gradient(self._boxes[outside], points[outside], y[outside])
            uphill = np.nan_to_num((region.ties.along(uphill) if region.ties else uphill) * span)
            self._heading = 0.6 * self._heading + uphill / (
                np.abs(uphill).max(axis=1, keepdims=True) + 1e-300
            )
            direction = -np.sign(self._heading) * rng.uniform(0.5, 1, span.shape)
        else:
            share = float(region.size) ** -rng.random((len(points), 1))
            direction = (
                rng.standard_normal(points.shape) * (rng.random(points.shape) < 2 * share) / share**0.5
            )
        self._trial = region.clip(self._boxes, self._points + self._strides[:, None] * span * direction)
        self._moves_left -= 1

    def _run(
        self, boxes: Array, points: Array, threads: int, slopes: Slopes | None = None
    ) -> tuple[Array, Array, Pullback | None]:
        """Run and record points. Returns their outputs, and by how much they break the side constraints."""
        x = self._region.expand(boxes, points)
        y, pullback = (
            slopes.run(boxes, points, threads) if slopes else (self._model.evaluate(x, threads), None)
        )
        violations = np.zeros(len(x))
        if self._sides:
            violations = self._sides.margins(self._side_excess(boxes, x, y)).min(axis=0)
        self._records.note(x[violations == 0], y[violations == 0])
        return y, violations, pullback

    def _side_excess(self, boxes: Array, x: Array, y: Array) -> Array:
        assert self._sides
        return np.where(self._sides.is_side[:, None], np.maximum(self._sides.excess(boxes, x, y), 0), 0)

    def _side_gradient(self, boxes: Array, points: Array, y: Array) -> Array:
        """The gradient of the broken side constraints of each point's nearest case."""
        assert self._sides
        x = self._region.expand(boxes, points)
        excess = self._side_excess(boxes, x, y)
        rows = self._sides.members[self._sides.margins(excess).argmin(axis=0)]
        each = np.arange(len(x))[:, None]
        weights = np.zeros(excess.T.shape)
        weights[each, rows] = excess.T[each, rows] > 0
        by_x = self._sides.slopes(weights, x, y)[1]
        return np.zeros(points.shape) if by_x is None else self._region.restrict(by_x)
