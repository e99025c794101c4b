"""Projected gradient descent: generations of walkers in one batch, with many step sizes and lifetimes."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from boxrl.search.designs import faces
from boxrl.search.slopes import Slopes
from boxrl.search.starts import Starts, Walkers
from boxrl.search.trials import Trials

FIRST_WORK, MOST_WORK = 400.0, 4000.0  # of one move of a whole generation
MOVE_WORK = 150.0
SHORTEST_LIFE, LONGEST_LIFE = 10, 810
MOMENTUM, MEMORY = 0.7, 0.9
LAST_STRIDE = (-2.0, -0.7)  # the range of its logarithm, against the first stride

# Told, before each move, what share of the walkers' life has passed.
type Anneal = Callable[[float], None] | None


def descend(trials: Trials, starts: Starts, slopes: Slopes, anneal: Anneal = None) -> Iterator[None]:
    """Lives last 1, 3, 1, 9, 1, 3, 1, 27... times the shortest, as the length that is needed is unknown."""
    for generation in count(1):
        life = min(SHORTEST_LIFE * 3 ** ((generation & -generation).bit_length() - 1), LONGEST_LIFE)
        size = trials.affordable(min(FIRST_WORK * generation**0.5, MOST_WORK), slopes.passes)
        walkers = starts.draw(size)
        yield from _generation(trials, slopes, walkers, life, anneal)
        starts.mark_seen(walkers.goals)


def _generation(
    trials: Trials, slopes: Slopes, walkers: Walkers, life: int, anneal: Anneal
) -> Iterator[None]:
    region, rng = trials.region, trials.rng
    goals, position, reach = walkers
    boxes, size = goals // trials.case_count, len(goals)
    # Long lives can afford short strides. Every stride shrinks steadily towards the end.
    shortest = min(2 / life, 0.25)
    strides = (reach * shortest ** rng.random(size))[:, None].astype(region.dtype)
    decay = (10 ** (rng.uniform(*LAST_STRIDE, (size, 1)) / life)).astype(region.dtype)
    heading, power = np.zeros_like(position), np.zeros_like(position)
    for age in range(1, life + 1):
        points = region.snap(boxes, position)
        if anneal:
            anneal(age / life)
        own, uphill = trials.differentiate(slopes, goals, points)
        scores = own.max(axis=0)
        if region.ties:
            uphill = region.ties.along(uphill)
        span = region.span(boxes, position)
        uphill *= span
        typical = np.abs(uphill).mean(axis=1, keepdims=True)
        # A walker that has hit, or has no slope to follow, starts afresh.
        lost = np.flatnonzero(~((typical[:, 0] > 0) & np.isfinite(typical[:, 0]) & (scores > 0)))
        uphill /= typical
        uphill[lost] = 0
        heading *= MOMENTUM
        heading += uphill
        power *= MEMORY
        power += np.square(uphill, out=uphill)
        # Adam's rule: an input whose slope keeps its sign takes the whole stride, one on a ridge little.
        unbias = (1 - MOMENTUM) / (1 - MOMENTUM**age) * ((1 - MEMORY**age) / (1 - MEMORY)) ** 0.5
        move = heading / np.sqrt(power + 1e-12)
        move *= strides * unbias
        move *= span
        position = region.clip(boxes, position - move)
        if len(lost):
            position[lost] = region.place(boxes[lost], faces(len(lost), region.size, rng))
            heading[lost] = 0
        strides *= decay
        trials.work += MOVE_WORK
        yield
