"""A box around inputs that have no bounds of their own, but are tied to others by rows."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.spec.formula import Monomial
from boxrl.spec.numbers import float_above
from boxrl.spec.rows import Direction, Row

_MOST_SWEEPS = 8
_MOST_SIDES_FOR_Z3 = 128
_Z3_WORK = 2_000_000  # in its own units, for each question


class _Tie(NamedTuple):
    """The sum of `coefficient * input - slack * |input|` is at most the limit."""

    terms: list[tuple[int, Fraction, Fraction]]  # position, coefficient, slack
    limit: Fraction


def enclose(sides: Array, rows: Sequence[Row], directions: Sequence[Direction], deadline: Deadline) -> Array:
    """The box's sides, made finite where the rows imply it, and crossed if the rows cannot hold."""
    tightened: list[float] = sides.tolist()
    ties = []
    for number, limit, limit_slack in rows:
        monomials, coefficients, slack, *_ = directions[number]
        terms = list(zip(monomials, map(Fraction, coefficients), map(Fraction, slack), strict=True))
        room = Fraction(limit) + Fraction(limit_slack)
        if all(len(monomial) == 1 for monomial in monomials):
            ties.append(
                _Tie([(monomial[0].position, value, error) for monomial, value, error in terms], room)
            )
        else:
            _enclose_ellipsoid(
                {monomial: (value, error) for monomial, value, error in terms}, room, tightened
            )
    for _ in range(_MOST_SWEEPS):
        if not sum(_propagate(tie, tightened, deadline) for tie in ties):
            break
        ties.reverse()
    count = len(sides) // 2
    tied = sorted({term[0] for tie in ties for term in tie.terms})
    open_sides = [side for at in tied for side in (at, at + count) if tightened[side] == math.inf]
    if 0 < len(open_sides) <= _MOST_SIDES_FOR_Z3:
        _optimise(ties, tied, open_sides, tightened, deadline)
    return np.array(tightened)


def _enclose_ellipsoid(
    terms: dict[Monomial, tuple[Fraction, Fraction]], limit: Fraction, sides: list[float]
) -> None:
    """If the row is a sum of upward parabolas in single inputs, such as a ball, cut the box down to it."""
    variables = {monomial[0] for monomial in terms}
    if not terms.keys() <= {(variable,) * power for variable in variables for power in (1, 2)}:
        return
    absent = Fraction(0), Fraction(0)
    parabolas = []
    for variable in variables:
        (square, square_slack), (slope, slack) = (terms.get((variable,) * power, absent) for power in (2, 1))
        if square <= square_slack:
            return
        depth = (abs(slope) + slack) ** 2 / (4 * (square - square_slack))
        parabolas.append((variable.position, square - square_slack, slope, slack, depth))
    room = max(limit + sum(depth for *_, depth in parabolas), Fraction(0))
    for position, square, slope, slack, _ in parabolas:
        radius = math.nextafter(math.sqrt(float_above(room / square)), math.inf)
        for side, sign in ((position, 1), (position + len(sides) // 2, -1)):
            centre = float_above((slack - sign * slope) / (2 * square))
            sides[side] = min(sides[side], math.nextafter(centre + radius, math.inf))


def _propagate(tie: _Tie, sides: list[float], deadline: Deadline) -> int:
    """Close the sides that this row alone closes, as when an input equals another; count them."""
    deadline.check()
    count = len(sides) // 2
    least = [_least(slope, slack, -sides[at + count], sides[at]) for at, slope, slack in tie.terms]
    unbounded = [index for index, value in enumerate(least) if value is None]
    if len(unbounded) > 1:
        return 0
    total, closed = sum(filter(None, least)), 0
    for index in unbounded or range(len(least)):
        position, slope, slack = tie.terms[index]
        side = position if slope > 0 else position + count
        if sides[side] == math.inf and abs(slope) > slack:
            room = tie.limit - total + (least[index] or 0)
            sides[side] = float_above(room / (abs(slope) - slack if room > 0 else abs(slope) + slack))
            closed += 1
    return closed


def _least(slope: Fraction, slack: Fraction, lower: float, upper: float) -> Fraction | None:
    """The least value of a term, or None if it has none. The term is concave, so that is at an end."""
    ends = [lower] if slope > slack else [upper] if slope < -slack else [lower, upper]
    if any(map(math.isinf, ends)):
        return None
    return min(slope * end - slack * abs(end) for end in map(Fraction, ends))


def _optimise(
    ties: list[_Tie], tied: list[int], open_sides: list[int], sides: list[float], deadline: Deadline
) -> None:
    import z3

    from boxrl.spec.to_z3 import rational

    context, count = z3.Context(), len(sides) // 2
    inputs = {position: z3.Real(position, context) for position in tied}
    along = inputs | {position + count: -value for position, value in inputs.items()}
    facts = [
        value <= rational(sides[side], context) for side, value in along.items() if math.isfinite(sides[side])
    ]
    # Slack times |input| is covered by one size for all, which keeps the problem nearly linear.
    size = z3.Real("size", context)
    if any(slack for tie in ties for _, _, slack in tie.terms):
        facts.append(z3.Or([size == value for value in along.values()]))
    for terms, limit in ties:
        total = z3.Sum([rational(slope, context) * inputs[position] for position, slope, _ in terms])
        total_slack = sum(slack for _, _, slack in terms)
        facts.append(total <= rational(limit, context) + rational(total_slack, context) * size)

    def decide(solver: z3.Solver | z3.Optimize, *more: z3.BoolRef) -> z3.CheckSatResult:
        deadline.check()
        solver.set("ctrl_c", False)  # or z3 would replace the process's handler
        solver.set("rlimit", _Z3_WORK, "timeout", int(min(deadline.remaining, 1e6) * 1000) + 1)
        solver.add(*facts, *more)
        return solver.check()

    if decide(z3.Solver(ctx=context)) == z3.unsat:
        sides[open_sides[0]] = -math.inf
        return
    for side in open_sides:
        optimiser = z3.Optimize(ctx=context)
        objective = optimiser.maximize(along[side])
        if decide(optimiser) != z3.sat:
            return
        infinity, greatest, _ = (Fraction(part.as_string()) for part in objective.upper_values())
        # The optimiser only proposes: proofs rest on this box, so the plain solver confirms it.
        if (
            not infinity
            and decide(z3.Solver(ctx=context), along[side] > rational(greatest, context)) == z3.unsat
        ):
            sides[side] = float_above(greatest)
