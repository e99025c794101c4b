"""A search for many inputs and no gradient: move blocks of inputs singly, then the best together."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.search.starts import Starts
from boxrl.search.trials import Trials

BATCH_WORK = 3000.0
FEWEST_BLOCKS, MOST_BLOCKS = 8, 64  # in one batch
MOVE_WORK = 100.0
PATIENCE = 8  # passes over single inputs without real gain


def sweep(trials: Trials, starts: Starts) -> Iterator[None]:
    while True:
        goals, points, _ = starts.draw(1)
        yield from Sweeper(trials, int(goals[0]), points[0]).run()
        starts.mark_seen(goals)


class Sweeper:
    """Blocks are runs of neighbouring inputs. They start long, so that one query gains much, and halve."""

    def __init__(self, trials: Trials, goal: int, point: Array) -> None:
        self._trials, self._goal, self._point = trials, goal, point
        self._box = np.array([goal // trials.case_count])
        self._batch = min(max(trials.affordable(BATCH_WORK), FEWEST_BLOCKS), MOST_BLOCKS, trials.capacity)
        self._score = np.inf
        self._strides = np.full(len(point), 1.01, point.dtype)  # at first, all the way to a limit

    def run(self) -> Iterator[None]:
        self._try(self._point[None])
        length, idle = -(-len(self._point) // self._batch), 0
        while idle < PATIENCE and self._score > 0:
            before = self._score
            yield from self._pass(length, is_stuck=idle > 0)
            idle = idle + 1 if length == 1 and not self._score < 0.97 * before else 0
            length = (length + 1) // 2
        yield

    def _pass(self, length: int, is_stuck: bool) -> Iterator[None]:
        order = self._trials.rng.permutation(-(-len(self._point) // length))
        for start in range(0, len(order), self._batch):
            place = np.full(len(order), -1)
            blocks = order[start : start + self._batch]
            place[blocks] = np.arange(len(blocks))
            gains = self._move(np.repeat(place, length)[: len(self._point)], len(blocks))
            if length == 1:
                self._adapt(blocks, gains, is_stuck)
            self._trials.work += MOVE_WORK
            yield

    def _adapt(self, inputs: Array, gains: Array, is_stuck: bool) -> None:
        """Shorten a stride that failed, unless whole flips still pay. Draw it afresh on a plateau."""
        lower, upper = (side[0, inputs] for side in self._trials.region.limits(self._box))
        inside = (lower < self._point[inputs]) & (self._point[inputs] < upper)
        strides = self._strides[inputs] * np.where((gains < 0) & (inside | is_stuck), 0.5, 1)
        self._strides[inputs] = np.where(gains == 0, self._trials.rng.random(len(inputs)), strides)

    def _move(self, block_of: Array, count: int) -> Array:
        """`block_of` gives each input's block, or -1. Returns what each block gained alone."""
        region, point, score = self._trials.region, self._point, self._score
        nudge = np.maximum(self._strides * region.span(self._box, point[None]), region.is_integer)
        up, down = region.clip(self._box, point + nudge)[0], region.clip(self._box, point - nudge)[0]
        rise, fall = (np.bincount(block_of + 1, room, count + 1)[1:] for room in (up - point, point - down))
        # Each block goes where it has more room. If that is worse, the other way is probably better.
        rises = rise * self._trials.rng.uniform(0.7, 1.4, count) > fall
        singles = np.where(block_of == np.arange(count)[:, None], np.where(rises[block_of], up, down), point)
        gains = np.nan_to_num(score - self._try(singles), nan=0, posinf=0, neginf=0)
        reverse = -gains * np.where(rises, fall, rise) / np.maximum(np.where(rises, rise, fall), 1e-300)
        rises ^= gains < 0
        hopes = np.maximum(gains, reverse)
        if (helpful := np.count_nonzero(hopes > 0)) and self._score > 0:
            rank = np.append((-hopes).argsort().argsort(), count)[block_of]
            sizes = np.array(sorted({helpful, (helpful + 1) // 2, (helpful + 3) // 4}))
            self._try(np.where(rank < sizes[:, None], np.where(rises[block_of], up, down), point))
        return np.asarray(gains)

    def _try(self, points: Array) -> Array:
        """Score points, and move to the best unless it is worse: a plateau is crossed by equal moves."""
        points, scores = self._trials.score(np.full(len(points), self._goal), points)
        if scores.min() <= self._score:
            self._point, self._score = points[scores.argmin()], scores.min()
        return scores
