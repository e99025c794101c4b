"""A saved model as a graph that can be written back: layers in primitives, and all else as it was saved."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import onnx

from boxrl.arrays import Array, DType, Shape
from boxrl.errors import Unsupported
from boxrl.network.emit import Emitter
from boxrl.network.graph import Graph, Node, Operator, ancestors, placeholder
from boxrl.network.joined import Joined
from boxrl.network.lowering.call import Call, element_type, read_tensor
from boxrl.network.lowering.context import Context
from boxrl.network.lowering.registry import rule_for
from boxrl.network.lowering.tensor import FLOAT32, Tensor, carrier
from boxrl.network.model import Model
from boxrl.network.ops.affine import Dense, Divide, Scale, Shift
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.kinds import Curve
from boxrl.network.ops.layout import Reshape, Take, Transpose
from boxrl.network.ops.pooling import MaxPool
from boxrl.network.ports import Port
from boxrl.network.scopes import reads

# These operators dissolve, where they are read into nothing but the primitives below.
_DISSOLVED = frozenset(
    "Add BatchNormalization Conv ConvTranspose Div Flatten Gemm MatMul Mul Neg Reshape Squeeze Sub "  # noqa: SIM905
    "Transpose Unsqueeze".split()
)
_LAYERS = (Conv, ConvTranspose, Dense, Divide, Reshape, Scale, Shift, Transpose)

Constant = Array | onnx.TensorProto


class Spelling(NamedTuple):
    """How one ONNX node is written. Each name that it reads is a constant, or the next of `variables`."""

    proto: onnx.NodeProto
    constants: dict[str, Constant]
    variables: tuple[str, ...]


class Carried(Operator):
    """One output of an ONNX node that is written back unchanged. It cannot be run."""

    def __init__(self, spelling: Spelling, output: int) -> None:
        self.spelling, self.output = spelling, output

    def _refuse(self) -> NoReturn:
        raise Unsupported(f"{self.spelling.proto.op_type} is only carried over")

    def shape(self, *shapes: Shape) -> Shape:
        self._refuse()

    def forward(self, *arrays: Array) -> Array:
        self._refuse()

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        self._refuse()

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        self._refuse()


class Outline(NamedTuple):
    graph: Graph  # with a node for each port, in the port's own shape and type
    spellings: dict[Operator, Spelling]  # of the activations, pads and pools, which rewrites look at
    opsets: dict[str, int]
    functions: Sequence[onnx.FunctionProto] = ()


def carried(kind: str, source: Node, dtype: DType, **attributes: int) -> Node:
    """A new elementwise ONNX node."""
    spelling = Spelling(onnx.helper.make_node(kind, ["x"], ["y"], **attributes), {}, ("x",))  # type: ignore[arg-type]
    return Node(Carried(spelling, 0), (source,), source.shape, dtype, source.origin)


def read_outline(model: onnx.ModelProto, inputs: Sequence[Port], outputs: Sequence[Port]) -> Outline:
    if model.functions:
        from onnx.inliner import inline_local_functions

        with suppress(Exception):  # onnx's native errors share no narrower base; the calls are then carried
            model = inline_local_functions(model, convert_version=True)
    reader = _Reader(model, inputs)
    results = reader.results(outputs)
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import
    }
    return Outline(Graph(reader.inputs, results), reader.spellings, opsets, model.functions)


def tensor_shapes(
    model: onnx.ModelProto, inputs: Sequence[Port], outputs: Sequence[Port]
) -> dict[str, Shape | None]:
    """The shape of each tensor that depends on the input and leads to an output. None if it is not static."""
    reader = _Reader(model, inputs)
    reader.results(outputs)
    return reader.shapes() | {port.name: port.shape for port in outputs}


def leaves(model: Model) -> list[Model]:
    """The saved models that a model consists of."""
    if not isinstance(model, Joined):
        return [model]
    return list(dict.fromkeys(leaf for part in model.applications for leaf in leaves(part.model)))


def _no_branch(graph: onnx.GraphProto) -> NoReturn:
    raise Unsupported("branches are carried over")


class _Reader:
    def __init__(self, model: onnx.ModelProto, ports: Sequence[Port]) -> None:
        self._model, self._ports, self._context = model, ports, Context(model)
        self.inputs = [placeholder(port.shape, port.dtype) for port in ports]
        self.spellings: dict[Operator, Spelling] = {}
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self._nodes = {port.name: node for port, node in zip(ports, self.inputs, strict=True)}
        self._constants: dict[str, Constant] = {}
        # The tensors whose shape and type are known, as the lowering rules take them.
        self._tensors: dict[str, Tensor] = {}
        for name, node in self._nodes.items():
            self._define(name, node)
        for weight in model.graph.initializer:
            self._constants[weight.name] = weight
            with suppress(Unsupported):
                self._fix(weight.name, read_tensor(weight))
        for sparse in model.graph.sparse_initializer:
            self._fix(sparse.values.name, read_tensor(sparse))

    def results(self, ports: Sequence[Port]) -> list[Node]:
        with np.errstate(all="ignore"):
            return list(map(self._result, ports))

    def shapes(self) -> dict[str, Shape | None]:
        return {name: node.shape if name in self._tensors else None for name, node in self._nodes.items()}

    def _result(self, port: Port) -> Node:
        pending = [port.name]
        while pending:
            if self._has(pending[-1]):
                pending.pop()
            elif missing := [name for name in reads(self._makers[pending[-1]]) if not self._has(name)]:
                pending += missing
            else:
                self._read(self._makers[pending[-1]])
        if port.name in self._constants:
            spelling = self._spelling(onnx.helper.make_node("Identity", [port.name], ["y"]))
            return Node(Carried(spelling, 0), (), port.shape, port.dtype, port.name)
        node = self._nodes[port.name]
        if port.name not in self._tensors:
            node.shape, node.dtype = port.shape, port.dtype
        return node

    def _has(self, name: str) -> bool:
        return name in self._nodes or name in self._constants

    def _fix(self, name: str, tensor: Tensor) -> None:
        self._tensors[name], self._constants[name] = tensor, tensor.array.astype(tensor.dtype, copy=False)

    def _define(self, name: str, node: Node) -> None:
        self._nodes[name] = node
        held = node if node.dtype.kind == "f" else placeholder(node.shape, carrier(node.dtype))
        self._tensors[name] = Tensor(held, node.dtype)

    def _spelling(self, proto: onnx.NodeProto) -> Spelling:
        names = reads(proto)
        constants = {name: self._constants[name] for name in names if name in self._constants}
        return Spelling(proto, constants, tuple(name for name in names if name not in constants))

    def _read(self, proto: onnx.NodeProto) -> None:
        spelling, results = self._spelling(proto), self._lowered(proto)
        label = f"{proto.op_type} {proto.name or proto.output[0]!r}"
        operands = tuple(self._nodes[name] for name in spelling.variables)
        for position, name in enumerate(proto.output):
            result = results[position] if position < len(results) else None
            if not name:
                continue
            if result is not None and result.fixed:
                self._fix(name, result)
            elif result is not None and self._adopts(spelling, result, label):
                self._define(name, result.node)
            else:
                kind = (result.shape, result.dtype) if result is not None else self._inferred.get(name)
                shape, dtype = kind or ((), FLOAT32)  # if they are unknown, no rule ever sees the node
                node = Node(Carried(spelling, position), operands, shape, dtype, label)
                self._nodes[name] = node
                if kind:
                    self._define(name, node)

    def _lowered(self, proto: onnx.NodeProto) -> Sequence[Tensor]:
        if not all(name in self._tensors for name in proto.input if name):
            return ()
        try:
            call = Call(proto, [self._tensors.get(name) for name in proto.input], self._context, _no_branch)
            results = rule_for(call)(call)
        except Exception:  # whatever stops a rule, the node can be carried over
            return ()
        return () if call.unread else [results] if isinstance(results, Tensor) else results

    def _adopts(self, spelling: Spelling, result: Tensor, label: str) -> bool:
        """Whether the primitives that the node was read into take its place."""
        if (
            len(spelling.variables) != 1
            or not result.is_float
            or spelling.proto.domain not in ("", "ai.onnx")
        ):
            return False
        source = self._nodes[spelling.variables[0]]
        if source.dtype != result.dtype:
            return False
        parts = ancestors([result.node], stop=[source])[1:]
        for part in parts:
            part.origin = label
        kind = spelling.proto.op_type
        if not parts or (kind in _DISSOLVED and all(isinstance(part.op, _LAYERS) for part in parts)):
            return True
        if len(parts) > 1 or len(spelling.proto.output) > 1:
            return False
        op = parts[0].op
        # An activation may be moved to a tensor of another shape, where only scalars are sure to fit.
        has_scalars = all(isinstance(c, np.ndarray) and not c.ndim for c in spelling.constants.values())
        if isinstance(op, Take | MaxPool) or (isinstance(op, Curve) and has_scalars):
            self.spellings[op] = spelling
        return op in self.spellings or isinstance(op, Reshape)

    @cached_property
    def _inferred(self) -> dict[str, tuple[Shape, DType]]:
        """The static shapes that onnx can infer, for nodes that boxrl cannot read."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for field in ("input", "output", "value_info"):  # declared shapes are often wrong
            model.graph.ClearField(field)
        model.graph.input.extend(map(declaration, self._ports))
        model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs too
        known = {}
        with suppress(Exception):  # onnx's native errors share no narrower base
            for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
                tensor = value.type.tensor_type
                if tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim):
                    with suppress(Unsupported):
                        shape = tuple(dim.dim_value for dim in tensor.shape.dim)
                        known[value.name] = shape, element_type(tensor.elem_type)
        return known


def declaration(port: Port) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return onnx.helper.make_tensor_value_info(port.name, element, port.shape)
