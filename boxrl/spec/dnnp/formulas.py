"""From conditions on arrays to the formula. Bounds on inputs stay arrays; the rest is taken apart."""

from collections.abc import Generator, Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.spec import algebra
from boxrl.spec.algebra import MIRRORED, OPPOSITE
from boxrl.spec.dnnp.conditions import Chosen, Compared, Condition, Greatest, Junction, Leads, Negated
from boxrl.spec.dnnp.exact import Exact
from boxrl.spec.dnnp.symbolic import FIRST_OUTPUT, Factor, Piecewise, Symbolic
from boxrl.spec.formula import (
    Bounds,
    BoundTable,
    Comparison,
    Formula,
    Monomial,
    Polynomial,
    Variable,
    all_of,
    any_of,
)
from boxrl.spec.numbers import Refusal
from boxrl.spec.walk import each, walk

MAX_TERMS = 4_000_000  # in all of the comparisons that are not plain bounds
MAX_PIECEWISE = 12  # in one comparison; each of them at least doubles its cases

_Signed = tuple[Condition, bool]  # and whether it is to hold


class _Element(NamedTuple):
    source: Piecewise
    place: int


class FormulaBuilder:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._known: dict[Hashable, Formula] = {}
        self._terms = 0
        self._limits: list[Exact] = []
        # Until it is split, an element of a piecewise value is an output with a negative position.
        self._stand_ins: dict[_Element, Variable] = {}
        self._elements: list[_Element] = []

    def formula(self, condition: Condition, holds: bool) -> Formula:
        return walk((condition, holds), self._visit, known=self._known, key=lambda signed: signed)

    def fingerprint(self, formula: Formula) -> str:
        """A hash of a formula of this builder's, which covers whatever its property loaded or computed."""
        import marshal
        from hashlib import sha256

        def visit(node: Formula) -> Generator[Formula, bytes, bytes]:
            if isinstance(node, Bounds):
                arrays = node.positions, node.is_upper, node.is_strict, node.values
                return sha256(b"".join(array.tobytes() for array in arrays)).digest()
            if isinstance(node, Comparison):
                return sha256(repr(node).encode()).digest()
            return sha256(type(node).__name__.encode() + b"".join((yield from each(node.parts)))).digest()

        content = sha256(walk(formula, visit))
        for limits in self._limits:
            if limits.bottom is not None:  # the nearest floats do not tell these apart
                content.update(marshal.dumps((limits.top.tolist(), limits.bottom.tolist()), 2))
        return content.hexdigest()

    def _visit(self, signed: _Signed) -> Generator[_Signed, Formula, Formula]:
        self._deadline.check()
        condition, holds = signed
        if isinstance(condition, Negated):
            return (yield condition.part, not holds)
        if isinstance(condition, Leads):
            return (yield condition.argmax.is_at(condition.place), holds)
        if isinstance(condition, Junction):
            if condition.is_and == holds:
                return all_of((yield from each(_conjuncts(signed))))
            return any_of((yield from each((part, holds) for part in condition.parts)))
        assert isinstance(condition, Compared)
        difference, symbol = condition.difference, condition.symbol if holds else OPPOSITE[condition.symbol]
        if holds or difference.size == 1:
            return self._everywhere(difference, symbol)
        return any_of(self._atom(symbol, polynomial) for polynomial in self._polynomials(difference))

    def _everywhere(self, difference: Symbolic, symbol: str) -> Formula:
        if symbol[0] == ">":
            difference, symbol = -difference, MIRRORED[symbol]
        if symbol != "!=" and difference.size and difference.width == 1 == len(difference.terms):
            coefficient, ((places, source), *others) = difference.terms[0]
            if not (others or source) and places.max() < FIRST_OUTPUT and coefficient.top.all():
                return self._bounds(places.ravel(), symbol, coefficient, difference.constant)
            if isinstance(source, Greatest) and not others and symbol != "==" and (coefficient.top > 0).all():
                slope, offset = (Symbolic(places.shape, (), n) for n in (coefficient, difference.constant))
                rows = (option.picked(option.numbers()[places.ravel()]) for option in source.options)
                return all_of(self._everywhere(slope * row + offset, symbol) for row in rows)
        return all_of(self._atom(symbol, polynomial) for polynomial in self._polynomials(difference))

    def _bounds(self, positions: Array, symbol: str, slopes: Exact, offsets: Exact) -> Formula:
        limits = offsets * -slopes.reciprocal()
        self._limits.append(limits)
        shape = len(positions), 1

        def exact_values(entries: Array) -> list[Fraction]:
            picked = limits.moved(shape, lambda column: column[entries])
            return list(picked.fractions((len(entries), 1)).ravel())

        values, is_exact, is_upper, is_strict = (
            np.broadcast_to(column, shape).flatten()
            for column in (*limits.nearest(), slopes.top > 0, symbol == "<")
        )
        return all_of(
            Bounds.from_table(
                BoundTable(positions, side, is_strict, values + 0.0, is_exact, exact_values),
                np.arange(len(positions)),
            )
            for side in ((is_upper, ~is_upper) if symbol == "==" else (is_upper,))
        )

    def _polynomials(self, array: Symbolic) -> Iterator[Polynomial]:
        self._spend(array.size * (array.width + 1))
        terms = [
            zip(
                term.coefficient.fractions(term.shape).tolist(),
                zip(*map(self._variables, term.factors), strict=True),
                strict=True,
            )
            for term in array.terms
        ]
        for constant, *rows in zip(array.constant.fractions((array.size, 1)).flat, *terms, strict=True):
            total: dict[Monomial, Fraction] = {}
            for coefficients, factors in rows:
                for coefficient, *variables in zip(coefficients, *factors, strict=True):
                    monomial = tuple(sorted(variables))
                    total[monomial] = total[monomial] + coefficient if monomial in total else coefficient
            total[()] = constant
            yield {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def _variables(self, factor: Factor) -> list[list[Variable]]:
        rows: list[list[int]] = factor.places.tolist()
        if factor.source:
            return [[self._stand_in(_Element(factor.source, place)) for place in row] for row in rows]
        return [[Variable(place >= FIRST_OUTPUT, place % FIRST_OUTPUT) for place in row] for row in rows]

    def _stand_in(self, element: _Element) -> Variable:
        if element not in self._stand_ins:
            self._stand_ins[element] = Variable(True, ~len(self._elements))
            self._elements.append(element)
        return self._stand_ins[element]

    def _atom(self, symbol: str, polynomial: Polynomial) -> Formula:
        self._deadline.check()
        if pieces := {variable for monomial in polynomial for variable in monomial if variable.position < 0}:
            return self._split(symbol, polynomial, pieces)
        first, *others = [monomial for monomial in polynomial if monomial] or [()]
        if others or len(first) != 1 or first[0].is_output:
            return algebra.compare(symbol, polynomial, {})
        slope = polynomial[first]
        limit = -polynomial.get((), Fraction(0)) / slope
        return algebra.bound(symbol if slope > 0 else MIRRORED[symbol], first[0].position, limit)

    def _split(self, symbol: str, polynomial: Polynomial, pieces: set[Variable]) -> Formula:
        if len(pieces) > MAX_PIECEWISE:
            raise Refusal(
                f"one comparison combines {len(pieces):,} values of abs, max, min or IfThenElse, "
                f"past the limit of {MAX_PIECEWISE}: each of them doubles its cases"
            )
        if symbol in ("==", "!="):
            join, symbols = (all_of, ("<=", ">=")) if symbol == "==" else (any_of, ("<", ">"))
            return join(self._split(half, polynomial, pieces) for half in symbols)
        if symbol[0] == ">":
            symbol, polynomial = MIRRORED[symbol], algebra.negate(polynomial)
        # Disjunctions go outermost, where they multiply least.
        piece = min(pieces, key=lambda variable: (polynomial.get((variable,), 0) > 0, variable))
        source, place = self._elements[~piece.position]
        assert isinstance(source, Greatest | Chosen)
        rows = (
            option.picked(place * option.shape[1] + np.arange(option.shape[1])) for option in source.options
        )
        options = [option for row in rows for option in self._polynomials(row)]
        self._spend(len(options) * len(polynomial))
        cases = [self._atom(symbol, _substituted(polynomial, piece, option)) for option in options]
        if isinstance(source, Chosen):
            guards = [self.formula(guard, True) for guard in source.guards]
        elif all(monomial == (piece,) for monomial in polynomial if piece in monomial):
            return all_of(cases) if polynomial[(piece,)] > 0 else any_of(cases)
        else:
            self._spend(len(options) ** 2)
            guards = [all_of(self._atom("<=", algebra.apply("-", (b, a))) for b in options) for a in options]
        return any_of(map(all_of, zip(guards, cases, strict=True)))

    def _spend(self, terms: int) -> None:
        self._terms += terms
        if self._terms > MAX_TERMS:
            raise Refusal(f"the comparisons expand to more than the limit of {MAX_TERMS:,} terms")


def _conjuncts(signed: _Signed) -> Iterator[_Signed]:
    """The parts of nested conjunctions, with the places that one argmax avoids gathered into one part.

    Taken singly they give cases such as a < b and b < a, which no proof that allows for rounding refutes.
    """
    avoided: dict[Hashable, list[Leads]] = {}
    pending, seen = [signed], set()
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        condition, holds = part
        if isinstance(condition, Negated):
            pending.append((condition.part, not holds))
        elif isinstance(condition, Junction) and condition.is_and == holds:
            pending += [(inner, holds) for inner in reversed(condition.parts)]
        elif isinstance(condition, Leads) and not holds:
            avoided.setdefault(condition.argmax.identity, []).append(condition)
        else:
            yield part
    for group in avoided.values():
        yield group[0].argmax.is_outside(sorted({leads.place for leads in group})), True


def _substituted(polynomial: Polynomial, variable: Variable, value: Polynomial) -> Polynomial:
    parts = []
    for monomial, coefficient in polynomial.items():
        part: Polynomial = {tuple(other for other in monomial if other != variable): coefficient}
        for _ in range(monomial.count(variable)):
            part = algebra.multiply(part, value)
        parts.append(part)
    return algebra.add(parts)
