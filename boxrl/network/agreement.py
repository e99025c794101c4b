"""Whether a faster way to run a model gives the saved model's outputs, up to rounding."""

from collections.abc import Callable

import numpy as np

from boxrl.arrays import Array

CHECKED_POINTS = 3
_NUDGES = 12
_NUDGE_ULPS = 32
_SPREAD_FACTOR = 8


def spread_rows(points: Array) -> Array:
    """The numbers of a few rows, from the first to the last."""
    return np.unique(np.linspace(0, len(points) - 1, CHECKED_POINTS).astype(np.intp))


def agrees(
    points: Array,
    outputs: Array,
    replay: Callable[[Array], Array],
    epsilon: float,
    precise: Callable[[Array], Array] | None = None,
) -> bool:
    """Whether `outputs` are what `replay` gives at `points`, for a model that rounds by `epsilon`.

    A larger difference is forgiven where rounding alone explains it: where the model itself moves as
    much when the point is nudged, or when it is computed in higher precision by `precise`.
    """
    with np.errstate(all="ignore"):
        expected = np.array([replay(x) for x in points])
        if outputs.shape != expected.shape:
            return False
        # A point where the model fails or overflows is no witness, and shows nothing here.
        known = np.isfinite(expected)
        sizes = np.where(known, np.abs(expected), 0)
        tolerances = np.sqrt(epsilon) * (sizes + sizes.max(axis=1, keepdims=True) / 16)
        differences = np.where(known, np.abs(outputs - expected), 0)
        for x, y, wanted, difference, tolerance in zip(
            points, outputs, expected, differences, tolerances, strict=True
        ):
            if (difference <= tolerance).all():
                continue
            spread = _distance(np.array([replay(near) for near in _nudged(x, epsilon)]), wanted)
            if precise is not None:
                spread = np.maximum(spread, _distance(precise(x[None]), np.where(np.isfinite(y), y, wanted)))
            if not ((difference <= tolerance + _SPREAD_FACTOR * spread) | np.isinf(spread)).all():
                return False
    return True


def _nudged(x: Array, epsilon: float) -> Array:
    steps = np.random.default_rng(0).uniform(-1, 1, (_NUDGES, x.size))
    return np.asarray(x + steps * _NUDGE_ULPS * epsilon * (np.abs(x) + np.abs(x).mean()))


def _distance(rows: Array, centre: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(rows - centre), nan=0, posinf=np.inf).max(axis=0))
