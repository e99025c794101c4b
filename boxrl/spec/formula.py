"""The formula that every property language is read into. It describes the *bad* set, exactly.

There is no negation node: readers push negations down to the comparisons. Nodes may be shared and
nesting may be deep, so walk a formula with `boxrl.spec.walk.walk`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from boxrl.arrays import Array, Shape

_MOST_PARTS_LIFTED = 64  # lifting longer lists out of a deep nest would take quadratic time


class Variable(NamedTuple):
    """An element of all the inputs, or of all the outputs, flattened row-major and joined in order."""

    is_output: bool
    position: int


type Monomial = tuple[Variable, ...]  # a sorted product; () is the constant 1
type Polynomial = Mapping[Monomial, Fraction]
type Relation = Literal["<=", "<", "==", "!="]


class Operation(NamedTuple):
    """`+`, `*` or `-` applied from left to right; `-` negates a lone operand."""

    operator: str
    operands: tuple[Term, ...]


type Term = Variable | Fraction | Operation


class Comparison(NamedTuple):
    """polynomial RELATION 0."""

    polynomial: Polynomial
    relation: Relation
    # Left and right of RELATION, where the language also evaluates them in the variables' own type.
    written: tuple[Term, Term] | None = None


class BoundTable(NamedTuple):
    """Bounds, each between one input and a number, as parallel arrays."""

    positions: Array
    is_upper: Array
    is_strict: Array
    values: Array  # the nearest float64 to each number
    is_exact: Array  # true only where that is the number itself
    # Of the given entries. It is lazy, as there may be millions.
    exact_values: Callable[[Array], Sequence[Fraction]]
    # Bounds whose number the gate does not round. None is strict, so rounding it only admits more.
    is_unrounded: Array | None = None

    def overshoots(self, entries: Array) -> Array:
        """For each entry, whether its float64 value is on the wrong side of its number."""
        is_over = ~self.is_exact[entries]
        unsure = entries[is_over]
        rows = zip(
            self.is_upper[unsure], self.values[unsure].tolist(), self.exact_values(unsure), strict=True
        )
        is_over[is_over.copy()] = [value > exact if upper else value < exact for upper, value, exact in rows]
        return is_over


class Bounds:
    """A conjunction of bounds. The gate rounds each number to its input's float type first, unless
    the table says otherwise.

    Large files repeat their bounds, so the arrays are picked on demand from a table that many share.
    """

    __slots__ = ("entries", "table")

    def __init__(
        self,
        positions: Array,
        is_upper: Array,
        is_strict: Array,
        values: Array,
        exact_values: Callable[[], Sequence[Fraction]],
        is_exact: Array | None = None,
    ) -> None:
        def pick(entries: Array) -> list[Fraction]:
            return list(map(exact_values().__getitem__, entries.tolist()))

        if is_exact is None:
            is_exact = np.array([a == b for a, b in zip(values.tolist(), exact_values(), strict=True)], bool)
        self.table = BoundTable(positions, is_upper, is_strict, values, is_exact, pick)
        self.entries: Array = np.arange(len(positions))

    @classmethod
    def from_table(cls, table: BoundTable, entries: Array) -> Bounds:
        bounds = cls.__new__(cls)
        bounds.table, bounds.entries = table, entries
        return bounds

    @property
    def positions(self) -> Array:
        return self.table.positions.take(self.entries)

    @property
    def is_upper(self) -> Array:
        return self.table.is_upper.take(self.entries)

    @property
    def is_strict(self) -> Array:
        return self.table.is_strict.take(self.entries)

    @property
    def values(self) -> Array:
        return self.table.values.take(self.entries)

    def exact_values(self) -> Sequence[Fraction]:
        return self.table.exact_values(self.entries)

    def each(self) -> Iterator[tuple[int, bool, bool, Fraction]]:
        """Each bound's position, whether it is an upper one, whether it is strict, and its exact number."""
        columns = (
            self.positions.tolist(),
            self.is_upper.tolist(),
            self.is_strict.tolist(),
            self.exact_values(),
        )
        return zip(*columns, strict=True)

    def __repr__(self) -> str:
        return f"Bounds({list(self.each())})"


class _Junction:
    __slots__ = __match_args__ = ("parts",)

    def __init__(self, parts: tuple[Formula, ...]) -> None:
        self.parts = parts

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts!r})"


class And(_Junction):
    __slots__ = ()


class Or(_Junction):
    __slots__ = ()


type Atom = Comparison | Bounds
type Formula = Comparison | Bounds | And | Or
TRUE, FALSE = And(()), Or(())


def all_of(parts: Iterable[Formula]) -> Formula:
    return _join(parts, And, FALSE)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _join(parts, Or, TRUE)


def _join(parts: Iterable[Formula], kind: type[And] | type[Or], decisive: Formula) -> Formula:
    distinct: dict[int, Formula] = {}
    for part in parts:
        if part is decisive:
            return decisive
        if isinstance(part, kind) and len(part.parts) <= _MOST_PARTS_LIFTED:
            distinct.update((id(inner), inner) for inner in part.parts)
        else:
            distinct[id(part)] = part
    if not distinct:
        return TRUE if kind is And else FALSE
    joined = tuple(distinct.values())
    return joined[0] if len(joined) == 1 else kind(joined)


class DeclaredTensor(NamedTuple):
    name: str
    element_type: str  # the word as declared, such as "float32" or "Real"
    shape: Shape
    onnx_name: str = ""  # hidden tensors only

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class DeclaredNetwork(NamedTuple):
    name: str
    inputs: tuple[DeclaredTensor, ...]
    hidden: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    equal_to: str = ""
    isomorphic_to: str = ""


# How written terms are evaluated: in their variables' type, over the reals, or both ways.
type Semantics = Literal["both", "typed", "exact"]


class Property(NamedTuple):
    formula: Formula
    input_count: int
    output_count: int
    source: str  # how messages name it
    networks: tuple[DeclaredNetwork, ...] = ()  # VNN-LIB 2.0 only
    semantics: Semantics = "both"

    def tensors(self, is_output: bool) -> list[DeclaredTensor]:
        """The declared tensors behind one flat vector. Each network's hidden ones precede its outputs."""
        groups = ((*net.hidden, *net.outputs) if is_output else net.inputs for net in self.networks)
        return [tensor for group in groups for tensor in group]

    def name_of(self, variable: Variable) -> str:
        """The variable as the property spells it."""
        position = variable.position
        for tensor in self.tensors(variable.is_output):
            if position < tensor.size:
                indices = []
                for length in reversed(tensor.shape):
                    position, index = divmod(position, length)
                    indices.append(str(index))
                return f"{tensor.name}[{','.join(reversed(indices))}]" if indices else tensor.name
            position -= tensor.size
        return f"{'Y' if variable.is_output else 'X'}_{variable.position}"
