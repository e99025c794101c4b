"""Conditions on symbolic arrays, and the values that depend on one."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boxrl.arrays import Shape
from boxrl.spec.dnnp.symbolic import Piecewise, Symbolic, constants, unknowns
from boxrl.spec.numbers import Refusal


class Condition:
    """One truth value, even where NumPy would have an array of them."""

    is_array = False  # whether NumPy would
    # Whether `|` or `~` was applied to such an array. Here they take it whole, and in NumPy by element.
    differs_from_numpy = False


class Compared(Condition):
    """`difference SYMBOL 0`, for every element."""

    def __init__(self, difference: Symbolic, symbol: str) -> None:
        self.difference, self.symbol = difference, symbol
        self.is_array = difference.size > 1


class Negated(Condition):
    def __init__(self, part: Condition) -> None:
        self.part = part


class Junction(Condition):
    def __init__(self, is_and: bool, parts: Sequence[Condition]) -> None:
        self.is_and, self.parts = is_and, parts


def as_condition(value: Any) -> Condition:
    """An array of truth values holds if all of them do."""
    if isinstance(value, Condition):
        return value
    if isinstance(value, list | tuple):
        return Junction(True, list(map(as_condition, value)))
    if not isinstance(value, bool | np.bool_ | np.ndarray) or np.asarray(value).dtype != bool:
        raise Refusal("expected a condition, such as a comparison; note that & and | bind tighter than <")
    condition = Junction(bool(np.all(value)), ())
    condition.is_array = np.size(value) > 1
    return condition


def implication(premise: Any, conclusion: Any) -> Condition:
    return Junction(False, (Negated(as_condition(premise)), as_condition(conclusion)))


class Greatest(Piecewise):
    """Each value is the greatest in its row of all the options, which are matrices."""

    def __init__(self, options: Sequence[Symbolic]) -> None:
        self.options = options


class Chosen(Piecewise):
    """The option, a column, whose guard holds. Exactly one does."""

    options: Sequence[Symbolic]
    guards: Sequence[Condition]


class Either(Chosen):
    def __init__(self, guard: Condition, options: Sequence[Symbolic]) -> None:
        self.options, self.guards = options, (guard, Negated(guard))


class _FirstGreatest(Chosen):
    def __init__(self, scores: Symbolic) -> None:
        self._scores = scores

    @cached_property
    def options(self) -> Sequence[Symbolic]:  # type: ignore[override]
        return [constants([[place]]) for place in range(self._scores.size)]

    @cached_property
    def guards(self) -> Sequence[Condition]:  # type: ignore[override]
        scores = self._scores
        return [
            Junction(
                True, (_beats(scores, i, np.arange(i), ">"), _beats(scores, i, np.arange(i + 1, scores.size)))
            )
            for i in range(scores.size)
        ]


class Leads(Condition):
    """No score is above the one at this place."""

    def __init__(self, argmax: Argmax, place: int) -> None:
        self.argmax, self.place = argmax, place


class Argmax(Symbolic):
    """In `==` and `!=` it is any of the greatest scores' places, as in DNNV. Elsewhere it is the first."""

    def __init__(self, scores: Symbolic, shape: Shape) -> None:
        super().__init__(shape, unknowns(shape, source=_FirstGreatest(scores)).terms)
        self.scores = scores

    @cached_property
    def identity(self) -> Hashable:
        """Equal only for equal scores."""
        for sign, scores in ((1, self.scores), (-1, -self.scores)):
            if (variables := scores.variables()) is not None:
                return sign, variables.tobytes()
        return id(self.scores)

    def is_at(self, place: int) -> Condition:
        return _beats(self.scores, place, np.delete(np.arange(self.scores.size), place))

    def is_outside(self, places: Sequence[int]) -> Condition:
        """Some one score is above all of those at these places."""
        if len(places) == 1:
            return Negated(self.is_at(places[0]))
        rivals = np.delete(np.arange(self.scores.size), places).tolist()
        return Junction(False, [_beats(self.scores, rival, places, ">") for rival in rivals])

    def equals(self, other: Any) -> Condition:
        count = self.scores.size
        if isinstance(other, Argmax):
            if other.scores.size != count:
                raise Refusal(f"the places among {count} and among {other.scores.size} scores are compared")
            return Junction(True, [implication(self.is_at(i), other.is_at(i)) for i in range(count)])
        if np.size(other) != 1 or np.asarray(other).item() not in range(count):
            raise Refusal(f"argmax or argmin is compared with {other}, but gives 0 to {count - 1}")
        return Leads(self, int(np.asarray(other).item()))


def _beats(scores: Symbolic, place: int, rivals: Any, symbol: str = ">=") -> Condition:
    return Compared(scores.picked(place) - scores.picked(rivals), symbol)
