"""Rigorous enclosures of the mathematical network's outputs at one point, where they are not rational."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.prove.build import build_circuit
from boxrl.prove.enclosure import both_sides
from boxrl.prove.root import by_intervals, tighten
from boxrl.prove.rounding import DOUBLE
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.spec.formula import TRUE, Variable


class Span:
    """An unknown number between two fractions. A comparison is true only if it is so for all of them."""

    def __init__(self, low: Fraction, high: Fraction) -> None:
        self.low, self.high = low, high

    def __add__(self, other: Span | Fraction) -> Span:
        low, high = _ends(other)
        return Span(self.low + low, self.high + high)

    def __mul__(self, other: Span | Fraction) -> Span:
        corners = [first * second for first in _ends(self) for second in _ends(other)]
        return Span(min(corners), max(corners))

    __radd__, __rmul__ = __add__, __mul__

    def __le__(self, number: int) -> bool:
        return self.high <= number

    def __lt__(self, number: int) -> bool:
        return self.high < number

    def __eq__(self, number: object) -> bool:
        return self.low == self.high == number

    def __ne__(self, number: object) -> bool:
        return isinstance(number, int) and not self.low <= number <= self.high

    __hash__ = None  # type: ignore[assignment]


def _ends(value: Span | Fraction) -> tuple[Fraction, Fraction]:
    return (value.low, value.high) if isinstance(value, Span) else (value, value)


def enclose_outputs(model: Model, nearest: Array, deadline: Deadline) -> Iterator[tuple[Array, Array]]:
    """Bounds for any input that rounds to these float64s: by intervals, and then tighter by linear bounds."""
    wide, no_rows = np.ones((1, model.input_count)), np.empty((0, 0))
    terms = tuple((Variable(True, position),) for position in range(model.output_count))
    cases = Cases(-wide, wide, -wide, wide, terms, *(no_rows,) * 6, lambda *_: TRUE)
    circuit = build_circuit(model.graph, cases, DOUBLE, covers_model=False)
    last = circuit.last
    root = by_intervals(circuit, *({0: np.nextafter(nearest, end)[None]} for end in (-np.inf, np.inf)))
    yield root.lower[last][0], root.upper[last][0]
    rows = both_sides(np.zeros(len(terms), int), np.arange(len(terms)), root.centre)
    for _ in tighten(root, None, Workers(1), deadline):
        pass
    for chunk in root.chunks(last, len(rows[0])):
        deadline.check()
        owners, neurons, signs = (column[chunk] for column in rows)
        planes = root.neuron_planes(last, owners, neurons, signs)
        root.narrow(last, owners, neurons, signs, root.minimum(planes, owners))
    yield root.lower[last][0], root.upper[last][0]
