"""Gradients of a model with respect to the free inputs: exact where they exist, else by differences."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.search.compiled import compiled
from boxrl.search.region import Region
from boxrl.search.runners import Singly

# From (N, outputs) weights on the outputs to the (N, free inputs) gradients of those weighted sums.
type Pullback = Callable[[Array], Array]

# The most numbers in one batch of nudged points, and the most microseconds.
NUDGED_NUMBERS, NUDGED_WORK = 4_000_000, 100_000


class Slopes(Protocol):
    passes: float  # its cost for one point, in runs of the model

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        """The outputs at these points, and their pullback."""


class Exact:
    """Raises Unsupported if the model has no graph."""

    passes = 2.5

    def __init__(self, runner: Singly, region: Region) -> None:
        self._model, self._graph, self._region = runner.model, runner.graph, region

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        from boxrl.network.gradient import Differentiator

        graph = self._graph
        differentiator = compiled(self._model, (graph, threads), lambda: Differentiator(graph, threads))
        y, pullback = differentiator.run(self._region.expand(boxes, points))
        return y, lambda seeds: self._region.restrict(pullback(seeds))


class Differences:
    """One-sided differences towards the middle of the box, all of a gradient in one batch."""

    def __init__(self, runner: Singly, region: Region, deadline: Deadline) -> None:
        self._runner, self._region, self._deadline = runner, region, deadline
        self._reach = region.resolution**0.4  # the nudge, as a share of the span
        self.passes = region.size + 1.0

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        region = self._region
        y = self._runner.run(region.expand(boxes, points), threads)
        lower, upper = region.limits(boxes)
        least = np.maximum(region.is_integer, 4 * region.resolution * np.abs(points))
        nudges = np.maximum(self._reach * region.span(boxes, points), least)
        moved = region.round(boxes, points + np.where(upper - points >= points - lower, nudges, -nudges))
        batch = (
            int(min(NUDGED_NUMBERS / (region.inputs + y.shape[1]), NUDGED_WORK / (self._runner.cost + 1))) + 1
        )

        def pullback(seeds: Array) -> Array:
            rises = np.empty(points.size)
            for start in range(0, points.size, batch):
                self._deadline.check()
                rows, columns = np.divmod(np.arange(start, min(start + batch, points.size)), region.size)
                nudged = points[rows]
                nudged[np.arange(len(rows)), columns] = moved[rows, columns]
                changes = self._runner.run(region.expand(boxes[rows], nudged), threads) - y[rows]
                rises[start : start + batch] = (changes * seeds[rows]).sum(axis=1)
            slopes: Array = np.where(moved == points, 0, rises.reshape(points.shape) / (moved - points))
            return slopes

        return y, pullback


def fine_slopes(runner: Singly, region: Region, deadline: Deadline) -> Slopes:
    """The most accurate gradients to be had."""
    try:
        return Exact(runner, region)
    except Unsupported:
        return Differences(runner, region, deadline)
