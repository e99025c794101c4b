"""Tabu search among a box's corners, for counterexamples that are combinatorial."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from boxrl.search.starts import Starts
from boxrl.search.trials import Trials

MOVE_WORK = 300.0
MOST_NEIGHBOURS = 256
MOVES_PER_INPUT = 4  # in the shortest life


def flip(trials: Trials, starts: Starts) -> Iterator[None]:
    """Each walker takes its best flip even if that is worse, and may not undo it for a while."""
    region, rng = trials.region, trials.rng
    width = min(region.size, MOST_NEIGHBOURS, trials.capacity)
    size = max(trials.affordable(MOVE_WORK) // width, 1)
    each = np.arange(size)
    for generation in count(1):
        goals, points, _ = starts.draw(size)
        lower, upper = region.limits(goals // trials.case_count)
        high = points - lower > upper - points
        free_at, record = np.zeros(high.shape, int), np.full((size, 1), np.inf)
        for move in range(MOVES_PER_INPUT * width * (generation & -generation)):
            columns = (
                np.arange(width) if width == region.size else rng.choice(region.size, width, replace=False)
            )
            neighbours = np.repeat(np.where(high, upper, lower)[:, None], width, axis=1)
            neighbours[:, np.arange(width), columns] = np.where(high, lower, upper)[:, columns]
            scores = trials.score(np.repeat(goals, width), neighbours.reshape(-1, region.size))[1]
            scores = scores.reshape(size, width)
            allowed = (free_at[:, columns] <= move) | (scores < record)
            record = np.minimum(record, scores.min(axis=1, keepdims=True))
            ranking = np.where(allowed, scores, np.inf) * (1 + 1e-9 * rng.random(scores.shape))
            chosen = columns[ranking.argmin(axis=1)]
            high[each, chosen] ^= True
            free_at[each, chosen] = move + 2 + rng.integers(width // 10 + 3, size=size) + width // 20
            yield
            if record.max() <= 0:
                break
