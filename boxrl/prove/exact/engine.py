"""The exact engine. Over the reals, it is complete for piecewise-linear networks and linear conditions."""

from collections.abc import Generator, Iterator
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.problem import Problem
from boxrl.prove.exact.conditions import Conditions
from boxrl.prove.exact.encoding import encode
from boxrl.prove.exact.gate import ExactGate, nearest_floats
from boxrl.prove.exact.system import Bounder, Ranges, Sums
from boxrl.spec.cases import Cases
from boxrl.spec.element_types import ElementTypes, is_integral
from boxrl.spec.formula import And, Or, Variable
from boxrl.step import Step
from boxrl.witness import judge

METHOD = "exact branch and bound"


class Engine:
    """With `covers_model` it speaks of the floats that the gate accepts, and otherwise of the real points."""

    def __init__(self, problem: Problem, cases: Cases, deadline: Deadline, *, covers_model: bool) -> None:
        self._problem, self._cases, self._deadline = problem, cases, deadline
        self._system = encode(problem.model.graph, deadline, covers_model=covers_model)
        from boxrl.prove.exact.solver import Solver  # z3 is not loaded for a network that is too large

        self._solver, self._gate = Solver(deadline), ExactGate(problem, deadline)
        types = ElementTypes(problem.model.inputs)
        inputs = enumerate(self._system.inputs.tolist())
        self._whole = [
            column for position, column in inputs if is_integral(types.of(Variable(False, position)))
        ]
        self._found: Step | None = None
        self._obstacle = ""

    def close(self, left: Array, wanted: Array) -> Iterator[Step]:
        """Refute the (box, case) entries of `left` that are still `wanted`. Raises Unsupported if any stays."""
        lower, upper = (np.clip(ends[0], -1e3, 1e3) for ends in (self._cases.lower, self._cases.upper))
        self._problem.model.check_graph(lower + (upper - lower) * np.array([[0.5], [0.0], [0.8]]))
        for box, case in np.argwhere(left).tolist():
            formula = self._cases.exact(box, case)
            for conjunction in formula.parts if isinstance(formula, Or) else (formula,):
                assert isinstance(conjunction, And)
                if wanted[box, case] and not (yield from self._refute(box, conjunction)):
                    break
            else:
                left[box, case] = False
                yield Step(METHOD, 0.0)
        if (left & wanted).any():
            raise Unsupported(self._obstacle)

    def _refute(self, box: int, conjunction: And) -> Generator[Step, None, bool]:
        from boxrl.prove.exact.branching import Tree

        system = self._system
        ranges = Ranges(np.full(system.width, -np.inf), np.full(system.width, np.inf))
        ranges.lower[0] = ranges.upper[0] = 1
        ranges.narrow(system.inputs, self._cases.lower[box], self._cases.upper[box])
        reading, bounder = Conditions(self._problem, system, conjunction.parts), Bounder(system)
        conditions = list(reading.bounds(ranges))
        if ranges.is_empty:
            return True
        bounder.measure(ranges)
        conditions += reading.comparisons(ranges)
        tree = Tree(bounder, conditions, self._whole, self._solver, self._deadline, self._accept)
        for work in tree.explore(ranges):
            found, self._found = self._found, None
            yield (found or Step(METHOD, 0.0))._replace(work=work)
            if found:
                return False
        if not tree.is_refuted:
            self._obstacle = self._why_stuck(bounder)
        return tree.is_refuted

    def _accept(self, x: list[Fraction]) -> bool:
        candidates = nearest_floats(x)[None]
        if self._system.covers_model:
            # The reals hold no counterexample by now, so a rational point is only one for the gate to try.
            if judge(self._problem, candidates[0]):
                self._found = Step(METHOD, 0.0, candidates)
        elif witness := self._gate.judge(x):
            self._found = Step(METHOD, 0.0, witness.nearest[None], witness)
        return self._found is not None

    def _why_stuck(self, bounder: Bounder) -> str:
        for block in self._system.blocks:
            if bounder.noise[block.columns].any() if isinstance(block, Sums) else not block.is_rectifier:
                return f"the enclosure of {block.origin} is not fine enough"
        return "no rational point was found where the conditions can be met"
