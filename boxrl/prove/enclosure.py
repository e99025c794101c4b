"""Bounds and lines for every neuron over a batch of boxes, by intervals and backward substitution."""

import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.circuit import Circuit
from boxrl.prove.links import ELEMENT_COST, dense
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE
from boxrl.prove.rounding import DOUBLE, dot, down, underflow

if TYPE_CHECKING:
    from boxrl.prove.frames import Frame, Sites
    from boxrl.prove.patches import Route

CALL_COST = 2.0  # microseconds
SPARSE_ROW_COST = 1.0
# Coefficients in one chunk of rows: few enough to stay in the cache.
CHUNK_ELEMENTS = 1 << 16
FEWEST_CHUNK_ROWS = 16
SPARSE_CHUNK_ROWS = 2048
# The deadline is checked between chunks, and their memory grows with their work.
MOST_CHUNK_WORK = 300_000
# Windows take more calls, and only the widest of them is this large.
LOCAL_CHUNK_ELEMENTS = 1 << 18
# Dense rows that cost fewer microseconds than this do not repay the search for windows.
CHEAPEST_LOCAL_ROW = 20.0

# (layer, coefficients on its lines) -> (coefficients on its neurons, what the constant gains).
type Chooser = Callable[[int, Array], tuple[Array, Array]]


class Planes(NamedTuple):
    """One lower bound for each row: `slopes @ free inputs + constants`, all over the row's own box."""

    slopes: Array
    constants: Array


def choose_lines(coefficients: Array, table: Array, owners: Array, bias: Array) -> tuple[Array, Array]:
    """Take the lower line under a positive coefficient and the upper one otherwise."""
    if not isinstance(coefficients, np.ndarray):
        from boxrl.prove.sparse import choose_sparse_lines

        return choose_sparse_lines(coefficients, table, owners, bias)
    lines = for_rows(table, owners, axis=1)
    positive = (coefficients > 0).astype(coefficients.dtype)
    offsets = lines[OFFSET_CHANGE] * positive
    offsets += lines[OFFSET]
    positive *= lines[SLOPE_CHANGE]
    positive += lines[SLOPE]
    positive *= coefficients
    return positive, np.add(dot(coefficients, offsets), dot(positive, bias), dtype=DOUBLE)


def for_rows(values: Array, owners: Array, axis: int = 0) -> Array:
    """Each row's share of per-box `values`. A single box is left to broadcast."""
    return values if values.shape[axis] == 1 else values.take(owners, axis=axis)


class Enclosure:
    """`lower` and `upper` hold each layer's neurons, noise included; layer 0 is the box, in float64."""

    def __init__(self, circuit: Circuit, lower: dict[int, Array], upper: dict[int, Array]) -> None:
        self.circuit = circuit
        self.lower, self.upper = dict(lower), dict(upper)
        self.noise: dict[int, Array] = {}
        self.tables: dict[int, Array] = {}
        self._routes: dict[int, Route | None] = {}
        self.work = 0.0
        self.boxes = len(lower[0])
        arithmetic = circuit.arithmetic
        self.centre = (0.5 * lower[0] + 0.5 * upper[0]).astype(arithmetic.work)
        radius = np.maximum(upper[0] - self.centre, self.centre - lower[0])
        pad = 2 * arithmetic.dot_error * (np.abs(self.centre) + radius) + underflow(arithmetic.work)
        self.radius = (radius + pad).astype(arithmetic.work)
        # What underflow can cost each box's bounds. It is infinite where something may have overflowed.
        self.dust = np.zeros(self.boxes)
        self._middles = {0: self.centre}
        self._radii = {0: (radius * (1 + arithmetic.dot_error)).astype(arithmetic.work)}
        self.magnitudes = {0: np.abs(self.centre) + self._radii[0]}

    def bound_by_intervals(self, k: int) -> None:
        """Find layer k's noise, and narrow its bounds by those of its sources."""
        link = self.circuit.layers[k].link
        middle = link.push([self._middles[j] for j in link.sources]) + link.bias
        radius = link.push_radius([self._radii[j] for j in link.sources])
        noise, peak = link.noise([self.magnitudes[j] for j in link.sources], np.abs(middle) + radius)
        dust = np.where(peak < link.ceiling, self.circuit.arithmetic.dust(peak), np.inf)
        self.dust = np.maximum(self.dust, dust)
        self.noise[k] = noise = noise + self.dust.astype(noise.dtype)[:, None]
        self.intersect(k, middle, radius + noise)
        self.work += self.boxes * 4 * link.cost + CALL_COST * (15 + 6 * link.calls)

    def intersect(self, k: int, middle: Array, radius: Array) -> None:
        radius = radius + (middle - middle)  # NaN, and so ignored, where the middle overflowed
        self.lower[k] = np.fmax(middle - radius, self.lower.get(k, -np.inf))
        self.upper[k] = np.fmin(middle + radius, self.upper.get(k, np.inf))

    def settle(self, k: int) -> None:
        """Turn layer k's bounds into its lines, and into bounds on its results."""
        layer, lower, upper = self.circuit.layers[k], self.lower[k], self.upper[k]
        self.tables[k] = layer.relax(lower, upper, self.noise[k])
        low, high = layer.image(lower, upper)
        low, high = 0.5 * low, 0.5 * high
        self._middles[k], self._radii[k] = low + high, high - low
        self.magnitudes[k] = np.abs(self._middles[k]) + np.abs(self._radii[k])
        self.work += self.boxes * layer.size * 30 * ELEMENT_COST + CALL_COST * 50 * len(layer.parts)

    def within(self, lower: dict[int, Array], upper: dict[int, Array]) -> Enclosure:
        """Subproblems of this enclosure's one box, each with narrower bounds on some neurons."""
        inner = copy.copy(self)
        inner.lower, inner.upper, inner.boxes = self.lower | lower, self.upper | upper, len(lower[1])
        inner.dust = np.broadcast_to(self.dust, inner.boxes)
        inner.noise = {k: np.broadcast_to(noise, lower[k].shape) for k, noise in self.noise.items()}
        layers = self.circuit.layers
        inner.tables = {k: layer.relax(lower[k], upper[k], inner.noise[k]) for k, layer in layers.items()}
        inner.work = inner.boxes * self.circuit.neurons * 100 * ELEMENT_COST + CALL_COST * 100 * len(layers)
        return inner

    def chunks(self, k: int, rows: int) -> Iterator[slice]:
        size = self._chunk_rows(k)
        return (slice(start, start + size) for start in range(0, rows, size))

    def _chunk_rows(self, k: int) -> int:
        if self.circuit.has_sparse_rows(k):
            return SPARSE_CHUNK_ROWS
        widest: int = max(self.centre.shape[1], *(self.circuit.layers[j].size for j in range(1, k + 1)))
        rows = max(CHUNK_ELEMENTS // widest, FEWEST_CHUNK_ROWS, min(widest // 8, (1 << 19) // widest))
        return min(rows, max(int(MOST_CHUNK_WORK / self.circuit.cost[k]), 1))

    def neuron_planes(
        self, k: int, owners: Array, neurons: Array, signs: Array, choose: Chooser | None = None
    ) -> Planes:
        """Planes under `sign * neuron`, for some neurons of layer k."""
        link = self.circuit.layers[k].link
        pending = dict(zip(link.sources, link.pull_neurons(neurons, signs), strict=True))
        return self.substitute(pending, self._own_constants(k, owners, neurons, signs), owners, choose)

    def _own_constants(self, k: int, owners: Array, neurons: Array, signs: Array) -> Array:
        bias = self.circuit.layers[k].link.bias
        offsets, noise = signs * bias[neurons], self.noise[k][owners, neurons]
        constants: Array = np.subtract(offsets, noise, dtype=DOUBLE)
        return constants

    def _route(self, k: int) -> Route | None:
        if self.boxes > 1 or self.circuit.cost[k] < CHEAPEST_LOCAL_ROW:
            return None
        if k not in self._routes:
            from boxrl.prove.patches import find_route

            self._routes[k] = find_route(self.circuit, k)
        return self._routes[k]

    def bound_cost(self, k: int) -> float:
        """Microseconds for one row of `neuron_bounds`."""
        route = self._route(k)
        return route.cost if route else self.circuit.cost[k]

    def bound_chunks(self, k: int, neurons: Array) -> Iterator[slice | Array]:
        """The rows to give `neuron_bounds` together."""
        route = self._route(k) if len(neurons) else None
        if route is None:
            return self.chunks(k, len(neurons))
        size = max(LOCAL_CHUNK_ELEMENTS // route.widest, FEWEST_CHUNK_ROWS)
        if route.dense_from:
            size = min(size, self._chunk_rows(route.dense_from))
        order = route.order(neurons)
        return (order[start : start + size] for start in range(0, len(order), size))

    def neuron_bounds(self, k: int, owners: Array, neurons: Array, signs: Array) -> Array:
        """The `minimum` of `neuron_planes`, found on windows of the feature maps where that pays."""
        route = self._route(k)
        if route is None:
            return self.minimum(self.neuron_planes(k, owners, neurons, signs), owners)
        layers, constants = self.circuit.layers, self._own_constants(k, owners, neurons, signs)

        def relax(j: int, frame: Frame, rows: Array, sites: Sites) -> Array:
            table, bias = frame.gather(sites, self.tables[j][:, 0], layers[j].link.bias)
            flat = rows.reshape(len(rows), -1)
            on_neurons, gain = choose_lines(flat, table, sites.of_rows, for_rows(bias, sites.of_rows))
            constants[:] += gain
            return on_neurons.reshape(rows.shape)

        ends, sites = route.follow(neurons, signs.astype(self.centre.dtype, copy=False), relax)
        self.work += len(owners) * route.local_cost + CALL_COST * route.calls
        if route.dense_from:
            widths = {j: layers[j].width if j else self.centre.shape[1] for j in ends}
            pending = {j: route.ends[j].dense(rows, sites, widths[j]) for j, rows in ends.items()}
            return self.minimum(self.substitute(pending, constants, owners), owners)
        centre, radius = route.ends[0].gather(sites, self.centre[0], self.radius[0])
        return _least(
            Planes(ends[0].reshape(len(owners), -1), constants - self.dust), centre, radius, sites.of_rows
        )

    def narrow(self, k: int, owners: Array, neurons: Array, signs: Array, bounds: Array) -> None:
        """Take in lower bounds on `sign * neuron`."""
        bounds = down(bounds, self.circuit.arithmetic.work)
        places = owners * self.circuit.layers[k].size + neurons
        is_lower = signs > 0
        lower, upper = self.lower[k].reshape(-1), self.upper[k].reshape(-1)
        below, above = places[is_lower], places[~is_lower]
        old_lower, new_lower = lower[below], bounds[is_lower]
        old_upper, new_upper = upper[above], -bounds[~is_lower]
        lower[below] = np.maximum(old_lower, new_lower)
        upper[above] = np.minimum(old_upper, new_upper)

    def substitute(
        self, pending: dict[int, Array], constants: Array, owners: Array, choose: Chooser | None = None
    ) -> Planes:
        """Carry `sum of pending[k] @ results of layer k + constants` back to the inputs."""
        top = max(pending)
        row_cost = self.circuit.cost[top] if isinstance(pending[top], np.ndarray) else SPARSE_ROW_COST * top
        self.work += len(owners) * row_cost + CALL_COST * self.circuit.calls[top]
        for k in range(top, 0, -1):
            if k not in pending:
                continue
            layer = self.circuit.layers[k]
            on_lines = layer.spread(pending.pop(k))
            if choose:
                on_neurons, gain = choose(k, dense(on_lines))
            else:
                on_neurons, gain = choose_lines(on_lines, self.tables[k], owners, layer.link.bias)
            constants = constants + gain
            for j, part in zip(layer.link.sources, layer.link.pull(on_neurons), strict=True):
                pending[j] = pending[j] + part if j in pending else part
        slopes = pending.get(0)
        if slopes is None:
            slopes = np.zeros((len(owners), self.centre.shape[1]), self.centre.dtype)
        return Planes(dense(slopes), constants - self.dust[owners])

    def minimum(self, planes: Planes, owners: Array) -> Array:
        """Each plane's least value on its box; minus infinity where the arithmetic broke down."""
        return _least(planes, self.centre, self.radius, owners)

    def worst_points(self, planes: Planes, owners: Array) -> Array:
        """Where each plane is least."""
        radii = for_rows(self._radii[0], owners)
        return np.asarray(for_rows(self.centre, owners) - np.sign(planes.slopes) * radii)


def _least(planes: Planes, centre: Array, radius: Array, owners: Array) -> Array:
    least = planes.constants + dot(planes.slopes, for_rows(centre, owners))
    least -= dot(np.abs(planes.slopes), for_rows(radius, owners))
    return np.where(np.isfinite(least), least, -np.inf)


def both_sides(owners: Array, neurons: Array, like: Array) -> tuple[Array, Array, Array]:
    """Rows for the lower and the upper bound of each neuron, side by side."""
    return np.repeat(owners, 2), np.repeat(neurons, 2), np.tile(np.array([1, -1], like.dtype), len(owners))
