"""Backward substitution without the neurons that are zero on every box of a batch.

Both lines of such a neuron are exactly zero, so leaving it out only shortens sums.
"""

import copy

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import Enclosure
from boxrl.prove.links import MatrixLink

FEWEST_BOXES = 8  # to repay the slicing of the matrices


class Thinned:
    """`view` serves for `neuron_planes` alone, and follows the enclosure as its layers are settled."""

    def __init__(self, enclosure: Enclosure) -> None:
        self._enclosure = enclosure
        self.view = copy.copy(enclosure)
        self.view.circuit, self.view.tables = copy.copy(enclosure.circuit), {}
        self.view.circuit.layers = {}
        self._live: dict[int, Array | slice] = {0: slice(None)}

    @staticmethod
    def fits(enclosure: Enclosure) -> bool:
        return enclosure.boxes >= FEWEST_BOXES and all(
            isinstance(layer.link, MatrixLink) and not (layer.mirrors or layer.products)
            for layer in enclosure.circuit.layers.values()
        )

    def begin(self, k: int) -> None:
        """Call once layer k has its noise. All of its own neurons can be bounded."""
        self._restrict(k, slice(None))
        self.view.dust, self.view.work = self._enclosure.dust, 0.0

    def settle(self, k: int) -> None:
        table = self._enclosure.tables[k]
        self._live[k] = live = np.flatnonzero(table.any(axis=(0, 1)))
        self.view.tables[k] = table.take(live, axis=2)
        self._restrict(k, live)
        self._enclosure.work += self.view.work

    def _restrict(self, k: int, neurons: Array | slice) -> None:
        layer = self.view.circuit.layers[k] = copy.copy(self._enclosure.circuit.layers[k])
        assert isinstance(layer.link, MatrixLink)
        layer.link = layer.link.backward_only(neurons, [self._live[j] for j in layer.link.sources])
