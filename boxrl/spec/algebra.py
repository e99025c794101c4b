"""Exact arithmetic on polynomials, and the atoms that comparing them gives."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from boxrl.spec.formula import (
    FALSE,
    TRUE,
    Bounds,
    Comparison,
    Formula,
    Monomial,
    Or,
    Polynomial,
    Relation,
    Term,
    Variable,
)
from boxrl.spec.numbers import Refusal, nearest_float

MAX_DEGREE = 32
MAX_PRODUCT_TERMS = 250_000
MAX_COEFFICIENT_BITS = 12_000

ONE, MINUS_ONE = Fraction(1), Fraction(-1)
HOLDS: Mapping[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}
OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "==": "!=", "!=": "=="}
MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "==": "==", "!=": "!="}
_RELATIONS: Mapping[str, Relation] = {"<=": "<=", "<": "<", ">=": "<=", ">": "<", "==": "==", "!=": "!="}


def polynomial_of(leaf: Variable | Fraction) -> Polynomial:
    if isinstance(leaf, Variable):
        return {(leaf,): ONE}
    return {(): leaf} if leaf else {}


def add(polynomials: Iterable[Polynomial]) -> Polynomial:
    total: dict[Monomial, Fraction] = {}
    for polynomial in polynomials:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total[monomial] + coefficient if monomial in total else coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def negate(polynomial: Polynomial) -> Polynomial:
    return {monomial: -coefficient for monomial, coefficient in polynomial.items()}


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > MAX_PRODUCT_TERMS:
        raise Refusal(f"a product expands to more than the limit of {MAX_PRODUCT_TERMS:,} terms")
    product = add({tuple(sorted(m + n)): a * b for n, b in right.items()} for m, a in left.items())
    for monomial, coefficient in product.items():
        if len(monomial) > MAX_DEGREE:
            raise Refusal(f"a product's degree is past the limit of {MAX_DEGREE}")
        if (
            max(coefficient.numerator.bit_length(), coefficient.denominator.bit_length())
            > MAX_COEFFICIENT_BITS
        ):
            raise Refusal(f"a product of numbers is longer than the limit of {MAX_COEFFICIENT_BITS:,} bits")
    return product


def apply(symbol: str, operands: Sequence[Polynomial]) -> Polynomial:
    """`+`, `-`, `*` or `/` over the operands, from left to right."""
    first, *rest = operands
    if symbol == "+":
        return add(operands)
    if symbol == "-":
        return add([first, *map(negate, rest)]) if rest else negate(first)
    for operand in rest:
        first = multiply(first, operand if symbol == "*" else _reciprocal(operand))
    return first


def _reciprocal(divisor: Polynomial) -> Polynomial:
    if not divisor:
        raise Refusal("division by zero")
    if any(divisor.keys() - {()}):
        raise Refusal("division by a variable is not supported; multiply both sides by it")
    return {(): 1 / divisor[()]}


def value_of(polynomial: Polynomial, value: Callable[[Variable], Fraction]) -> Fraction:
    return sum((math.prod(map(value, m), start=c) for m, c in polynomial.items()), Fraction(0))


def compare(
    symbol: str, left: Polynomial, right: Polynomial, written: tuple[Term, Term] | None = None
) -> Formula:
    """`left symbol right`, for any of the six comparisons. Terms keep their written order."""
    difference = add([negate(left), right] if symbol[0] == ">" else [left, negate(right)])
    relation = _RELATIONS[symbol]
    if written is None and not any(difference):
        return TRUE if HOLDS[relation](difference.get((), 0), 0) else FALSE
    if any(math.isinf(nearest_float(coefficient)) for coefficient in difference.values()):
        raise Refusal("a coefficient is too large for a float64")
    if written and symbol[0] == ">":
        written = written[1], written[0]
    return Comparison(difference, relation, written)


def compare_leaves(symbol: str, left: Variable, right: Variable | Fraction, is_typed: bool) -> Comparison:
    """What `compare` gives for a variable and a number or another variable, several times sooner."""
    is_greater = symbol[0] == ">"
    difference: dict[Monomial, Fraction] = {(left,): MINUS_ONE if is_greater else ONE}
    if isinstance(right, Variable):
        difference[(right,)] = ONE if is_greater else MINUS_ONE
    elif right:
        difference[()] = right if is_greater else -right
    written = ((right, left) if is_greater else (left, right)) if is_typed else None
    return Comparison(difference, _RELATIONS[symbol], written)


def bound(symbol: str, position: int, number: Fraction) -> Formula:
    """`input symbol number`, where the gate rounds the number to the input's type."""
    if symbol == "!=":
        return Or((bound("<", position, number), bound(">", position, number)))
    is_upper = [True, False] if symbol == "==" else [symbol[0] == "<"]
    count, nearest = len(is_upper), nearest_float(number)
    return Bounds(
        np.full(count, position),
        np.array(is_upper),
        np.full(count, symbol in ("<", ">")),
        np.full(count, nearest),
        lambda: [number] * count,
        np.full(count, nearest == number),
    )
