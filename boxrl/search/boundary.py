"""The boundary check: could the property be violated with each output inside its estimated range?

The ranges come from samples, so the answer only steers effort. It is never a verdict.
"""

import math
from collections.abc import Generator
from typing import Literal

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.spec.formula import Bounds, Comparison, Formula, Variable
from boxrl.spec.walk import each, walk

Answer = Literal["sat", "unsat", "unknown"]

IMPORT_WORK = 50_000.0  # z3 takes about this many microseconds to import and start
# z3's own count of its steps. Unlike a time limit, it gives the same answer on every run.
EFFORT = 2_000_000
MOST_MILLISECONDS = 2**31


def boundary_check(
    formula: Formula, lower: Array, upper: Array, deadline: Deadline, effort: int = EFFORT
) -> Answer:
    """Whether z3 can satisfy the formula with `lower <= outputs <= upper`. An infinite limit is left out."""
    import z3

    from boxrl.spec.to_z3 import rational, to_z3

    context = z3.Context()
    compared = _compared(formula)
    names = {v: z3.Real(f"{'XY'[v.is_output]}_{v.position}", context) for v in sorted(compared)}
    inputs = np.array([variable.position for variable in compared if not variable.is_output], int)
    solver = z3.Solver(ctx=context)
    solver.add(to_z3(_bounding_only(formula, inputs, deadline), names.__getitem__, context))
    for variable, name in names.items():
        if variable.is_output:
            least, most = float(lower[variable.position]), float(upper[variable.position])
            if math.isfinite(least):
                solver.add(name >= rational(least, context))
            if math.isfinite(most):
                solver.add(name <= rational(most, context))
    solver.set(
        ctrl_c=False, rlimit=effort, timeout=int(min(1000 * deadline.remaining + 1, MOST_MILLISECONDS))
    )
    answer = solver.check()
    return "sat" if answer == z3.sat else "unsat" if answer == z3.unsat else "unknown"


def _compared(formula: Formula) -> set[Variable]:
    found: set[Variable] = set()

    def visit(node: Formula) -> Generator[Formula]:
        if isinstance(node, Comparison):
            found.update(*node.polynomial)
        elif not isinstance(node, Bounds):
            yield from each(node.parts)

    walk(formula, visit)
    return found


def _bounding_only(formula: Formula, inputs: Array, deadline: Deadline) -> Formula:
    """Drop the plain bounds on other inputs. Nothing else mentions those, and there may be millions."""

    def visit(node: Formula) -> Generator[Formula, Formula, Formula]:
        deadline.check()
        if isinstance(node, Comparison):
            return node
        if isinstance(node, Bounds):
            return Bounds.from_table(node.table, node.entries[np.isin(node.positions, inputs)])
        return type(node)(tuple((yield from each(node.parts))))

    return walk(formula, visit)
