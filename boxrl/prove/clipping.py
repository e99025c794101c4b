"""Counterexamples lie only where a case's plane is at most zero, and that narrows boxes and bounds."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import Enclosure, Planes, for_rows
from boxrl.prove.links import ELEMENT_COST
from boxrl.prove.rounding import DOUBLE, dot, unit

BISECTIONS = 3


def clip(lower: Array, upper: Array, planes: Planes) -> tuple[Array, Array]:
    """Shrink boxes to where all their planes are at most zero. The result is crossed where that is nowhere.

    Planes are (boxes, K, ...).
    """
    lower, upper = lower.T.copy(), upper.T.copy()
    rounding = 4 * (len(lower) + 8) * unit(DOUBLE)
    size = np.maximum(-lower, upper)
    for slopes, constants in zip(
        planes.slopes.transpose(1, 2, 0).astype(DOUBLE, order="C")[::-1],
        planes.constants.T[::-1],
        strict=True,
    ):
        least = constants + np.minimum(slopes * lower, slopes * upper).sum(axis=0)
        room = rounding * (np.abs(constants) + (np.abs(slopes) * size).sum(axis=0)) + 1e-300 - least
        reach = np.where(np.isfinite(room), room, np.inf) / np.abs(slopes)
        raised, lowered = np.fmax(lower, upper - reach), np.fmin(upper, lower + reach)
        lower, upper = np.where(slopes < 0, raised, lower), np.where(slopes > 0, lowered, upper)
    return lower.T, upper.T


class HalfSpaces:
    """One plane for each of an enclosure's boxes, at most zero at every counterexample there."""

    def __init__(self, enclosure: Enclosure, planes: Planes) -> None:
        self._enclosure, self._planes = enclosure, planes
        self._swings = planes.slopes * enclosure.radius
        self._spread = np.abs(self._swings).sum(axis=1)
        self._at_centre = planes.constants + dot(planes.slopes, enclosure.centre)
        self._sizes = dot(np.abs(planes.slopes), enclosure.magnitudes[0])

    def minimum(self, planes: Planes, owners: Array) -> Array:
        """Lower bounds within the half-spaces: the least of `plane + weight * cut`, for a good weight."""
        enclosure = self._enclosure
        cut_swings, at_centre = self._swings.take(owners, axis=0), self._at_centre[owners]
        swings = planes.slopes * for_rows(enclosure.radius, owners)
        weights = (np.abs(swings) @ np.ones(swings.shape[1], swings.dtype)) / self._spread[owners]
        factor = 3.0
        for _ in range(BISECTIONS):
            mixed = cut_swings * weights[:, None]
            mixed += swings
            # The bound is concave in the weight, and this is its slope.
            rising = at_centre > dot(np.copysign(1, mixed, out=mixed), cut_swings)
            weights = (weights * np.where(rising, factor, 1 / factor)).astype(swings.dtype)
            factor **= 0.5
        slopes = self._planes.slopes.take(owners, axis=0) * weights[:, None]
        slopes += planes.slopes
        cut = weights * self._planes.constants[owners]
        sizes = (
            dot(np.abs(planes.slopes), for_rows(enclosure.magnitudes[0], owners))
            + weights * self._sizes[owners]
        )
        rounding = 4 * unit(swings.dtype) * sizes + 8 * unit(DOUBLE) * (
            np.abs(cut) + np.abs(planes.constants)
        )
        mixture = Planes(slopes, planes.constants + cut - rounding - enclosure.dust[owners])
        enclosure.work += swings.size * ELEMENT_COST * (6 + 2 * BISECTIONS)
        return np.maximum(enclosure.minimum(mixture, owners), enclosure.minimum(planes, owners))
