"""Resampling around the best points. It needs no gradient, and closes in on regions one float wide."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.search.starts import Starts
from boxrl.search.trials import Trials

ROUND_WORK = 600.0
MOVE_WORK = 200.0
CHILDREN = 32
PATIENCE = 4  # rounds without real gain, before a walker starts afresh


def resample(trials: Trials, starts: Starts) -> Iterator[None]:
    """Walkers, each with a goal, move to the best of a cloud of children at many scales."""
    batch = max(trials.affordable(ROUND_WORK), min(4, trials.capacity))
    size = max(batch // CHILDREN, 1)
    children, each = batch // size, np.arange(size)
    goals, points = np.zeros(size, int), np.zeros((size, trials.region.size), trials.region.dtype)
    drift, scores, radii, idle = np.zeros_like(points), np.zeros(size), np.ones(size), np.full(size, PATIENCE)
    while True:
        done = np.flatnonzero((idle >= PATIENCE) | ~trials.open[goals] | (scores <= 0))
        if len(done):
            starts.mark_seen(goals[done[scores[done] > 0]])
            goals[done], points[done], reach = starts.draw(len(done))
            drift[done], scores[done], radii[done], idle[done] = 0, np.inf, reach / 4, 0
        scales = radii[:, None] * np.exp(trials.rng.uniform(-2.5, 2.0, (size, children)))
        scales[np.isinf(scores), 0] = 0  # a start is its own first child
        cloud = points[:, None] + _moves(trials, goals, points, scales, drift)
        cloud, results = trials.score(np.repeat(goals, children), cloud.reshape(size * children, -1))
        best = results.reshape(size, children).argmin(axis=1)
        cloud, results = cloud[best + children * each], results[best + children * each]
        better = results < scores
        idle = np.where(results < 0.97 * scores, 0, idle + 1)
        # On a plateau, keep moving and keep the radius.
        level = np.where(results == scores, radii, radii / 4)
        scale = scales[each, best]
        is_led, between = better & (scale > 0), np.sqrt(radii * scale)
        radii = np.where(is_led, between, level)
        radii = np.minimum(radii, 1)
        drift = 0.6 * drift + np.where((better & np.isfinite(scores))[:, None], cloud - points, 0)
        accepted = results <= scores
        points[accepted], scores[accepted] = cloud[accepted], results[accepted]
        trials.work += MOVE_WORK
        yield


def _moves(trials: Trials, goals: Array, points: Array, scales: Array, drift: Array) -> Array:
    """(walkers, children, free). A child moves only some inputs, so that it can stay on a face."""
    region, rng = trials.region, trials.rng
    shape = (*scales.shape, region.size)
    shares = 1.3 * (1.3 * region.size) ** -(rng.random((*scales.shape, 1), np.float32) ** 2)
    moved = rng.random(shape, np.float32) < shares
    span = region.span(goals // trials.case_count, points)[:, None]
    lengths = span * scales[:, :, None].astype(region.dtype)
    if region.is_integer.any():
        lengths = np.maximum(lengths, region.is_integer)
    moves: Array = (rng.random(shape, np.float32) - 0.5) * moved * 3 * lengths
    # Half of the children also follow the walker's recent path, which leads along ridges.
    moves[:, 1::2] += drift[:, None] * rng.standard_exponential((shape[0], shape[1] // 2, 1), np.float32)
    return moves
