"""A network as the provers see it: layers of neurons, joined by noisy affine links."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.links import ELEMENT_COST, Link, dense
from boxrl.prove.mirrors import Mirrors
from boxrl.prove.parts import Part, Products
from boxrl.prove.rounding import Arithmetic

# Passes over a row's coefficients to choose their lines.
PASSES_PER_NEURON = 8
# Starting on a row costs NumPy as much as this many neurons.
ROW_OVERHEAD = 16


class Layer:
    """Neurons z and their results h. These are as many, except that a product takes two neurons."""

    def __init__(self, link: Link, parts: Sequence[Part]) -> None:
        self.link = link
        self.mirrors: Mirrors | None = None
        # Whether the neurons are copies or differences of far fewer results, so that intervals serve them.
        self.repeats = False
        ends = list(accumulate(part.size for part in parts))
        self.parts = [(part, slice(end - part.size, end)) for part, end in zip(parts, ends, strict=True)]
        self.size = ends[-1]
        self.products = parts[-1].size // 2 if isinstance(parts[-1], Products) else 0
        self.width = self.size - self.products

    def spread(self, coefficients: Array) -> Array:
        """Coefficients on the results, as coefficients on each neuron's line."""
        if self.mirrors:
            coefficients = self.mirrors.spread(coefficients)
        if not self.products:
            return coefficients
        coefficients = dense(coefficients)
        return np.hstack([coefficients, coefficients[:, -self.products :]])

    def gather(self, lines: Array) -> Array:
        """The results, from the value of each neuron's line. It is the transpose of `spread`."""
        if self.mirrors:
            lines = self.mirrors.gather(lines)
        if not self.products:
            return lines
        results = lines[:, : self.width].copy()
        results[:, -self.products :] += lines[:, self.width :]
        return results

    def _joined(self, function: Callable[[Part, slice], Array]) -> Array:
        pieces = [function(part, span) for part, span in self.parts]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)

    def bent(self, lower: Array, upper: Array) -> Array:
        bent = self._joined(lambda part, span: part.bent(lower[:, span], upper[:, span]))
        if self.mirrors:
            bent[:, self.mirrors.seconds] = False
        return bent

    def halves(self, lower: Array, upper: Array) -> Array:
        return self._joined(lambda part, span: part.halves(lower[:, span], upper[:, span]))

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        if len(self.parts) == 1:
            return self.parts[0][0].image(lower, upper)
        low, high = self._joined(lambda part, span: np.stack(part.image(lower[:, span], upper[:, span])))
        return low, high

    def relax(self, lower: Array, upper: Array, noise: Array) -> Array:
        """The lines. Mirrored neurons' bounds are narrowed too, in place."""
        table = np.empty((4, *lower.shape), lower.dtype)
        for part, span in self.parts:
            part.relax(lower[:, span], upper[:, span], noise[:, span], table[:, :, span])
        if self.mirrors:
            self.mirrors.straighten(lower, upper, noise, table)
        return table

    @cached_property
    def free_slopes(self) -> Array:
        """(2, neurons): the least and the greatest slope that a lower line may be tuned to."""
        slopes = self._joined(
            lambda part, _: np.repeat(np.array([part.free_slopes or (0, 0)]).T, part.size, 1)
        )
        if self.mirrors:
            slopes[:, self.mirrors.seconds] = 0
        return slopes.astype(self.link.bias.dtype)


class Circuit:
    """Layer 0 is the free inputs, and has no entry in `layers`. The last layer is the property's terms."""

    def __init__(self, free: Array, layers: Sequence[Layer], arithmetic: Arithmetic) -> None:
        self.free = free  # the model's inputs that vary
        self.layers = dict(enumerate(layers, start=1))
        self.last = len(layers)
        self.arithmetic = arithmetic
        self.neurons = sum(layer.size for layer in layers)
        self.widest = max(len(free), *(layer.size for layer in layers))
        passes = PASSES_PER_NEURON * ELEMENT_COST * arithmetic.work.itemsize / 4
        costs = (layer.link.cost + passes * (layer.size + ROW_OVERHEAD) for layer in layers)
        # Microseconds to take one row from each layer back to the inputs, and NumPy calls for a batch.
        self.cost = list(accumulate(costs, initial=passes * len(free) / 2))
        self.calls = list(accumulate((12 + layer.link.calls for layer in layers), initial=8))

    def has_sparse_rows(self, k: int) -> bool:
        """Whether rows that start at layer k's neurons stay sparse down to the first layer."""
        return k > 1 and all(self.layers[j].link.is_sparse for j in range(2, k + 1))
