"""Backward substitution from a convolution's neurons, on windows of the maps while that is cheaper."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.graph import Node
from boxrl.network.ops.convolution import Conv
from boxrl.prove.circuit import PASSES_PER_NEURON, Circuit
from boxrl.prove.frames import FULLEST_WINDOW, Change, Frame, NotLocal, Sites, join, pull, whole_map
from boxrl.prove.links import ELEMENT_COST, OperatorLink

# Windows are used where they are estimated to take at most this share of a dense row's time.
WORTHWHILE_SHARE = 0.9
# Passes over a window to gather its lines, or to spread it over its map.
GATHERING_PASSES = 6
CALLS_PER_OPERATOR = 10

# A node inside a link, or the results of a layer.
type Tensor = Node | int
# (layer, frame, rows on its lines, sites) -> rows on its neurons.
type Relaxer = Callable[[int, Frame, Array, Sites], Array]


class Move(NamedTuple):
    target: Tensor
    change: Change | None
    add: Callable[[Array, Array], Array] | None  # to the rows that are there already


class Stage(NamedTuple):
    """The way back through one layer. `frame` holds the rows on its results."""

    layer: int
    frame: Frame
    steps: list[tuple[Node, list[Move]]]
    cost: float
    widest: int


class Route:
    """The layers that rows from layer k cross as windows. `ends` holds the frames in which they arrive."""

    def __init__(self, circuit: Circuit, shape: Shape, stages: list[Stage], ends: dict[int, Frame]) -> None:
        self._shape, self._stages, self.ends = shape, stages, ends
        self.widest = max(stage.widest for stage in stages)
        self.calls = CALLS_PER_OPERATOR * sum(len(stage.steps) for stage in stages)
        self.local_cost = sum(stage.cost for stage in stages)
        self.local_cost += GATHERING_PASSES * ELEMENT_COST * sum(frame.size for frame in ends.values())
        self.dense_from = max(ends)  # 0 where the rows reach the inputs as windows
        self.cost = self.local_cost + (circuit.cost[self.dense_from] if self.dense_from else 0.0)

    def order(self, neurons: Array) -> Array:
        """An order that brings rows of one position together."""
        return np.argsort(neurons % np.prod(self._shape[2:]), kind="stable")

    def follow(self, neurons: Array, signs: Array, relax: Relaxer) -> tuple[dict[int, Array], Sites]:
        """The rows of `sign * neuron`, on the results of the layers in `ends`."""
        space = self._shape[2:]
        channels, positions = np.divmod(neurons, np.prod(space))
        distinct, of_rows = np.unique(positions, return_inverse=True)
        sites = Sites(np.column_stack(np.unravel_index(distinct, space)), of_rows)
        rows = np.zeros((len(neurons), self._shape[1]), signs.dtype)
        rows[np.arange(len(neurons)), channels] = signs
        rows = rows.reshape(*rows.shape, *(1,) * len(space))
        pending: dict[Tensor, Array] = {}
        for stage in self._stages:
            if stage is not self._stages[0]:
                rows = relax(stage.layer, stage.frame, pending.pop(stage.layer), sites)
            pending[stage.steps[0][0]] = rows
            for node, moves in stage.steps:
                rows = pending.pop(node)
                for target, change, add in moves:
                    part = change(rows, sites) if change else rows
                    pending[target] = add(pending[target], part) if add else part
        return {j: pending[j] for j in self.ends}, sites


def find_route(circuit: Circuit, k: int) -> Route | None:
    """None where rows from layer k are best dense from the start."""
    link = circuit.layers[k].link
    nodes = link.graph.nodes if isinstance(link, OperatorLink) else []
    shapes = [
        n.shape for n in nodes if isinstance(n.op, Conv) and n.shape[0] == 1 and n.size == len(link.bias)
    ]
    if not shapes:
        return None
    origin = np.zeros(len(shapes[-1]) - 2, int)
    frames = {k: Frame(whole_map(shapes[-1]), (1,) * len(origin), origin + 1, origin)}
    stages = []
    while j := max(frames):
        try:
            stage, frames = _cross(circuit, j, frames)
        except NotLocal:
            break
        stages.append(stage)
    route = Route(circuit, shapes[-1], stages, frames) if stages else None
    return route if route and route.cost <= WORTHWHILE_SHARE * circuit.cost[k] else None


def _cross(circuit: Circuit, j: int, before: dict[int, Frame]) -> tuple[Stage, dict[int, Frame]]:
    """Layer j's stage, and the frames after it."""
    layer, link, entry = circuit.layers[j], circuit.layers[j].link, before[j]
    if not isinstance(link, OperatorLink) or layer.products or layer.mirrors:
        raise NotLocal
    entry.check_fill(FULLEST_WINDOW)
    sources: dict[Node, Tensor] = dict(zip(link.graph.inputs, link.sources, strict=True))
    frames: dict[Tensor, Frame] = {i: frame for i, frame in before.items() if i != j}
    # Lines are gathered as zeros where there is no neuron, which masks the rows.
    frames[link.graph.outputs[0]] = entry.masked()
    steps, widest = [], entry.size
    cost = (PASSES_PER_NEURON + GATHERING_PASSES) * ELEMENT_COST * entry.size
    for node in reversed(link.graph.nodes[len(sources) :]):
        if node not in frames:
            continue
        moves = []
        for operand, frame, change, work in pull(node, frames.pop(node), circuit.arithmetic.work):
            target = sources.get(operand, operand)
            frames[target], add = join(frames[target], frame) if target in frames else (frame, None)
            moves.append(Move(target, change, add))
            cost, widest = cost + work, max(widest, frames[target].size)
        steps.append((node, moves))
    if not (steps and frames):
        raise NotLocal
    after = {i: frame for i, frame in frames.items() if isinstance(i, int)}
    return Stage(j, entry, steps, cost * circuit.arithmetic.work.itemsize / 4, widest), after
