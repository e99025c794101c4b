"""Gradients of a model with respect to the free inputs: exact where they exist, else by differences."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.model import Model
from boxrl.search.region import Region

if TYPE_CHECKING:
    from boxrl.network.gradient import Differentiator

# From (N, outputs) weights on the outputs to the (N, free inputs) gradients of those weighted sums.
Pullback = Callable[[Array], Array]

# The most numbers in one batch of nudged points.
NUDGED_NUMBERS = 4_000_000

_compiled: "WeakKeyDictionary[Model, dict[int, Differentiator]]" = WeakKeyDictionary()
_compiling = threading.Lock()


class Slopes(Protocol):
    passes: float  # its cost for one point, in runs of the model

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        """The outputs at these points, and their pullback."""


class Exact:
    """Raises Unsupported if the model has no graph."""

    passes = 2.5

    def __init__(self, model: Model, region: Region) -> None:
        self._model, self._graph, self._region = model, model.graph, region

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        with _compiling:
            by_threads = _compiled.setdefault(self._model, {})
            if threads not in by_threads:
                from boxrl.network.gradient import Differentiator

                by_threads[threads] = Differentiator(self._graph, threads)
        y, pullback = by_threads[threads].run(self._region.expand(boxes, points))
        return y, lambda seeds: self._region.restrict(pullback(seeds))


class Differences:
    """One-sided differences towards the middle of the box, all of a gradient in one batch."""

    def __init__(self, model: Model, region: Region, reach: float) -> None:
        self._model, self._region = model, region
        self._reach = reach  # the nudge, as a share of the span
        self.passes = region.size + 1.0

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        region = self._region
        y = self._model.evaluate(region.expand(boxes, points), threads)
        lower, upper = region.limits(boxes)
        least = np.maximum(region.is_integer, 4 * region.resolution * np.abs(points))
        nudges = np.maximum(self._reach * region.span(boxes, points), least)
        moved = region.snap(boxes, points + np.where(upper - points >= points - lower, nudges, -nudges))
        batch = max(NUDGED_NUMBERS // (region.inputs + y.shape[1]), 1)

        def pullback(seeds: Array) -> Array:
            rises = np.empty(points.size)
            for start in range(0, points.size, batch):
                rows, columns = np.divmod(np.arange(start, min(start + batch, points.size)), region.size)
                nudged = points[rows]
                nudged[np.arange(len(rows)), columns] = moved[rows, columns]
                changes = self._model.evaluate(region.expand(boxes[rows], nudged), threads) - y[rows]
                rises[start : start + batch] = (changes * seeds[rows]).sum(axis=1)
            return np.where(moved == points, 0, rises.reshape(points.shape) / (moved - points))

        return y, pullback


def fine_slopes(model: Model, region: Region) -> Slopes:
    """The most accurate gradients to be had."""
    try:
        return Exact(model, region)
    except Unsupported:
        return Differences(model, region, region.resolution**0.4)
