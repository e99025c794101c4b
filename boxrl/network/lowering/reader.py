"""The walk over an ONNX graph."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx

from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.lowering.algebra import real, unwrapped
from boxrl.network.lowering.call import Call, read_tensor
from boxrl.network.lowering.context import Context
from boxrl.network.lowering.registry import rule_for
from boxrl.network.lowering.tensor import (
    Tensor,
    as_nodes,
    carrier,
    concatenate,
    converted,
    rearrange,
    reshape,
)
from boxrl.network.ports import Port


class Lowered(NamedTuple):
    graph: Graph
    tensors: dict[str, Node]  # by ONNX name: those that depend on the input and lead to an output


def lower(model: onnx.ModelProto, inputs: Sequence[Port], outputs: Sequence[Port]) -> Lowered:
    """The model as primitives, for inputs of these shapes. Raises Unsupported, naming the node."""
    if model.functions:
        model = _inlined(model)
    dtype = np.result_type(*(carrier(port.dtype) for port in inputs))
    flat = placeholder((sum(port.size for port in inputs),), dtype)
    scope = _Scope(model.graph, Context(model), None, {flat})
    for port, end in zip(inputs, accumulate(port.size for port in inputs), strict=True):
        scope.define(port.name, _input(flat, port, end), f"input {port.name!r}")
    with np.errstate(all="ignore"):
        results = [scope.tensor(port.name) for port in outputs]
    for port, result in zip(outputs, results, strict=True):
        if result.shape != port.shape:
            raise Unsupported(f"output {port.name!r} has shape {port.shape}, but was read as {result.shape}")
    tensors = {name: tensor.node for name, tensor in scope.known.items() if not tensor.fixed}
    return Lowered(Graph([flat], [_output(flat, results)]), tensors)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(model, convert_version=True)
    except Exception as error:  # onnx's native errors share no narrower base
        raise Unsupported(f"its functions cannot be inlined: {error}") from error


def _input(flat: Node, port: Port, end: int) -> Tensor:
    part = rearrange(Tensor(flat, flat.dtype), lambda numbers: numbers[end - port.size : end])
    tensor = Tensor(converted(reshape(part, port.shape).node, carrier(port.dtype)), port.dtype)
    return unwrapped(tensor) if port.dtype.itemsize == 8 else tensor


def _output(flat: Node, results: Sequence[Tensor]) -> Node:
    rows = [real(reshape(result, (-1,))) for result in results]
    if all(row.fixed for row in rows):
        return as_nodes(concatenate(rows, 0), Tensor(flat, flat.dtype))[0]
    return concatenate(rows, 0).node


class _Scope:
    """One graph's tensors, each lowered when it is first needed. Unused nodes are never read."""

    def __init__(
        self, graph: onnx.GraphProto, context: Context, outer: _Scope | None, labelled: set[Node]
    ) -> None:
        self.known: dict[str, Tensor] = {}
        self._context, self._outer, self._labelled = context, outer, labelled
        self._makers = {name: node for node in graph.node for name in node.output if name}
        self._weights: dict[str, onnx.TensorProto | onnx.SparseTensorProto] = {
            **{tensor.name: tensor for tensor in graph.initializer},
            **{sparse.values.name: sparse for sparse in graph.sparse_initializer},
        }

    def tensor(self, wanted: str) -> Tensor:
        pending, opened = [wanted], set()
        while pending:
            name = pending[-1]
            if name in self.known:
                pending.pop()
            elif (node := self._makers.get(name)) is None:
                self.known[name] = self._given(name)
            elif missing := [operand for operand in node.input if operand and operand not in self.known]:
                if name in opened:
                    raise Unsupported(f"{_label(node)}: it depends on itself")
                opened.add(name)
                pending += reversed(missing)
            else:
                self._lower(node)
                if name not in self.known:
                    raise Unsupported(f"{_label(node)}: its output {name!r} is not supported")
        return self.known[wanted]

    def define(self, name: str, tensor: Tensor, origin: str) -> None:
        self.known[name] = tensor
        fresh = [] if tensor.fixed else [tensor.node]
        while fresh:
            if (node := fresh.pop()) not in self._labelled:
                self._labelled.add(node)
                node.origin = origin
                fresh += node.inputs

    def _given(self, name: str) -> Tensor:
        if name in self._weights:
            try:
                return read_tensor(self._weights[name])
            except (Unsupported, ValueError) as error:
                raise Unsupported(f"initializer {name!r}: {error}") from error
        if self._outer is None:
            raise Unsupported(f"nothing computes the tensor {name!r}")
        return self._outer.tensor(name)

    def _lower(self, node: onnx.NodeProto) -> None:
        label = _label(node)
        try:
            call = Call(node, [self.known.get(name) for name in node.input], self._context, self._branch)
            results = rule_for(call)(call)
            if call.unread:
                raise Unsupported(f"the attribute {min(call.unread)!r} is not supported")
        except Exception as error:  # whatever stops the reader, the model can still be searched as it is
            raise Unsupported(f"{label}: {error}") from error
        for name, result in zip(
            node.output, [results] if isinstance(results, Tensor) else results, strict=False
        ):
            if name:
                self.define(name, result, label)

    def _branch(self, graph: onnx.GraphProto) -> list[Tensor]:
        scope = _Scope(graph, self._context, self, self._labelled)
        return [scope.tensor(value.name) for value in graph.output]


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(filter(None, node.output), '')!r}"
