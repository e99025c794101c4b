"""Bounds on every neuron over one whole box, in slices of work that the schedule can interleave."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.circuit import Circuit
from boxrl.prove.enclosure import Enclosure, both_sides
from boxrl.prove.tuning import Pace, Tuner
from boxrl.prove.workers import Workers

SLICE_WORK = 30_000  # microseconds


def by_intervals(circuit: Circuit, lower: dict[int, Array], upper: dict[int, Array]) -> Enclosure:
    enclosure = Enclosure(circuit, lower, upper)
    for k in circuit.layers:
        enclosure.bound_by_intervals(k)
        enclosure.settle(k)
    return enclosure


def tightening_work(enclosure: Enclosure) -> float:
    """About the most that one untuned `tighten` can cost."""
    circuit = enclosure.circuit
    return sum(2 * circuit.cost[k] * len(neurons) for k, neurons in _loose(enclosure).items())


def tighten(enclosure: Enclosure, pace: Pace | None, workers: Workers, deadline: Deadline) -> Iterator[None]:
    """Bound the bent neurons again, layer by layer; with a `pace`, each by its own tuned slopes."""
    circuit = enclosure.circuit
    wanted = _loose(enclosure)
    for k, layer in circuit.layers.items():
        enclosure.bound_by_intervals(k)
        neurons = wanted[k][layer.bent(enclosure.lower[k], enclosure.upper[k])[0, wanted[k]]]
        rows = both_sides(np.zeros_like(neurons), neurons, enclosure.centre)
        chunks = [tuple(column[chunk] for column in rows) for chunk in enclosure.chunks(k, len(rows[0]))]

        def bound(chunk: tuple[Array, ...], k: int = k) -> Array:
            deadline.check()
            if pace is None:
                return enclosure.minimum(enclosure.neuron_planes(k, *chunk), chunk[0])
            tuner = Tuner(enclosure, chunk[0], k - 1, deadline)
            return tuner.ascend(lambda: enclosure.neuron_planes(k, *chunk, tuner), pace, np.inf)[0]

        started = enclosure.work
        for start in range(0, len(chunks), workers.count):
            group = chunks[start : start + workers.count]
            for chunk, bounds in zip(group, workers.map(bound, group), strict=True):
                enclosure.narrow(k, *chunk, bounds)
            if enclosure.work - started > SLICE_WORK:
                started = enclosure.work
                yield
        enclosure.settle(k)


def _loose(enclosure: Enclosure) -> dict[int, Array]:
    """The bent neurons that the terms depend on, and that intervals do not already bound exactly."""
    circuit = enclosure.circuit
    # Irregular numbers, so that paths do not cancel. A neuron missed here only keeps looser bounds.
    irregular = (1 + np.arange(circuit.widest) * 0.6180339887 % 1).astype(enclosure.centre.dtype)
    reached = {circuit.last: np.ones((1, circuit.layers[circuit.last].width), bool)}
    loose = {}
    for k, layer in reversed(circuit.layers.items()):
        needed = layer.spread(reached.get(k, np.zeros((1, layer.width), bool)))
        for j, part in zip(layer.link.sources, layer.link.pull(needed * irregular[: layer.size]), strict=True):
            reached[j] = (part != 0) | reached.get(j, False)
        is_exact = layer.link.sources == (0,) and layer.link.has_tight_intervals
        loose[k] = np.flatnonzero(needed & layer.bent(enclosure.lower[k], enclosure.upper[k]) & (not is_exact))
    return loose
