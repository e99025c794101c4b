"""A network as a property sees it: something to call, slice and compose."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.network.cutting import cut
from boxrl.network.joined import composed
from boxrl.network.model import Model
from boxrl.network.ports import Port, unflatten
from boxrl.spec.dnnp.expression import Expression, expressions_in
from boxrl.spec.numbers import Refusal


class Details(NamedTuple):
    shape: Shape
    dtype: DType


class BoundNetwork:
    def __init__(self, model: Model, label: str) -> None:
        self.model, self.label = model, label
        self.input_details, self.output_details = (
            tuple(Details(port.shape, port.dtype) for port in ports)
            for ports in (model.inputs, model.outputs)
        )
        self.input_shape = tuple(port.shape for port in model.inputs)
        self.output_shape = tuple(port.shape for port in model.outputs)
        self._slices: dict[str, BoundNetwork] = {}

    def __call__(self, *tensors: Any) -> Any:
        if expressions_in(tensors):
            return Expression(self, tensors)
        arrays = list(map(np.asarray, tensors))
        model = self.fitted([array.shape for array in arrays])
        y = model.replay(np.concatenate([array.ravel() for array in arrays], dtype=np.float64))
        if np.isnan(y).any():
            raise Refusal(f"{self.label} gives NaN, or fails, on this input")
        return one_or_all(list(unflatten(model.outputs, y).values()))

    def __getitem__(self, index: Any) -> BoundNetwork:
        parts: Any = index if isinstance(index, tuple) else (index,)
        parts = parts if parts and isinstance(parts[0], slice) else (slice(None), *parts)
        depths, *chosen = parts
        if len(chosen) > 1 or depths.step not in (None, 1):
            raise Refusal("a network is sliced as N[start:stop], N[start:stop, output] or N[output]")
        start, stop, output = (
            None if n is None else operator.index(n) for n in (depths.start, depths.stop, *(chosen or [None]))
        )
        if not start and stop is None and output is None:
            return self
        text = f"{start or ''}:{'' if stop is None else stop}" + f", {output}" * (output is not None)
        if text not in self._slices:
            self._slices[text] = BoundNetwork(
                cut(self.model, start or 0, stop, output), f"{self.label}[{text}]"
            )
        return self._slices[text]

    def compose(self, inner: BoundNetwork) -> BoundNetwork:
        if not isinstance(inner, BoundNetwork):
            raise Refusal("compose takes a network")
        model = self.fitted(inner.output_shape)
        self.require_types(model.inputs, [port.dtype for port in inner.model.outputs])
        return BoundNetwork(composed(model, inner.model), f"{self.label}.compose({inner.label})")

    def fitted(self, shapes: Sequence[Shape]) -> Model:
        """The model for tensors of these shapes, which may also differ by unit axes, or be flat."""
        ports = self.model.inputs
        if len(shapes) != len(ports):
            raise Refusal(f"{self.label} takes {len(ports)} inputs, not {len(shapes)}")
        pairs = zip(ports, shapes, strict=True)
        return self.model.with_input_shapes(
            [p.shape if _fits(shape, p.shape) else shape for p, shape in pairs]
        )

    def require_types(self, ports: Sequence[Port], dtypes: Sequence[DType]) -> None:
        for port, dtype in zip(ports, dtypes, strict=True):
            if dtype != port.dtype:
                raise Refusal(
                    f"the input {port.name!r} of {self.label} is {port.dtype}, but is given {dtype}"
                )


def as_input(network: BoundNetwork, tensor: Any) -> Array:
    """The tensor in float64, in the shape of the network's one input."""
    array = np.asarray(tensor, np.float64)
    return array.reshape(network.fitted([array.shape]).inputs[0].shape)


def one_or_all(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _fits(given: Shape, wanted: Shape) -> bool:
    """Other shapes of equal size are likelier to be a mistake, such as channels last for channels first."""
    a, b = ([length for length in shape if length != 1] for shape in (given, wanted))
    return a == b or (np.prod(a) == np.prod(b) and 1 in (len(a), len(b)))
