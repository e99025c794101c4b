"""The affine stretch of a graph that leads to one tensor, bounded over a narrow box."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Graph, Node, ancestors, placeholder
from boxrl.network.ops.affine import Add, Scale, Shift
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Layout, Reshape
from boxrl.prove.links import OperatorLink
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic, unit

MOST_WEIGHTS = 1 << 24  # of one chain as matrices
ROWS_AT_ONCE = 256
PAD = 16 * unit(DOUBLE)  # for a few operations of ours on one number


class Ball(NamedTuple):
    """A tensor, flat, lies between two ends, and so within `radius` of `centre`."""

    lower: Array
    upper: Array
    centre: Array
    radius: Array

    @staticmethod
    def around(centre: Array, lower: Array, upper: Array) -> Ball:
        return Ball(lower, upper, centre, _widened(centre, np.maximum(upper - centre, centre - lower)))


class Sums(NamedTuple):
    """A chain's result is `centre`, plus its map of the sources' deviations, plus at most `noise`."""

    centre: Array
    reach: Array  # the most that the map can give, by intervals
    noise: Array  # infinite where something may have overflowed
    whole_ends: tuple[Array, Array] | None  # where arithmetic on integers gives exact ones

    def ends(self, reach: Array) -> tuple[Array, Array]:
        radius = _widened(self.centre, reach + self.noise)
        lower, upper = self.centre - radius, self.centre + radius
        if self.whole_ends is None:
            return lower, upper
        return np.maximum(lower, self.whole_ends[0]), np.minimum(upper, self.whole_ends[1])


def _widened(centre: Array, radius: Array) -> Array:
    return np.where(radius == 0, 0, radius + PAD * (radius + np.abs(centre)))


class Chain:
    def __init__(self, top: Node, bends: set[Node], arithmetic: Arithmetic) -> None:
        """`bends` are the graph's input and its nodes that are not affine."""
        flat = Reshape((top.size,))(top)
        steps = ancestors([flat], stop=bends)[len(bends) :]
        self.sources = list(dict.fromkeys(n for node in steps for n in node.inputs if n in bends))
        holders = [placeholder((source.size,), source.dtype) for source in self.sources]
        shaped = {n: Reshape(n.shape)(holder) for n, holder in zip(self.sources, holders, strict=True)}
        copy = Graph(self.sources, [flat]).rewritten(inputs=shaped)[flat]
        self._link = OperatorLink(Graph(holders, [copy]), (), arithmetic)
        self._arithmetic = arithmetic
        self.cost = self._link.cost
        self.weights = top.size * sum(source.size for source in self.sources)
        # Integers stay exact through it while nothing reaches this size.
        digits = min(np.finfo(node.dtype).nmant for node in self._link.graph.nodes)
        self._exact_below = 2.0 ** (digits - 1) if all(map(_keeps_integers, steps)) else 0.0

    def bound(self, balls: Mapping[Node, Ball]) -> Sums:
        link, sources = self._link, [balls[source] for source in self.sources]
        centre = link.push([ball.centre[None] for ball in sources]) + link.bias
        reach = link.push_radius([ball.radius[None] for ball in sources])
        magnitudes = [(np.abs(ball.centre) + ball.radius)[None] for ball in sources]
        noise, peak = link.noise(magnitudes, np.abs(centre) + reach)
        noise = noise + np.where(peak < link.ceiling, self._arithmetic.dust(peak), np.inf)
        # With ones added, the peak also covers constants that are folded together.
        is_exact = self._exact_below and link.noise([m + 1 for m in magnitudes], noise)[1] < self._exact_below
        return Sums(centre[0], reach[0], noise[0], self._whole_ends(sources) if is_exact else None)

    def _whole_ends(self, sources: list[Ball]) -> tuple[Array, Array]:
        """Rounding never carries a value past an integer that its type holds."""
        lows, highs = [np.floor(b.lower)[None] for b in sources], [np.ceil(b.upper)[None] for b in sources]
        pairs = list(zip(lows, highs, strict=True))
        middle = self._link.push([(low + high) / 2 for low, high in pairs])[0] + self._link.bias
        radius = self._link.push_radius([(high - low) / 2 for low, high in pairs])[0]
        return middle - radius, middle + radius

    @cached_property
    def matrices(self) -> dict[Node, Array]:
        """(results, source), in single precision."""
        size = self._link.size
        pieces = []
        for start in range(0, size, ROWS_AT_ONCE):
            rows = np.eye(min(ROWS_AT_ONCE, size - start), size, start)
            pieces.append([part.astype(SINGLE) for part in self._link.pull(rows)])
        return dict(zip(self.sources, map(np.concatenate, zip(*pieces, strict=True)), strict=True))


def _keeps_integers(node: Node) -> bool:
    op = node.op
    assert isinstance(op, Affine)
    if isinstance(op, Scale | Shift):
        constant = op.factor if isinstance(op, Scale) else op.offset
        return not op.uncertainty and bool((constant == np.rint(constant)).all())
    return isinstance(op, Layout | Add)
