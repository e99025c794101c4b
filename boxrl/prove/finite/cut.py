"""Cutting an ONNX model in two: exact work on its truncated inputs, and the rest."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import onnx

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph
from boxrl.network.model import Model
from boxrl.network.ops.affine import Convert, Fill
from boxrl.network.ops.layout import Concat, Reshape, Take, Transpose

# These pick elements of their first operand.
SELECTING = {
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
MEASURING = {"Shape", "Size"}
# These round nothing in any type, and the next nothing in integers.
EXACT = SELECTING | MEASURING | {
    *("Abs", "And", "Clip", "Concat", "Constant", "ConstantOfShape", "Equal", "Expand", "GatherElements"),
    *("GatherND", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Neg", "Not", "OneHot"),
    *("Or", "Pad", "ScatterElements", "ScatterND", "Tile", "Where", "Xor"),
}  # fmt: skip
EXACT_IN_INTEGERS = {"Add", "Cast", "Div", "Mod", "Mul", "Range", "Sub"}
# Casts to narrower ones round to the nearest.
INTEGER_TYPES = {
    getattr(onnx.TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}

Moving = Concat | Reshape | Take | Transpose


class Kind(IntEnum):
    """What a tensor's value depends on."""

    CONSTANT = 0
    FINITE = 1  # truncated inputs alone, with no rounding
    SELECTED = 2  # it is some of the inputs themselves
    GENERAL = 3


class Cut(NamedTuple):
    positions: Array  # of the inputs that are truncated
    # Its outputs are the same wherever those inputs have the same integer parts.
    front: Model
    # It takes the model's inputs and then the front's outputs, and gives the model's outputs.
    back: Model


def cut_at_truncations(model: Model) -> Cut | None:
    """None if the model casts none of its inputs to integers."""
    proto = model.saved.parse()
    nodes = proto.graph.node
    has_branches = any(a.type in (a.GRAPH, a.GRAPHS) for node in nodes for a in node.attribute)
    if has_branches or proto.functions or not any(node.op_type == "Cast" for node in nodes):
        return None
    kinds, truncated = _classify(proto, [port.name for port in model.inputs])
    crossing, kept = _trace_back(proto, kinds, [port.name for port in model.outputs])
    if not crossing:
        return None
    front = model.with_outputs(crossing)
    graph = proto.graph
    back = onnx.GraphProto(name=graph.name, node=kept, input=graph.input, output=graph.output)
    back.initializer.extend(graph.initializer)
    back.sparse_initializer.extend(graph.sparse_initializer)
    for port in front.outputs:
        element = onnx.helper.np_dtype_to_tensor_dtype(port.dtype)
        back.input.append(onnx.helper.make_tensor_value_info(port.name, element, port.shape))
    graph.CopyFrom(back)
    shapes = {port.name: port.shape for port in model.inputs}
    return Cut(_positions(model.with_outputs(truncated)), front, Model(model.saved.replaced(proto), shapes))


def _classify(proto: onnx.ModelProto, inputs: list[str]) -> tuple[dict[str, Kind], list[str]]:
    """Each tensor's kind, and the selections of inputs that are cast to integers."""
    typed = onnx.shape_inference.infer_shapes(proto).graph
    integers = {
        v.name for v in (*typed.value_info, *typed.output) if v.type.tensor_type.elem_type in INTEGER_TYPES
    }
    kinds = dict.fromkeys(["", *(tensor.name for tensor in proto.graph.initializer)], Kind.CONSTANT)
    kinds |= dict.fromkeys(inputs, Kind.SELECTED)
    truncated = []
    for node in proto.graph.node:
        operator = node.op_type if node.domain in ("", "ai.onnx") else ""
        operands = [kinds.get(name, Kind.GENERAL) for name in node.input]
        kind, is_integer = max(operands, default=Kind.CONSTANT), integers.issuperset(node.output)
        if kind < Kind.SELECTED:
            adds_up = any(a.name == "reduction" and a.s != b"none" for a in node.attribute)
            is_exact = (operator in EXACT and not adds_up) or (operator in EXACT_IN_INTEGERS and is_integer)
            kind = kind if is_exact else Kind.GENERAL
        elif operands[0] != Kind.SELECTED or any(other != Kind.CONSTANT for other in operands[1:]):
            kind = Kind.GENERAL
        elif operator == "Cast" and is_integer:
            kind = Kind.FINITE
            truncated.append(node.input[0])
        elif operator not in SELECTING:
            kind = Kind.CONSTANT if operator in MEASURING else Kind.GENERAL
        kinds |= dict.fromkeys(filter(None, node.output), kind)
    return kinds, list(dict.fromkeys(truncated))


def _trace_back(
    proto: onnx.ModelProto, kinds: dict[str, Kind], outputs: list[str]
) -> tuple[list[str], list[onnx.NodeProto]]:
    """The finite tensors that the outputs are computed from, and the nodes that compute them."""
    needed, kept = dict.fromkeys(outputs), []
    for node in reversed(proto.graph.node):
        if any(name and name in needed and kinds[name] != Kind.FINITE for name in node.output):
            kept.append(node)
            needed |= dict.fromkeys(node.input)
    return [name for name in needed if kinds.get(name) == Kind.FINITE], kept[::-1]


def read_positions(graph: Graph) -> Array:
    """The inputs that the outputs may depend on: all but those that are only moved about and dropped."""
    [start] = graph.inputs
    numbered, read = {start: np.arange(1, start.size + 1)[None]}, [*graph.outputs]
    for node in graph.nodes[1:]:
        if isinstance(node.op, Moving | Convert) and all(operand in numbered for operand in node.inputs):
            numbered[node] = node.op.forward(*(numbered[operand] for operand in node.inputs))
        elif not isinstance(node.op, Fill):
            read += node.inputs
    numbers = np.concatenate([[0], *(numbered[node].ravel() for node in read if node in numbered)])
    return np.asarray(np.unique(numbers)[1:] - 1)  # a blank of a `Take` is 0


def _positions(selections: Model) -> Array:
    graph = selections.graph
    if not all(isinstance(node.op, Moving | None) for node in graph.nodes):
        raise Unsupported("the inputs that it truncates cannot be told apart")
    numbers = np.arange(selections.input_count, dtype=np.float64)
    return np.unique(graph.trace(numbers[None])[graph.outputs[0]]).astype(int)
