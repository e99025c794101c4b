"""A saved model with other inputs or outputs: cut by depth, or with its default inputs set free."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from boxrl.errors import BoxRLError
from boxrl.network.model import Model
from boxrl.network.saved import Saved
from boxrl.network.scopes import reads

if TYPE_CHECKING:
    from onnx import GraphProto

_Operands = Mapping[str, Sequence[str]]  # of each tensor that depends on an input, and only such operands


def input_names(saved: Saved) -> tuple[list[str], list[str]]:
    """All of the model's inputs, and those of them that have no initializer."""
    graph = saved.parse().graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input]
    return names, [name for name in names if name not in weights]


def without_defaults(saved: Saved) -> Saved:
    """The model in which every input must be given, even one that had an initializer."""
    proto = saved.parse()
    graph = proto.graph
    inputs = {value.name for value in graph.input}
    kept = [tensor for tensor in graph.initializer if tensor.name not in inputs]
    graph.ClearField("initializer")
    graph.initializer.extend(kept)
    return saved.replaced(proto)


def cut(model: Model, start: int, stop: int | None, output: int | None) -> Model:
    """The operations from position `start` up to `stop`, as DNNV counts them, or just one of their results.

    An input has position 0, and an operation one more than its deepest operand. A negative position
    counts back from an output by the shortest way, the output being -1.
    """
    graph = model.saved.parse().graph
    operands, depths = _positions(graph, [port.name for port in model.inputs])
    ends: list[tuple[str, dict[str, int]]] = []
    for port in model.outputs:
        backs = _back_positions(port.name, operands) if port.name in operands else {port.name: -1}
        if stop is None or stop > depths.get(port.name, 0):
            ends.append((port.name, backs))
        else:
            positions = backs if stop < 0 else depths
            ends += [(name, backs) for name in _reached([port.name], operands) if positions[name] == stop - 1]
    if output is not None and not -len(ends) <= output < len(ends):
        raise BoxRLError(f"{model.source}: the slice has {len(ends)} outputs, and none is number {output}")
    chosen = dict(ends if output is None else [ends[output]])
    if not chosen:
        raise BoxRLError(f"{model.source}: the slice is empty; positions go from 0 to {max(depths.values())}")
    first: dict[str, None] = {}
    for end, backs in chosen.items():
        before = {name for name in backs if (backs if start < 0 else depths).get(name, start) < start}
        reached = _reached([end], operands, before.__contains__)
        first |= {name: None for name in reached if name in before or depths.get(name) == 0}
    # The model's own inputs keep their order.
    starts = [port.name for port in model.inputs if port.name in first]
    return _between(model, list(dict.fromkeys([*starts, *first])), list(chosen))


def _positions(graph: GraphProto, inputs: Sequence[str]) -> tuple[_Operands, dict[str, int]]:
    operands: dict[str, list[str]] = {name: [] for name in inputs}
    depths = dict.fromkeys(inputs, 0)
    for node in graph.node:  # ONNX lists each node after those that it uses
        if varying := [operand for operand in reads(node) if operand in depths]:
            for name in filter(None, node.output):
                operands[name], depths[name] = varying, 1 + max(map(depths.__getitem__, varying))
    return operands, depths


def _back_positions(output: str, operands: _Operands) -> dict[str, int]:
    positions, queue = {output: -1}, [output]
    for name in queue:
        for operand in operands[name]:
            if operand not in positions:
                positions[operand] = positions[name] - 1
                queue.append(operand)
    return positions


def _reached(
    ends: Sequence[str], operands: _Operands, is_last: Callable[[str], bool] = lambda _: False
) -> dict[str, None]:
    """The tensors that these depend on, depth first."""
    found: dict[str, None] = {}
    pending = list(reversed(ends))
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = None
            pending += () if is_last(name) else reversed(operands.get(name, ()))
    return found


def _between(model: Model, starts: Sequence[str], ends: Sequence[str]) -> Model:
    if starts == [port.name for port in model.inputs]:
        return model.with_outputs(ends)
    from onnx import helper

    ports = model.with_outputs(starts).outputs
    proto = model.saved.exposing(ends).parse()
    graph = proto.graph
    uses = {name: reads(node) for node in graph.node for name in node.output}
    needed = _reached(ends, uses, starts.__contains__).keys() - set(starts)
    nodes = [node for node in graph.node if needed.intersection(node.output)]
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    inputs = [
        helper.make_tensor_value_info(p.name, helper.np_dtype_to_tensor_dtype(p.dtype), p.shape)
        for p in ports
    ]
    inputs += [value for value in graph.input if value.name in needed]
    sparse = graph.sparse_initializer
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, inputs, graph.output, weights, sparse_initializer=sparse)
    )
    return Model(model.saved.replaced(proto))
