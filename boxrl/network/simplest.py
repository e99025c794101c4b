"""The simplest model that can be written for an outline, checked against the original."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from boxrl.arrays import Array, Shape
from boxrl.errors import BoxRLError, Unsupported
from boxrl.network import rewrites
from boxrl.network.agreement import Agreement
from boxrl.network.model import Model
from boxrl.network.outline import Outline
from boxrl.network.rewrites.scaling import normalisations_to_layers
from boxrl.network.saved import Saved
from boxrl.network.writer import write_model

# The models are compared at zero, and at random points in each of these ranges.
PROBED_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 0.01), (0.0, 10.0), (-100.0, 100.0))
PROBES_PER_RANGE = 2

Ports = Sequence[onnx.ValueInfoProto]


class Simplest(NamedTuple):
    outline: Outline
    merges: bool  # whether it has new weights
    applied: Counter[str]
    data: bytes
    operators: dict[str, int]
    differences: list[float]  # the largest at each point that was compared


# From a written model and some points to its outputs at each. Raises Unsupported or BoxRLError.
Run = Callable[[bytes, Array], Array]


def simplest(
    outline: Outline, model: Model, inputs: Ports, outputs: Ports, batched: Run | None = None
) -> Simplest:
    """Raises Unsupported rather than give a model that differs. `batched` asks for one of any batch size."""
    rng = np.random.default_rng(0)
    spread = (rng.uniform(*ends, (PROBES_PER_RANGE, model.input_count)) for ends in PROBED_RANGES)
    points = np.vstack([np.zeros(model.input_count), *spread])
    shapes = [node.shape for node in outline.graph.outputs]
    for merges in (True, False):
        simpler, applied = rewritten(outline, merges)
        proto = write_model(simpler, inputs, outputs, any_batch=batched is not None)
        data, operators = proto.SerializeToString(), operator_counts(proto)
        del proto
        try:
            results = batched(data, points) if batched else _one_by_one(data, points, shapes)
            return Simplest(simpler, merges, applied, data, operators, _differences(model, points, results))
        except (BoxRLError, Unsupported) as error:
            if batched or not merges:
                raise Unsupported(str(error)) from None
    raise AssertionError


def rewritten(outline: Outline, merges: bool) -> tuple[Outline, Counter[str]]:
    graph, applied = rewrites.simplified(outline.graph, rewrites.ALL if merges else rewrites.MOVING)
    if merges:  # only now is it known which normalisations no layer can take
        graph, more = rewrites.simplified(graph, (*rewrites.ALL, normalisations_to_layers))
        applied += more
    return outline._replace(graph=graph), applied


def operator_counts(proto: onnx.ModelProto) -> dict[str, int]:
    return dict(Counter(node.op_type for node in proto.graph.node))


def _one_by_one(data: bytes, points: Array, shapes: Sequence[Shape]) -> Array:
    result = Model(Saved("the simplified model", data))
    if [port.shape for port in result.outputs] != shapes:
        raise Unsupported("the simplified model's outputs have other shapes")
    return np.array([result.replay(x) for x in points])


def _differences(original: Model, points: Array, results: Array) -> list[float]:
    types = [port.dtype for port in (*original.inputs, *original.outputs)]
    epsilon = float(np.finfo(np.float16 if np.float16 in types else np.float32).eps)
    floats = np.repeat([p.dtype.kind == "f" for p in original.inputs], [p.size for p in original.inputs])
    replays: dict[bytes, Array] = {x.tobytes(): original.replay(x) for x in points}

    def replay(x: Array) -> Array:
        return replays[x.tobytes()] if x.tobytes() in replays else original.replay(x)

    agreement, differences = Agreement(replay, epsilon, floats, None), []
    for x, y in zip(points, results, strict=True):
        if not agreement.holds(x, y):
            raise Unsupported("the simplified model gives other outputs")
        if (known := np.isfinite(wanted := replay(x))).any():
            differences.append(float(np.abs(y[known] - wanted[known]).max()))
    if not differences:
        raise Unsupported("the model gives no finite output on any point tried, so nothing can be compared")
    return differences
