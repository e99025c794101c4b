"""A search for many inputs and no gradient: move blocks of inputs singly, then the best together."""

from collections.abc import Generator, Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.search.starts import Starts
from boxrl.search.trials import Trials

BATCH_WORK = 3000.0
FEWEST_BLOCKS, MOST_BLOCKS = 8, 64  # in one batch
SHORTEST_STRIDE = 0.03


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

    def run(self) -> Iterator[None]:
        self._try(self._point[None])
        length, stride = -(-len(self._point) // self._batch), 1.01
        while stride > SHORTEST_STRIDE and self._score > 0:
            before = self._score
            yield from self._pass(length, stride)
            if length == 1 and not self._score < 0.95 * before:
                stride /= 3
            length = (length + 1) // 2
        yield

    def _pass(self, length: int, stride: float) -> Generator[None]:
        order = self._trials.rng.permutation(-(-len(self._point) // length))
        for start in range(0, len(order), self._batch):
            place = np.full(len(order), -1)
            blocks = order[start : start + self._batch]
            place[blocks] = np.arange(len(blocks))
            self._move(np.repeat(place, length)[: len(self._point)], len(blocks), stride)
            yield

    def _move(self, block_of: Array, count: int, stride: float) -> None:
        """`block_of` gives each input's block, or -1."""
        region, point, score = self._trials.region, self._point, self._score
        nudge = np.maximum(stride * region.span(self._box, point[None]), region.is_integer)
        up, down = region.clip(self._box, point + nudge)[0], region.clip(self._box, point - nudge)[0]
        rise, fall = (np.bincount(block_of + 1, room, count + 1)[1:] for room in (up - point, point - down))
        # Each block goes where it has more room. If that is worse, the other way is probably better.
        rises = rise * self._trials.rng.uniform(0.7, 1.4, count) > fall
        singles = np.where(block_of == np.arange(count)[:, None], np.where(rises[block_of], up, down), point)
        gains = np.nan_to_num(score - self._try(singles), nan=0, posinf=0, neginf=0)
        reverse = -gains * np.where(rises, fall, rise) / np.maximum(np.where(rises, rise, fall), 1e-300)
        rises ^= gains < 0
        gains = np.maximum(gains, reverse)
        if (helpful := np.count_nonzero(gains > 0)) and self._score > 0:
            rank = np.append((-gains).argsort().argsort(), count)[block_of]
            sizes = np.array(sorted({helpful, (helpful + 1) // 2, (helpful + 3) // 4}))
            self._try(np.where(rank < sizes[:, None], np.where(rises[block_of], up, down), point))

    def _try(self, points: Array) -> Array:
        """Score points, and move to the best unless it is worse: a plateau is crossed by equal moves."""
        points, scores = self._trials.score(np.full(len(points), self._goal), points)
        if scores.min() <= self._score:
            self._point, self._score = points[scores.argmin()], scores.min()
        return scores
