"""Asserts in the plain subset: comparisons of variables and numbers, under `and` and `or`.

That is all that most files hold. Runs of input bounds go straight into arrays.
"""

import itertools
from collections.abc import Mapping
from fractions import Fraction
from functools import partial

import numpy as np

from boxrl.arrays import Array
from boxrl.spec.algebra import MIRRORED, bound, compare, compare_leaves, polynomial_of
from boxrl.spec.formula import And, Bounds, BoundTable, Formula, Or, Variable
from boxrl.spec.numbers import exact_number, surely_exact
from boxrl.spec.script import ABOVE, AND, ASSERT, AT_MOST, BELOW, EQUAL, NUMBER_FIRST, OR, PieceTexts, Script

SYMBOLS = {
    b"<=": "<=",
    b"<": "<",
    b">=": ">=",
    b">": ">",
    b"==": "==",
    b"!=": "!=",
    b"=": "==",
    b"distinct": "!=",
}

# A variable's name gives its position if it is an input, and ~position if it is an output.
type Names = Mapping[bytes, int]


def variable_of(number: int) -> Variable:
    return Variable(number < 0, ~number if number < 0 else number)


def compare_simply(
    symbol: str, left: Variable | Fraction, right: Variable | Fraction, is_typed: bool
) -> Formula:
    """A comparison with no arithmetic. Untyped, only `input symbol number` is a bound that gets rounded."""
    if not isinstance(left, Variable):
        if not isinstance(right, Variable):
            return compare(symbol, polynomial_of(left), polynomial_of(right))
        if is_typed:
            return compare_simply(MIRRORED[symbol], right, left, is_typed)
        return compare_leaves(MIRRORED[symbol], right, left, is_typed)
    if not isinstance(right, Variable):
        if not left.is_output:
            return bound(symbol, left.position, right)
    elif left == right:
        return compare(symbol, {}, {})
    return compare_leaves(symbol, left, right, is_typed)


class PlainReader:
    def __init__(self, script: Script, names: Names, is_typed: bool) -> None:
        self._script, self._names, self._is_typed = script, names, is_typed
        self._atoms: dict[int, Formula | None] = {}
        self._runs: dict[bytes, Bounds] = {}
        self._table, self._upper_halves = _bound_table(script, names, is_typed)
        self._is_bound = (self._table.positions >= 0)[script.codes]

    def read(self) -> tuple[list[Formula], list[int]]:
        """The plain ones of the statements that start with an ASSERT piece, and where the others start."""
        script = self._script
        starts, ends = script.starts[:-1], script.starts[1:]
        is_assert = script.kinds[starts] == ASSERT
        # Asserts of one part that hold only bounds and `and` all become one conjunction.
        is_foreign = (script.depths == 1) | ~(self._is_bound | (script.kinds == AND))
        is_foreign[starts] = ~is_assert
        is_box = ~np.logical_or.reduceat(is_foreign, starts)
        box = script.codes[self._is_bound & np.repeat(is_box, ends - starts)]
        formulas: list[Formula] = [self._bounds(box)] if len(box) else []
        others = []
        for start, end in zip(*(edge[is_assert & ~is_box].tolist() for edge in (starts, ends)), strict=True):
            script.deadline.check()
            formula = self._assertion(start + 1, end)
            if formula is None:
                others.append(start)
            else:
                formulas.append(formula)
        return formulas, others

    def _assertion(self, start: int, end: int) -> Formula | None:
        """The formula in these pieces, or None if it is not plain."""
        script = self._script
        codes, kinds, closes = script.codes[start:end], script.kinds[start:end], script.closes[start:end]
        if kinds.min() < AND:
            return None
        # A step is one piece, or a run of neighbouring bounds.
        is_bound = self._is_bound[start:end]
        ends_step = np.ones(end - start, bool)
        ends_step[:-1] = ~(is_bound[:-1] & is_bound[1:] & (closes[:-1] == 1))
        lasts = np.flatnonzero(ends_step)
        steps = zip(
            *(column.tolist() for column in (lasts, kinds[lasts], closes[lasts], is_bound[lasts])),
            strict=True,
        )
        parts: list[Formula] = []
        junction, first = ASSERT, 0
        outer: list[tuple[int, list[Formula]]] = []
        for last, kind, closed, is_run in steps:
            if kind <= OR:
                outer.append((junction, parts))
                junction, parts = kind, []
            elif not is_run:
                atom = self._atom(int(codes[last]))
                if atom is None:
                    return None
                parts.append(atom)
            elif junction == AND:
                parts.append(self._bounds(codes[first : last + 1]))
            else:
                parts.extend(self._bounds(codes[piece : piece + 1]) for piece in range(first, last + 1))
            first = last + 1
            for _ in range(min(closed - 1, len(outer))):
                joined = parts[0] if len(parts) == 1 else (And if junction == AND else Or)(tuple(parts))
                junction, parts = outer.pop()
                parts.append(joined)
        return parts[0] if len(parts) == 1 else None

    def _bounds(self, codes: Array) -> Bounds:
        key = codes.tobytes()
        if key not in self._runs:
            entries = np.frombuffer(key, codes.dtype)
            if self._upper_halves is not None:
                halves = self._upper_halves[entries]
                entries = np.concatenate([entries, halves[halves > 0]])
            self._runs[key] = Bounds.from_table(self._table, entries)
        return self._runs[key]

    def _atom(self, code: int) -> Formula | None:
        if code not in self._atoms:
            self._script.deadline.check()
            symbol, *words = _words(self._script.texts[code])
            left, right = map(self._leaf, words)
            if left is None or right is None:
                return None
            self._atoms[code] = compare_simply(SYMBOLS[symbol], left, right, self._is_typed)
        return self._atoms[code]

    def _leaf(self, word: bytes) -> Variable | Fraction | None:
        if not word[:1].isalpha():
            return exact_number(word)
        return variable_of(self._names[word]) if word in self._names else None


def _bound_table(script: Script, names: Names, is_typed: bool) -> tuple[BoundTable, Array | None]:
    """An entry for each distinct piece. Those that are no bound on an input have the position -1.

    An equality's entry is its lower bound. If there are any, the array gives the entries of their upper ones.
    """
    is_mirrored = script.kind_table > EQUAL
    kinds = script.kind_table - is_mirrored * np.int8(NUMBER_FIRST)
    is_upper, is_strict = kinds <= BELOW, (kinds == BELOW) | (kinds == ABOVE)
    is_unrounded = is_mirrored & (not is_typed)
    is_wanted = (kinds >= AT_MOST) & (kinds <= EQUAL) & ~(is_unrounded & is_strict)
    positions, values, is_exact = np.full(len(kinds), -1), np.zeros(len(kinds)), np.zeros(len(kinds), bool)
    for mirrored in (False, True):
        for codes, *words in script.operands(is_wanted & (is_mirrored == mirrored)):
            variables, numbers = words[::-1] if mirrored else words
            positions[codes] = np.fromiter(map(names.get, variables, itertools.repeat(-1)), int, len(codes))
            values[codes] = nearest = np.fromiter(map(float, numbers), float, len(codes))
            is_exact[codes] = surely_exact(numbers, nearest)
    columns: list[Array] = [np.maximum(positions, -1), is_upper, is_strict, values, is_exact, is_unrounded]
    equalities, upper_halves = np.flatnonzero((kinds == EQUAL) & (positions >= 0)), None
    if len(equalities):
        upper_halves = np.zeros(len(kinds), np.int32)
        upper_halves[equalities] = len(kinds) + np.arange(len(equalities))
        columns = [np.concatenate([column, column[equalities]]) for column in columns]
        columns[1][len(kinds) :] = True
    positions, is_upper, is_strict, values, is_exact, is_unrounded = columns
    exact_values = partial(_exact_values, script.texts, len(kinds), equalities)
    unrounded = is_unrounded if is_unrounded[positions >= 0].any() else None
    return BoundTable(positions, is_upper, is_strict, values, is_exact, exact_values, unrounded), upper_halves


def _words(piece: bytes) -> list[bytes]:
    return piece.partition(b")")[0].split()


def _exact_values(texts: PieceTexts, pieces: int, equalities: Array, entries: Array) -> list[Fraction]:
    codes = (entry if entry < pieces else equalities[entry - pieces] for entry in entries.tolist())
    operands = (_words(texts[code])[1:] for code in codes)
    numbers = [right if left[:1].isalpha() else left for left, right in operands]
    exact = {number: exact_number(number) for number in set(numbers)}
    return [exact[number] for number in numbers]
