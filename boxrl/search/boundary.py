"""The boundary check: could the property be violated with each output inside its estimated range?

The ranges come from samples, so the answer only steers effort. It is never a verdict.
"""

import math
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.spec.formula import And, Bounds, Comparison, Formula, Variable

Answer = Literal["sat", "unsat", "unknown"]

IMPORT_WORK = 50_000.0  # z3 takes about this many microseconds to import and start
# z3's own count of its steps. Unlike a time limit, it gives the same answer on every run.
RESOURCE_LIMIT = 2_000_000
MOST_MILLISECONDS = 2**31


def boundary_check(formula: Formula, lower: Array, upper: Array, deadline: Deadline) -> Answer:
    """Whether z3 can satisfy the formula with `lower <= outputs <= upper`. An infinite limit is left out."""
    import z3

    context = z3.Context()
    compared = _compared(formula)
    names = {v: z3.Real(f"{'XY'[v.is_output]}_{v.position}", context) for v in sorted(compared)}
    inputs = np.array([variable.position for variable in compared if not variable.is_output], int)

    def number(value: Fraction | float) -> Any:
        return z3.RealVal(Fraction(value), context)

    def encode(part: Formula) -> Any:
        deadline.check()
        if isinstance(part, Comparison):
            terms = [math.prod((names[v] for v in m), start=number(c)) for m, c in part.polynomial.items()]
            total = z3.Sum(number(0), *terms)
            return {"<=": total <= 0, "<": total < 0, "==": total == 0, "!=": total != 0}[part.relation]
        if isinstance(part, Bounds):
            # A bound on an input that nothing else mentions cannot matter, and there may be millions.
            relevant = np.flatnonzero(np.isin(part.positions, inputs))
            values = part.exact_values() if len(relevant) else ()
            sides = []
            for at in relevant:
                gap = names[Variable(False, int(part.positions[at]))] - number(values[at])
                gap = gap if part.is_upper[at] else -gap
                sides.append(gap < 0 if part.is_strict[at] else gap <= 0)
            return z3.And(*sides, context)
        return (z3.And if isinstance(part, And) else z3.Or)(*map(encode, part.parts), context)

    solver = z3.Solver(ctx=context)
    solver.add(encode(formula))
    for variable, name in names.items():
        if variable.is_output:
            least, most = float(lower[variable.position]), float(upper[variable.position])
            if math.isfinite(least):
                solver.add(name >= number(least))
            if math.isfinite(most):
                solver.add(name <= number(most))
    solver.set(rlimit=RESOURCE_LIMIT, timeout=int(min(1000 * deadline.remaining + 1, MOST_MILLISECONDS)))
    answer = solver.check()
    return "sat" if answer == z3.sat else "unsat" if answer == z3.unsat else "unknown"


def _compared(formula: Formula) -> set[Variable]:
    if isinstance(formula, Comparison):
        return {variable for monomial in formula.polynomial for variable in monomial}
    if isinstance(formula, Bounds):
        return set()
    return set().union(*map(_compared, formula.parts))
