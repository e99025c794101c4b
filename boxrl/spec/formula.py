"""The formula that every property language is read into. It describes the *bad* set, exactly.

There is no negation node: readers push negations down to the comparisons.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from boxrl.arrays import Array


class Variable(NamedTuple):
    """An element of all the inputs, or of all the outputs, flattened row-major and joined in order."""

    is_output: bool
    position: int


Monomial: TypeAlias = tuple[Variable, ...]  # a sorted product; () is the constant 1
Polynomial: TypeAlias = Mapping[Monomial, Fraction]
Relation: TypeAlias = Literal["<=", "<", "==", "!="]


class Comparison(NamedTuple):
    """polynomial RELATION 0."""

    polynomial: Polynomial
    relation: Relation


class Bounds(NamedTuple):
    """A conjunction of bounds, each between one input and a number, as parallel arrays."""

    positions: Array
    is_upper: Array
    is_strict: Array
    values: Array  # the nearest float64 to each number
    exact_values: Callable[[], Sequence[Fraction]]  # lazy: a file may hold millions


class And(NamedTuple):
    parts: "tuple[Formula, ...]"


class Or(NamedTuple):
    parts: "tuple[Formula, ...]"


Formula: TypeAlias = Comparison | Bounds | And | Or


class Property(NamedTuple):
    formula: Formula
    input_count: int
    output_count: int
    source: str  # how messages name it
