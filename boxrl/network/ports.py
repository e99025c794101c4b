"""A model's named inputs and outputs, and the flat vectors that join them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType, Shape


class Port(NamedTuple):
    name: str
    shape: Shape  # as in the model, with each dynamic axis given a size
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def unflatten(ports: Sequence[Port], values: Array) -> dict[str, Array]:
    """One flat vector as named tensors, in the model's shapes and types."""
    tensors, start = {}, 0
    for port in ports:
        tensors[port.name] = values[start : start + port.size].astype(port.dtype).reshape(port.shape)
        start += port.size
    return tensors


def element_types(ports: Sequence[Port]) -> list[tuple[int, DType]]:
    """The flat vector's runs, as (length, type)."""
    return [(port.size, np.dtype(port.dtype)) for port in ports]
