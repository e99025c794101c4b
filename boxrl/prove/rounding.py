"""Every allowance for rounding: the model's, and the prover's own. docs/proofs.md has the argument.

Both become *noise*: an unknown, bounded amount added to each neuron before its activation. The prover's
own errors fit that form because each is at most a coefficient times a fraction of a neuron's magnitude.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.kinds import Affine

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# Longer dot products are summed in float64, where their length hardly counts.
SHORT_DOT = 128
# Casts, slopes, products and multipliers: the single operations on one neuron in one pass.
ROUNDINGS_PER_NEURON = 12


@cache
def unit(dtype: DType) -> float:
    """The relative error of one operation. The reader admits integer arithmetic only where it is exact."""
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0


@cache
def underflow(dtype: DType) -> float:
    """The absolute error of one operation near zero, raised so that allowances are never subnormal."""
    return {"float16": 2.0**-24, "float32": 2.0**-110, "float64": 2.0**-960}.get(dtype.name, 0.0)


def dot(rows: Array, others: Array) -> Array:
    """Row-by-row dot products, within `Arithmetic.dot_error`."""
    if rows.shape[-1] > SHORT_DOT and rows.dtype != DOUBLE:
        whole = rows.shape[-1] // SHORT_DOT * SHORT_DOT
        blocks = (a[..., :whole].reshape(*a.shape[:-1], -1, SHORT_DOT) for a in (rows, others))
        total: Array = np.vecdot(*blocks).sum(axis=-1, dtype=DOUBLE)
        return total + np.vecdot(rows[..., whole:], others[..., whole:])
    if others.ndim == 1 or len(others) == 1:
        return rows @ others.ravel()
    return np.vecdot(rows, others)


def down(values: Array, dtype: DType) -> Array:
    """Lower bounds in `dtype`. A bound that is not finite says nothing."""
    lowered = (values - (4 * unit(dtype) * np.abs(values) + underflow(dtype))).astype(dtype)
    return np.where(np.isfinite(lowered), lowered, -np.inf)


class Arithmetic(NamedTuple):
    """How a proof is computed, and what it covers."""

    work: DType  # the prover's own number type
    covers_model: bool  # False for the mathematical network alone
    layers: int  # each may add once to a coefficient and thrice to a constant
    dot_error: float  # of a `dot` and of adding it to a bound, relative to the sum of its terms' sizes

    @staticmethod
    def of(work: DType, covers_model: bool, layers: int, longest_dot: int) -> "Arithmetic":
        in_double = (longest_dot + 3 * layers + 8) * unit(DOUBLE)
        dot_error = 1.01 * ((min(longest_dot, SHORT_DOT) + 8) * unit(work) + in_double)
        return Arithmetic(work, covers_model, layers, dot_error)

    @property
    def is_careful(self) -> bool:
        """Whether the model's rounding is worth slower, tighter bounds."""
        return self.covers_model and self.work == DOUBLE

    def own_error(self, roundings: int) -> float:
        """The error of taking coefficients or values through a link, relative to its magnitudes."""
        return math.expm1((roundings + self.layers + ROUNDINGS_PER_NEURON) * unit(self.work))

    def model_unit(self, dtype: DType) -> float:
        return unit(dtype) if self.covers_model else 0.0

    def model_underflow(self, dtype: DType) -> float:
        return underflow(dtype) if self.covers_model else 0.0

    def ceiling(self, dtype: DType) -> float:
        """Magnitudes from here on may have overflowed."""
        limit = float(np.finfo(self.work).max)
        if self.covers_model and dtype.kind == "f":
            limit = min(limit, float(np.finfo(dtype).max))
        return limit / 2

    def dust(self, peak: Array) -> Array:
        """All that the prover can lose to underflow, where no magnitude passes `peak`."""
        return underflow(self.work) * 2.0**12 * (1 + peak)


class Drift(NamedTuple):
    """How far a tensor that the model computes can be from the affine function that it stands for."""

    magnitude: Array  # the sum of the sizes of each element's terms
    error: Array  # to first order
    open_sum: "Array | float"  # the roundings, times their unit, that a term joining now could still meet
    depth: float  # the same for the worst term so far, which bounds the higher orders
    additions: "Array | float" = 0.0  # the same for all the roundings that feed one element together
    products: float = 0.0  # the same for one term's own factors


def drift(
    graph: Graph,
    absolutes: dict[Node, Affine],
    magnitudes: Sequence[Array],
    offset_weight: Array,
    arithmetic: Arithmetic,
    *,
    count_zeros: bool,
) -> tuple[Drift, Array]:
    """The drift of an affine graph's output, higher orders included, and the peak on the way there.

    It holds for any order of summation, fused or not, and with constants folded into the weights:
    an offset or a second operand is charged as if it had been the first term of the sum before it.
    Without `count_zeros` the results are linear in `magnitudes` and `offset_weight`, one for each row.
    """
    drifts = {node: Drift(m, np.zeros_like(m), 0.0, 0.0) for node, m in zip(graph.inputs, magnitudes, strict=True)}
    peak = np.zeros_like(offset_weight)
    for magnitude in magnitudes:
        peak = np.maximum(peak, magnitude.max(axis=1, initial=0))
    for node, absolute in absolutes.items():
        assert isinstance(node.op, Affine)
        inputs = [drifts[n] for n in node.inputs]
        rate = arithmetic.model_unit(node.dtype)
        count = node.op.roundings(node)
        local = np.full(len(peak), count * rate, peak.dtype)
        if count_zeros and node.op.mixes:
            # Adding an exact zero rounds nothing.
            terms = np.count_nonzero(inputs[0].magnitude.reshape(len(peak), -1), axis=1)
            local = (np.minimum(count, terms + 1) * rate).astype(peak.dtype)
        joined = local * 0 if node.op.mixes else sum((d.open_sum for d in inputs), local * 0)

        def each_row(values: Array, rank: int = len(node.shape)) -> Array:
            return values.reshape(-1, *(1,) * rank)

        magnitude = absolute.linear(*(d.magnitude for d in inputs))
        errors = [d.error for d in inputs]
        if len(inputs) > 1 and count:
            errors = [d.error + each_row(joined - d.open_sum) * d.magnitude for d in inputs]
        error = absolute.linear(*errors) if any(e.any() for e in errors) else np.zeros_like(magnitude)
        if absolute.offset is not None:
            offset = each_row(offset_weight) * absolute.offset.astype(peak.dtype)
            magnitude, error = magnitude + offset, error + each_row(joined) * offset
        lost = each_row(offset_weight) * (count * arithmetic.model_underflow(node.dtype))
        error = error + (each_row(local) + node.op.uncertainty) * magnitude + lost
        depth = max(d.depth for d in inputs) + node.op.uncertainty
        depth += float(joined.max()) + count * rate if count else 0.0
        fan_in = count + 1 if node.op.mixes or node.size < node.inputs[0].size else 1
        additions = fan_in * sum(d.additions for d in inputs) + local
        products = max(d.products for d in inputs) + min(count, 2) * rate + node.op.uncertainty
        drifts[node] = Drift(magnitude, error, joined + local, depth, additions, products)
        if count or absolute is not node.op:
            peak = np.maximum(peak, magnitude.reshape(len(peak), -1).max(axis=1, initial=0))
    result = drifts[graph.outputs[0]]
    growth = math.exp(min(max(d.depth for d in drifts.values()), 700.0))
    grown = (result.error * growth, 0.0, result.depth, result.additions * growth, result.products * growth)
    return Drift(result.magnitude, *grown), peak * growth


def error_by_partial_sums(result: Drift, size: Array, at_zero: Array) -> Array:
    """A second bound on the error, up to twice as tight where terms of both signs cancel.

    Any partial sum of an element's terms lies between its negative terms' total and its positive terms',
    so it is at most half of `magnitude + size`, where `size` bounds the element itself.
    `at_zero` is the first bound for inputs of zero, and covers underflow.
    """
    largest = 0.5 * (result.magnitude + size)
    return np.asarray(np.reshape(result.additions, (-1, 1)) * largest + result.products * result.magnitude + at_zero)
