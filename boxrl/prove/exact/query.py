"""A subproblem as a question for z3. Sums and rectifiers of known phase are substituted away, exactly."""

import math
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array
from boxrl.network.ops.kinds import Curve
from boxrl.network.ops.smooth import Square
from boxrl.network.ops.steps import Jump, Stair
from boxrl.prove.exact.conditions import Condition
from boxrl.prove.exact.relaxation import Support
from boxrl.prove.exact.solver import Query
from boxrl.prove.exact.system import Bounder, Ranges, Sums, Units

# A rounding function is spelled out over intervals up to this wide.
WIDEST_STAIR = 4


def steps(curve: Curve, low: float, high: float) -> list[Fraction] | None:
    """Points between which a step function is constant on the interval, if they are few."""
    if isinstance(curve, Jump):
        return [Fraction(0)]
    if isinstance(curve, Stair) and high - low <= WIDEST_STAIR:
        return [Fraction(k, 2) for k in range(2 * math.floor(low), 2 * math.ceil(high) + 1)]
    return None


def pose(
    bounder: Bounder,
    conditions: list[Condition],
    whole: Iterable[int],
    ranges: Ranges,
    support: Support,
) -> Query:
    """Whether the conditions can be met within the ranges, as far as the `support` goes.

    `whole` lists the columns that hold integers.
    """
    writer = _Writer(bounder, ranges, support)
    inputs = [f"v{column}" for column in bounder.system.inputs]
    facts = writer.facts + [f"(is_int v{column})" for column in whole]
    for polynomial, relation, _ in conditions:
        terms = (f"(* {_number(c)} 1.0 {' '.join(map(writer.term, m))})" for m, c in polynomial.items())
        facts.append(f"({relation.replace('==', '=')} (+ 0.0 0.0 {' '.join(terms)}) 0.0)")
    lines = [f"(declare-const v{column} Real)" for column in writer.variables[1:]]
    lines += [f"(assert {fact})" for fact in facts]
    return Query("\n".join(lines), inputs, writer.is_linear and all(c.is_linear for c in conditions))


class _Writer:
    """Column `c` is `numerators[c] @ variables / denominators[c]`."""

    def __init__(self, bounder: Bounder, ranges: Ranges, support: Support) -> None:
        system = bounder.system
        self._bounder, self._ranges = bounder, ranges
        self._defined = np.isfinite(bounder.noise) & support.defined
        self.facts: list[str] = []
        self.is_linear = True
        is_variable = ~self._defined | (bounder.noise > 0)
        is_variable[: 1 + len(system.inputs)] = True
        bounded = support.bounded.copy()
        for block in system.blocks:
            if isinstance(block, Units) and block.is_rectifier:
                is_bent = (ranges.lower[block.sources] < 0) & (ranges.upper[block.sources] > 0)
                is_variable[block.columns] = is_bent
            elif isinstance(block, Units):
                is_variable[block.columns] = True
                bounded[block.sources] |= self._defined[block.columns]
                bounded[block.columns] |= self._defined[block.columns]
        self.variables, self._is_variable = np.flatnonzero(is_variable), is_variable
        self._numerators = np.zeros((system.width, len(self.variables)), object)
        self._numerators[self.variables, np.arange(len(self.variables))] = 1
        self._denominators = np.ones(system.width, object)
        for block in system.blocks:
            if isinstance(block, Sums):
                self._add_sums(block)
            elif block.is_rectifier:
                self._add_rectifiers(block)
            else:
                self._add_curves(block)
        for column in np.flatnonzero(bounded).tolist():
            self._enclose(self.term(column), ranges.lower[column], ranges.upper[column])
        for column in np.flatnonzero(support.signed).tolist():
            self.facts.append(f"({'>=' if ranges.lower[column] >= 0 else '<='} {self.term(column)} 0.0)")

    def term(self, column: int) -> str:
        return self._spelled(self._numerators[column], self._denominators[column])

    def _spelled(self, numerators: Array, denominator: int) -> str:
        used = np.flatnonzero(numerators[1:]) + 1
        terms = (f"(* {_whole(numerators[k])} v{self.variables[k]})" for k in used)
        return f"(/ (+ 0.0 {_whole(numerators[0])} {' '.join(terms)}) {_whole(denominator)})"

    def _enclose(self, term: str, low: float, high: float) -> None:
        for relation, end in ((">=", low), ("<=", high)):
            if math.isfinite(end):
                self.facts.append(f"({relation} {term} {_number(end)})")

    def _add_sums(self, block: Sums) -> None:
        wanted = self._defined[block.columns]
        used = block.nearest[:, wanted].any(axis=1)
        sources = block.sources[used]
        common = math.lcm(*self._denominators[sources])
        live = np.flatnonzero(self._numerators[sources].astype(bool).any(axis=0))
        forms = self._numerators[np.ix_(sources, live)] * (common // self._denominators[sources])[:, None]
        sums = np.zeros_like(self._numerators[block.columns[wanted]])
        sums[:, live] = block.exact.numerators[np.ix_(used, wanted)].T @ forms
        denominator = common * block.exact.denominator
        for column, numerators in zip(block.columns[wanted], sums, strict=True):
            if noise := self._bounder.noise[column]:
                self._enclose(f"(- v{column} {self._spelled(numerators, denominator)})", -noise, noise)
            else:
                self._numerators[column], self._denominators[column] = numerators, denominator

    def _add_rectifiers(self, block: Units) -> None:
        for column, source in zip(block.columns, block.sources, strict=True):
            if self._is_variable[column]:
                result, z = f"v{column}", self.term(source)
                self.facts.append(f"(>= {result} 0.0)")
                if self._defined[column]:
                    self.facts.append(f"(= {result} (ite (<= {z} 0.0) 0.0 {z}))")
            elif self._ranges.lower[source] >= 0:
                self._numerators[column] = self._numerators[source]
                self._denominators[column] = self._denominators[source]

    def _add_curves(self, block: Units) -> None:
        lines = np.transpose(self._bounder.lines(block, self._ranges))
        for column, source, line in zip(block.columns, block.sources, lines, strict=True):
            if not self._defined[column]:
                continue
            result, z = f"v{column}", self.term(source)
            self._enclose(f"(- {result} (* {_number(line[0])} {z}))", line[1], math.inf)
            self._enclose(f"(- {result} (* {_number(line[2])} {z}))", -math.inf, line[3])
            if points := steps(block.curve, self._ranges.lower[source], self._ranges.upper[source]):
                self.facts.append(f"(= {result} {_staircase(block.curve, points, z)})")
            elif isinstance(block.curve, Square) and block.dtype is None:
                self.facts.append(f"(= {result} (* {z} {z}))")
                self.is_linear = False


def _staircase(curve: Curve, points: list[Fraction], z: str) -> str:
    def value(point: Fraction) -> str:
        return _number(curve.forward(np.array([point], object))[0])

    near = Fraction(1, 4)
    text = value(points[-1] + near)
    for point in reversed(points):
        at = f"(ite (= {z} {_number(point)}) {value(point)} {text})"
        text = f"(ite (< {z} {_number(point)}) {value(point - near)} {at})"
    return text


def _whole(number: int) -> str:
    digits = f"{Decimal(abs(number))}.0"  # `str` refuses very long integers
    return f"(- {digits})" if number < 0 else digits


def _number(number: Fraction | float) -> str:
    numerator, denominator = number.as_integer_ratio()
    return f"(/ {_whole(numerator)} {_whole(denominator)})"
