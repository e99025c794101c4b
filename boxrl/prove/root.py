"""Bounds on every neuron over one whole box, in slices of work that the schedule can interleave."""

from collections.abc import Generator, Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.circuit import Circuit
from boxrl.prove.enclosure import Enclosure, both_sides
from boxrl.prove.forms import Forms
from boxrl.prove.mirrors import irregular
from boxrl.prove.parts import Straight
from boxrl.prove.tuning import Pace, Tuner
from boxrl.prove.workers import Workers

SLICE_WORK = 30_000  # microseconds
# Forward bounds, at one row for each input, pay where a wide layer follows from few inputs.
MOST_SWINGS = 32
FORMS_WIDTH = 1024


def by_intervals(circuit: Circuit, lower: dict[int, Array], upper: dict[int, Array]) -> Enclosure:
    enclosure = Enclosure(circuit, lower, upper)
    for _ in _sweep(enclosure):
        pass
    return enclosure


def _sweep(enclosure: Enclosure) -> Iterator[int]:
    """Give each layer its cheap bounds, pause for better ones, and settle it."""
    circuit = enclosure.circuit
    inputs = len(circuit.free)
    has_forms = enclosure.boxes == 1 and circuit.widest >= FORMS_WIDTH and inputs <= MOST_SWINGS
    forms = Forms(enclosure, inputs) if has_forms else None
    # Every layer finds its dust again, and what may have overflowed under older bounds need not now.
    enclosure.dust = np.zeros(enclosure.boxes)
    for k in circuit.layers:
        enclosure.bound_by_intervals(k)
        if forms:
            forms.narrow(k)
        yield k
        enclosure.settle(k)
        if forms:
            forms.settle(k)


def tightening_work(enclosure: Enclosure) -> float:
    """About the most that one untuned `tighten` can cost."""
    return sum(
        2 * enclosure.bound_cost(k) * len(neurons)
        for k, neurons in loose_neurons(enclosure).items()
        if len(neurons)
    )


def tighten(
    enclosure: Enclosure,
    pace: Pace | None,
    workers: Workers,
    deadline: Deadline,
    wanted: dict[int, Array] | None = None,
) -> Generator[None]:
    """Bound the loose neurons again, or those `wanted`; with a `pace`, each by its own tuned slopes."""
    wanted = wanted or loose_neurons(enclosure)
    for k in _sweep(enclosure):
        neurons = wanted[k][_is_loose(enclosure, k)[wanted[k]]]
        if len(neurons):
            rows = both_sides(np.zeros_like(neurons), neurons, enclosure.centre)
            yield from _bound(enclosure, k, rows, pace, workers, deadline)


def _bound(
    enclosure: Enclosure,
    k: int,
    rows: tuple[Array, ...],
    pace: Pace | None,
    workers: Workers,
    deadline: Deadline,
) -> Iterator[None]:
    def bound(chunk: tuple[Array, ...]) -> Array:
        deadline.check()
        owners, neurons, signs = chunk
        if pace is None:
            return enclosure.neuron_bounds(k, owners, neurons, signs)
        tuner = Tuner(enclosure, owners, k - 1, deadline)
        return tuner.ascend(lambda: enclosure.neuron_planes(k, owners, neurons, signs, tuner), pace, np.inf)[
            0
        ]

    picks = enclosure.bound_chunks(k, rows[1]) if pace is None else enclosure.chunks(k, len(rows[0]))
    chunks = [(rows[0][pick], rows[1][pick], rows[2][pick]) for pick in picks]
    started = enclosure.work
    for start in range(0, len(chunks), workers.count):
        group = chunks[start : start + workers.count]
        for chunk, bounds in zip(group, workers.map(bound, group), strict=True):
            enclosure.narrow(k, *chunk, bounds)
        if enclosure.work - started > SLICE_WORK:
            yield
            started = enclosure.work


def _is_loose(enclosure: Enclosure, k: int) -> Array:
    """Bent neurons, and straight ones whose copies inherit their bounds."""
    layers = enclosure.circuit.layers
    is_loose: Array = layers[k].bent(enclosure.lower[k], enclosure.upper[k])[0]
    if any(layer.repeats and k in layer.link.sources for layer in layers.values()):
        for part, span in layers[k].parts:
            is_loose[span] |= isinstance(part, Straight)
    return is_loose


def loose_neurons(enclosure: Enclosure) -> dict[int, Array]:
    """By layer, those that the terms depend on, and that intervals do not already bound well."""
    circuit = enclosure.circuit
    # A neuron that is missed here only keeps looser bounds.
    weights = irregular(circuit.widest).astype(enclosure.centre.dtype)
    reached = {circuit.last: np.ones((1, circuit.layers[circuit.last].width), weights.dtype)}
    loose = {}
    for k, layer in reversed(circuit.layers.items()):
        needed = layer.spread(reached.get(k, np.zeros((1, layer.width), weights.dtype))) != 0
        for j, part in zip(layer.link.sources, layer.link.pull(needed * weights[: layer.size]), strict=True):
            reached[j] = part + reached.get(j, 0)
        is_exact = layer.link.sources == (0,) and layer.link.has_tight_intervals
        loose[k] = np.flatnonzero(needed[0] & _is_loose(enclosure, k) & (not is_exact and not layer.repeats))
    return dict(sorted(loose.items()))
