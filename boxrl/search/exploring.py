"""Sampling that spreads evenly over what the outputs do, instead of over the box.

A network is nearly constant on most of a box, and a thin counterexample lies where it is not. Such a dip is
often ringed by worse points, so that no descent leads into it.
"""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.search.designs import faces
from boxrl.search.trials import Trials

BATCH_WORK = 800.0
ROUND_WORK = 150.0
ROUNDS = 12
FEATURES = 4  # rows by which points are told apart
CELLS = 4093
CELLS_PER_SPREAD = 2.0
GREED = 3  # how strongly parents lean to the better cells
SCALES = 6.5  # the logarithm of the ratio between the longest move and the shortest


def explore(trials: Trials) -> Iterator[None]:
    """Keep the best point of each cell of a grid over some rows' values, and breed from those."""
    region, rng = trials.region, trials.rng
    while True:
        goal = trials.choose(1)
        size = max(trials.affordable(BATCH_WORK), min(8, trials.capacity))
        goals, boxes = np.repeat(goal, size), np.repeat(goal // trials.case_count, size)
        rows = rng.permutation(trials.objective.members[goal[0] % trials.case_count])
        rows = np.append(rows, rng.integers(len(trials.weights), size=FEATURES))[:FEATURES]
        hashing = rng.integers(CELLS, size=FEATURES)
        points = region.place(boxes, faces(size, region.size, rng))
        elders, cells, scores = points[:0], np.zeros(0, int), np.zeros(0)
        for _ in range(ROUNDS):
            weighted = trials.evaluate(boxes, points)
            levels = np.floor(CELLS_PER_SPREAD * np.arcsinh(np.clip(weighted[rows], -1e9, 1e9)))
            cells = np.append(cells, hashing @ levels.astype(int) % CELLS)
            scores = np.append(scores, trials.own(weighted, goals).max(axis=0))
            kept = _best_of_each(cells, scores)[:size]
            elders, cells, scores = np.vstack([elders, points])[kept], cells[kept], scores[kept]
            parents = elders[(len(elders) * rng.random(size) ** GREED).astype(int)]
            points = region.snap(boxes, _children(trials, boxes, parents))
            trials.work += ROUND_WORK
            yield
            if scores[0] <= 0:
                break


def _best_of_each(cells: Array, scores: Array) -> Array:
    """The best point of each cell, the best first."""
    least, owners = np.full(CELLS, np.inf), np.full(CELLS, -1)
    np.minimum.at(least, cells, scores)
    winners = np.flatnonzero(scores == least[cells])
    owners[cells[winners]] = winners
    owners = owners[owners >= 0]
    return np.asarray(owners[scores[owners].argsort(kind="stable")])


def _children(trials: Trials, boxes: Array, parents: Array) -> Array:
    """Each input moves on its own scale: a dip may be thin along some inputs and wide along others."""
    scales = np.exp(-SCALES * trials.rng.random(parents.shape, np.float32))
    signs = 2 * trials.rng.random(parents.shape, np.float32) - 1
    return np.asarray(parents + scales * signs * trials.region.span(boxes, parents))
