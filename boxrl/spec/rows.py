"""Comparisons as rows of float64s, with the slack that covers their rounding."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from boxrl.network.ports import Port
from boxrl.spec.algebra import negate
from boxrl.spec.element_types import VariableTypes
from boxrl.spec.formula import Comparison, Monomial, Polynomial, Property, Variable
from boxrl.spec.numbers import float_above


class Direction(NamedTuple):
    """A row without its limit."""

    monomials: tuple[Monomial, ...]
    coefficients: tuple[float, ...]
    slack: tuple[float, ...]
    is_strict: bool

    @property
    def ties_inputs(self) -> bool:
        """Whether it is linear, in inputs alone."""
        return bool(self.monomials) and all(len(m) == 1 and not m[0].is_output for m in self.monomials)


class Row(NamedTuple):
    direction: int  # its place in `RowBuilder.directions`
    limit: float
    slack: float


class Rows(NamedTuple):
    """What a comparison implies, so long as none of its variables reaches `safe_size`."""

    rows: list[Row]
    direction: Direction  # of the first row
    safe_size: float  # past it, typed arithmetic may overflow


class RowBuilder:
    def __init__(self, prop: Property, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._semantics = prop.semantics
        self._types = VariableTypes(prop, inputs, outputs)
        self._numbers: dict[Direction, int] = {}
        self.directions: list[Direction] = []
        self.always = self._row({}, {}, is_strict=False)

    def build(self, comparison: Comparison) -> Rows:
        polynomial, safe_size = comparison.polynomial, math.inf
        error: Polynomial = {}
        if comparison.written and self._semantics != "exact":
            from boxrl.spec.typed import deviation

            polynomial, error, safe_size = deviation(comparison, self._types, self._semantics == "typed")
        rows = [self._row(polynomial, error, comparison.relation == "<")]
        if comparison.relation == "==":
            rows.append(self._row(negate(polynomial), error, is_strict=False))
        return Rows(rows, self.directions[rows[0].direction], safe_size)

    def at_least(self, variable: Variable, sign: int, size: float) -> Row:
        """sign * variable >= size."""
        return self._row({(variable,): Fraction(-sign), (): Fraction(size)}, {}, is_strict=False)

    def _row(self, polynomial: Polynomial, error: Polynomial, is_strict: bool) -> Row:
        monomials = sorted({*polynomial, *error} - {()})
        entries = [_nearest(polynomial.get(monomial), error.get(monomial)) for monomial in monomials]
        coefficients, slack = zip(*entries, strict=True) if entries else ((), ())
        direction = Direction(tuple(monomials), coefficients, slack, is_strict)
        number = self._numbers.setdefault(direction, len(self.directions))
        if number == len(self.directions):
            self.directions.append(direction)
        constant, limit_slack = _nearest(polynomial.get(()), error.get(()))
        return Row(number, 0.0 - constant, limit_slack)


def _nearest(number: Fraction | None, error: Fraction | None) -> tuple[float, float]:
    """The nearest float64, and a bound on its distance plus `error`."""
    ratio = (0, 1) if number is None else number.as_integer_ratio()
    nearest = ratio[0] / ratio[1]
    distance = 0.0 if nearest.as_integer_ratio() == ratio else math.ulp(nearest)
    return nearest, float_above(error + Fraction(distance)) if error else distance
