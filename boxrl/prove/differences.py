"""Two close networks as the first one and their difference, so that what they share cancels unrelaxed.

A pair of ReLUs on neurons z and z + d gives the results relu(z) and relu(z + d) - relu(z). That is a change
of variables in the circuit, and each network keeps its own noise. Any pairing is sound, so samples choose it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.circuit import Circuit, Layer
from boxrl.prove.links import ELEMENT_COST, MULTIPLY_COST, Link, MatrixLink, dense
from boxrl.prove.parts import Rectified
from boxrl.prove.rectified_difference import RectifiedDifference
from boxrl.prove.rounding import DOUBLE, Arithmetic, unit
from boxrl.step import Step

SAMPLES = 12
# Pairing pays if the neurons differ by less than this share of how much they vary over the box.
CLOSE = 0.3
# With few inputs, splitting ends on boxes so small that the neurons vary this many times less.
FEW_INPUTS = 12
SHRINKAGE = 5
# What one term meets in the changes of variables on both sides of a link, and in the bias.
ADDED_ROUNDINGS = 8
PAIRED_TURNS = 2  # for each of the plain circuit's
MOST_WEIGHTS = 2**21  # of a link that becomes a matrix


class Pairs(NamedTuple):
    """Among a layer's neurons, `size` from `start` on are paired with the `size` after them.

    The new neurons are all but those second ones, then the first ones again, then the differences.
    The new results are all but the second ones, then the differences. A `sign` of 1 is for magnitudes.
    """

    start: int = 0
    size: int = 0

    def _pieces(self, values: Array) -> tuple[Array, Array, Array, Array]:
        middle, end = self.start + self.size, self.start + 2 * self.size
        return values[:, :middle], values[:, self.start : middle], values[:, middle:end], values[:, end:]

    def new_neurons(self, old: Array, sign: int = -1) -> Array:
        head, first, second, tail = self._pieces(old)
        return np.hstack([head, tail, first, second + sign * first]) if self.size else old

    def old_results(self, new: Array) -> Array:
        middle, end = self.start + self.size, new.shape[1] - self.size
        second = new[:, self.start : middle] + new[:, end:]
        return np.hstack([new[:, :middle], second, new[:, middle:end]]) if self.size else new

    def old_sizes(self, new: Array) -> Array:
        end = new.shape[1] - self.size
        return self.old_results(np.delete(new, slice(end - self.size, end), axis=1))

    def on_old_neurons(self, on_new: Array) -> Array:
        """The transpose of `new_neurons`."""
        middle, end = self.start + self.size, on_new.shape[1] - self.size
        on_old = np.hstack([on_new[:, :middle], on_new[:, end:], on_new[:, middle : end - self.size]])
        on_old[:, self.start : middle] += on_new[:, end - self.size : end] - on_new[:, end:]
        return on_old

    def on_new_results(self, on_old: Array) -> Array:
        """The transpose of `old_results`."""
        head, _, second, tail = self._pieces(on_old)
        on_new = np.hstack([head, tail, second])
        on_new[:, self.start : self.start + self.size] += second
        return on_new


def with_differences(circuit: Circuit, lower: Array, upper: Array) -> Circuit | None:
    """The same function with close neurons paired, if it has such on this box of the model's inputs."""
    pairs = _close_pairs(circuit, lower[circuit.free], upper[circuit.free])
    if not pairs:
        return None
    layers, widths = [], {0: len(circuit.free)} | {k: layer.width for k, layer in circuit.layers.items()}
    for k, layer in circuit.layers.items():
        link, own = layer.link, pairs.get(k, Pairs())
        if own.size or not pairs.keys().isdisjoint(link.sources):
            link = PairedLink(link, own, [pairs.get(j, Pairs()) for j in link.sources], circuit.arithmetic)
            sources = [widths[j] for j in link.sources]
            weights = sum(sources) * max(sum(sources), len(link.bias))
            if weights <= MOST_WEIGHTS and MULTIPLY_COST * sum(sources) * len(link.bias) < 4 * link.cost:
                link = PairedMatrices(link, sources, circuit.arithmetic)
        parts = [
            part.resized(own.size) if own.size and span.start == own.start else part
            for part, span in layer.parts
        ]
        if own.size:
            parts.append(RectifiedDifference(2 * own.size, DOUBLE, circuit.arithmetic))
        layers.append(Layer(link, parts))
    return Circuit(circuit.free, layers, circuit.arithmetic)


def in_turns(paired: Iterator[Step], plain: Iterator[Step], is_open: Array) -> Iterator[Step]:
    """Two proofs of one box, until it is closed or both give up.

    Splitting neurons never makes a pair linear, so where few are bent the plain circuit may be first.
    """
    spent = {paired: 0.0, plain: 0.0}
    while spent and is_open.any():
        proof = min(spent, key=spent.__getitem__)
        if (step := next(proof, None)) is None:
            del spent[proof]
        else:
            spent[proof] += (step.work + 1) / (PAIRED_TURNS if proof is paired else 1)
            yield step


def _close_pairs(circuit: Circuit, lower: Array, upper: Array) -> dict[int, Pairs]:
    """Of two networks with one structure, each has a half of every part."""
    is_upper = np.random.default_rng(0).random((SAMPLES, len(lower))) < 0.5
    results = {0: np.where(is_upper, upper, lower).astype(circuit.arithmetic.work)}
    pairs, ratios = {}, []
    for k, layer in circuit.layers.items():
        neurons = layer.link.push([results[j] for j in layer.link.sources]) + layer.link.bias
        results[k] = layer.image(neurons, neurons)[0]
        spans = [span for part, span in layer.parts if isinstance(part, Rectified) and part.size % 2 == 0]
        if spans and not layer.products:
            span = max(spans, key=lambda span: span.stop - span.start)
            first, second = np.hsplit(neurons[:, span], 2)
            pairs[k] = Pairs(span.start, first.shape[1])
            ratios.append(np.abs(second - first).max(axis=0).sum() / np.ptp(first, axis=0).sum())
    limit = CLOSE / SHRINKAGE if len(lower) <= FEW_INPUTS else CLOSE
    return pairs if sum(ratio < limit for ratio in ratios) > len(ratios) / 2 else {}


class PairedLink(Link):
    """A link between changes of variables. A difference carries the noise of both of its neurons."""

    has_tight_intervals = False

    def __init__(self, link: Link, neurons: Pairs, results: Sequence[Pairs], arithmetic: Arithmetic) -> None:
        self._link, self._neurons, self._results = link, neurons, results
        self.sources, self.ceiling = link.sources, link.ceiling
        self.bias = neurons.new_neurons(link.bias[None])[0]
        self.cost, self.calls = link.cost + 4 * ELEMENT_COST * len(self.bias), link.calls + 4
        self.own_error = link.own_error + ADDED_ROUNDINGS * unit(arithmetic.work)

    def _old(self, values: Sequence[Array]) -> list[Array]:
        return [pairs.old_results(value) for pairs, value in zip(self._results, values, strict=True)]

    def push(self, values: Sequence[Array]) -> Array:
        return self._neurons.new_neurons(self._link.push(self._old(values)))

    def push_radius(self, radii: Sequence[Array]) -> Array:
        return self._neurons.new_neurons(self._link.push_radius(self._old(radii)), sign=1)

    def pull(self, coefficients: Array) -> list[Array]:
        on_old = self._link.pull(self._neurons.on_old_neurons(dense(coefficients)))
        return [pairs.on_new_results(dense(rows)) for pairs, rows in zip(self._results, on_old, strict=True)]

    def noise(self, magnitudes: Sequence[Array], sizes: Array) -> tuple[Array, Array]:
        noise, peak = self._link.noise(self._old(magnitudes), self._neurons.old_sizes(sizes))
        return _with_own_error(self, self._neurons.new_neurons(noise, sign=1), 4 * peak)


class PairedMatrices(MatrixLink):
    """The same as matrices, in which the two networks' weights cancel for intervals too."""

    def __init__(self, link: PairedLink, widths: Sequence[int], arithmetic: Arithmetic) -> None:
        starts = np.cumsum(widths)[:-1]
        matrix = link.push(np.split(np.eye(sum(widths)), starts, axis=1)).astype(arithmetic.work)
        matrices, unused = np.split(matrix, starts), np.zeros(0)
        super().__init__(link.sources, matrices, link.bias, unused, [], link.ceiling, arithmetic)
        self._paired = link

    def noise(self, magnitudes: Sequence[Array], sizes: Array) -> tuple[Array, Array]:
        return _with_own_error(self, *self._paired.noise(magnitudes, sizes))


def _with_own_error(link: Link, noise: Array, peak: Array) -> tuple[Array, Array]:
    """No neuron's magnitude passes the peak. That is a crude bound, but in float64 it costs nothing."""
    return (noise + link.own_error * peak[:, None]) * (1 + 4 * link.own_error), peak
