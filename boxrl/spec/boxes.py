"""From bounds on single inputs to boxes, many at a time.

A lower bound on x is kept as an upper bound on -x, so that one minimum intersects them all. A *side* is
an input's upper bound, or, `input_count` places on, its negated lower bound.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.ports import Port
from boxrl.spec.element_types import ElementTypes, finite_range, greatest_below, is_integral, round_to
from boxrl.spec.formula import Atom, Bounds, BoundTable, Comparison, Property, Variable
from boxrl.spec.numbers import nearest_float

_BLOCK_SIDES = 2**15  # few enough that the work on them stays in the cache


class Boxes(NamedTuple):
    """(boxes, 2 * inputs) sides, as `Cases` describes them."""

    outer: Array
    inner: Array
    is_empty: Array  # (boxes,), true only if so under every reading of the bounds


class _Limit(NamedTuple):
    """An exact bound on one input."""

    position: int
    is_upper: bool
    is_strict: bool
    value: Fraction


class _Sides(NamedTuple):
    """For each bound, the greatest value that it allows ..."""

    outer: Array  # under any reading
    rounded: Array  # in the input's type, with the number rounded to it
    inside: Array  # in the input's type, within the number itself


def bounds_one_input(comparison: Comparison) -> bool:
    """Whether the comparison is `a * input + b RELATION 0`, evaluated exactly."""
    monomial = max(comparison.polynomial, default=())
    if len(monomial) != 1 or monomial[0].is_output or comparison.written:
        return False
    return comparison.polynomial.keys() <= {monomial, ()}


class BoxBuilder:
    def __init__(self, prop: Property, inputs: Sequence[Port], deadline: Deadline) -> None:
        self._deadline = deadline
        self._count = prop.input_count
        self._is_typed_only = prop.semantics == "typed"
        self._types = ElementTypes(inputs)
        self._whole = np.full((2, self._count), np.inf)  # what the types alone allow
        self._largest = np.empty((2, self._count))
        self._is_integral = np.zeros(self._count, bool)
        for dtype, own in self._types.groups(np.arange(self._count)):
            least, greatest = finite_range(dtype)
            self._largest[0, own], self._largest[1, own] = greatest, -least
            self._is_integral[own] = is_integral(dtype)
            if is_integral(dtype) and dtype.itemsize < 8:
                self._whole[0, own], self._whole[1, own] = greatest, -least
            elif dtype.kind == "u":
                self._whole[1, own] = 0.0

    def build(self, regions: Sequence[Sequence[Atom]]) -> Boxes:
        """The box of each conjunction of bounds."""
        shape = len(regions), 2 * self._count
        boxes = Boxes(np.empty(shape), np.empty(shape), np.empty(len(regions), bool))
        step = max(_BLOCK_SIDES // max(shape[1], 1), 1)
        for start in range(0, len(regions), step):
            self._deadline.check()
            block = slice(start, start + step)
            self._fill(regions[block], Boxes(*(array[block] for array in boxes)))
        return boxes

    def _fill(self, regions: Sequence[Sequence[Atom]], boxes: Boxes) -> None:
        outer, inside, is_empty = boxes
        outer[:] = inside[:] = self._whole.ravel()
        rounded = accepted = outer.copy()
        atoms = [(box, atom) for box, region in enumerate(regions) for atom in region]
        if bounds := [(box, atom) for box, atom in atoms if isinstance(atom, Bounds)]:
            slots, sides, is_unrounded = self._sides_of_bounds(bounds)
            for table, column in zip((outer, rounded, inside), sides, strict=True):
                np.minimum.at(table.reshape(-1), slots, column)
            if is_unrounded.any():
                accepted = rounded.copy()
                np.minimum.at(accepted.reshape(-1), slots[is_unrounded], sides.inside[is_unrounded])
        if limits := [
            (box, limit) for box, atom in atoms if isinstance(atom, Comparison) for limit in _limits(atom)
        ]:
            accepted = accepted.copy()
            slots, sides = self._sides_of_limits(limits)
            for table, column in zip((outer, rounded, inside, accepted), (*sides, sides.inside), strict=True):
                np.minimum.at(table.reshape(-1), slots, column)
        # The inner box is the accepted range, narrowed to the exact bounds unless that leaves nothing.
        inner = np.minimum(accepted, inside, out=inside)
        np.copyto(inner, accepted, where=np.tile(self.crossed(inner), 2))
        if self._is_integral.any():
            np.minimum(inner, self._largest.ravel(), out=inner, where=np.isfinite(inner))
        is_empty[:] = self.crossed(outer).any(axis=1)
        for box in np.flatnonzero(self.crossed(inner).any(axis=1) & ~is_empty).tolist():
            np.minimum(inner[box], self._largest.ravel(), out=inner[box])  # [inf, inf] would not look crossed
            is_empty[box] = self.crossed(rounded[box]).any() and self._is_exactly_empty(regions[box])

    def tighten(self, outer: Array, inner: Array, sides: Array) -> None:
        """Cut one box down to sides that other constraints imply."""
        np.minimum(outer, sides, out=outer)
        for dtype, own in self._types.groups(np.tile(np.arange(self._count), 2)):
            known, nearest = inner[own], greatest_below(dtype, sides[own], np.zeros(1, bool))
            inner[own] = np.minimum(known, nearest)

    def crossed(self, sides: Array) -> Array:
        """For each input, whether its sides leave no finite value between them."""
        upper, negated_lower = sides[..., : self._count], sides[..., self._count :]
        crossed: Array = (upper < -negated_lower) | (upper == -np.inf) | (negated_lower == -np.inf)
        return crossed

    def _sides_of_bounds(self, bounds: list[tuple[int, Bounds]]) -> tuple[Array, _Sides, Array]:
        """The bounds' slots and sides, and which of them the gate does not round."""
        parts = []
        for _, group in itertools.groupby(bounds, lambda pair: id(pair[1].table)):
            boxes, atoms = zip(*group, strict=True)
            entries = np.concatenate([atom.entries for atom in atoms], dtype=np.intp)
            boxes_of_entries = np.repeat(boxes, [len(atom.entries) for atom in atoms])
            table = atoms[0].table
            picked = (column.take(entries) for column in table[:5])
            parts.append([boxes_of_entries, *picked, *self._unrounded(table, entries)])
        columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        boxes_of_bounds, positions, is_upper, is_strict, values, is_exact, is_unrounded, is_over = columns
        values = np.where(is_upper, values, -values)
        sides = _Sides(values, values.copy(), values.copy())
        # Most numbers in the largest files are values of the type already.
        is_awkward = is_strict | ~is_exact | (self._types.round(positions, values) != values)
        awkward = np.flatnonzero(
            is_awkward | self._is_integral[positions] if self._is_integral.any() else is_awkward
        )
        strict = is_strict[awkward]
        is_outside = strict | is_over[awkward]
        worked_out = self._sides(positions[awkward], values[awkward], strict, ~is_exact[awkward], is_outside)
        for column, part in zip(sides, worked_out, strict=True):
            column[awkward] = part
        return self._slots(boxes_of_bounds, positions, is_upper), sides, is_unrounded

    def _unrounded(self, table: BoundTable, entries: Array) -> tuple[Array, Array]:
        """Which entries are not rounded, and which of those have a value of the type just outside them."""
        is_over = np.zeros(len(entries), bool)
        if table.is_unrounded is None:
            return is_over, is_over
        is_unrounded, values = table.is_unrounded[entries], table.values[entries]
        ties = np.flatnonzero(is_unrounded & (self._types.round(table.positions[entries], values) == values))
        is_over[ties] = table.overshoots(entries[ties])
        return is_unrounded, is_over

    def _sides_of_limits(self, limits: list[tuple[int, _Limit]]) -> tuple[Array, _Sides]:
        boxes, entries = zip(*limits, strict=True)
        positions, is_upper, is_strict = (np.array([entry[i] for entry in entries]) for i in range(3))
        numbers = [entry.value if entry.is_upper else -entry.value for entry in entries]
        values = [nearest_float(number) for number in numbers]
        is_short = np.array([value < number for value, number in zip(values, numbers, strict=True)])
        is_over = np.array([value > number for value, number in zip(values, numbers, strict=True)])
        sides = self._sides(
            positions, np.array(values), is_strict, is_short, is_over | (is_strict & ~is_short)
        )
        return self._slots(np.array(boxes), positions, is_upper), sides

    def _slots(self, boxes: Array, positions: Array, is_upper: Array) -> Array:
        slots: Array = (2 * boxes + ~is_upper) * self._count + positions
        return slots

    def _sides(
        self, positions: Array, values: Array, is_strict: Array, may_be_short: Array, is_outside: Array
    ) -> _Sides:
        """`values` are the float64s nearest to upper bounds: some perhaps short of them, some outside."""
        with np.errstate(over="ignore", under="ignore"):
            outer = np.where(may_be_short, np.nextafter(values, np.inf), values)
        rounded, inside = np.empty(len(values)), np.empty(len(values))
        for dtype, own in self._types.groups(positions):
            rounded[own] = greatest_below(dtype, round_to(dtype, values[own]), is_strict[own])
            inside[own] = greatest_below(dtype, values[own], is_outside[own])
            if is_integral(dtype):
                whole = greatest_below(dtype, outer[own], is_strict[own])
                is_exact, before = np.abs(whole) < 2**53, outer[own]
                outer[own] = np.where(is_exact, whole, before)
            rounded[own] = np.minimum(rounded[own], np.abs(finite_range(dtype)).max())
        if self._is_typed_only:
            return _Sides(
                np.where(np.abs(rounded) < 2**53, rounded, np.maximum(outer, rounded)), rounded, rounded
            )
        return _Sides(np.maximum(outer, rounded), rounded, inside)

    def _is_exactly_empty(self, atoms: Sequence[Atom]) -> bool:
        tightest: dict[tuple[int, bool], tuple[Fraction, bool]] = {}
        for atom in atoms:
            for position, is_upper, is_strict, value in _limits(atom):
                side = (value if is_upper else -value), not is_strict
                if self._is_integral[position]:
                    side = Fraction(math.ceil(side[0]) - 1 if is_strict else math.floor(side[0])), True
                tightest[position, is_upper] = min(side, tightest.get((position, is_upper), side))
        for (position, is_upper), (upper, is_closed) in tightest.items():
            if is_upper and (position, False) in tightest:
                negated_lower, is_closed_below = tightest[position, False]
                if upper < -negated_lower or (
                    upper == -negated_lower and not (is_closed and is_closed_below)
                ):
                    return True
        return False


def _limits(atom: Atom) -> list[_Limit]:
    if isinstance(atom, Bounds):
        return list(map(_Limit._make, atom.each()))
    variable: Variable = max(atom.polynomial)[0]
    slope = atom.polynomial[(variable,)]
    value = -atom.polynomial.get((), Fraction(0)) / slope
    directions = (True, False) if atom.relation == "==" else (slope > 0,)
    return [_Limit(variable.position, is_upper, atom.relation == "<", value) for is_upper in directions]
