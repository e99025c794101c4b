"""Bounds on a deep network's outputs over a box so narrow that rounding is most of its width.

Intervals grow severalfold with each layer. Once they have grown, each tensor is kept as its deviation
from a centre: a slope times its operand's deviation, and a fresh part. One row carried back through
those slopes gives a neuron's radius, and its own rounding is relative to deviations, not to values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.kinds import Affine, Curve, expanded
from boxrl.network.ops.pooling import MaxPool, ReduceMax
from boxrl.network.ops.products import Mul
from boxrl.prove.finite.chains import MOST_WEIGHTS, PAD, Ball, Chain, Sums
from boxrl.prove.halves import with_separate_readings
from boxrl.prove.links import MULTIPLY_COST
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE, Part, Products, curved_part
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic, underflow, unit

# They round nothing and never fall, so they take ends to ends.
MONOTONE = MaxPool | ReduceMax
MOST_KEPT_WEIGHTS = 1 << 26
# What underflow in single precision can cost a row, relative to the largest number met.
DUST = 2.0**-70
INTERVAL_PASSES = 40  # over a chain, for estimates of work


class Deviation(NamedTuple):
    """On the `live` elements, a tensor leaves its centre by slopes times chains' maps, and `fresh`."""

    live: Array
    fresh: Array
    slopes: dict[Chain, Array]


class NarrowNetwork:
    def __init__(self, graph: Graph, *, covers_model: bool) -> None:
        graph = with_separate_readings(graph) if covers_model else graph
        graph = Graph(graph.inputs, [expanded(graph, _boundable)])
        self.input = graph.inputs[0]
        self.bends = [node for node in graph.nodes[1:] if not isinstance(node.op, Affine)]
        self.arithmetic = Arithmetic.of(DOUBLE, covers_model, len(self.bends) + 1, 1)
        stops = {self.input, *self.bends}
        self.chains = {
            node: [Chain(top, stops, self.arithmetic) for top in node.inputs] for node in self.bends
        }
        self.last = Chain(graph.outputs[0], stops, self.arithmetic)
        # Those nearest the outputs gain most from being matrices.
        self.dense, room = set(), MOST_KEPT_WEIGHTS
        for chain in (self.last, *(chain for node in reversed(self.bends) for chain in self.chains[node])):
            if chain.weights <= min(room, MOST_WEIGHTS):
                self.dense.add(chain)
                room -= chain.weights


def _boundable(node: Node) -> Node | None:
    return node if isinstance(node.op, Affine | Curve | Mul | MONOTONE) else None


class NarrowPass:
    """One box's way through a network. Slopes are kept from where intervals pass `onset` of the values."""

    def __init__(self, network: NarrowNetwork, onset: float, deadline: Deadline) -> None:
        self._network, self._onset, self._deadline = network, onset, deadline
        self._balls: dict[Node, Ball] = {}
        self._deviations: dict[Node, Deviation] = {}
        self._blocks: dict[Node, list[tuple[Node, Array]]] = {}
        self._dust = DUST
        self.work = 0.0

    def outputs(self, lower: Array, upper: Array) -> tuple[Array, Array] | None:
        """None if something may overflow or be undefined."""
        network = self._network
        self._keep(network.input, lower, upper)
        for node in network.bends:
            self._deadline.check()
            if not self._cross(node):
                return None
        _, lower, upper = self._operand(network.last, None)
        return (lower, upper) if np.isfinite(upper - lower).all() else None

    def _cross(self, node: Node) -> bool:
        op, chains, arithmetic = node.op, self._network.chains[node], self._network.arithmetic
        curve = curved_part(op, node.size, node.dtype, arithmetic) if isinstance(op, Curve) else None
        sums, lowers, uppers = zip(*(self._operand(chain, curve) for chain in chains), strict=True)
        lower, upper = np.concatenate(lowers)[None], np.concatenate(uppers)[None]
        if not np.isfinite(upper - lower).all():
            return False
        if isinstance(op, MONOTONE):
            low, high = (op.forward(end.reshape(1, *node.inputs[0].shape)) for end in (lower, upper))
            self._keep(node, low.ravel(), high.ravel())
        else:
            part = curve or Products(2 * node.size, node.dtype, arithmetic)
            (low, high), lost = part.image(lower, upper), 0.0 if curve else underflow(DOUBLE)
            self._keep(node, low[0] - lost, high[0] + lost)
            if self._network.dense.issuperset(chains) and any(
                map(self._has_grown, chains, sums, strict=False)
            ):
                self._linearise(node, part, sums, lower, upper)
        return bool(np.isfinite(self._balls[node].radius).all())

    def _keep(self, node: Node, lower: Array, upper: Array) -> None:
        centre = np.where(lower == upper, lower, 0.5 * lower + 0.5 * upper)
        ball = self._balls[node] = Ball.around(centre, lower, upper)
        live = np.flatnonzero(ball.radius)
        self._deviations[node] = Deviation(live, ball.radius[live], {})
        self._dust = max(self._dust, DUST * float(ball.radius.max(initial=0)))

    def _has_grown(self, chain: Chain, sums: Sums) -> bool:
        has_slopes = any(self._deviations[source].slopes for source in chain.sources)
        return has_slopes or bool(sums.reach.sum() >= self._onset * np.abs(sums.centre).sum())

    def _operand(self, chain: Chain, part: Part | None) -> tuple[Sums, Array, Array]:
        """A chain's bounds, with rows for the elements where `part` is bent, or else for all."""
        sums = chain.bound(self._balls)
        self.work += INTERVAL_PASSES * chain.cost + 200
        lower, upper = sums.ends(sums.reach)
        if chain not in self._network.dense or not any(self._deviations[n].slopes for n in chain.sources):
            return sums, lower, upper
        wanted = np.flatnonzero((sums.reach > 0) & (part.bent(lower, upper) if part else True))
        reach = sums.reach.copy()
        if len(wanted):
            found = self._reach(chain, wanted) + self._own_error(0) * reach[wanted] + self._dust
            reach[wanted] = np.fmin(reach[wanted], found)
        return sums, *sums.ends(reach)

    def _own_error(self, terms: int) -> float:
        """Of a sum of so many products in single precision, with its casts and the sums that it joins."""
        return float(np.expm1((terms + 4 * len(self._network.bends) + 16) * unit(SINGLE)))

    def _reach(self, chain: Chain, wanted: Array) -> Array:
        """The most that a chain's map can give, for some of its results."""
        deviations, total = self._deviations, np.zeros(len(wanted))
        pending = {n: matrix[wanted].take(deviations[n].live, axis=1) for n, matrix in chain.matrices.items()}
        for node in reversed(deviations):
            if node not in pending:
                continue
            self._deadline.check()
            rows, fresh = pending.pop(node), deviations[node].fresh
            for source, block in self._block(node):
                product = rows @ block
                if source in pending:
                    product += pending[source]
                pending[source] = product
                self.work += MULTIPLY_COST * len(rows) * block.size
            rounded = (fresh + self._dust).astype(SINGLE)
            total += (np.abs(rows, out=rows) @ rounded).astype(DOUBLE) * (1 + 2 * self._own_error(len(fresh)))
        return total

    def _block(self, node: Node) -> list[tuple[Node, Array]]:
        """A tensor's slopes times its chains' matrices, between live elements."""
        if node not in self._blocks:
            live, _, slopes = self._deviations[node]
            self._blocks[node] = []
            for chain, factors in slopes.items():
                for source, matrix in chain.matrices.items():
                    block = matrix[live].take(self._deviations[source].live, axis=1)
                    block *= factors.astype(SINGLE)[:, None]
                    self._blocks[node].append((source, block))
        return self._blocks[node]

    def _linearise(
        self, node: Node, part: Part, operands: Sequence[Sums], lower: Array, upper: Array
    ) -> None:
        """Follow the upper lines, with a fresh part that spans the way down to the lower ones."""
        fields = zip(*((sums[0], sums[1], sums[2]) for sums in operands), strict=True)
        at, reach, noise = (np.concatenate(field)[None] for field in fields)
        table = np.empty((4, *lower.shape))
        part.relax(lower, upper, noise, table)
        slopes, tilts, offsets, changes = table[[SLOPE, SLOPE_CHANGE, OFFSET, OFFSET_CHANGE]]
        least, most = lower - noise, upper + noise
        drops = changes + np.minimum(tilts * least, tilts * most)
        largest = np.maximum(-least, most) + np.abs(at)
        sizes = (np.abs(slopes) + np.abs(tilts)) * largest + np.abs(offsets) + np.abs(changes)
        own = (self._own_error(node.size) * reach + self._dust) * np.abs(slopes) + self._dust * reach
        # A product is the sum of one line for each factor.
        centre, fresh = (
            values.reshape(len(operands), -1).sum(axis=0)
            for values in (slopes * at + offsets + 0.5 * drops, 0.5 * np.abs(drops) + PAD * sizes + own)
        )
        plain, live = self._balls[node], self._deviations[node].live
        is_better = fresh < plain.radius
        self._balls[node] = Ball.around(np.where(is_better, centre, plain.centre), plain.lower, plain.upper)
        slopes = np.where(is_better, slopes.reshape(len(operands), -1), 0)[:, live]
        by_chain = dict(zip(self._network.chains[node], slopes, strict=True))
        self._deviations[node] = Deviation(live, np.where(is_better, fresh, plain.radius)[live], by_chain)
