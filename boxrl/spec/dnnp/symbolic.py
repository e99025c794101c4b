"""Arrays of polynomials in a problem's inputs and outputs, held as arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.spec.algebra import MAX_DEGREE
from boxrl.spec.dnnp.exact import Exact
from boxrl.spec.numbers import Refusal

MAX_ELEMENTS = 2**25  # of one array; a symbolic one counts each term of each element
MAX_TERM_ARRAYS = 20_000
FIRST_OUTPUT = 2**40  # inputs are numbered from 0, and outputs from here

_ZERO, _ONE = Exact.column(0), Exact.column(1)


class Piecewise:
    """A vector of values that no polynomial gives. A comparison on one is split into cases."""


class Factor(NamedTuple):
    places: Array  # (elements, summands): variables' numbers, or places in `source`
    source: Piecewise | None = None


class Term(NamedTuple):
    """For each element, the sum over a row of the coefficient times the factors."""

    coefficient: Exact
    factors: tuple[Factor, ...]

    @property
    def shape(self) -> Shape:
        return tuple(self.factors[0].places.shape)

    def moved(self, move: Callable[[Array], Array]) -> Term:
        factors = tuple(Factor(move(places), source) for places, source in self.factors)
        return Term(self.coefficient.moved(self.shape, move), factors)


class Symbolic:
    def __init__(self, shape: Shape, terms: Sequence[Term], constant: Exact = _ZERO) -> None:
        self.shape, self.size, self.terms, self.constant = shape, math.prod(shape), tuple(terms), constant
        self.width = sum(term.shape[1] for term in terms)
        require_size(self.size * self.width)
        if len(terms) > MAX_TERM_ARRAYS:
            raise Refusal(f"a sum has more than the limit of {MAX_TERM_ARRAYS:,} parts; use np.sum")

    def numbers(self) -> Array:
        """Each element's number, to be rearranged and given to `picked` or `summed`."""
        return np.arange(self.size).reshape(self.shape)

    def picked(self, numbers: Any) -> Symbolic:
        return self.summed(np.asarray(numbers)[..., None])

    def summed(self, numbers: Array) -> Symbolic:
        """The sums of the elements with these numbers, along the last axis."""
        require_size(numbers.size * max(self.width, 1))
        shape, count = numbers.shape[:-1], numbers.shape[-1]
        rows = numbers.reshape(math.prod(shape), count)

        def gather(matrix: Array) -> Array:
            return matrix.take(rows, axis=0).reshape(len(rows), count * matrix.shape[1])

        constant = self.constant.moved((self.size, 1), gather).row_sums(rows.shape)
        return Symbolic(shape, [term.moved(gather) for term in self.terms], constant)

    def broadcast(self, shape: Shape) -> Symbolic:
        require_size(math.prod(shape))
        if self.size == math.prod(shape) or (self.size == 1 and not self.terms):
            return Symbolic(shape, self.terms, self.constant)
        return self.picked(np.broadcast_to(self.numbers(), shape))

    def variables(self) -> Array | None:
        """Each element's variable, if it is just one input or output."""
        found, counts = np.zeros(self.size, np.int64), np.zeros(self.size, np.int64)
        for coefficient, ((places, source), *others) in self.terms:
            values, is_exact = coefficient.nearest()
            if source or others or not (is_exact & ((values == 0) | (values == 1))).all():
                return None
            is_used = np.broadcast_to(values == 1, places.shape)
            found += (places * is_used).sum(axis=1)
            counts += is_used.sum(axis=1)
        return found if (counts == 1).all() and not self.constant.top.any() else None

    def __neg__(self) -> Symbolic:
        return Symbolic(self.shape, [Term(-c, factors) for c, factors in self.terms], -self.constant)

    def __add__(self, other: Symbolic) -> Symbolic:
        a, b = aligned(self, other)
        return Symbolic(a.shape, a.terms + b.terms, a.constant + b.constant)

    def __sub__(self, other: Symbolic) -> Symbolic:
        return self + -other

    def __mul__(self, other: Symbolic) -> Symbolic:
        a, b = aligned(self, other)
        require_size(max(a.size, 1) * a.width * b.width)
        if len(a.terms) * len(b.terms) > MAX_TERM_ARRAYS:
            raise Refusal(f"a product expands to more than the limit of {MAX_TERM_ARRAYS:,} parts")
        terms = [_product(left, right) for left in a.terms for right in b.terms]
        for scale, scaled in ((b.constant, a.terms), (a.constant, b.terms)):
            if scale.top.any():
                terms += [Term(coefficient * scale, factors) for coefficient, factors in scaled]
        return Symbolic(a.shape, terms, a.constant * b.constant)

    def __truediv__(self, other: Symbolic) -> Symbolic:
        if other.terms:
            raise Refusal("division by a variable is not supported; multiply both sides by it")
        return self * Symbolic(other.shape, (), other.constant.reciprocal())


def constants(values: Any) -> Symbolic:
    return Symbolic(np.shape(values), (), Exact.column(values))


def unknowns(shape: Shape, first: int = 0, source: Piecewise | None = None) -> Symbolic:
    places = first + np.arange(require_size(math.prod(shape)))
    return Symbolic(shape, [Term(_ONE, (Factor(places[:, None], source),))])


def aligned(*arrays: Symbolic) -> list[Symbolic]:
    shape = common_shape(*(array.shape for array in arrays))
    return [array.broadcast(shape) for array in arrays]


def common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in dict.fromkeys(shapes))
        raise Refusal(f"the shapes {listed} do not broadcast together") from None


def require_size(count: int) -> int:
    if count > MAX_ELEMENTS:
        raise Refusal(f"an array would hold more than the limit of {MAX_ELEMENTS:,} numbers")
    return count


def indexed_size(shape: Shape, index: Any) -> int:
    """The size of `array[index]`, found on an array with no elements."""
    np.broadcast_to(False, shape)[_without_arrays(index)]  # so that errors count the axes rightly
    parts = index if isinstance(index, tuple) else (index,)
    return math.prod(np.empty((*shape, 0))[(*parts, slice(None))].shape[:-1])


def _without_arrays(index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(
        slice(None) if isinstance(part, list | tuple | range | np.ndarray) else part for part in parts
    )


def _product(left: Term, right: Term) -> Term:
    if len(left.factors) + len(right.factors) > MAX_DEGREE:
        raise Refusal(f"a product's degree is past the limit of {MAX_DEGREE}")
    a = left.moved(lambda matrix: np.repeat(matrix, right.shape[1], axis=1))
    b = right.moved(lambda matrix: np.tile(matrix, left.shape[1]))
    return Term(a.coefficient * b.coefficient, a.factors + b.factors)
