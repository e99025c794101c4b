"""What a network and a property consist of, and which methods can handle them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from boxrl.arrays import Shape
from boxrl.binding.models import ModelSources, open_model
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.graph import Graph
from boxrl.network.model import Model
from boxrl.network.ops.kinds import Affine
from boxrl.network.outline import leaves, tensor_shapes
from boxrl.network.ports import Port
from boxrl.network.simplest import operator_counts
from boxrl.network.work import count_work
from boxrl.problem import Problem
from boxrl.prove import strategy
from boxrl.prove.build import build_circuit
from boxrl.prove.circuit import Circuit
from boxrl.prove.exact.encoding import encode
from boxrl.prove.finite.cut import cut_at_truncations
from boxrl.prove.milp.propagation import propagation_campaign
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.sources import PropertySource, open_property, pose
from boxrl.spec.cases import Cases

COUNTING_SECONDS = 1.0  # a property can have more cases than could ever be listed


class Description(NamedTuple):
    """The answer of `describe`, as the dicts and lists that `--json` prints."""

    networks: list[dict[str, Any]]
    property: dict[str, Any] | None
    methods: list[dict[str, Any]]  # each with its name, whether it applies, and if not, the reason

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


def describe(networks: ModelSources, prop: PropertySource | None) -> Description:
    if prop is None:
        models = list(map(open_model, networks.values() if isinstance(networks, Mapping) else [networks]))
        sizes, found = None, [_obstacles(model, None, "") for model in models]
    else:
        problem = pose(networks, open_property(prop), Deadline())
        models, (sizes, cases) = leaves(problem.model), _property(problem)
        found = [_obstacles(problem.model, cases, sizes["obstacle"])]
    reasons: dict[str, str] = {}
    for name, reason in (item for obstacles in found for item in obstacles.items()):
        reasons[name] = reasons.get(name) or reason
    methods = [{"name": name, "applies": not reason, "reason": reason} for name, reason in reasons.items()]
    return Description(list(map(_network, models)), sizes, methods)


def _network(model: Model) -> dict[str, Any]:
    proto = model.saved.parse()
    shapes, graph = tensor_shapes(proto, model.inputs, model.outputs), proto.graph
    weights = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
    counts = {"parameters": sum(math.prod(t.dims) for t in weights if t.data_type in floats)}
    try:
        nodes = model.graph.nodes[1:]
        counts["nonlinear_units"] = sum(node.size for node in nodes if not isinstance(node.op, Affine))
        counts["multiplications"] = count_work(model.graph)[0]
    except Unsupported:
        pass
    return {
        "source": model.source,
        "opsets": {entry.domain or "ai.onnx": entry.version for entry in proto.opset_import},
        "inputs": _ports(model.inputs),
        "outputs": _ports(model.outputs),
        **dict.fromkeys(("parameters", "nonlinear_units", "multiplications")),
        **counts,
        "operators": operator_counts(proto),
        "operations": [
            {"operator": node.op_type, "name": node.name or name, "shape": _listed(shapes[name])}
            for node in graph.node
            for name in [name for name in node.output if name in shapes][:1]
        ],
    }


def _listed(shape: Shape | None) -> list[int] | None:
    return None if shape is None else list(shape)


def _ports(ports: Sequence[Port]) -> list[dict[str, Any]]:
    return [{"name": port.name, "type": port.dtype.name, "shape": list(port.shape)} for port in ports]


def _property(problem: Problem) -> tuple[dict[str, Any], Cases | None]:
    """The property's sizes, and its first chunk of cases."""
    first, boxes, total, free, conditions, degree, on_inputs = None, 0, 0, 0, 0, 0, False
    is_complete, obstacle, deadline = True, "", Deadline(COUNTING_SECONDS)
    try:
        for cases in problem.cases(deadline):
            first = first or cases
            boxes, total = boxes + len(cases.lower), total + len(cases.lower) * len(cases.members)
            free = max(free, int((cases.inner_upper > cases.inner_lower).sum(axis=1).max()))
            conditions = max(conditions, cases.members.shape[1])
            degree = max([degree, *map(len, cases.terms)])
            on_inputs |= any(not variable.is_output for term in cases.terms for variable in term)
    except OutOfTime:
        is_complete = False
    except Unsupported as error:
        is_complete, obstacle = False, str(error)
    sizes = {
        "source": problem.prop.source,
        "inputs": problem.prop.input_count,
        "outputs": problem.prop.output_count,
        "free_inputs": free,
        "boxes": boxes,
        "cases": total,
        "conditions": conditions,
        "linear": degree <= 1,
        "conditions_on_inputs": on_inputs,
        "counted_all": is_complete,
        "obstacle": obstacle,
    }
    return sizes, first


def _obstacles(model: Model, cases: Cases | None, obstacle: str) -> dict[str, str]:
    """For each method, why it does not apply, or nothing."""
    found = {"search": obstacle, "gradients": obstacle}
    try:
        graph = model.graph
    except Unsupported as error:
        found |= dict.fromkeys(("gradients", "bound propagation", "exact engine"), str(error))
        return found | {"finite domains": _refusal(lambda: _require_truncations(model))}
    with np.errstate(all="ignore"):
        if cases is not None:
            found |= _bound_obstacles(graph, cases)
        exact = _refusal(lambda: encode(graph, Deadline(COUNTING_SECONDS), covers_model=True))
    return found | {"exact engine": exact, "finite domains": "needed only where an operator stops the bounds"}


def _refusal(attempt: Callable[[], object]) -> str:
    try:
        attempt()
    except Unsupported as error:
        return str(error)
    except OutOfTime:
        return f"it was not set up within {COUNTING_SECONDS:g} s; check may still reach it"
    return ""


def _require_truncations(model: Model) -> None:
    if cut_at_truncations(model) is None:
        raise Unsupported("the model truncates no input to an integer")


def _bound_obstacles(graph: Graph, cases: Cases) -> dict[str, str]:
    work = DOUBLE if any(node.dtype == DOUBLE for node in graph.nodes) else SINGLE
    try:
        circuit = build_circuit(graph, cases, work, covers_model=True)
    except Unsupported as error:
        return {"bound propagation": str(error)}
    free = int((cases.inner_upper > cases.inner_lower).sum(axis=1).max())
    most, fewest = strategy.MOST_SPLIT_INPUTS, strategy.FEWEST_INPUTS_FOR_NEURONS
    too_few = f"fewer than {fewest} inputs are free" * (free < fewest)
    return {
        "bound propagation": "",
        "input splitting": f"more than {most} inputs are free" * (free > most),
        "neuron splitting": too_few,
        "constraint propagation": too_few or _refusal(lambda: _require_squeezed(circuit, cases)),
    }


def _require_squeezed(circuit: Circuit, cases: Cases) -> None:
    root = by_intervals(circuit, *({0: ends[:1, circuit.free]} for ends in (cases.lower, cases.upper)))
    if not propagation_campaign(root, cases, Deadline(COUNTING_SECONDS), 0, np.arange(len(cases.members))):
        raise Unsupported("the conditions leave most ReLUs room")
