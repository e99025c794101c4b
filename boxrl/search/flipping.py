"""Tabu search among a box's corners, for counterexamples that are combinatorial."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from boxrl.search.slopes import Slopes
from boxrl.search.starts import Starts
from boxrl.search.trials import Trials

BATCH_WORK = 500.0
MOVE_WORK = 100.0
GUIDED_FLIPS, BLIND_FLIPS = 10, 64  # that a walker compares, with a gradient and without
TENURE = 5  # the most moves for which a flip stands
MOVES_PER_INPUT = 4  # in the shortest life
LONGEST_SHORT_LIFE = 400


def flip(trials: Trials, starts: Starts, slopes: Slopes | None) -> Iterator[None]:
    """Each walker takes the best of some flips even if that is worse, and may not undo it for a while.

    As in WalkSAT, only flips that can mend something are compared: those that the gradient favours.
    """
    region, rng = trials.region, trials.rng
    width = min(region.size, GUIDED_FLIPS if slopes else BLIND_FLIPS)
    size = max(trials.affordable(BATCH_WORK) // (width + 3), 1)
    each, tenure = np.arange(size)[:, None], min(region.size // 2, TENURE)
    for generation in count(1):
        goals, points, _ = starts.draw(size)
        boxes = goals // trials.case_count
        lower, upper = region.limits(boxes)
        high = points - lower > upper - points
        free_at = np.zeros(high.shape, int)
        for move in range(
            min(MOVES_PER_INPUT * region.size, LONGEST_SHORT_LIFE) * (generation & -generation)
        ):
            here, there = np.where(high, upper, lower), np.where(high, lower, upper)
            appeal = rng.random(high.shape)
            if slopes:
                gains = trials.differentiate(slopes, goals, region.snap(boxes, here))[1] * (here - there)
                appeal += gains > 0
            appeal[free_at > move] = 0
            columns = np.argpartition(-appeal, width - 1, axis=1)[:, :width]
            neighbours = np.repeat(here[:, None], width, axis=1)
            neighbours[each, np.arange(width), columns] = there[each, columns]
            scores = trials.score(np.repeat(goals, width), neighbours.reshape(-1, region.size))[1]
            ties = rng.random(columns.shape)
            ranking = np.lexsort((ties, scores.reshape(columns.shape), -np.ceil(appeal[each, columns])))
            chosen = columns[each, ranking[:, :1]]
            high[each, chosen] ^= True
            free_at[each, chosen] = move + 2 + rng.integers(tenure, size=chosen.shape)
            trials.work += MOVE_WORK
            yield
            if scores.min() <= 0:
                break
