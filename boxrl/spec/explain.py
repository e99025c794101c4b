"""Which conditions a point meets or misses, and by how much, in words."""

import math
from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.network.ports import Port
from boxrl.spec.algebra import MIRRORED, negate
from boxrl.spec.evaluate import Point
from boxrl.spec.formula import And, Atom, Bounds, Comparison, Formula, Or, Polynomial, Property, Variable
from boxrl.spec.numbers import nearest_float
from boxrl.spec.walk import each, walk

_MOST_LINES = 12
_MOST_TERMS = 8


class _Standing(NamedTuple):
    """How a point fares against a formula; a greater one is better."""

    is_met: bool
    is_within_bounds: bool
    margin: float


def explain(
    prop: Property, inputs: Sequence[Port], x: Array, y: Array, *, outputs: Sequence[Port] = ()
) -> list[str]:
    """The conditions of a counterexample's best met disjunct, or else what the nearest one lacks."""
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return ["an input or output is not finite"]
    point = Point(prop, inputs, outputs, x, y)
    is_met, atoms = _best_conjunction(prop.formula, point)
    if is_met:
        comparisons = [atom for atom in atoms if isinstance(atom, Comparison)]
        on_outputs = [c for c in comparisons if any(v.is_output for m in c.polynomial for v in m)]
        lines = [_met(prop, atom, _margin(atom, point)) for atom in on_outputs or comparisons]
        lines = lines or ["every input in this region is a counterexample, whatever its outputs"]
    else:
        lines = [line for atom in atoms if not point.meets(atom) for line in _missed(prop, atom, point)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1:,} more"]
    return lines


def _best_conjunction(formula: Formula, point: Point) -> tuple[bool, list[Atom]]:
    chosen: dict[int, Formula] = {}
    atoms: list[Atom] = []

    def rate(node: Formula) -> Generator[Formula, _Standing, _Standing]:
        if isinstance(node, Bounds):
            is_met = point.meets(node)
            return _Standing(is_met, is_met, math.inf if is_met else float(point.room(node).min()))
        if isinstance(node, Comparison):
            return _Standing(point.meets(node), True, _margin(node, point))
        if isinstance(node, And):
            standing = _Standing(True, True, math.inf)
            for part in node.parts:
                standing = _Standing(*map(min, standing, (yield part), strict=True))  # type: ignore[arg-type]
                if not standing.is_within_bounds:
                    break
            return standing
        standings: list[_Standing] = yield from each(node.parts)
        best = max(standings, default=_Standing(False, False, -math.inf))
        if standings:
            chosen[id(node)] = node.parts[standings.index(best)]
        return best

    def collect(node: Formula) -> Generator[Formula]:
        if isinstance(node, And):
            yield from each(node.parts)
        elif not isinstance(node, Or):
            atoms.append(node)
        elif id(node) in chosen:
            yield chosen[id(node)]

    is_met = walk(formula, rate).is_met
    walk(formula, collect)
    return is_met, atoms


def _margin(comparison: Comparison, point: Point) -> float:
    excess = nearest_float(point.excess(comparison))
    return {"==": -abs(excess), "!=": abs(excess)}.get(comparison.relation, -excess)


def _met(prop: Property, comparison: Comparison, margin: float) -> str:
    return _condition(prop, comparison) + (f" by {margin:.3g}" if margin > 0 else ", with both sides equal")


def _missed(prop: Property, atom: Atom, point: Point) -> list[str]:
    if isinstance(atom, Comparison):
        return [_miss(_condition(prop, atom), _margin(atom, point))]
    lines = []
    table, is_missed = atom.table, ~point.meets_each(atom)
    for entry, margin in zip(atom.entries[is_missed], point.room(atom)[is_missed], strict=True):
        name = prop.name_of(Variable(False, int(table.positions[entry])))
        symbol = ("<" if table.is_upper[entry] else ">") + ("" if table.is_strict[entry] else "=")
        lines.append(_miss(f"{name} {symbol} {_number(table.values[entry])}", margin))
    return lines


def _miss(condition: str, margin: float) -> str:
    if margin > 0:
        return f"{condition} is missed once it is rounded to the model's type"
    return f"{condition} is missed" + (f" by {-margin:.3g}" if margin else ", with both sides equal")


def _condition(prop: Property, comparison: Comparison) -> str:
    """The comparison, with its first variable on the left."""
    polynomial, symbol = comparison.polynomial, str(comparison.relation)
    if next((value for monomial, value in polynomial.items() if monomial), 0) < 0:
        polynomial, symbol = negate(polynomial), MIRRORED[symbol]
    left = {monomial: value for monomial, value in polynomial.items() if monomial and value > 0}
    right = {monomial: -value for monomial, value in polynomial.items() if monomial not in left}
    return f"{_sum(prop, left)} {symbol} {_sum(prop, right)}"


def _sum(prop: Property, polynomial: Polynomial) -> str:
    terms = []
    for monomial in sorted(polynomial, key=lambda monomial: not monomial)[:_MOST_TERMS]:
        value = polynomial[monomial]
        factors = [_number(value)] if value != 1 or not monomial else []
        terms.append("*".join(factors + [prop.name_of(variable) for variable in monomial]))
    if len(polynomial) > _MOST_TERMS:
        terms.append("...")
    return " + ".join(terms).replace("+ -", "- ") or "0"


def _number(value: Fraction | float) -> str:
    return repr(float(value)).removesuffix(".0")
