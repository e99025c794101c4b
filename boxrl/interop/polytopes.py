"""A property's bad set as pieces: each an input box, with a union of polytopes over inputs and outputs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.problem import Problem
from boxrl.spec.cases import Cases
from boxrl.spec.formula import Variable

type Sum = tuple[tuple[Variable, float], ...]  # variables with their coefficients


class Row(NamedTuple):
    """`total <= limit`."""

    total: Sum
    limit: float

    @property
    def is_plain(self) -> bool:
        """Whether it compares an output with a number, or with another output."""
        if not self.total or not all(variable.is_output for variable, _ in self.total):
            return False
        first, *others = (coefficient for _, coefficient in self.total)
        return not others or (others == [-first] and self.limit == 0)


type Polytope = tuple[Row, ...]


class Piece(NamedTuple):
    """Strict comparisons are closed, so a piece contains its share of the bad set, and that share's edge."""

    lower: Array
    upper: Array
    polytopes: tuple[Polytope, ...]
    inner: tuple[Array, Array]  # the part of the box that the gate accepts


def pieces(
    problem: Problem, deadline: Deadline, proved: Mapping[int, Array] | None = None
) -> Iterator[Piece]:
    """`proved` marks the (box, case) pairs to leave out, for each chunk of the problem's cases."""
    for number, cases in enumerate(problem.cases(deadline)):
        totals = _totals(problem, cases)
        members = [tuple(dict.fromkeys(case)) for case in cases.members.tolist()]
        done = (proved or {}).get(number, np.zeros((len(cases.lower), len(members)), bool))
        for box, limits in enumerate(cases.limits.tolist()):
            deadline.check()
            rows = list(map(Row, totals, limits, strict=True))
            polytopes = tuple(
                tuple(rows[row] for row in members[case]) for case in np.flatnonzero(~done[box])
            )
            if polytopes:
                inner = cases.inner_lower[box], cases.inner_upper[box]
                yield Piece(cases.lower[box], cases.upper[box], polytopes, inner)


def _totals(problem: Problem, cases: Cases) -> list[Sum]:
    for term in cases.terms:
        if len(term) > 1:
            raise Unsupported(f"the product {' * '.join(map(problem.prop.name_of, term))} is not linear")
    return [
        tuple((cases.terms[column][0], float(row[column])) for column in np.flatnonzero(row).tolist())
        for row in cases.rows
    ]


def require_bounded(problem: Problem, piece: Piece) -> None:
    if len(loose := np.flatnonzero(~(np.isfinite(piece.lower) & np.isfinite(piece.upper)))):
        raise Unsupported(f"the input {problem.prop.name_of(Variable(False, int(loose[0])))} has no bound")
