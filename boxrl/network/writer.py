"""An outline as a conventional ONNX model, in the operators that other verifiers read."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from boxrl.arrays import Array
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Add, Dense, Divide, Scale, Shift
from boxrl.network.ops.convolution import Convolution, ConvTranspose
from boxrl.network.ops.layout import Concat, Reshape, Take, Transpose
from boxrl.network.ops.piecewise import Relu
from boxrl.network.ops.pooling import MaxPool
from boxrl.network.outline import Carried, Constant, Outline, Spelling
from boxrl.network.rewrites.rewrite import along
from boxrl.network.rewrites.views import constant_of
from boxrl.network.scopes import subgraphs

OPSET = 13  # for a model that has none of the default domain. What is written here is the same in all.
_ARITHMETIC = {Shift: "Add", Scale: "Mul", Divide: "Div"}


def write_model(
    outline: Outline,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    any_batch: bool = False,
) -> onnx.ModelProto:
    """With `any_batch`, a first axis of length 1 is written so as to take any length."""
    opsets = [helper.make_opsetid(*entry) for entry in ({"": OPSET} | outline.opsets).items()]
    # Weights that are not inputs need version 4, and functions 8.
    version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 8 if outline.functions else 4)
    model = onnx.ModelProto(
        ir_version=version, opset_import=opsets, producer_name="boxrl", functions=outline.functions
    )
    model.graph.name = "network"
    model.graph.input.extend(inputs)
    model.graph.output.extend(outputs)
    _Writer(outline, model.graph, any_batch).write()
    return model


class _Writer:
    def __init__(self, outline: Outline, target: onnx.GraphProto, any_batch: bool) -> None:
        self._graph, self._spellings, self._target = outline.graph, outline.spellings, target
        self._any_batch = any_batch
        self._names = dict(zip(self._graph.inputs, (value.name for value in target.input), strict=True))
        self._taken = {value.name for value in (*target.input, *target.output)}
        for node in self._graph.nodes:
            if isinstance(node.op, Carried):
                self._taken.update(_inner_names(node.op.spelling.proto))
        self._counts: Counter[str] = Counter()
        self._constants: dict[int, str] = {}
        self._written: dict[tuple[int, tuple[str, ...]], list[str]] = {}

    def write(self) -> None:
        nodes = self._graph.nodes[len(self._names) :]
        readers = Counter([*(n for node in nodes for n in node.inputs), *self._graph.outputs])
        # A layer is written together with the shift that alone reads it.
        biases = {
            node.inputs[0]: bias
            for node in nodes
            if isinstance(node.op, Shift)
            and readers[node.inputs[0]] == 1
            and (bias := _as_bias(node.inputs[0], node.op.offset)) is not None
        }
        for node in nodes:
            operands = [self._names[n] for n in node.inputs]
            is_bias = bool(node.inputs) and node.inputs[0] in biases
            self._names[node] = operands[0] if is_bias else self._node(node, operands, biases.get(node))
        self._name_outputs()

    def _name_outputs(self) -> None:
        renamed = {value.name: value.name for value in self._target.input}
        for node, value in zip(self._graph.outputs, self._target.output, strict=True):
            name = self._names[node]
            if renamed.setdefault(name, value.name) != value.name:
                self._target.node.append(helper.make_node("Identity", [name], [value.name]))
        for proto in self._target.node:
            _rename(proto, renamed)

    def _node(self, node: Node, operands: list[str], bias: Array | None) -> str:
        op = node.op
        if isinstance(op, Carried):
            return self._spelt(op.spelling, operands)[op.output]
        if op in self._spellings:
            return self._spelt(self._spellings[op], operands)[0]
        if isinstance(op, Dense | Convolution):
            return self._layer(node, operands[0], bias)
        if isinstance(op, Shift | Scale | Divide):
            return self._add(_ARITHMETIC[type(op)], [*operands, self._floats(constant_of(op), node)])
        if isinstance(op, Reshape):
            return self._reshape(operands[0], node.inputs[0], node)
        if isinstance(op, Transpose):
            return self._add("Transpose", operands, perm=op.axes)
        if isinstance(op, MaxPool):
            kernel, strides, pads, _ = op.windows  # only a pool without dilations is ever rewritten
            return self._add("MaxPool", operands, kernel_shape=kernel, strides=strides, pads=pads)
        if isinstance(op, Take):  # from one row to another
            return self._add("Gather", [*operands, self._constant(op.indices[0], "places")], axis=1)
        if isinstance(op, Concat):
            return self._add("Concat", operands, axis=op.axis)
        assert isinstance(op, Add | Relu)
        return self._add(type(op).__name__, operands)

    def _layer(self, node: Node, source: str, bias: Array | None) -> str:
        op = node.op
        assert isinstance(op, Dense | Convolution)
        if isinstance(op, Dense) and len(node.shape) != 2:
            return self._add("MatMul", [source, self._floats(op.weight, node)])
        weight = self._floats(op.weight.T if isinstance(op, Dense) else op.weight, node)
        operands = [
            source,
            weight,
            self._floats(np.zeros(node.shape[1]) if bias is None else bias, node, "bias"),
        ]
        if isinstance(op, Dense):
            return self._add("Gemm", operands, alpha=1.0, beta=1.0, transB=1)
        attributes = op.windows.attributes() | {"group": op.groups}
        if isinstance(op, ConvTranspose):
            return self._add("ConvTranspose", operands, output_padding=op.output_padding, **attributes)
        return self._add("Conv", operands, **attributes)

    def _reshape(self, name: str, source: Node, node: Node) -> str:
        if source.shape and node.shape == (1, node.size) and source.shape[0] == 1:
            return self._add("Flatten", [name], axis=1)
        shape = (-1, *node.shape[1:]) if self._any_batch and node.shape[:1] == (1,) else node.shape
        return self._add("Reshape", [name, self._constant(np.array(shape, np.int64), "shape")])

    def _spelt(self, spelling: Spelling, operands: list[str]) -> list[str]:
        key = id(spelling), tuple(operands)
        if key not in self._written:
            names = dict(zip(spelling.variables, operands, strict=True))
            for name, value in spelling.constants.items():
                if id(value) not in self._constants:
                    self._constants[id(value)] = self._constant(value, "constant")
                names[name] = self._constants[id(value)]
            proto = self._target.node.add()
            proto.CopyFrom(spelling.proto)
            _rename(proto, names)
            proto.output[:] = self._written[key] = [
                name and self._fresh(proto.op_type) for name in proto.output
            ]
            proto.name = next(filter(None, proto.output))
        return self._written[key]

    def _add(self, kind: str, operands: list[str], **attributes: Any) -> str:
        name = self._fresh(kind)
        self._target.node.append(helper.make_node(kind, operands, [name], name, **attributes))
        return name

    def _floats(self, values: Array, node: Node, role: str = "weight") -> str:
        with np.errstate(all="ignore"):
            return self._constant(values.astype(node.dtype), role)

    def _constant(self, value: Constant, role: str) -> str:
        tensor = self._target.initializer.add()
        tensor.CopyFrom(numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)
        name = tensor.name = self._fresh(role)
        return name

    def _fresh(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}_{self._counts[stem]}") not in self._taken:
                return name


def _as_bias(layer: Node, offset: Array) -> Array | None:
    has_bias = isinstance(layer.op, Convolution) or (isinstance(layer.op, Dense) and len(layer.shape) == 2)
    return along(offset, layer, 1) if has_bias else None


def _inner_names(proto: onnx.NodeProto) -> set[str]:
    """The names that a node's branches and loops define."""
    names: set[str] = set()
    for graph in subgraphs(proto):
        names.update(value.name for value in graph.input)
        names.update(tensor.name for tensor in graph.initializer)
        for inner in graph.node:
            names.update(inner.output, _inner_names(inner))
    return names


def _rename(proto: onnx.NodeProto, names: dict[str, str]) -> None:
    proto.input[:] = [names.get(name, name) for name in proto.input]
    proto.output[:] = [names.get(name, name) for name in proto.output]
    for graph in subgraphs(proto):
        for inner in graph.node:
            _rename(inner, names)
        for value in graph.output:
            value.name = names.get(value.name, value.name)
