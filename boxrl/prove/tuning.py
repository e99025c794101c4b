"""Gradient ascent on a bound's free choices: lower slopes, multipliers of splits, and mixtures of rows.

Every choice gives a valid bound, so nothing here needs to be exact. The gradient is read off the relaxed
network's own worst point, which one forward pass along the chosen lines finds.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.enclosure import Enclosure, Planes, for_rows
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE
from boxrl.prove.rounding import DOUBLE, dot
from boxrl.prove.tilts import Tilts


class Pace(NamedTuple):
    steps: int
    slope_rate: float = 0.25
    multiplier_rate: float = 0.1
    mixture_rate: float = 0.3
    decay: float = 0.93


MOMENTUM, MEMORY = 0.6, 0.9


class Adam:
    def __init__(self, like: Array) -> None:
        self._mean, self._square = np.zeros_like(like), np.zeros_like(like)
        self._steps = 0

    def direction(self, gradient: Array) -> tuple[Array, float]:
        """A direction, in the gradient's own memory, and the factor that scales it to about one."""
        self._steps += 1
        self._mean *= MOMENTUM
        self._mean += gradient
        self._square *= MEMORY
        gradient *= gradient
        self._square += gradient
        np.sqrt(self._square, out=gradient)
        gradient += 1e-18
        np.divide(self._mean, gradient, out=gradient)
        return gradient, (1 - MOMENTUM) / (1 - MOMENTUM**self._steps) * (
            (1 - MEMORY**self._steps) / (1 - MEMORY)
        ) ** 0.5


class Pass(NamedTuple):
    """What the last backward pass did in one layer."""

    coefficients: Array
    slopes: Array
    offsets: Array


class Tuner:
    """One setting for each row and neuron: an unstable neuron's slope, or a split neuron's multiplier.

    `sides` is +1 where a split raised a neuron's lower bound, and -1 where it lowered the upper one.
    """

    def __init__(
        self,
        enclosure: Enclosure,
        owners: Array,
        top: int,
        deadline: Deadline,
        settings: dict[int, Array] | None = None,
        sides: dict[int, Array] | None = None,
    ) -> None:
        self.enclosure, self.owners, self._deadline = enclosure, owners, deadline
        self.passes: dict[int, Pass] = {}
        self.neurons: dict[int, Array] = {}  # their values at the relaxed worst point
        self.typical: dict[int, Array] = {}  # the same, averaged over the last few passes
        layers = enclosure.circuit.layers
        self._lines = {k: for_rows(enclosure.tables[k], owners, axis=1) for k in range(1, top + 1)}
        self._tilts = {k: Tilts(enclosure, k, owners) for k in self._lines if Tilts.fits(enclosure, k)}
        self._sides = {k: s for k, s in (sides or {}).items() if s.any()}
        self.best_settings: dict[int, Array] = {}
        self._pressure: tuple[Array, dict[int, Array]] | None = None
        self._averages = sides is not None
        self._free: dict[int, Array] = {}
        for k in self._lines:
            least, most = layers[k].free_slopes
            free = (enclosure.lower[k] < 0) & (enclosure.upper[k] > 0) & (most > least)
            if k in self._sides:
                # A multiplier has no upper limit, so it must never be read as a slope.
                self._free[k] = (for_rows(free, owners) & (self._sides[k] == 0)).astype(least.dtype)
            elif free.any():
                self._free[k] = for_rows(free, owners).astype(least.dtype)
        # One buffer, so that a step of the optimiser is a few calls however many layers there are.
        self._ends = list(accumulate((len(owners) * layers[k].size for k in self._free), initial=0))
        self._values, self._gradient, self._most = np.zeros((3, self._ends[-1]), enclosure.centre.dtype)
        self.settings, self._gradients = self._blocks(self._values), self._blocks(self._gradient)
        self._changes, self._anchors = {}, {}
        for (k, free), most in zip(self._free.items(), self._blocks(self._most).values(), strict=True):
            lines, (least, greatest) = self._lines[k], layers[k].free_slopes
            most[...] = free * (greatest - least)
            self._changes[k] = np.where(free > 0, least - lines[SLOPE], lines[SLOPE_CHANGE])
            default = lines[SLOPE_CHANGE] - self._changes[k]
            self.settings[k][...] = settings[k] if settings and k in settings else default
            if k in self._sides:
                most[self._sides[k] != 0] = np.inf
                self._anchors[k] = self._anchor(k)
        np.clip(np.nan_to_num(self._values, copy=False), 0, self._most, out=self._values)

    def press(self, least: Array, widths: dict[int, Array]) -> None:
        """Keep each row's multipliers, times their neurons' widths, adding up to at least `least`.

        Multipliers show splits to be contradictory only in the right proportions, and left to themselves
        they shrink to zero before they find those.
        """
        if least.any() and self._sides:
            self._pressure = least, {k: np.abs(sides) * widths[k] for k, sides in self._sides.items()}
            self._keep_pressure()

    def _keep_pressure(self) -> None:
        if self._pressure:
            least, widths = self._pressure
            lacking = least - sum(dot(self.settings[k], width) for k, width in widths.items())
            total = sum(width.sum(axis=1) for width in widths.values())
            each = np.fmax(lacking / total, 0)
            for k, sides in self._sides.items():
                self.settings[k] += np.abs(sides) * np.nan_to_num(each, posinf=0)[:, None]

    def _blocks(self, buffer: Array) -> dict[int, Array]:
        spans = zip(self._free, self._ends, self._ends[1:], strict=False)
        return {k: buffer[start:end].reshape(len(self.owners), -1) for k, start, end in spans}

    def _anchor(self, k: int) -> Array:
        """`side * neuron` is at least this, for the neuron before its noise."""
        enclosure, sides = self.enclosure, self._sides[k]
        lower, upper, noise = (
            for_rows(a[k], self.owners) for a in (enclosure.lower, enclosure.upper, enclosure.noise)
        )
        bound = np.where(sides > 0, lower, np.where(sides < 0, -upper, 0))
        return np.asarray(
            bound - np.abs(sides) * noise - 2 * enclosure.circuit.arithmetic.dot_error * np.abs(bound)
        )

    def __call__(self, k: int, coefficients: Array) -> tuple[Array, Array]:
        lines = self._lines[k]
        slopes = (coefficients > 0).astype(coefficients.dtype)
        offsets = lines[OFFSET_CHANGE] * slopes
        offsets += lines[OFFSET]
        slopes *= (
            self._free[k] * self.settings[k] + self._changes[k] if k in self._free else lines[SLOPE_CHANGE]
        )
        slopes += lines[SLOPE]
        if k in self._tilts:
            self._tilts[k].tilt(coefficients, slopes, offsets)
        self.passes[k] = Pass(coefficients, slopes, offsets)
        on_neurons = coefficients * slopes
        gain = dot(coefficients, offsets).astype(DOUBLE)
        if k in self._sides:
            on_neurons -= self._sides[k] * self.settings[k]
            gain += dot(self.settings[k], self._anchors[k])
        return on_neurons, gain + dot(on_neurons, self.enclosure.circuit.layers[k].link.bias)

    def follow(self, planes: Planes) -> None:
        """Run the relaxed network from each plane's worst point."""
        circuit = self.enclosure.circuit
        results = {0: self.enclosure.worst_points(planes, self.owners)}
        for k in sorted(self.passes):
            layer, (coefficients, slopes, offsets) = circuit.layers[k], self.passes[k]
            self.neurons[k] = neurons = (
                layer.link.push([results[j] for j in layer.link.sources]) + layer.link.bias
            )
            if self._averages:
                self.typical[k] = 0.75 * self.typical.get(k, neurons) + 0.25 * neurons
            lines = slopes * neurons
            lines += offsets
            results[k] = layer.gather(lines)
            if k in self._tilts:
                self._tilts[k].step(coefficients, neurons)
            if k in self._free:
                gradient = np.maximum(coefficients, self._gradients[k], out=self._gradients[k])
                gradient *= self._free[k]
                if k in self._sides:
                    gradient -= self._sides[k]
                gradient *= neurons
                if k in self._sides:
                    gradient += self._anchors[k]
        self.enclosure.work += 2.5 * len(self.owners) * circuit.cost[max(self.passes, default=0)] + 40 * len(
            self.passes
        )

    def _rates(self, pace: Pace) -> Array:
        """Slopes move on their own scale, and multipliers on that of the coefficients around them."""
        rates: Array = np.zeros_like(self._values)
        for k, block in self._blocks(rates).items():
            block[...] = self._free[k] * pace.slope_rate
            if k in self._sides and k in self.passes:
                sizes = np.abs(self.passes[k].coefficients)
                sizes += sizes.mean(axis=1, keepdims=True) + 0.3 * self.settings[k]
                block += np.abs(self._sides[k]) * sizes * pace.multiplier_rate
        return rates

    def ascend(
        self,
        planes_of: Callable[[], Planes],
        pace: Pace,
        enough: Array | float,
        also: Callable[[float], None] | None = None,
    ) -> tuple[Array, Planes]:
        """The best bounds met, with their planes. It stops once all are above `enough`."""
        planes = planes_of()
        best, best_planes = self.enclosure.minimum(planes, self.owners), planes
        if self._averages:
            self.best_settings = {k: values.copy() for k, values in self.settings.items()}
        if not (self._free or self._tilts or also):
            return best, planes
        adam, rates = Adam(self._values), self._rates(pace)
        for step in range(pace.steps):
            if (best > enough).all():
                break
            self._deadline.check()
            self.follow(planes)
            direction, factor = adam.direction(self._gradient)
            direction *= rates
            direction *= factor * pace.decay**step
            self._values += direction
            direction[...] = 0
            # These also replace any NaN. An array of zeros is five times as fast here as the number.
            np.fmax(self._values, direction, out=self._values)
            np.fmin(self._values, self._most, out=self._values)
            self._keep_pressure()
            if also:
                also(pace.decay**step)
            planes = planes_of()
            bounds = self.enclosure.minimum(planes, self.owners)
            better = bounds > best
            best = np.where(better, bounds, best)
            for k, kept in self.best_settings.items():
                kept[better] = self.settings[k][better]
            best_planes = Planes(
                np.where(better[:, None], planes.slopes, best_planes.slopes),
                np.where(better, planes.constants, best_planes.constants),
            )
        return best, best_planes

    def refute(self, goal: Goal, rows: Array, weights: Array, pace: Pace) -> tuple[Array, Planes]:
        """Bound a mixture of `rows` for each owner, tuning `weights` in place as well."""
        adam = Adam(weights)

        def remix(decay: float) -> None:
            excess = goal.excess(self.owners, rows, self.neurons[self.enclosure.circuit.last])
            gradient = (excess - np.vecdot(weights, excess)[:, None]).astype(weights.dtype)
            direction, factor = adam.direction(gradient)
            moved = np.fmax(
                weights + direction * (weights + 0.1 / rows.shape[1]) * (pace.mixture_rate * factor * decay),
                0,
            )
            weights[...] = np.nan_to_num(moved / moved.sum(axis=1, keepdims=True), posinf=0)

        return self.ascend(
            lambda: goal.mixture_planes(self.owners, rows, weights, self),
            pace,
            0.0,
            remix if rows.shape[1] > 1 else None,
        )
