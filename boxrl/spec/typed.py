"""VNN-LIB 2.0 evaluates a comparison in its variables' own type: its result, and how far that can stray."""

import functools
import math
import operator
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import DType
from boxrl.spec.algebra import HOLDS, add, apply, multiply, negate, polynomial_of
from boxrl.spec.element_types import FLOAT64, VariableTypes, finite_range, is_integral
from boxrl.spec.formula import Comparison, Operation, Polynomial, Term, Variable
from boxrl.spec.numbers import nearest_float
from boxrl.spec.walk import each, walk

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_LARGEST_SAFE_SIZE = 2.0**100  # keeps the rows that guard against overflow within float32


class Deviation(NamedTuple):
    """Where the comparison holds, `polynomial RELATION 0` holds to within `error`, which is a polynomial in
    the variables' magnitudes. Or else a variable has reached its safe size, and a step may overflow."""

    polynomial: Polynomial
    error: Polynomial
    safe_sizes: dict[Variable, float]


class _Analysis(NamedTuple):
    """A term whose numbers are rounded to the type. Magnitudes are polynomials in those of the variables."""

    polynomial: Polynomial
    magnitude: Polynomial  # with no cancellation
    computed: Polynomial  # exceeds `magnitude` by at least the rounding error
    before_last_rounding: Polynomial
    roundings: int = 0
    # Every step's result is at most peak * size**degree, if the variables are at most size >= 1.
    peak: float = 1.0
    degree: int = 0


def holds_in_type(comparison: Comparison, types: VariableTypes, value: Callable[[Variable], float]) -> bool:
    assert comparison.written
    dtype = _type_of(comparison.written, types)

    def visit(term: Term) -> Generator[Term, Any, Any]:
        if not isinstance(term, Operation):
            return dtype.type(value(term)) if isinstance(term, Variable) else _in_type(term, dtype)
        operands = yield from each(term.operands)
        if term.operator == "-" and len(operands) == 1:
            return -operands[0]
        return functools.reduce(_OPERATORS[term.operator], operands)

    with np.errstate(all="ignore"):
        return bool(HOLDS[comparison.relation](*(walk(side, visit) for side in comparison.written)))


def deviation(comparison: Comparison, types: VariableTypes, is_typed_only: bool) -> Deviation:
    """What the typed evaluation implies. Unless `is_typed_only`, the exact evaluation implies it too."""
    assert comparison.written
    dtype = _type_of(comparison.written, types)
    left, right = (walk(side, functools.partial(_analyse, dtype)) for side in comparison.written)
    typed = add([left.polynomial, negate(right.polynomial)])
    # Rounding keeps order, so results that differ did so before their last rounding.
    upper = [
        side.before_last_rounding if comparison.relation == "<" else side.computed for side in (left, right)
    ]
    error = add([*upper, negate(left.magnitude), negate(right.magnitude)])
    size = _safe_size(left, right, dtype)
    safe_sizes = {
        leaf: size for leaf in _leaves(comparison.written) if isinstance(leaf, Variable) and size < math.inf
    }
    if any(math.isinf(nearest_float(value)) for value in (*typed.values(), *error.values())):
        return Deviation({}, polynomial_of(Fraction(1)), {})  # says nothing: it holds everywhere
    if is_typed_only:
        return Deviation(typed, error, safe_sizes)
    shift = add([comparison.polynomial, negate(typed)])
    # A number that rounds towards the stricter side costs an inequality nothing.
    distance = {m: abs(c) for m, c in shift.items() if m or c > 0 or comparison.relation == "=="}
    return Deviation(comparison.polynomial, add([error, distance]), safe_sizes)


def _leaves(sides: tuple[Term, Term]) -> Iterator[Variable | Fraction]:
    pending = list(sides)
    while pending:
        term = pending.pop()
        if isinstance(term, Operation):
            pending += term.operands
        else:
            yield term


def _type_of(sides: tuple[Term, Term], types: VariableTypes) -> DType:
    """The variables' type. As in NumPy, integers that meet any other number are computed in float64."""
    leaves = list(_leaves(sides))
    dtypes = {types.of(leaf) for leaf in leaves if isinstance(leaf, Variable)}
    numbers = (leaf for leaf in leaves if not isinstance(leaf, Variable))
    dtype = np.result_type(*dtypes) if len(dtypes) > 1 else dtypes.pop()
    if not is_integral(dtype):
        return dtype
    dtype = np.dtype(np.int64) if dtype.kind == "b" else dtype
    least, greatest = finite_range(dtype)
    return dtype if all(n.denominator == 1 and least <= n <= greatest for n in numbers) else FLOAT64


def _in_type(number: Fraction, dtype: DType) -> Any:
    with np.errstate(all="ignore"):
        return dtype.type(number.numerator if is_integral(dtype) else nearest_float(number))


def _rounded_leaf(leaf: Variable | Fraction, dtype: DType) -> Polynomial:
    """A number too large for the type stays as it is; `_safe_size` then trusts nothing."""
    if isinstance(leaf, Variable):
        return polynomial_of(leaf)
    rounded = _in_type(leaf, dtype).item()
    return polynomial_of(leaf if math.isinf(rounded) else Fraction(rounded))


def _analyse(dtype: DType, term: Term) -> Generator[Term, _Analysis, _Analysis]:
    if not isinstance(term, Operation):
        polynomial = _rounded_leaf(term, dtype)
        size = {monomial: abs(value) for monomial, value in polynomial.items()}
        peak = max(1.0, float(size.get((), 0)))
        return _Analysis(polynomial, size, size, size, 0, peak, int(isinstance(term, Variable)))
    parts: list[_Analysis] = yield from each(term.operands)
    polynomial = apply(term.operator, [part.polynomial for part in parts])
    steps = len(parts) - 1
    if not steps:
        return parts[0]._replace(polynomial=polynomial)
    unit = 0.0 if is_integral(dtype) else float(np.finfo(dtype).eps) / 2
    one_rounding = polynomial_of(1 + Fraction(unit))
    if term.operator == "*":
        underflow = polynomial_of(Fraction(float(np.finfo(dtype).smallest_subnormal) if unit else 0))
        magnitude, computed = apply("*", [part.magnitude for part in parts]), parts[0].computed
        for part in parts[1:]:
            before = multiply(computed, part.computed)
            computed = add([multiply(before, one_rounding), underflow])
        peak, degree = math.prod(part.peak for part in parts), sum(part.degree for part in parts)
    else:
        magnitude = add(part.magnitude for part in parts)
        before = multiply(add(part.computed for part in parts), polynomial_of(_growth(unit, steps - 1)))
        computed = multiply(before, one_rounding)
        peak, degree = sum(part.peak for part in parts), max(part.degree for part in parts)
    roundings = steps + sum(part.roundings for part in parts)
    peak *= float(_growth(2 * unit, steps))
    return _Analysis(polynomial, magnitude, _shortened(computed), before, roundings, peak, degree)


def _growth(unit: float, steps: int) -> Fraction:
    """At least (1 + unit) ** steps."""
    total = steps * Fraction(unit)
    return 1 + total + total**2 if total <= 1 else Fraction(3) ** min(math.ceil(total), 640)


def _shortened(polynomial: Polynomial) -> Polynomial:
    """Coefficients rounded up to about 100 bits, since exact ones grow with every level of nesting."""
    shortened = {}
    for monomial, value in polynomial.items():
        scale = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - 100)
        shortened[monomial] = math.ceil(value / scale) * scale if value.numerator >> 200 else value
    return shortened


def _safe_size(left: _Analysis, right: _Analysis, dtype: DType) -> float:
    """While all variables are smaller, no step overflows in a way that changes the answer."""
    largest = finite_range(dtype)[1]
    if dtype.kind == "u" or max(left.peak, right.peak) > largest:
        return 0.0
    if not is_integral(dtype) and left.roundings + right.roundings <= 1:
        return math.inf  # a lone step that overflows still lands on the right side of a finite value
    sizes = [(largest / side.peak) ** (1 / side.degree) for side in (left, right) if side.degree]
    return min(*sizes, _LARGEST_SAFE_SIZE) * (1 - 1e-9)
