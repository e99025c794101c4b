"""A formula in the numeric form that searches and provers work on."""

from collections.abc import Callable
from typing import NamedTuple

from boxrl.arrays import Array
from boxrl.spec.formula import Formula, Monomial


class Cases(NamedTuple):
    """B input boxes, each with the same C cases; a case is a conjunction of K out of R rows.

    Row r holds at a point of box b where `rows[r] @ terms <= limits[b, r]`. A point that lies in a box
    and meets every row of one case is a counterexample. Side constraints on inputs are rows too.
    """

    # (B, inputs), perhaps infinite. Encloses the exact region, and every point that the gate accepts.
    lower: Array
    upper: Array
    # (B, inputs), perhaps infinite. Values of the inputs' own types that the gate accepts, inside the
    # exact bounds where the type has one there. Crossed where the gate accepts none.
    inner_lower: Array
    inner_upper: Array
    terms: tuple[Monomial, ...]  # T products of inputs and outputs; most are one output
    rows: Array  # (R, T), the nearest float64s
    limits: Array  # (B, R), the nearest float64s
    strict: Array  # (R,), whether the row needs <
    members: Array  # (C, K) row numbers; a short case repeats a row, and a case always has one
    # A proof must refute `rows @ terms <= limits + limit_slack + row_slack @ abs(terms)`.
    row_slack: Array  # (R, T)
    limit_slack: Array  # (B, R)
    # The And of atoms behind (box, case), bounds included; an Or of them if several round to this case.
    exact: Callable[[int, int], Formula]
