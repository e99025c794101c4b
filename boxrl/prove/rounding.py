"""Every allowance for rounding: the model's, and the prover's own. docs/proofs.md has the argument.

Both become *noise*: an unknown, bounded amount added to each neuron before its activation. The prover's
own errors fit that form because each is at most a coefficient times a fraction of a neuron's magnitude.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.kinds import Affine
from boxrl.prove.folds import find_folds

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
        return np.asarray(total + np.vecdot(rows[..., whole:], others[..., whole:]))
    if others.ndim == 1 or len(others) == 1:
        products: Array = rows @ others.ravel()
        return products
    return np.asarray(np.vecdot(rows, others))


def down(values: Array, dtype: DType) -> Array:
    """Lower bounds in `dtype`. A bound that is not finite says nothing."""
    lowered = (values - (4 * unit(dtype) * np.abs(values) + underflow(dtype))).astype(dtype)
    safe: Array = np.where(np.isfinite(lowered), lowered, -np.inf)
    return safe


class Arithmetic(NamedTuple):
    """How a proof is computed, and what it covers."""

    work: DType  # the prover's own number type
    covers_model: bool  # False for the mathematical network alone
    layers: int  # each may add once to a coefficient and thrice to a constant
    dot_error: float  # of a `dot` and of adding it to a bound, relative to the sum of its terms' sizes

    @staticmethod
    def of(work: DType, covers_model: bool, layers: int, longest_dot: int) -> Arithmetic:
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
        return np.asarray(underflow(self.work) * 2.0**12 * (1 + peak))


class Drift(NamedTuple):
    """How far a tensor that the model computes can be from the affine function that it stands for."""

    magnitude: Array  # the sum of the sizes of each element's terms
    error: Array  # to first order
    open_sum: Array | float  # the roundings, times their unit, that a term joining now could still meet
    depth: float  # the same for the worst term so far, which bounds the higher orders


class ModelRounding:
    """The model's error over a graph of affine operators.

    It holds for any order of summation, fused or not, and with constants folded into the weights:
    an offset or a second operand is charged as if it had been the first term of the sum before it.
    """

    def __init__(self, graph: Graph, absolutes: dict[Node, Affine], arithmetic: Arithmetic) -> None:
        self._graph, self._absolutes, self._arithmetic = graph, absolutes, arithmetic
        self._folds = find_folds(absolutes if arithmetic.covers_model else {})

    def bound(
        self, magnitudes: Sequence[Array], offset_weight: Array, sizes: Array | None
    ) -> tuple[Array, Array, Array]:
        """The output's magnitude and error, and the largest number on the way there, for each row.

        Without `sizes`, which bound the output itself, these are linear in the other two arguments.
        """
        drifts, peak = self._drifts(magnitudes, offset_weight, count_zeros=sizes is not None)
        magnitude, error = drifts[self._graph.outputs[0]][:2]
        if sizes is not None and self._arithmetic.is_careful:
            error = np.fmin(error, self._by_partial_sums(drifts, sizes))
        growth = math.exp(min(max(drift.depth for drift in drifts.values()), 700.0))
        error = error + offset_weight[:, None] * self._underflow.astype(error.dtype)
        if self._folds.terms:
            error = error + peak[:, None] * self._folded_underflow.astype(error.dtype)
        return magnitude, error * growth, peak * (growth * self._folds.stretch)

    def _drifts(
        self, magnitudes: Sequence[Array], offset_weight: Array, *, count_zeros: bool
    ) -> tuple[dict[Node, Drift], Array]:
        inputs = zip(self._graph.inputs, magnitudes, strict=True)
        drifts = {node: Drift(magnitude, np.zeros_like(magnitude), 0.0, 0.0) for node, magnitude in inputs}
        peak = np.max([_largest(magnitude) for magnitude in magnitudes], axis=0)
        for node, absolute in self._absolutes.items():
            drifts[node] = self._drift(node, [drifts[n] for n in node.inputs], offset_weight, count_zeros)
            # What is its own absolute value and rounds nothing only moves numbers about.
            if absolute is not node.op or absolute.roundings(node):
                peak = np.maximum(peak, _largest(drifts[node].magnitude))
        return drifts, peak

    def _drift(self, node: Node, operands: list[Drift], offset_weight: Array, count_zeros: bool) -> Drift:
        op, absolute = node.op, self._absolutes[node]
        assert isinstance(op, Affine)
        rate, count = self._arithmetic.model_unit(node.dtype), op.roundings(node)
        local = np.full_like(offset_weight, count * rate)
        if count_zeros and op.mixes:
            # Adding an exact zero rounds nothing.
            terms = np.count_nonzero(operands[0].magnitude.reshape(len(local), -1), axis=1)
            local = (np.minimum(count, terms + 1) * rate).astype(local.dtype)
        joined = np.zeros_like(local)
        for operand in () if op.mixes else operands:
            joined += operand.open_sum

        def each_row(values: Array) -> Array:
            return values.reshape(-1, *(1,) * len(node.shape))

        magnitude = absolute.linear(*(operand.magnitude for operand in operands))
        errors = [operand.error for operand in operands]
        if len(operands) > 1 and count:
            errors = [d.error + each_row(joined - d.open_sum) * d.magnitude for d in operands]
        error = absolute.linear(*errors) if any(e.any() for e in errors) else np.zeros_like(magnitude)
        if absolute.offset is not None:
            offset = each_row(offset_weight) * absolute.offset.astype(local.dtype)
            magnitude, error = magnitude + offset, error + each_row(joined) * offset
        error = error + (each_row(local) + op.uncertainty) * magnitude
        depth = max(operand.depth for operand in operands) + op.uncertainty
        depth += float(joined.max()) + count * rate if count else 0.0
        return Drift(magnitude, error, joined + local, depth)

    def _by_partial_sums(self, drifts: dict[Node, Drift], sizes: Array) -> Array:
        """A second bound: each addition that feeds an element errs by a unit of the largest partial sum.

        Any partial sum lies between the total of the negative terms and that of the positive ones, so it
        is at most half of `magnitude + size`. Terms that are exactly zero are not counted.
        """
        additions = {node: np.zeros_like(drifts[node].magnitude) for node in self._graph.inputs}
        factors = dict.fromkeys(self._graph.inputs, 0.0)  # the roundings of one term's own product
        for node, absolute in self._absolutes.items():
            rate, count = self._arithmetic.model_unit(node.dtype), absolute.roundings(node)
            before = [additions[n] for n in node.inputs]
            if absolute.mixes:
                is_term = drifts[node.inputs[0]].magnitude != 0
                additions[node] = self._supports[node].linear(before[0] + rate * is_term)
            elif absolute is node.op:
                additions[node] = absolute.linear(*before) + count * rate
            else:
                # Constants scale or shift each element in place, or else replace the whole tensor.
                kept = (
                    before[0] if node.shape == node.inputs[0].shape else np.zeros_like(drifts[node].magnitude)
                )
                additions[node] = kept + count * rate
            factors[node] = max(factors[n] for n in node.inputs) + min(count, 2) * rate + absolute.uncertainty
        output = self._graph.outputs[0]
        magnitude = drifts[output].magnitude
        return np.asarray(additions[output] * 0.5 * (magnitude + sizes) + factors[output] * magnitude)

    @cached_property
    def _supports(self) -> dict[Node, Affine]:
        return {node: op.support() for node, op in self._absolutes.items() if op.mixes}

    @cached_property
    def _underflow(self) -> Array:
        """What underflow comes to at the output: ours in each source, and anyone's in each operation."""
        ours = underflow(self._arithmetic.work)
        lost = dict.fromkeys(self._graph.inputs, ours)
        for node, absolute in self._absolutes.items():
            # A power of two rounds nothing, except below the normal numbers.
            count = absolute.roundings(node) + (absolute is not node.op)
            lost[node] = count * max(ours, self._arithmetic.model_underflow(node.dtype))
        return self._at_output(lost)

    @cached_property
    def _folded_underflow(self) -> Array:
        """The same for weights that underflow as a scale is folded into them, relative to the peak."""
        rate = self._arithmetic.model_underflow
        return self._at_output({node: terms * rate(node.dtype) for node, terms in self._folds.terms.items()})

    def _at_output(self, errors: dict[Node, float]) -> Array:
        carried = {node: np.full((1, node.size), errors.get(node, 0.0)) for node in self._graph.inputs}
        for node, absolute in self._absolutes.items():
            carried[node] = absolute.linear(*(carried[n] for n in node.inputs)) + errors.get(node, 0.0)
        return carried[self._graph.outputs[0]]


def _largest(magnitude: Array) -> Array:
    return np.asarray(magnitude.reshape(len(magnitude), -1).max(axis=1, initial=0))
