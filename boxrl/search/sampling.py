"""Batches of independent samples over all open boxes."""

import numpy as np

from boxrl.arrays import Array
from boxrl.options import Sampler
from boxrl.search.designs import corners, design, faces
from boxrl.search.trials import CALL_WORK, Trials

FIRST_WORK = 1500.0
LATER_WORK = 3000.0
DESIGNED = 40  # points of the first batch that come from the user's sampler


class Sampling:
    name = "sampling"

    def __init__(self, trials: Trials, sampler: Sampler) -> None:
        self._trials, self._sampler = trials, sampler
        self._turn = 0  # boxes take turns, so that each of thousands is reached

    def survey(self, boxes: Array, points: Array) -> None:
        """The first batch, which holds these points too, and measures the rows' spreads."""
        trials, region = self._trials, self._trials.region
        count = max(trials.affordable(FIRST_WORK), min(4, trials.capacity))
        even = design(self._sampler, min(count // 4, DESIGNED), region.size, trials.rng, trials.deadline)
        ends = corners(count // 4, region.size, trials.rng)
        unit = np.concatenate([even, ends, faces(count - len(even) - len(ends), region.size, trials.rng)])
        new = self._next_boxes(count)
        boxes, points = np.concatenate([boxes, new]), np.concatenate([points, region.place(new, unit)])
        x = region.expand(boxes, points)
        y = trials.model.evaluate(x, trials.threads)
        trials.work += 5 * CALL_WORK + len(x) * trials.point_work
        trials.calibrate(boxes, x, y)
        trials.record(boxes, points, x, y)

    def step(self) -> None:
        trials = self._trials
        boxes = self._next_boxes(trials.affordable(LATER_WORK))
        trials.evaluate(boxes, trials.region.place(boxes, faces(len(boxes), trials.region.size, trials.rng)))

    def _next_boxes(self, count: int) -> Array:
        boxes = np.flatnonzero(self._trials.open.reshape(-1, self._trials.case_count).any(axis=1))
        self._turn += count
        return boxes[np.arange(self._turn - count, self._turn) % len(boxes)]
