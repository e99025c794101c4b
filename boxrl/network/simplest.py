"""The simplest model that can be written for an outline, checked against the original."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx

from boxrl.arrays import Array, Shape
from boxrl.errors import BoxRLError, Unsupported
from boxrl.network import rewrites
from boxrl.network.model import Model
from boxrl.network.outline import Outline
from boxrl.network.rewrites.scaling import normalisations_to_layers
from boxrl.network.saved import Saved
from boxrl.network.writer import write_model

# The models are compared at random points in each of these cubes.
PROBED_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 0.01), (0.0, 10.0), (-100.0, 100.0))
PROBES_PER_BOX = 3

type Ports = Sequence[onnx.ValueInfoProto]


class Simplest(NamedTuple):
    outline: Outline
    merges: bool  # whether it has new weights
    applied: Counter[str]
    data: bytes
    operators: dict[str, int]
    differences: list[float]  # the largest at each point that was compared


# From a written model and some points to its outputs at each. Raises Unsupported.
type Run = Callable[[bytes, Array], Array]


def probes(model: Model, more: Iterable[tuple[Array, Array]] = ()) -> Array:
    """(boxes, points, inputs): random points of the usual cubes, and of more boxes."""
    rng, shape = np.random.default_rng(0), (PROBES_PER_BOX, model.input_count)
    boxes = [*np.array(PROBED_RANGES), *more]
    with np.errstate(all="ignore"):
        points = np.array([low + (high - low) * rng.random(shape) for low, high in boxes])
    return np.where(np.isfinite(points), points, 0)


def simplest(
    outline: Outline, model: Model, inputs: Ports, outputs: Ports, points: Array, batched: Run | None = None
) -> Simplest:
    """Raises Unsupported rather than give a model that differs at one of the `probes`.

    With `batched`, the model takes any batch size, and is run that way.
    """
    shapes = [node.shape for node in outline.graph.outputs]
    points = points.reshape(-1, model.input_count)
    wanted = np.array([model.replay(x) for x in points])

    def attempt(merges: bool) -> Simplest:
        simpler, applied = rewritten(outline, merges)
        proto = write_model(simpler, inputs, outputs, any_batch=batched is not None)
        data = proto.SerializeToString()
        results = batched(data, points) if batched else _one_by_one(data, points, shapes)
        differences = _differences(model, points, wanted, results, merges)
        return Simplest(simpler, merges, applied, data, operator_counts(proto), differences)

    with suppress(Unsupported):
        return attempt(merges=True)
    return attempt(merges=False)


def rewritten(outline: Outline, merges: bool) -> tuple[Outline, Counter[str]]:
    graph, applied = rewrites.simplified(outline.graph, rewrites.ALL if merges else rewrites.MOVING)
    if merges:  # only now is it known which normalisations no layer can take
        graph, more = rewrites.simplified(graph, (*rewrites.ALL, normalisations_to_layers))
        applied += more
    return outline._replace(graph=graph), applied


def operator_counts(proto: onnx.ModelProto) -> dict[str, int]:
    return dict(Counter(node.op_type for node in proto.graph.node))


def _one_by_one(data: bytes, points: Array, shapes: Sequence[Shape]) -> Array:
    try:
        result = Model(Saved("the simplified model", data))
    except BoxRLError as error:
        raise Unsupported(str(error)) from None
    if [port.shape for port in result.outputs] != shapes:
        raise Unsupported("the simplified model's outputs have other shapes")
    return np.array([result.replay(x) for x in points])


def _differences(model: Model, points: Array, wanted: Array, results: Array, merges: bool) -> list[float]:
    """The largest at each point where the model gives a number. Raises Unsupported past rounding."""
    known, agreement = np.isfinite(wanted), model._agreement(None)
    if not known.any():
        raise Unsupported("the model gives no finite output on any point tried, so nothing can be compared")
    with np.errstate(all="ignore"):
        differences = np.where(known, np.abs(results - wanted), 0).max(axis=1)
    sizes = np.where(known, np.abs(wanted), 0).reshape(len(points) // PROBES_PER_BOX, -1).max(axis=1)
    floor = agreement.epsilon * min(sizes.max(), 1)  # for a box on which a Sigmoid is all but 0
    is_close = differences <= np.sqrt(agreement.epsilon) * sizes.repeat(PROBES_PER_BOX) + floor
    # A model's own sensitivity to rounding excuses another order of summation, but not other weights.
    if not all(not merges and agreement.holds(points[i], results[i]) for i in np.flatnonzero(~is_close)):
        raise Unsupported("the simplified model gives other outputs")
    return list(map(float, differences[known.any(axis=1)]))
