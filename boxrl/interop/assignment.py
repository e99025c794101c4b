"""A counterexample as VNN-LIB 2.0 writes it: every declared tensor, network by network."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from boxrl.result import Point

if TYPE_CHECKING:
    from boxrl.arrays import Array
    from boxrl.spec.formula import DeclaredNetwork, DeclaredTensor


def assignment_text(networks: Sequence[DeclaredNetwork], point: Point) -> str:
    """For each tensor, a line of its name, type and shape, and then one line for each value."""
    lines: list[str] = []
    for tensor, values in _assigned(networks, point):
        lines.append(f"{tensor.name} {tensor.element_type.lower()} [{','.join(map(str, tensor.shape))}]")
        lines += _spelt(values.ravel())
    return "\n".join(lines) + "\n"


def assignment_tensors(networks: Sequence[DeclaredNetwork], point: Point) -> dict[str, bytes]:
    """One serialised TensorProto for each tensor, by name. ONNX has no reals, so they become float64."""
    import numpy as np
    from onnx.numpy_helper import from_array

    from boxrl.spec.numbers import nearest_float

    tensors = {}
    for tensor, values in _assigned(networks, point):
        doubles = np.vectorize(nearest_float, [np.float64])(values) if values.dtype.hasobject else values
        tensors[tensor.name] = from_array(doubles, tensor.name).SerializeToString()
    return tensors


def _assigned(networks: Sequence[DeclaredNetwork], point: Point) -> Iterator[tuple[DeclaredTensor, Array]]:
    inputs, outputs = iter(point.inputs.values()), iter(point.outputs.values())
    for network in networks:
        declared = (network.inputs, inputs), (network.hidden + network.outputs, outputs)
        for tensor, values in chain.from_iterable(zip(*pair, strict=False) for pair in declared):
            yield tensor, values.reshape(tensor.shape)


def _spelt(values: Array) -> Iterator[str]:
    if values.dtype.hasobject:
        from boxrl.real_answers import as_decimal

        return map(as_decimal, values)
    if values.dtype.kind == "b":
        return ("true" if value else "false" for value in values)
    return map(_without_exponent if values.dtype.kind == "f" else str, values.tolist())


def _without_exponent(value: float) -> str:
    """Digits that give back the value as a float64 too. The standard's numbers have no exponent."""
    if "e" not in (text := repr(value)):
        return text
    import numpy as np

    return np.format_float_positional(value, trim="0")
