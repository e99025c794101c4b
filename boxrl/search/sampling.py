"""Batches of independent samples over all open boxes."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.options import Sampler
from boxrl.search.designs import corners, design, faces
from boxrl.search.trials import CALL_WORK, Trials

FEW_INPUTS = 12  # up to here, sampling does as well as gradients
BATCH_WORK = 2500.0
MOST_DESIGNED = 24  # points of one survey that come from the user's sampler
MOST_EXTREMA = 10  # outputs whose extreme points are kept


class Sampling:
    def __init__(self, trials: Trials, sampler: Sampler) -> None:
        self._trials, self._sampler = trials, sampler
        self._turn = 0  # boxes take turns, so that each of thousands is reached
        self.typical = np.zeros(trials.case_count)  # each case's middle score in the last survey
        self.extrema = np.zeros(
            (0, trials.region.inputs)
        )  # whole inputs with extreme outputs, in that survey

    def centres(self, count: int) -> None:
        boxes = self._open_boxes()[:count]
        self._trials.evaluate(boxes, self._trials.region.place(boxes, np.full((len(boxes), 1), 0.5)))

    def survey(self, count: int) -> None:
        """Try an even design, corners, faces and the best points so far, and measure the rows' spreads."""
        trials, region = self._trials, self._trials.region
        even = design(self._sampler, min(count // 4, MOST_DESIGNED), region.size, trials.rng, trials.deadline)
        ends = corners(count // 3, region.size, trials.rng)
        unit = np.concatenate([even, ends, faces(count - len(even) - len(ends), region.size, trials.rng)])
        goals, boxes = trials.leaders(count // 8 + 1), self._next_boxes(count)
        points = np.concatenate([trials.best_points(goals), region.place(boxes, unit)])
        boxes = np.concatenate([goals // trials.case_count, boxes])
        x, y = trials.run(boxes, points)
        trials.work += 5 * CALL_WORK
        trials.calibrate(boxes, x, y)
        scores = trials.objective.margins(trials.record(boxes, points, x, y))
        self.typical = np.sort(scores, axis=1)[:, len(x) // 2]
        some = y[:, :MOST_EXTREMA]
        self.extrema = x[sorted({*some.argmin(axis=0), *some.argmax(axis=0)})]
        trials.widen_range(trials.runner.finish(y) if trials.runner.finish else y)

    def run(self) -> Iterator[None]:
        trials = self._trials
        while True:
            boxes = self._next_boxes(trials.affordable(BATCH_WORK))
            trials.evaluate(
                boxes, trials.region.place(boxes, faces(len(boxes), trials.region.size, trials.rng))
            )
            yield

    def _open_boxes(self) -> Array:
        return np.flatnonzero(self._trials.open.reshape(-1, self._trials.case_count).any(axis=1))

    def _next_boxes(self, count: int) -> Array:
        boxes = self._open_boxes()
        self._turn += count
        return boxes[np.arange(self._turn - count, self._turn) % len(boxes)]
