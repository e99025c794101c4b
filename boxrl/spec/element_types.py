"""The number types of a flat vector's elements, and the values that they can hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.ports import Port
from boxrl.spec.formula import DeclaredTensor, Property, Variable

FLOAT64 = np.dtype(np.float64)
NUMPY_TYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
)


class ElementTypes:
    """Without ports, every element is a float64."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self._types = [np.dtype(port.dtype) for port in ports] or [FLOAT64]
        self._distinct = list(dict.fromkeys(self._types))
        self._ends = np.cumsum([port.size for port in ports[:-1]], dtype=np.int64)

    def of(self, variable: Variable) -> DType:
        if len(self._distinct) == 1:
            return self._distinct[0]
        return self._types[int(self._ends.searchsorted(variable.position, "right"))]

    def groups(self, positions: Array) -> Iterator[tuple[DType, Array | slice]]:
        """Each type, with an index that picks its elements out of `positions`."""
        if len(self._distinct) == 1:
            yield self._distinct[0], slice(None)
            return
        ports = self._ends.searchsorted(positions, "right")
        for dtype in self._distinct:
            yield dtype, np.array([own == dtype for own in self._types])[ports]

    def round(self, positions: Array, values: Array) -> Array:
        """Numbers as the gate compares them with these elements."""
        rounded = np.empty(len(values))
        for dtype, own in self.groups(positions):
            rounded[own] = round_to(dtype, values[own])
        return rounded


class VariableTypes:
    """The types of a property's inputs and outputs."""

    def __init__(self, prop: Property, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.inputs = ElementTypes(inputs)
        self._outputs = ElementTypes(outputs or [_assumed_port(tensor) for tensor in prop.tensors(True)])

    def of(self, variable: Variable) -> DType:
        return (self._outputs if variable.is_output else self.inputs).of(variable)


def _assumed_port(tensor: DeclaredTensor) -> Port:
    """For want of the model's own: the declared type, or else the usual one."""
    name = tensor.element_type.lower()
    return Port(tensor.name, tensor.shape, np.dtype(name if name in NUMPY_TYPES else np.float32))


def is_integral(dtype: DType) -> bool:
    return dtype.kind in "iub"


def round_to(dtype: DType, values: Array) -> Array:
    """The nearest values of a float type. Integers are compared with a number as it is."""
    if is_integral(dtype):
        return values
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(dtype).astype(np.float64)


def finite_range(dtype: DType) -> tuple[float, float]:
    """The least and greatest float64 that convert to the type without overflow."""
    if dtype.kind == "b":
        return 0.0, 1.0
    if is_integral(dtype):
        limits = np.iinfo(dtype)
        return float(limits.min), float(np.floor(np.nextafter(float(limits.max + 1), 0)))
    largest = float(np.finfo(dtype).max)
    return -largest, largest


def greatest_below(dtype: DType, values: Array, is_strict: Array) -> Array:
    """The type's greatest values that are at most these, or below them where strict."""
    if is_integral(dtype):
        return np.floor(np.where(is_strict, np.nextafter(values, -np.inf), values))
    with np.errstate(over="ignore", under="ignore"):
        typed = values.astype(dtype)
        too_great = (typed > values) | (is_strict & (typed == values))
        typed[too_great] = np.nextafter(typed[too_great], dtype.type(-np.inf))
    return typed.astype(np.float64)
