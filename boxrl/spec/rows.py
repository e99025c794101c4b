"""Comparisons as rows of float64s, with the slack that covers their rounding."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import DType
from boxrl.network.ports import Port
from boxrl.spec.algebra import negate
from boxrl.spec.element_types import VariableTypes, is_integral, round_to
from boxrl.spec.formula import Comparison, Monomial, Operation, Polynomial, Property, Variable
from boxrl.spec.numbers import float_above


class Direction(NamedTuple):
    """A row without its limit."""

    monomials: tuple[Monomial, ...]
    coefficients: tuple[float, ...]
    slack: tuple[float, ...]
    is_strict: bool
    ties_inputs: bool  # whether it names inputs alone


class Row(NamedTuple):
    direction: int  # its place in `RowBuilder.directions`
    limit: float
    slack: float


class Rows(NamedTuple):
    """What a comparison implies, so long as none of its variables reaches its safe size."""

    rows: list[Row]
    direction: Direction  # of the first row
    safe_sizes: dict[Variable, float]  # past these, typed arithmetic may overflow


class RowBuilder:
    def __init__(self, prop: Property, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._semantics = prop.semantics
        self._types = VariableTypes(prop, inputs, outputs)
        self._numbers: dict[Direction, int] = {}
        self._seen: dict[object, int] = {}  # the same numbers, by the exact coefficients
        self.directions: list[Direction] = []
        self.always = self._row({}, {}, is_strict=False)

    def build(self, comparison: Comparison) -> Rows:
        polynomial, relation, written = comparison
        error: Polynomial = {}
        safe_sizes: dict[Variable, float] = {}
        left, right = written if written and self._semantics != "exact" else (None, None)
        has_arithmetic = isinstance(left, Operation) or isinstance(right, Operation)
        if has_arithmetic:
            from boxrl.spec.typed import deviation

            polynomial, error, safe_sizes = deviation(comparison, self._types, self._semantics == "typed")
        rows = [self._row(polynomial, error, relation == "<")]
        if relation == "==":
            rows.append(self._row(negate(polynomial), error, is_strict=False))
        variables = [side for side in (left, right) if isinstance(side, Variable)]
        if len(variables) == 1 and not has_arithmetic:
            rows = [self._with_rounded_limit(row, self._types.of(variables[0])) for row in rows]
        return Rows(rows, self.directions[rows[0].direction], safe_sizes)

    def _with_rounded_limit(self, row: Row, dtype: DType) -> Row:
        """For a variable against a number. A number too large for the type compares as infinity does."""
        rounded = float(round_to(dtype, np.array(row.limit)))
        if is_integral(dtype) or math.isinf(rounded):
            return row
        if self._semantics == "typed":
            return Row(row.direction, rounded, 0.0)
        # What is below the rounded number is not above the number itself.
        is_strict = self.directions[row.direction].is_strict
        return row if is_strict else Row(row.direction, row.limit, max(row.slack, rounded - row.limit))

    def at_least(self, variable: Variable, sign: int, size: float) -> Row:
        """sign * variable >= size."""
        return self._row({(variable,): Fraction(-sign), (): Fraction(size)}, {}, is_strict=False)

    def _row(self, polynomial: Polynomial, error: Polynomial, is_strict: bool) -> Row:
        key = (
            is_strict,
            tuple(
                [(monomial, value.as_integer_ratio()) for monomial, value in polynomial.items() if monomial]
            ),
            tuple(error.items()),
        )
        number = self._seen.get(key)
        if number is None:
            number = self._seen[key] = self._direction(polynomial, error, is_strict)
        constant, limit_slack = _nearest(polynomial.get(()), error.get(()))
        return Row(number, 0.0 - constant, limit_slack)

    def _direction(self, polynomial: Polynomial, error: Polynomial, is_strict: bool) -> int:
        monomials = tuple(sorted({*polynomial, *error} - {()}))
        entries = [_nearest(polynomial.get(monomial), error.get(monomial)) for monomial in monomials]
        coefficients, slack = zip(*entries, strict=True) if entries else ((), ())
        ties_inputs = bool(monomials) and not any(monomial[-1].is_output for monomial in monomials)
        direction = Direction(monomials, coefficients, slack, is_strict, ties_inputs)
        number = self._numbers.setdefault(direction, len(self.directions))
        if number == len(self.directions):
            self.directions.append(direction)
        return number


def _nearest(number: Fraction | None, error: Fraction | None) -> tuple[float, float]:
    """The nearest float64, and a bound on its distance plus `error`."""
    ratio = (0, 1) if number is None else number.as_integer_ratio()
    nearest = ratio[0] / ratio[1]
    distance = 0.0 if nearest.as_integer_ratio() == ratio else math.ulp(nearest)
    return nearest, float_above(error + Fraction(distance)) if error else distance
