"""Whether a point satisfies a formula, with no tolerance."""

from collections.abc import Callable, Generator, Sequence
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array
from boxrl.network.ports import Port
from boxrl.spec.algebra import HOLDS, value_of
from boxrl.spec.element_types import VariableTypes
from boxrl.spec.formula import Atom, Bounds, BoundTable, Comparison, Formula, Or, Property, Variable
from boxrl.spec.walk import walk


class Point:
    """Finite inputs and outputs, judged as the gate judges them."""

    def __init__(
        self, prop: Property, inputs: Sequence[Port], outputs: Sequence[Port], x: Array, y: Array
    ) -> None:
        self.x, self.y = x, y
        self._semantics = prop.semantics
        self._types = VariableTypes(prop, inputs, outputs)
        self._tables: dict[int, tuple[Array, Array]] = {}

    def value(self, variable: Variable) -> float:
        return float((self.y if variable.is_output else self.x)[variable.position])

    def excess(self, comparison: Comparison) -> Fraction:
        return value_of(comparison.polynomial, lambda variable: Fraction(self.value(variable)))

    def room(self, bounds: Bounds) -> Array:
        """How far inside each rounded bound the point is."""
        return self._against(bounds.table)[0].take(bounds.entries)

    def meets_each(self, bounds: Bounds) -> Array:
        return self._against(bounds.table)[1].take(bounds.entries)

    def _against(self, table: BoundTable) -> tuple[Array, Array]:
        if id(table) not in self._tables:
            with np.errstate(over="ignore", under="ignore"):
                limits = self._types.inputs.round(table.positions, table.values)
                if table.is_unrounded is not None:
                    limits = np.where(table.is_unrounded, table.values, limits)
                below = limits - self.x[np.maximum(table.positions, 0)]
            room = np.where(table.is_upper, below, -below)  # a float subtraction gets the sign right
            is_met = np.where(table.is_strict, room > 0, room >= 0)
            if table.is_unrounded is not None:
                ties = np.flatnonzero(table.is_unrounded & (room == 0) & (table.positions >= 0))
                is_met[ties] = ~table.overshoots(ties)
            self._tables[id(table)] = room, is_met
        return self._tables[id(table)]

    def meets(self, atom: Atom) -> bool:
        if isinstance(atom, Bounds):
            return bool(np.count_nonzero(self.meets_each(atom)) == len(atom.entries))
        if atom.written and self._semantics != "exact":
            from boxrl.spec.typed import holds_in_type

            holds = holds_in_type(atom, self._types, self.value)
            if not holds or self._semantics == "typed":
                return holds
        return bool(HOLDS[atom.relation](self.excess(atom), 0))


def satisfies(
    prop: Property, inputs: Sequence[Port], x: Array, y: Array, *, outputs: Sequence[Port] = ()
) -> bool:
    """Whether the flat inputs and outputs are a counterexample. One that is not finite never is."""
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return False
    return _holds(prop.formula, Point(prop, inputs, outputs, x, y).meets)


def satisfies_exactly(prop: Property, x: Sequence[Fraction], y: Sequence[Fraction]) -> bool:
    """The same over the reals: no number is rounded."""

    def meets(atom: Atom) -> bool:
        if isinstance(atom, Comparison):
            excess = value_of(atom.polynomial, lambda v: (y if v.is_output else x)[v.position])
            return bool(HOLDS[atom.relation](excess, 0))
        return all(
            not is_strict if x[position] == number else (x[position] < number) == is_upper
            for position, is_upper, is_strict, number in atom.each()
        )

    return _holds(prop.formula, meets)


def _holds(formula: Formula, meets: Callable[[Atom], bool]) -> bool:
    def visit(node: Formula) -> Generator[Formula, bool, bool]:
        if isinstance(node, Bounds | Comparison):
            return meets(node)
        decisive = isinstance(node, Or)
        for part in node.parts:
            if (yield part) == decisive:
                return decisive
        return not decisive

    return walk(formula, visit)
