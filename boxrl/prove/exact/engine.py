"""The exact engine. Over the reals, it is complete for piecewise-linear networks and linear conditions."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.problem import Problem
from boxrl.prove.build import build_circuit
from boxrl.prove.circuit import Circuit
from boxrl.prove.exact.conditions import Conditions
from boxrl.prove.exact.encoding import encode
from boxrl.prove.exact.gate import ExactGate, nearest_floats
from boxrl.prove.exact.sieve import MOST_INPUTS, Box, sift
from boxrl.prove.exact.system import Bounder, Ranges, Sums
from boxrl.prove.rounding import DOUBLE
from boxrl.spec.cases import Cases
from boxrl.spec.element_types import ElementTypes, is_integral
from boxrl.spec.formula import And, Formula, Or, Variable
from boxrl.step import Step
from boxrl.witness import judge

METHOD = "exact branch and bound"
# After a box that cannot be decided, only a counterexample can help. So many boxes may fail to give one.
MOST_FAILURES = 8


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
        self._has_found = False
        self._obstacle = ""

    def close(self, left: Array, wanted: Array) -> Iterator[Step]:
        """Refute the (box, case) pairs of `left` that are still `wanted`, or raise Unsupported."""
        lower, upper = (np.clip(ends[0], -1e3, 1e3) for ends in (self._cases.lower, self._cases.upper))
        self._problem.model.check_graph(lower + (upper - lower) * np.array([[0.5], [0.0], [0.8]]))
        for box, case in np.argwhere(left).tolist():
            if not wanted[box, case] or (yield from self._refute_case(box, case)):
                left[box, case] = False
                yield Step(METHOD, 0.0)
        if (left & wanted).any():
            raise Unsupported(self._obstacle)

    @cached_property
    def _circuit(self) -> Circuit | None:
        """For the sieve, if that can help."""
        try:
            covers_model = self._system.covers_model
            circuit = build_circuit(self._problem.model.graph, self._cases, DOUBLE, covers_model=covers_model)
        except Unsupported:
            return None
        return circuit if len(circuit.free) <= MOST_INPUTS else None

    def _refute_case(self, box: int, case: int) -> Generator[Step, None, bool]:
        formula = self._cases.exact(box, case)
        whole = self._cases.lower[box], self._cases.upper[box]
        if (yield from self._refute(formula, whole, may_branch=False)):
            return True
        parts = (
            [whole] if self._circuit is None else sift(self._circuit, self._cases, box, case, self._deadline)
        )
        failures = 0
        for part in parts:
            if self._has_found or failures == MOST_FAILURES:
                return False
            if isinstance(part, tuple):
                failures += not (yield from self._refute(formula, part, may_branch=True))
            else:
                yield Step(METHOD, part)
        return not failures

    def _refute(self, formula: Formula, box: Box, *, may_branch: bool) -> Generator[Step, None, bool]:
        self._has_found = False
        is_refuted = True
        for conjunction in formula.parts if isinstance(formula, Or) else (formula,):
            assert isinstance(conjunction, And)
            is_refuted &= yield from self._refute_conjunction(conjunction, box, may_branch)
            if self._has_found:
                return False
        return is_refuted

    def _refute_conjunction(
        self, conjunction: And, box: Box, may_branch: bool
    ) -> Generator[Step, None, bool]:
        from boxrl.prove.exact.branching import Tree

        system = self._system
        ranges = Ranges(np.full(system.width, -np.inf), np.full(system.width, np.inf))
        ranges.lower[0] = ranges.upper[0] = 1
        ranges.narrow(system.inputs, *box)
        reading, bounder = Conditions(self._problem, system, conjunction.parts), Bounder(system)
        conditions = list(reading.bounds(ranges))
        if ranges.is_empty:
            return True
        bounder.measure(ranges)
        conditions += reading.comparisons(ranges)
        tree = Tree(bounder, conditions, self._whole, self._solver, self._deadline, self._accept)
        for work in tree.explore(ranges, may_branch):
            found, self._found = self._found, None
            yield (found or Step(METHOD, 0.0))._replace(work=work)
            if found:
                self._has_found = True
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
