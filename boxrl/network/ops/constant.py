"""An operator's constant, in whichever number type a batch arrives."""

from fractions import Fraction

import numpy as np

from boxrl.arrays import Array, DType


class Constant:
    """An array, with a copy for each type in which it has been used. Object arrays hold exact fractions."""

    def __init__(self, value: Array | float) -> None:
        self.value = np.asarray(value)
        self._copies: dict[DType, Array] = {self.value.dtype: self.value}

    def like(self, array: Array) -> Array:
        dtype = array.dtype
        if dtype not in self._copies:
            if dtype.hasobject:
                exact = np.frompyfunc(Fraction, 1, 1)(self.value.astype(object))
                self._copies[dtype] = np.asarray(exact, dtype=object)
            else:
                self._copies[dtype] = self.value.astype(dtype)
        return self._copies[dtype]


def powers_of_two(values: Array) -> Array:
    """Which factors cannot round a product: zero, and powers of two of either sign."""
    return np.asarray((values == 0) | (np.abs(np.frexp(values)[0]) == 0.5))
