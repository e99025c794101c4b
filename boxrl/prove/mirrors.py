"""ReLUs on opposite neurons. Since relu(-z) = relu(z) - z, such a pair has one corner between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.links import Link, dense
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE
from boxrl.prove.rounding import DOUBLE, SINGLE, down

# Coefficients in the rows that are compared at one time.
COMPARED_ELEMENTS = 1 << 20
MOST_WORK = 2e6  # microseconds to confirm one layer's pairs


class Mirrors(NamedTuple):
    """Each of `seconds` is minus one of `firsts`, up to the noise of both. No neuron is there twice.

    A second neuron's lines enclose its result less that of the first, which is the neuron itself.
    """

    firsts: Array
    seconds: Array

    def spread(self, coefficients: Any) -> Any:
        """The addition is allowed for as the one that this layer may make to a coefficient."""
        if isinstance(coefficients, np.ndarray):
            on_lines = coefficients.copy()
            on_lines[:, self.firsts] += coefficients.take(self.seconds, axis=1)
            return on_lines
        if not hasattr(coefficients, "indptr"):
            return self.spread(dense(coefficients))
        ones, size = np.ones(len(self.firsts), coefficients.dtype), coefficients.shape[1]
        return coefficients + coefficients @ type(coefficients)(
            (ones, (self.seconds, self.firsts)), (size, size)
        )

    def gather(self, lines: Array) -> Array:
        results = lines.copy()
        results[:, self.seconds] += lines.take(self.firsts, axis=1)
        return results

    def straighten(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        """Give the second neurons their lines, and the first ones' bounds."""
        firsts, seconds = self
        apart = noise.take(firsts, axis=1) + noise.take(seconds, axis=1)
        # One `apart` is for the corners, and the other for the second neuron's own noise and our rounding.
        pad = 2.5 * apart
        table[SLOPE][:, seconds], table[SLOPE_CHANGE][:, seconds] = 1, 0
        table[OFFSET][:, seconds], table[OFFSET_CHANGE][:, seconds] = pad, -2 * pad
        lower[:, seconds] = np.fmax(lower[:, seconds], down(-upper[:, firsts] - pad, lower.dtype))
        upper[:, seconds] = np.fmin(upper[:, seconds], -down(lower[:, firsts] - pad, lower.dtype))


def irregular(size: int) -> Array:
    """Numbers between 1 and 2, in which sums cancel only where their terms do."""
    return np.asarray(1 + np.sqrt(np.arange(2.0, size + 2)) * 12345.6789 % 1)


def find_mirrors(link: Link, source_widths: Sequence[int], spans: Sequence[slice]) -> Mirrors | None:
    """Opposite pairs of neurons in `spans`. Two points suggest them, and their rows confirm them."""

    def values_at(point: Array) -> Array:
        parts = np.split(point[None], np.cumsum(source_widths)[:-1], axis=1)
        return np.asarray((link.push(parts)[0].astype(DOUBLE) + link.bias).astype(SINGLE))

    point = irregular(sum(source_widths))
    values = values_at(point)
    neurons = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    sizes = np.sort(np.abs(values[neurons]))
    if not (sizes[1:] == sizes[:-1]).any():
        return None
    firsts, seconds = _opposites(neurons, values)
    is_pair = link.bias[firsts] == -link.bias[seconds]
    if is_pair.any():
        # Among a million neurons, thousands of values are opposite by chance.
        others = values_at(point * point)
        is_pair &= others[firsts] == -others[seconds]
    firsts, seconds = firsts[is_pair], seconds[is_pair]
    if not link.is_sparse and 2 * len(firsts) * link.cost > MOST_WORK:
        return None
    is_pair = np.ones(len(firsts), bool)
    count = len(firsts) + 1 if link.is_sparse else 1 + COMPARED_ELEMENTS // max(len(values), *source_widths)
    for start in range(0, len(firsts), count):
        chunk = slice(start, start + count)
        signs = np.ones(len(firsts[chunk]), link.bias.dtype)
        for rows, others in zip(
            link.pull_neurons(firsts[chunk], signs), link.pull_neurons(seconds[chunk], -signs), strict=True
        ):
            differs = rows != others if link.is_sparse else dense(rows) != dense(others)
            is_pair[chunk] &= differs.sum(axis=1) == 0
    return Mirrors(firsts[is_pair], seconds[is_pair]) if is_pair.any() else None


def _opposites(neurons: Array, values: Array) -> tuple[Array, Array]:
    """Pair the n-th neuron that has a value with the n-th that has its negation."""
    neurons = neurons[np.argsort(np.abs(values[neurons]), kind="stable")]
    firsts, seconds = neurons[values[neurons] > 0], neurons[values[neurons] < 0]
    own, others = values[firsts], -values[seconds]
    places = np.searchsorted(others, own) + np.arange(len(own)) - np.searchsorted(own, own)
    is_matched = places < np.searchsorted(others, own, side="right")
    return firsts[is_matched], seconds[places[is_matched]]
