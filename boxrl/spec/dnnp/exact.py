"""Matrices of exact rational numbers: float64s while that is exact, and then Python's integers."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.spec.algebra import MAX_COEFFICIENT_BITS
from boxrl.spec.numbers import Refusal


class Exact:
    """`top / bottom`, unreduced, with `bottom` above 0; or just the floats in `top`. Both broadcast."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: Array, bottom: Array | None = None) -> None:
        self.top, self.bottom = top, bottom

    @classmethod
    def column(cls, values: Any) -> Exact:
        array = np.asarray(values).reshape(-1, 1)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Refusal("a number that meets a quantified input is infinite or NaN")
        if array.dtype.kind in "bf" or (array.dtype.kind in "iu" and (np.abs(array * 1.0) < 2**53).all()):
            return cls(array.astype(np.float64))
        if not all(hasattr(item, "as_integer_ratio") for item in array.ravel().tolist()):
            raise Refusal(f"expected numbers, not {type(values).__name__}")
        ratios = np.array([item.as_integer_ratio() for item in array.ravel().tolist()], object)
        return cls(ratios[:, :1], ratios[:, 1:])

    def moved(self, shape: Shape, move: Callable[[Array], Array]) -> Exact:
        """`move` applied to the numbers, as a matrix of this shape. One shared number stays one."""

        def apply(part: Array) -> Array:
            return part if part.size == 1 else move(np.broadcast_to(part, shape))

        return Exact(apply(self.top), None if self.bottom is None else apply(self.bottom))

    def __neg__(self) -> Exact:
        return Exact(-self.top, self.bottom)

    def __add__(self, other: Exact) -> Exact:
        if self.bottom is None and other.bottom is None:
            total = self.top + other.top
            if ((total - self.top == other.top) & (total - other.top == self.top)).all():
                return Exact(total)
        (a, b), (c, d) = self._ratio(), other._ratio()
        common = np.lcm(b, d)
        return Exact(a * (common // b) + c * (common // d), common)

    def __mul__(self, other: Exact) -> Exact:
        if self.bottom is None and other.bottom is None and (self._is_signs() or other._is_signs()):
            return Exact(self.top * other.top)
        (a, b), (c, d) = self._ratio(), other._ratio()
        top, bottom = a * c, b * d
        if max(np.abs(top).max(initial=0), bottom.max(initial=0)).bit_length() > MAX_COEFFICIENT_BITS:
            raise Refusal(f"a product of numbers is longer than the limit of {MAX_COEFFICIENT_BITS:,} bits")
        return Exact(top, bottom)

    def reciprocal(self) -> Exact:
        if not self.top.all():
            raise Refusal("division by zero")
        if self.bottom is None and self._is_signs():
            return self
        top, bottom = self._ratio()
        return Exact(bottom * np.sign(top), np.abs(top))

    def row_sums(self, shape: Shape) -> Exact:
        if shape[1] == 1 or (self.top.size == 1 and not self.top.any()):
            return self
        top, bottom = self._ratio()
        common = np.lcm.reduce(bottom, axis=1, keepdims=True, initial=1)
        return Exact(np.broadcast_to(top * (common // bottom), shape).sum(axis=1, keepdims=True), common)

    def nearest(self) -> tuple[Array, Array]:
        """The nearest float64s, and where they are the numbers themselves."""
        if self.bottom is None:
            return self.top, np.ones(self.top.shape, bool)
        try:
            values = (self.top / self.bottom).astype(np.float64)
        except OverflowError:
            raise Refusal("a bound is too large for a float64") from None
        top, bottom = Exact(values)._ratio()
        return values, top * self.bottom == bottom * self.top

    def fractions(self, shape: Shape) -> Array:
        """The numbers as a matrix of `Fraction`s."""
        parts = (self.top,) if self.bottom is None else (self.top, self.bottom)
        return np.broadcast_to(np.asarray(np.frompyfunc(Fraction, len(parts), 1)(*parts)), shape)

    def _is_signs(self) -> bool:
        return bool((self.top == np.sign(self.top)).all())

    def _ratio(self) -> tuple[Array, Array]:
        if self.bottom is not None:
            return self.top, self.bottom
        mantissas, exponents = np.frexp(self.top)
        exponents = np.where(mantissas == 0, 0, exponents - 53)
        least = int(exponents.min(initial=0))
        whole = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
        return whole << (exponents - least).astype(object), np.array([[1 << -least]], object)
