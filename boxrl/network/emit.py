"""Runs a graph on batches in onnxruntime, by writing it as an ONNX model of its own."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

from boxrl.arrays import Array, DType, Shape
from boxrl.network.graph import Graph

OPSET = 20
IR_VERSION = 9
# A matrix this large is passed with each run, in place: a constant would be copied three times.
FED_NUMBERS = 1 << 18


class Emitter:
    """Collects ONNX nodes.

    A named tensor has a node's elements in order, but any shape `(-1, *row)`. Reshapes are thus free: an
    operator asks for the `view` that it needs, and layers stay next to each other for onnxruntime to fuse.
    """

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.rows: dict[str, Shape] = {}
        self.feeds: dict[str, Array] = {}
        self.model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        self._graph = self.model.graph
        self._element = helper.np_dtype_to_tensor_dtype(dtype)
        self._views: dict[tuple[str, Shape], str] = {}

    def _name(self, row: Shape) -> str:
        name = f"t{len(self.rows)}"
        self.rows[name] = row
        return name

    def input(self, size: int) -> str:
        name = self._name((size,))
        self._graph.input.append(helper.make_tensor_value_info(name, self._element, ["batch", size]))
        return name

    def output(self, name: str) -> str:
        if any(name == port.name for port in (*self._graph.input, *self._graph.output)):
            name = self.op("Identity", name)
        self._graph.output.append(helper.make_tensor_value_info(name, self._element, None))
        return name

    def op(
        self, kind: str, *inputs: str, row: Shape | None = None, output: int = 0, **attributes: Any
    ) -> str:
        """Add a node, and name its result, which has the first input's row unless told."""
        names = [self._name(self.rows[inputs[0]] if row is None else row) for _ in range(output + 1)]
        node = self._graph.node.add(op_type=kind, input=inputs, output=names)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return names[output]

    def constant(self, value: Array | float) -> str:
        with np.errstate(over="ignore"):
            return self.initializer(np.asarray(value, self.dtype))

    def integers(self, values: Array | Sequence[int]) -> str:
        return self.initializer(np.asarray(values, np.int64))

    def initializer(self, array: Array) -> str:
        name = self._name(array.shape)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def matrix(self, weight: Array) -> str:
        if weight.size < FED_NUMBERS:
            return self.constant(weight)
        name = self._name(weight.shape)
        self._graph.input.append(helper.make_tensor_value_info(name, self._element, weight.shape))
        self.feeds[name] = np.ascontiguousarray(weight, self.dtype)
        return name

    def view(self, name: str, row: Shape) -> str:
        """The same elements, in the shape `(-1, *row)`."""
        if self.rows[name] == row:
            return name
        if (name, row) not in self._views:
            self._views[name, row] = self.op("Reshape", name, self.integers([-1, *row]), row=row)
        return self._views[name, row]

    def elementwise(self, kind: str, *names: str) -> str:
        return self.op(kind, *(self.view(name, self.rows[names[0]]) for name in names))

    def with_constant(self, kind: str, name: str, shape: Shape, constant: Array) -> str:
        """Combine a tensor with a constant that broadcasts to its node's `shape`."""
        row = self.rows[name]
        if constant.size == 1:
            return self.op(kind, name, self.constant(constant.reshape(())))
        if constant.size == math.prod(shape) == math.prod(row):
            return self.op(kind, name, self.constant(constant.reshape(row)))
        first = next(axis for axis, length in enumerate(constant.shape) if length != 1)
        constant = constant.reshape(constant.shape[first:])
        needed = shape[-constant.ndim :]
        source = name if row[-constant.ndim :] == needed else self.view(name, needed)
        return self.op(kind, source, self.constant(constant))

    def indicator(self, condition: str) -> str:
        return self.op("Cast", condition, to=self._element)

    def pad(self, name: str, pads: Sequence[int], fill: float = 0.0) -> str:
        """Pad the row's axes: all starts, then all ends. A negative pad crops."""
        rank = len(self.rows[name])

        def grown(amounts: Iterable[int]) -> Shape:
            return tuple(np.add(self.rows[name], np.reshape(list(amounts), (2, rank)).sum(axis=0)).tolist())

        if max(pads) > 0:
            added = [max(pad, 0) for pad in pads]
            widths = self.integers([0, *added[:rank], 0, *added[rank:]])
            name = self.op("Pad", name, widths, self.constant(fill), row=grown(added))
        if min(pads) < 0:
            cut = [min(pad, 0) for pad in pads]
            limits = (np.negative(cut[:rank]), np.add(self.rows[name], cut[rank:]), np.arange(1, rank + 1))
            name = self.op("Slice", name, *map(self.integers, limits), row=grown(cut))
        return name

    def repeat(self, constant: str, shape: Shape) -> str:
        """A constant, broadcast to `shape` for each member of the batch."""
        batch = self.op("Shape", self._graph.input[0].name, end=1)
        return self.op("Expand", constant, self.op("Concat", batch, self.integers(shape), axis=0), row=shape)


def working_type(graph: Graph) -> DType:
    """float64 if any node is, and float32 otherwise."""
    return np.dtype(np.float64 if any(node.dtype == np.float64 for node in graph.nodes) else np.float32)


class Program:
    """A graph, ready to run on batches of any size from any thread."""

    def __init__(self, graph: Graph, threads: int = 1) -> None:
        self.graph = graph
        self.dtype = working_type(graph)
        self._session: Any = None
        if any(node.size == 0 for node in graph.nodes):
            return  # A shape of (-1, 0) is ambiguous.
        emitter = Emitter(self.dtype)
        names = {node: emitter.input(node.size) for node in graph.inputs}
        self._inputs = list(names.values())
        for node in graph.nodes[len(names) :]:
            assert node.op is not None
            names[node] = node.op.emit(emitter, node, *(names[n] for n in node.inputs))
        self._outputs = [emitter.output(names[node]) for node in graph.outputs]
        self._feeds = emitter.feeds
        try:
            self._session = _session(emitter.model, threads)
        except MissingKernel:
            if self.dtype != np.float64:
                raise

    def run(self, *arrays: Array) -> list[Array]:
        """The outputs, each of shape `(batch, *node.shape)`."""
        batch = len(arrays[0])
        with np.errstate(all="ignore"):
            inputs = [np.ascontiguousarray(array, self.dtype) for array in arrays]
            if self._session is None or batch == 0:
                shaped = (x.reshape(batch, *n.shape) for x, n in zip(inputs, self.graph.inputs, strict=True))
                values = self.graph.trace(*shaped)
                return [values[node].copy() for node in self.graph.outputs]
        feeds = {name: x.reshape(batch, -1) for name, x in zip(self._inputs, inputs, strict=True)}
        results = self._session.run(self._outputs, feeds | self._feeds)
        return [y.reshape(batch, *node.shape) for y, node in zip(results, self.graph.outputs, strict=True)]


def _session(model: onnx.ModelProto, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Batch sizes vary, and each would have its own plan of memory.
    options.enable_mem_pattern = False
    # Only convolutions gain enough from onnxruntime's rewrites to repay the time that they take.
    if not any(node.op_type == "Conv" for node in model.graph.node):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    data = model.SerializeToString()
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=0)
