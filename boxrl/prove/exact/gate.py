"""The gate of real arithmetic: the one place where a rational point becomes a counterexample."""

from collections.abc import Generator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import cast

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.rational import RationalNetwork, multiplications
from boxrl.problem import Problem, Stated
from boxrl.spec.element_types import ElementTypes, is_integral
from boxrl.spec.evaluate import satisfies_exactly
from boxrl.spec.formula import And, Bounds, BoundTable, Formula, Or, Variable
from boxrl.spec.numbers import nearest_float
from boxrl.spec.walk import each, walk
from boxrl.witness import judge

# Multiplications of long integers. Past the first figure for a network, an enclosure is tried first.
# Past the second for one node, which cannot be interrupted, it is all that is tried.
CHEAP_NETWORK = 500_000
MAX_NODE_MULTIPLICATIONS = 5_000_000


class ExactWitness:
    """Rational inputs at which the mathematical network satisfies the formula, with no number rounded."""

    __slots__ = ("floats_agree", "stated", "x", "y")
    x: Array  # fractions
    y: Array  # fractions, or the middles of their enclosures in float64
    stated: Stated  # how answers name the inputs
    floats_agree: bool  # whether the nearest floats pass the ordinary gate

    def __init__(self) -> None:
        raise TypeError("only ExactGate.judge makes an ExactWitness")

    @property
    def nearest(self) -> Array:
        """The inputs in float64, with zero for any beyond its range."""
        return _finite_floats(self.x)


def nearest_floats(values: Sequence[Fraction] | Array) -> Array:
    return np.array([nearest_float(value) for value in values])


def _finite_floats(values: Sequence[Fraction] | Array) -> Array:
    return np.nan_to_num(nearest_floats(values), posinf=0, neginf=0)


class ExactGate:
    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self._problem, self._deadline = problem, deadline
        self._types = ElementTypes(problem.model.inputs)
        self.obstacle = ""  # why the network could not be evaluated, if that happened

    def judge(self, x: Sequence[Fraction]) -> ExactWitness | None:
        fractional = (Variable(False, position) for position, value in enumerate(x) if value.denominator > 1)
        if any(is_integral(self._types.of(variable)) for variable in fractional):
            return None
        try:
            with np.errstate(all="ignore"):
                y = self._violating_outputs(x)
        except Unsupported as error:
            self.obstacle = str(error)
            return None
        if y is None:
            return None
        witness = object.__new__(ExactWitness)
        witness.x, witness.y, witness.stated = np.array(x, object), y, self._problem.stated
        witness.floats_agree = judge(self._problem, nearest_floats(x)) is not None
        return witness

    def judge_floats(self, point: Array) -> ExactWitness | None:
        """Judge finite floats as they are, and then with each bound in place of its rounded value."""
        x = list(map(Fraction, point.tolist()))
        if witness := self.judge(x):
            return witness
        moved = list(x)
        for table in self._bound_tables:
            positions = np.maximum(table.positions, 0)
            entries = np.flatnonzero(self._types.round(positions, table.values) == point[positions])
            sides = zip(positions[entries], table.is_upper[entries], table.exact_values(entries), strict=True)
            for position, is_upper, number in sides:
                moved[position] = (min if is_upper else max)(moved[position], number)
        return None if moved == x else self.judge(moved)

    @cached_property
    def _bound_tables(self) -> list[BoundTable]:
        tables = {}

        def visit(node: Formula) -> Generator[Formula]:
            if isinstance(node, Bounds):
                tables[id(node.table)] = node.table
            elif isinstance(node, And | Or):
                yield from each(node.parts)

        walk(self._problem.prop.formula, visit)
        return list(tables.values())

    @cached_property
    def _network(self) -> RationalNetwork:
        return RationalNetwork(self._problem.model.graph, self._deadline)

    def _violating_outputs(self, x: Sequence[Fraction]) -> Array | None:
        self._problem.model.check_graph(_finite_floats(x)[None])
        costs = [multiplications(node) for node in self._network.graph.nodes]
        is_cheap = sum(costs) <= CHEAP_NETWORK
        if not is_cheap and (y := self._by_enclosure(x)) is not None:
            return y
        try:
            if max(costs) > MAX_NODE_MULTIPLICATIONS:
                raise Unsupported("the network is too large to evaluate exactly")
            outputs = self._network.evaluate(x)
        except Unsupported:
            if is_cheap and (y := self._by_enclosure(x)) is not None:
                return y
            raise
        return np.array(outputs, object) if self._is_met(x, outputs) else None

    def _is_met(self, x: Sequence[Fraction], y: Sequence[Fraction]) -> bool:
        prop, _, picks = self._problem.stated
        return satisfies_exactly(prop, np.array(x, object)[picks].tolist(), y)

    def _by_enclosure(self, x: Sequence[Fraction]) -> Array | None:
        from boxrl.prove.exact.spans import Span, enclose_outputs

        for lower, upper in enclose_outputs(self._problem.model, nearest_floats(x), self._deadline):
            if np.isfinite(lower).all() and np.isfinite(upper).all():
                spans = list(
                    map(Span, map(Fraction, lower.tolist()), map(Fraction, upper.tolist()), strict=True)
                )
                if self._is_met(x, cast(list[Fraction], spans)):
                    return np.asarray(0.5 * lower + 0.5 * upper)
        return None
