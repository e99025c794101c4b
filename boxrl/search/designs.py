"""Ways to fill the unit cube with points."""

import threading

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.options import Sampler

# LHS-MDU draws this many times the points that it needs, and thins them out.
MDU_OVERSAMPLING = 5
# Thinning is quadratic, so it is done in blocks of this many surviving points.
MDU_BLOCK = 100
# Past this many dimensions all distances are nearly equal, and thinning gains nothing.
MDU_DIMENSIONS = 256
SOBOL_DIMENSIONS = 21201  # the most that SciPy has direction numbers for
LHSMDU_BLOCK = 20  # the package is cubic in the points and cannot be interrupted
LHSMDU_DIMENSIONS = 64
GOLDEN = 0.6180339887498949  # its multiples, modulo 1, are evenly spread however many there are

_global_generator = threading.Lock()


def design(
    sampler: Sampler, count: int, dimensions: int, rng: np.random.Generator, deadline: Deadline
) -> Array:
    """(count, dimensions) evenly spread points."""
    if count < 2 or dimensions == 0:
        return rng.random((count, dimensions))
    make = {"mdu": mdu, "lhsmdu": _packaged_mdu, "sobol": _sobol}[sampler]
    return make(count, dimensions, rng, deadline)


def latin(points: Array, rng: np.random.Generator) -> Array:
    """Move points to one in each stratum of each dimension, keeping their order along it."""
    ranks = points.argsort(axis=0).argsort(axis=0)
    moved: Array = (ranks + rng.random(points.shape)) / len(points)
    return moved


def mdu(count: int, dimensions: int, rng: np.random.Generator, deadline: Deadline) -> Array:
    """A Latin hypercube with multidimensional uniformity (Deutsch and Deutsch, 2012)."""
    if dimensions > MDU_DIMENSIONS:
        return latin(rng.random((count, dimensions), np.float32), rng)
    blocks = []
    for start in range(0, count, MDU_BLOCK):
        deadline.check()
        keep = min(MDU_BLOCK, count - start)
        blocks.append(_thin(rng.random((MDU_OVERSAMPLING * keep, dimensions), np.float32), keep))
    return latin(np.concatenate(blocks), rng)


def _thin(points: Array, keep: int) -> Array:
    """Drop the points whose two nearest neighbours are closest, until `keep` remain.

    The published method drops one at a time. Each round here drops all the crowded points that
    are more crowded than both of those neighbours, since such removals hardly affect each other.
    """
    squares = (points * points).sum(axis=1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    while len(points) > keep:
        each = np.arange(len(points))
        first = distances.argmin(axis=1)
        nearest = distances[each, first]
        distances[each, first] = np.inf
        second = distances.argmin(axis=1)
        room = np.sqrt(np.abs(nearest)) + np.sqrt(np.abs(distances[each, second]))
        distances[each, first] = nearest
        order = room.argsort()
        rank = order.argsort()
        crowded = order[: (len(points) - keep + 1) // 2]
        dropped = crowded[(rank[crowded] < rank[first[crowded]]) & (rank[crowded] <= rank[second[crowded]])]
        alive = np.ones(len(points), bool)
        alive[dropped] = False
        points, distances = points[alive], distances[alive][:, alive]
    return points


def _sobol(count: int, dimensions: int, rng: np.random.Generator, deadline: Deadline) -> Array:
    from scipy.stats import qmc

    parts = []
    for start in range(0, dimensions, SOBOL_DIMENSIONS):
        deadline.check()
        engine = qmc.Sobol(min(SOBOL_DIMENSIONS, dimensions - start), rng=rng)
        parts.append(engine.random_base2((count - 1).bit_length())[:count])
    return np.hstack(parts)


def _packaged_mdu(count: int, dimensions: int, rng: np.random.Generator, deadline: Deadline) -> Array:
    """The lhsmdu package, which seeds and draws from NumPy's global generator, even on import."""
    from boxrl.quiet import ignoring

    points = np.empty((count + LHSMDU_BLOCK, dimensions))
    with _global_generator, ignoring(PendingDeprecationWarning):
        state = np.random.get_state()
        try:
            import lhsmdu

            np.random.seed(rng.integers(2**32))
            for row in range(0, count, LHSMDU_BLOCK):
                for column in range(0, dimensions, LHSMDU_DIMENSIONS):
                    deadline.check()
                    block = points[row : row + LHSMDU_BLOCK, column : column + LHSMDU_DIMENSIONS]
                    block[:] = np.asarray(lhsmdu.sample(block.shape[1], LHSMDU_BLOCK)).T
        finally:
            np.random.set_state(state)
    return latin(points[:count], rng)


def faces(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Random points, each with its own share of coordinates on a limit, from none to all.

    Extrema often lie on the box's faces, of any dimension, which uniform samples never touch.
    """
    reach = 1 / np.clip(1.3 * rng.random((count, 1), np.float32) - 0.15, 1e-6, 1)
    unit = rng.random((count, dimensions), np.float32)
    unit -= 0.5
    unit *= reach
    unit += 0.5
    if count >= 8:  # Networks and properties that people write turn on round numbers.
        unit[7::8] = np.rint(8 * unit[7::8]) / 8
    return np.clip(unit, 0, 1, out=unit)


def corners(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Every corner if there are at most `count`, else the lowest, the highest and random ones."""
    if dimensions < count.bit_length():
        return ((np.arange(2**dimensions)[:, None] >> np.arange(dimensions)) & 1).astype(np.float32)
    unit = np.rint(rng.random((count, dimensions), np.float32))
    unit[:1], unit[1:2] = 0, 1
    return unit
