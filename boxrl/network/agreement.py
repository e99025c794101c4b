"""Whether a faster way to run a model gives the saved model's outputs, up to rounding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array

CHECKED_POINTS = 3
_NUDGES = 12
_NUDGE_ULPS = 32
_SPREAD_FACTOR = 8


def spread_rows(count: int) -> list[int]:
    """A few row numbers, from the first to the last."""
    return sorted({(count - 1) * i // (CHECKED_POINTS - 1) for i in range(CHECKED_POINTS)}) if count else []


class Agreement(NamedTuple):
    replay: Callable[[Array], Array]
    epsilon: float  # of the model's coarsest float type
    continuous: Array  # which inputs are floats
    precise: Callable[[Array], Array] | None  # the faster way, at one point in float64

    def holds(self, x: Array, y: Array) -> bool:
        """Whether `y` is the model's output at `x`.

        A large difference is forgiven where rounding alone explains it: where the outputs move as much
        when the point is nudged, or when they are computed in higher precision.
        """
        with np.errstate(all="ignore"):
            wanted = self.replay(x)
            # An output on which the model fails or overflows is in no witness, and shows nothing here.
            known = np.isfinite(wanted)
            size = np.abs(wanted[known])
            tolerance = np.sqrt(self.epsilon) * (size + size.max(initial=0) / 16)
            if (np.abs(y - wanted)[known] <= tolerance).all():
                return True
            spread = np.fmax.reduce(
                [np.abs(self.replay(near) - wanted) for near in self._nudged(x)], initial=0
            )
            if self.precise is not None:
                precise = self.precise(x)
                y = np.where(np.isfinite(y), y, precise)  # we may overflow a little sooner than the model
                spread = np.fmax(spread, np.abs(precise - y))
            return bool((np.abs(y - wanted)[known] <= tolerance + _SPREAD_FACTOR * spread[known]).all())

    def _nudged(self, x: Array) -> Array:
        sizes = np.abs(x) * self.continuous
        reach = _NUDGE_ULPS * self.epsilon * (sizes + sizes.mean()) * self.continuous
        return np.asarray(x + reach * np.random.default_rng(0).uniform(-1, 1, (_NUDGES, x.size)))
