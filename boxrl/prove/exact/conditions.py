"""One conjunction of a property, as conditions on a system's columns."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.problem import Problem
from boxrl.prove.exact.system import Ranges, System
from boxrl.spec.algebra import add, negate, polynomial_of, value_of
from boxrl.spec.element_types import VariableTypes, finite_range, is_integral
from boxrl.spec.formula import Bounds, Comparison, Formula, Polynomial, Variable
from boxrl.spec.numbers import float_above


class Condition(NamedTuple):
    """`polynomial RELATION 0`, where a monomial is a tuple of columns, and `!=` has been split before."""

    polynomial: dict[tuple[int, ...], Fraction]
    relation: str
    is_bound: bool = False  # whether the inputs' ranges imply it, to within a rounding

    @property
    def is_linear(self) -> bool:
        return all(len(monomial) <= 1 for monomial in self.polynomial)


class Conditions:
    """They hold at every counterexample: over the reals, or in floats if the system covers the model."""

    def __init__(self, problem: Problem, system: System, atoms: Sequence[Formula]) -> None:
        self._system, self._atoms, self._semantics = system, atoms, problem.prop.semantics
        self._types = VariableTypes(problem.prop, problem.model.inputs, problem.model.outputs)

    def bounds(self, ranges: Ranges) -> Iterator[Condition]:
        """The bounds on single inputs, which also narrow `ranges`."""
        inputs = self._system.inputs
        if self._system.covers_model:
            for dtype, own in self._types.inputs.groups(np.arange(len(inputs))):
                if dtype.kind == "f":
                    ranges.narrow(inputs[own], *np.array(finite_range(dtype)))
        for atom in self._atoms:
            if not isinstance(atom, Bounds):
                continue
            rounded = self._types.inputs.round(atom.positions, atom.values).tolist()
            for (position, is_upper, is_strict, exact), nearest in zip(atom.each(), rounded, strict=True):
                column, sign = int(inputs[position]), 1 if is_upper else -1
                limit = sign * exact
                if self._system.covers_model:
                    if math.isinf(nearest):
                        continue
                    # The gate compares an integer with the number's float64, which may be the looser.
                    is_whole = is_integral(self._types.of(Variable(False, position)))
                    limit = max(limit, sign * Fraction(nearest)) if is_whole else sign * Fraction(nearest)
                ends = ranges.upper if is_upper else ranges.lower
                ends[column] = sign * min(sign * ends[column], float_above(limit))
                yield Condition(
                    {(column,): Fraction(sign), (): -limit}, "<" if is_strict else "<=", not is_strict
                )

    def comparisons(self, ranges: Ranges) -> Iterator[Condition]:
        for atom in self._atoms:
            if not isinstance(atom, Comparison):
                continue
            if atom.written and self._system.covers_model and self._semantics != "exact":
                yield from self._in_type(atom, ranges)
            else:
                yield self._condition(atom.polynomial, atom.relation)

    def _in_type(self, atom: Comparison, ranges: Ranges) -> Iterator[Condition]:
        """What the comparison implies when it is evaluated in floats; nothing, if that may overflow."""
        from boxrl.spec.typed import deviation

        polynomial, error, safe_sizes = deviation(atom, self._types, self._semantics == "typed")
        limits = {variable: math.inf for monomial in error for variable in monomial} | safe_sizes
        sizes = {variable: ranges.magnitudes[self._column(variable)] for variable in limits}
        if all(sizes[variable] < limit for variable, limit in limits.items()):
            slack = polynomial_of(-value_of(error, lambda variable: Fraction(sizes[variable])))
            for side in (polynomial, negate(polynomial))[: 1 + (atom.relation == "==")]:
                yield self._condition(add([side, slack]), "<" if atom.relation == "<" else "<=")

    def _column(self, variable: Variable) -> int:
        return int((self._system.outputs if variable.is_output else self._system.inputs)[variable.position])

    def _condition(self, polynomial: Polynomial, relation: str) -> Condition:
        return Condition({tuple(map(self._column, m)): c for m, c in polynomial.items()}, relation)
