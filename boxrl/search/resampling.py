"""Resampling around the best points. It needs no gradient, and closes in on regions one float wide."""

import numpy as np

from boxrl.arrays import Array
from boxrl.search.designs import faces
from boxrl.search.trials import Trials

ROUND_WORK = 1000.0
ROUNDS = 3
PATIENCE = 5  # rounds without real gain, before a walker starts afresh


class Resampling:
    """Walkers, each with a goal, that move to the best of a cloud of children at many scales."""

    name = "resampling"

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        batch = trials.affordable(ROUND_WORK)
        count = max(batch // 32, 1)
        self._children = max(batch // count, 2)
        self._goals = np.zeros(count, int)
        self._points = np.zeros((count, trials.region.size), trials.region.dtype)
        self._drift = np.zeros_like(self._points)
        self._scores = np.full(count, np.inf)
        self._radii = np.ones(count)
        self._idle = np.full(count, PATIENCE)
        self._polished = np.full(len(trials.open), np.inf)

    def step(self) -> None:
        for _ in range(ROUNDS):
            self._restart()
            self._move()

    def _restart(self) -> None:
        trials = self._trials
        done = np.flatnonzero((self._idle >= PATIENCE) | ~trials.open[self._goals])
        if not len(done):
            return
        goals = trials.choose(len(done))
        boxes = goals // trials.case_count
        points = trials.region.place(boxes, faces(len(done), trials.region.size, trials.rng))
        warm = (trials.scores[goals] < self._polished[goals]) & (np.diff(goals, prepend=-1) != 0)
        points[warm] = trials.best_points(goals[warm])
        self._polished[goals] = trials.scores[goals]
        self._goals[done], self._points[done], self._drift[done] = goals, points, 0
        self._scores[done] = np.where(warm, trials.scores[goals], np.inf)
        self._radii[done], self._idle[done] = np.where(warm, 0.05, 0.5), 0

    def _move(self) -> None:
        trials, rng, region = self._trials, self._trials.rng, self._trials.region
        count, children = len(self._goals), self._children
        shape = (count, children, region.size)
        radii = self._radii[:, None] * np.exp(rng.uniform(-2.5, 2.0, shape[:2]))
        moves = rng.standard_normal(shape, np.float32)
        moves *= rng.random(shape, np.float32) < rng.uniform(0.2, 1.2, (count, children, 1))
        moves *= radii[:, :, None]
        moves = moves * region.span(self._goals // trials.case_count, self._points)[:, None]
        moves[:, ::2] += self._drift[:, None] * rng.exponential(1, (count, (children + 1) // 2, 1))
        goals = np.repeat(self._goals, children)
        boxes = goals // trials.case_count
        points = region.snap(boxes, (self._points[:, None] + moves).reshape(len(goals), -1))
        scores: Array = trials.own(trials.evaluate(boxes, points), goals).max(axis=0)
        trials.work += 150
        best = scores.reshape(count, children).argmin(axis=1) + children * np.arange(count)
        scores, points = scores[best], points[best]
        better = scores < self._scores
        self._idle = np.where(scores < 0.98 * self._scores, 0, self._idle + 1)
        self._idle[scores <= 0] = PATIENCE
        self._radii = np.where(better, np.sqrt(self._radii * radii.ravel()[best]), self._radii / 4)
        moved = (better & np.isfinite(self._scores))[:, None]
        self._drift = 0.6 * self._drift + np.where(moved, points - self._points, 0)
        self._points[better], self._scores[better] = points[better], scores[better]
