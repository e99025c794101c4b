"""Writing VNN-LIB 1.0 and 2.0. Each number is the shortest decimal of a float64, with no exponent."""

import math
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.errors import Unsupported
from boxrl.interop.polytopes import Piece
from boxrl.spec.algebra import HOLDS, MIRRORED
from boxrl.spec.formula import And, Bounds, Comparison, Formula, Monomial, Or
from boxrl.spec.numbers import nearest_float
from boxrl.spec.walk import each, walk

NETWORK = "N"
MAX_QUERY_CHARACTERS = 2**29


def decimal(value: float) -> str:
    text = repr(value + 0.0)
    return np.format_float_positional(value, trim="0") if "e" in text else text


class _Names(NamedTuple):
    inputs: list[str]
    outputs: list[str]


class Query:
    """Writes queries about networks of these shapes."""

    def __init__(self, input_shape: Shape, output_shape: Shape, version: int) -> None:
        self._shapes, self._version = {"X": input_shape, "Y": output_shape}, version
        self._names = _Names(*(self._element_names(*item) for item in self._shapes.items()))
        # Boxes mostly differ in a few bounds, so the last one's lines are kept.
        self._sides = np.full(2 * len(self._names.inputs), np.nan)
        self._side_lines = [""] * len(self._sides)
        self._tables: dict[int, Array] = {}  # the text of each entry, for the tables of one formula

    def of_piece(self, piece: Piece) -> bytes:
        cases = [
            [self._atom([((variable,), c) for variable, c in row.total], "<=", row.limit) for row in polytope]
            for polytope in piece.polytopes
        ]
        # The competition's reader wants an `and` in each branch, even of one atom.
        branches = (f"(and {' '.join(c)})" if self._version == 1 else _joined("and", c) for c in cases)
        return self._text(cases[0] if len(cases) == 1 else [_joined("or", list(branches))], self._box(piece))

    def of_formula(self, formula: Formula) -> bytes:
        """The formula unchanged, which only 2.0 can always express."""
        self._tables.clear()
        return self._text(walk(formula, self._conjuncts) or [self._constant(True)])

    def _element_names(self, letter: str, shape: Shape) -> list[str]:
        if self._version == 1:
            return [f"{letter}_{position}" for position in range(np.prod(shape, dtype=int))]
        return [f"{letter}[{','.join(index)}]" for index in product(*(map(str, range(n)) for n in shape))]

    @cached_property
    def _header(self) -> str:
        if self._version == 1:
            return "".join(f"(declare-const {name} Real)\n" for names in self._names for name in names)
        x, y = (f"{letter} real [{','.join(map(str, shape))}]" for letter, shape in self._shapes.items())
        declarations = f"    (declare-input {x})\n    (declare-output {y})"
        return f"(vnnlib-version <2.0>)\n(declare-network {NETWORK}\n{declarations}\n)\n"

    def _text(self, assertions: Iterable[str], box: str = "") -> bytes:
        return "".join([self._header, "\n", box, *(f"(assert {text})\n" for text in assertions)]).encode()

    def _box(self, piece: Piece) -> str:
        sides = np.column_stack([piece.lower, piece.upper]).ravel()
        changed = np.flatnonzero(sides != self._sides)
        for side, value in zip(changed.tolist(), sides[changed].tolist(), strict=True):
            atom = f"({'<=' if side % 2 else '>='} {self._names.inputs[side // 2]} {decimal(value)})"
            self._side_lines[side] = f"(assert {atom})\n" if math.isfinite(value) else ""
        self._sides = sides
        return "".join(self._side_lines)

    def _conjuncts(self, formula: Formula) -> Generator[Formula, Any, list[str]]:
        if isinstance(formula, Bounds):
            return self._bounds(formula)
        if isinstance(formula, Comparison):
            terms = [(monomial, nearest_float(c)) for monomial, c in formula.polynomial.items() if monomial]
            return [self._atom(terms, formula.relation, -nearest_float(formula.polynomial.get((), 0)))]  # type: ignore[arg-type]
        parts: list[list[str]] = yield from each(formula.parts)
        if sum(sum(map(len, part)) for part in parts) > MAX_QUERY_CHARACTERS:
            raise Unsupported(
                f"written out, it is longer than the limit of {MAX_QUERY_CHARACTERS:,} characters"
            )
        if isinstance(formula, And):
            return [text for part in parts for text in part]
        assert isinstance(formula, Or)
        branches = [_joined("and", part or [self._constant(True)]) for part in parts]
        return [_joined("or", branches or [self._constant(False)])]

    def _bounds(self, bounds: Bounds) -> list[str]:
        table = bounds.table
        if id(table) not in self._tables:
            relations: Array = np.array([">=", ">", "<=", "<"])[2 * table.is_upper + table.is_strict]
            columns = (column.tolist() for column in (relations, table.positions, table.values))
            self._tables[id(table)] = np.array(list(map(self._bound, *columns, strict=True)), object)
        return list(self._tables[id(table)][bounds.entries].tolist())

    def _bound(self, relation: str, position: int, value: float) -> str:
        if math.isinf(value):
            return self._constant((value > 0) == relation.startswith("<"))
        return f"({relation} {self._names.inputs[position]} {decimal(value)})"

    def _constant(self, truth: bool) -> str:
        """VNN-LIB has no words for true and false."""
        name = self._names.outputs[0]
        return f"({'<=' if truth else '<'} {name} {name})"

    def _atom(self, terms: Sequence[tuple[Monomial, float]], relation: str, limit: float) -> str:
        """The sum of the terms against the limit, in the plainest way."""
        if not terms:
            return self._constant(HOLDS[relation](0, limit))
        names = [[self._names[v.is_output][v.position] for v in monomial] for monomial, _ in terms]
        first, *others = factors = [factor for _, factor in terms]
        if (others == [-first] and limit == 0) if others else math.isfinite(limit / first):
            right = _joined("*", names[1]) if others else decimal(limit / first)
            return f"({relation if first > 0 else MIRRORED[relation]} {_joined('*', names[0])} {right})"
        products = [[decimal(c)] * (c != 1) + name for name, c in zip(names, factors, strict=True)]
        return f"({relation} {_joined('+', [_joined('*', p) for p in products])} {decimal(limit)})"


def _joined(operator: str, operands: Sequence[str]) -> str:
    return operands[0] if len(operands) == 1 else f"({operator} {' '.join(operands)})"
