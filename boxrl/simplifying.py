"""Writing a model again in fewer and commoner operators."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from boxrl.arrays import Array
from boxrl.errors import BoxRLError, Unsupported
from boxrl.network.model import Model
from boxrl.network.outline import declaration, read_outline
from boxrl.network.ports import Port, unflatten
from boxrl.network.replay import as_float64, as_tensor, open_session
from boxrl.network.simplest import operator_counts, probes, simplest

FIXED_AXES = "the dynamic axes now have fixed lengths"
UNMERGED = "no weights were merged: that changed the outputs, which depend on the model's rounding"


class Simplification(NamedTuple):
    """The answer of `simplify`."""

    model: bytes  # the ONNX file's content
    before: dict[str, int]  # how many nodes of each operator there were
    after: dict[str, int]
    rewrites: dict[str, int]  # how often each applied
    compared_points: int
    largest_difference: float
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {name: value for name, value in self._asdict().items() if name != "model"}

    def __repr__(self) -> str:
        return f"Simplification({self.to_dict()})"


def simplify(model: Model) -> Simplification:
    """Raises BoxRLError rather than give a model that differs from the original."""
    proto = model.saved.parse()
    outline = read_outline(proto, model.inputs, model.outputs)
    values = {value.name: value for value in (*proto.graph.output, *proto.graph.input)}
    inputs, outputs = ([values[port.name] for port in ports] for ports in (model.inputs, model.outputs))
    dynamic = [_dynamic_axes(value) for value in inputs]
    result, points = None, probes(model)
    if all(axes == [0] for axes in dynamic):
        with suppress(Unsupported):
            ranked = list(map(_with_rank, model.outputs, outputs, strict=True))
            result = simplest(outline, model, inputs, ranked, points, partial(_in_batches, model))
    notes = [FIXED_AXES] if any(dynamic) and result is None else []
    try:
        result = result or simplest(
            outline, model, _static(model.inputs, inputs), _static(model.outputs, outputs), points
        )
    except Unsupported as error:
        raise BoxRLError(f"{model.source}: it cannot be simplified: {error}") from None
    return Simplification(
        result.data,
        operator_counts(proto),
        result.operators,
        dict(result.applied),
        len(result.differences),
        max(result.differences),
        tuple(notes if result.merges else [*notes, UNMERGED]),
    )


def _dynamic_axes(value: onnx.ValueInfoProto) -> list[int]:
    return [axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if dim.dim_value <= 0]


def _static(ports: Sequence[Port], values: Sequence[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """What is no tensor, such as a ZipMap's result, stays as it was declared."""
    pairs = zip(ports, values, strict=True)
    return [declaration(port) if value.type.HasField("tensor_type") else value for port, value in pairs]


def _with_rank(port: Port, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """onnx's checker wants a shape on every output."""
    if not value.type.HasField("tensor_type") or value.type.tensor_type.HasField("shape"):
        return value
    shape = (None, *port.shape[1:]) if port.shape else ()
    return onnx.helper.make_tensor_value_info(port.name, value.type.tensor_type.elem_type, shape)


def _in_batches(model: Model, data: bytes, points: Array) -> Array:
    """The outputs of a model with a free first axis: of one point alone, and of the rest as one batch."""
    rows = []
    try:
        session = open_session(data)
        for batch in (points[:1], points[1:]):
            with np.errstate(all="ignore"):
                feeds = [unflatten(model.inputs, x) for x in batch]
            feed = {port.name: np.concatenate([f[port.name] for f in feeds]) for port in model.inputs}
            results = list(map(as_tensor, session.run(None, feed)))
            if [y.shape for y in results] != [(len(batch) * p.shape[0], *p.shape[1:]) for p in model.outputs]:
                raise ValueError("its outputs have other shapes")
            rows.append(np.hstack([as_float64(y.reshape(len(batch), -1)) for y in results]))
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise Unsupported(f"it takes no other batch size: {error}") from error
    return np.vstack(rows)
