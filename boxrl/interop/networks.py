"""A problem's model as other verifiers take it: simplified, with one input, one output and a batch of 1."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx

from boxrl.arrays import Array, DType, Shape
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.interop.wrapping import Wrapping, Written, as_row
from boxrl.network.agreement import spread_rows
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.joined import Joined
from boxrl.network.lowering.tensor import FLOAT32, FLOAT64
from boxrl.network.model import Model
from boxrl.network.ops.affine import Add, Dense
from boxrl.network.ops.layout import Concat, Reshape, Take
from boxrl.network.outline import Outline, carried, declaration, leaves, read_outline
from boxrl.network.ports import Port
from boxrl.network.simplest import Ports, probes, rewritten, simplest
from boxrl.network.writer import write_model
from boxrl.problem import Problem

# Up to this many weights, a selection is a dense layer, which every verifier reads.
DENSE_SELECTION = 2**22


class OnnxNetworks:
    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        model = problem.model
        outline, cases = _with_one_port_each(model), next(problem.cases(deadline), None)
        # New weights must be right where the property uses them.
        boxes = [(cases.lower[i], cases.upper[i]) for i in spread_rows(len(cases.lower))] if cases else []
        points = probes(model, boxes)
        self._simplest = simplest(outline, model, *_ports(outline.graph), points)

    def write(self, wrapping: Wrapping) -> Written:
        outline, data = self._simplest.outline, self._simplest.data
        if wrapping.totals:
            outline, _ = rewritten(
                outline._replace(graph=wrapping.around(outline.graph)), self._simplest.merges
            )
            data = write_model(outline, *_ports(outline.graph)).SerializeToString()
        return Written(data, outline.graph.inputs[0].shape, outline.graph.outputs[0].shape)


def _ports(graph: Graph) -> tuple[Ports, Ports]:
    (x,), (y,) = graph.inputs, graph.outputs
    return [declaration(Port("X", x.shape, x.dtype))], [declaration(Port("Y", y.shape, y.dtype))]


def _with_one_port_each(model: Model) -> Outline:
    """A lone input or output keeps its shape. Several are joined in a row, and all have one float type."""
    saved = leaves(model)
    protos = {leaf: leaf.saved.parse() for leaf in saved}
    opsets: dict[str, int] = {}
    for entry in (entry for proto in protos.values() for entry in proto.opset_import):
        opsets[entry.domain] = max(entry.version, opsets.get(entry.domain, 0))
    outlines = {
        leaf: read_outline(_in_opset(protos[leaf], opsets.get("", 0), leaf), leaf.inputs, leaf.outputs)
        for leaf in saved
    }
    ports = [port for leaf in saved for port in (*leaf.inputs, *leaf.outputs)]
    floats = [port.dtype for port in ports if port.dtype.kind == "f"]
    dtype = FLOAT64 if FLOAT64 in floats else FLOAT32
    x = placeholder(_joined_shape(model.inputs), dtype)
    y = _applied(model, [as_row(x)], outlines)
    outputs = Reshape(_joined_shape(model.outputs))(_selected(y, np.arange(model.output_count)))
    return Outline(
        Graph([x], [outputs]),
        {op: spelling for outline in outlines.values() for op, spelling in outline.spellings.items()},
        {"" if domain == "ai.onnx" else domain: version for domain, version in opsets.items()},
        [function for outline in outlines.values() for function in outline.functions],
    )


def _joined_shape(ports: Sequence[Port]) -> Shape:
    return (len(ports) == 1 and ports[0].shape) or (1, sum(port.size for port in ports))


def _in_opset(proto: onnx.ModelProto, opset: int, model: Model) -> onnx.ModelProto:
    graph = proto.graph
    if any(value.type.HasField("sequence_type") for value in graph.output):
        for node in graph.node:  # its scores are a tensor already
            if node.op_type == "ZipMap":
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    if all(entry.domain or entry.version == opset for entry in proto.opset_import):
        return proto
    try:
        return onnx.version_converter.convert_version(proto, opset)
    except Exception as error:  # onnx's native errors share no narrower base
        raise Unsupported(f"{model.source} cannot be brought to the other models' opset {opset}") from error


def _applied(model: Model, rows: Sequence[Node], outlines: dict[Model, Outline]) -> list[Node]:
    """The rows of the model's outputs, from rows that hold its inputs."""
    if isinstance(model, Joined):
        values = list(rows)
        for part in model.applications:
            values += _applied(part.model, [_selected(values, part.picks)], outlines)
        return [_selected(values, model.picks)]
    graph, inputs, start = outlines[model].graph, {}, 0
    for node in graph.inputs:
        row = _selected(rows, np.arange(start, start := start + node.size))
        inputs[node] = _cast(Reshape(node.shape)(row), node.dtype)
    copies = graph.rewritten(inputs=inputs)
    return [as_row(_cast(copies[node], rows[0].dtype)) for node in graph.outputs]


def _cast(node: Node, dtype: DType) -> Node:
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return node if node.dtype == dtype else carried("Cast", node, dtype, to=element)


def _selected(rows: Sequence[Node], picks: Array) -> Node:
    """The elements at these places of the rows, laid end to end."""
    starts = np.cumsum([0, *(row.size for row in rows)])
    owners = starts.searchsorted(picks, "right") - 1
    places, used = picks - starts[owners], np.unique(owners).tolist()
    if len(used) == 1 and np.array_equal(places, np.arange(rows[used[0]].size)):
        return rows[int(used[0])]
    if sum(rows[owner].size for owner in used) * len(picks) > DENSE_SELECTION:
        return Take(picks[None])(Concat(1)(*rows))
    parts = []
    for owner in used:
        matrix = np.zeros((rows[owner].size, len(picks)), np.float32)
        matrix[places[owners == owner], np.flatnonzero(owners == owner)] = 1
        parts.append(Dense(matrix)(rows[owner]))
    return reduce(Add(), parts)
