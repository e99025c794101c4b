"""Each output's range over a region: attained from inside, certified from outside."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.binding.models import ModelSources, only_model
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, OutOfTime, Unsupported
from boxrl.memory import Memory
from boxrl.network.model import Model
from boxrl.network.ports import Port
from boxrl.options import Options
from boxrl.patience import wait_for
from boxrl.problem import Problem
from boxrl.ranges import Ranges, output_ranges
from boxrl.request import Request, positive_number
from boxrl.result import OutputBounds, OutputRange
from boxrl.sources import PropertySource, named_inputs, open_property, pose
from boxrl.spec.formula import Bounds, Property, Variable


class Box(NamedTuple):
    """Each corner is a number, an array, or a dict of either by input name."""

    lower: Any
    upper: Any


def bounds(
    network: ModelSources, region: PropertySource | Box, request: Request, tolerance: float
) -> OutputBounds:
    tolerance = positive_number("tolerance", tolerance) if tolerance != 0 else 0.0
    known = _Known()

    def work() -> None:
        if isinstance(region, Box):
            model = only_model(network, "the box")
            problem = known.problem = Problem(model, box_property(model, region))
        else:
            problem = known.problem = pose(network, open_property(region), request.deadline)
        memory = Memory(problem, request) if request.cache else None
        starts = memory.extrema() if memory else None
        ranges = output_ranges(problem, request.options, request.deadline, tolerance, starts, known.watch)
        known.watch(lambda: ranges)
        if memory:
            memory.keep_extrema(ranges.attained_at[np.isfinite(ranges.attained)])

    return OutputBounds(*known.after(work, request.deadline), request.seconds, request.options.seed)


def ranges_in_time(
    problem: Problem, options: Options, deadline: Deadline, starts: Array | None
) -> tuple[tuple[OutputRange, ...], str]:
    """The ranges of a problem that is posed already, and why the work on them ended."""
    known = _Known(problem)

    def work() -> None:
        ranges = output_ranges(problem, options, deadline, starts=starts, watch=known.watch)
        known.watch(lambda: ranges)

    return known.after(work, deadline)


class _Known:
    """The best so far, which can be read even while the work is stuck."""

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem = problem
        self._so_far: Callable[[], Ranges] | None = None

    def watch(self, so_far: Callable[[], Ranges]) -> None:
        self._so_far = so_far

    def after(self, work: Callable[[], None], deadline: Deadline) -> tuple[tuple[OutputRange, ...], str]:
        obstacle = ""
        try:
            wait_for(work, deadline, lambda: None)
        except OutOfTime:
            pass
        except Unsupported as error:
            obstacle = str(error)
        if self.problem is None:
            return (), obstacle or "time ran out while reading the files"
        positions = range(self.problem.model.output_count)
        if self._so_far is None:
            blanks = (OutputRange(_name(self.problem, position), None, None, None) for position in positions)
            return tuple(blanks), obstacle or "time ran out before any point was tried"
        ranges = self._so_far()
        return tuple(
            _output(self.problem, ranges, position) for position in positions
        ), obstacle or ranges.reason


def _output(problem: Problem, ranges: Ranges, position: int) -> OutputRange:
    attained, certified = (
        (float(ends[0]), float(ends[1])) if np.isfinite(ends).all() else None
        for ends in (ranges.attained[position], ranges.certified[position])
    )
    least, greatest = ranges.attained_at[position]
    inputs = (named_inputs(problem, least), named_inputs(problem, greatest)) if attained else None
    return OutputRange(_name(problem, position), attained, inputs, certified)


def _name(problem: Problem, position: int) -> str:
    return problem.stated.prop.name_of(Variable(True, position))


def box_property(model: Model, box: Box) -> Property:
    lower, upper = _corner("lower", box.lower, model.inputs), _corner("upper", box.upper, model.inputs)
    if len(crossed := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))):
        first = crossed[0]
        raise BoxRLError(f"the box is empty: X_{first} runs from {lower[first]} to {upper[first]}")
    ends = np.concatenate([lower, upper])
    given = np.flatnonzero(np.isfinite(ends))
    is_upper, positions = np.divmod(given, model.input_count)
    values = ends[given]
    formula = Bounds(
        positions,
        is_upper.astype(bool),
        np.zeros(len(given), bool),
        values,
        lambda: [Fraction(value) for value in values.tolist()],
        is_exact=np.ones(len(given), bool),
    )
    return Property(formula, model.input_count, model.output_count, "the box")


def _corner(side: str, given: Any, ports: Sequence[Port]) -> Array:
    if not isinstance(given, Mapping):
        flat = (sum(port.size for port in ports),)
        return _spread(side, given, ports[0].shape if len(ports) == 1 else flat)
    if set(given) != set(names := [port.name for port in ports]):
        raise BoxRLError(f"{side} names the inputs {list(given)}, but the model's are {names}")
    return np.concatenate([_spread(f"{side}[{port.name!r}]", given[port.name], port.shape) for port in ports])


def _spread(label: str, given: Any, shape: tuple[int, ...]) -> Array:
    """`given` as a flat array: it either broadcasts to `shape`, or is flat already."""
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise BoxRLError(f"{label} is not an array of numbers: {error}") from None
    if np.isnan(values).any():
        raise BoxRLError(f"{label} holds NaN")
    try:
        return values if values.shape == (np.prod(shape),) else np.broadcast_to(values, shape).ravel()
    except ValueError:
        raise BoxRLError(
            f"{label} has the shape {list(values.shape)}, but the input has {list(shape)}"
        ) from None
