"""Branch and bound on one conjunction. Linear programs steer it, and z3 settles what is too fine for them."""

from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.exact.conditions import Condition
from boxrl.prove.exact.query import pose, steps
from boxrl.prove.exact.relaxation import TOLERANCE, Relaxation, Solution, Support
from boxrl.prove.exact.solver import Answer, Solver
from boxrl.prove.exact.system import Bounder, Ranges

# z3's count of work for a first attempt. A subproblem that cannot be split gets more each time.
FIRST_BUDGET = 20_000
MAX_BUDGET = 2**31
# With this few units undecided, z3 is asked about the whole subproblem.
FEW_UNITS = 2
# Ranges are tightened by linear programs once in so many splits.
TIGHTENING_PERIOD = 3
DESCENT_STEPS = 3
# Below this relative width, an enclosure's own padding outweighs its curvature.
THINNEST = 2.0**-44
# After a subproblem that cannot be decided, only a counterexample can help. So many more may look for one.
SUBPROBLEMS_AFTER_STUCK = 100
# A unit is split for what its lines cost the bound; where that is nothing, for its infeasibility.
INFEASIBILITY_WEIGHT = 1e-3
# An exact point is sought this close to an approximate one, where only neurons near zero can change phase.
NEIGHBOURHOOD = 2.0**-20
NEAR_ZERO = 2.0**-12


class _Subproblem(NamedTuple):
    ranges: Ranges
    depth: int = 0
    budget: int = FIRST_BUDGET


class Tree:
    """`accept` is told of points that may be counterexamples, and returns whether to stop there."""

    def __init__(
        self,
        bounder: Bounder,
        conditions: list[Condition],
        whole: list[int],
        solver: Solver,
        deadline: Deadline,
        accept: Callable[[list[Fraction]], bool],
    ) -> None:
        self._bounder, self._conditions, self._whole = bounder, conditions, whole
        self._solver, self._accept = solver, accept
        self._lp = lp = Relaxation(bounder, conditions, deadline)
        self._blocks = [block for block in lp.units for _ in block.columns]
        self._is_rectifier = np.array([block.is_rectifier for block in self._blocks], bool)
        self._pending: deque[_Subproblem] = deque()
        self._is_accepted = self._is_stuck = False

    @property
    def is_refuted(self) -> bool:
        return not (self._pending or self._is_accepted or self._is_stuck)

    def explore(self, root: Ranges, may_branch: bool) -> Iterator[float]:
        """Yields the work of each slice."""
        self._were_bent = self._is_rectifier & self._bent(root)
        if not may_branch:
            self._is_stuck = self._relax(root) is not None
            yield self._spent()
            return
        self._pending.append(_Subproblem(root))
        patience = SUBPROBLEMS_AFTER_STUCK
        while self._pending and patience and not self._is_accepted:
            yield from self._visit(self._pending.pop())
            yield self._spent()
            patience -= self._is_stuck

    def _spent(self) -> float:
        work = self._lp.work + self._solver.work
        self._lp.work = self._solver.work = 0.0
        return work

    def _visit(self, subproblem: _Subproblem) -> Iterator[float]:
        ranges, depth, budget = subproblem
        self._bounder.propagate(ranges)
        if (solution := self._relax(ranges)) is None:
            return
        if depth % TIGHTENING_PERIOD == 0 and self._bent(ranges).any():
            yield from self._tighten(ranges, is_root=not depth)
            if (solution := self._relax(ranges)) is None:
                return
            if self._descend(ranges, solution):
                return
        bent = self._bent(ranges)
        cuts = self._cuts(ranges, bent)
        can_split = not np.isnan(cuts).all()
        if not can_split or bent.sum() <= FEW_UNITS:
            answer = self._ask(ranges, self._everything(ranges), budget)
            if answer.is_refuted or self._offer(answer.x):
                return
            if not can_split and answer.x is None and budget < MAX_BUDGET:
                self._pending.appendleft(subproblem._replace(budget=min(4 * budget, MAX_BUDGET)))
                return
        if can_split:
            self._split(subproblem, cuts, solution)
        else:
            self._is_stuck = True

    def _relax(self, ranges: Ranges) -> Solution | None:
        """The relaxation's best point, or None if that ends the subproblem."""
        if ranges.is_empty:
            return None
        self._lp.load(ranges)
        solution = self._lp.widest_margin()
        if self._lp.is_refuted_by(solution) or self._try_point(ranges, solution):
            return None
        # It touches the limit, or some range is infinite: check the constraints that matter exactly.
        is_close = solution.excess > -TOLERANCE
        if is_close and self._ask(ranges, self._lp.support(solution.multipliers), FIRST_BUDGET).is_refuted:
            return None
        return solution

    def _everything(self, ranges: Ranges) -> Support:
        """All of a subproblem. The box of its inputs implies the phases that were fixed from the start."""
        bounded, signed = np.zeros((2, len(ranges.lower)), bool)
        bounded[self._bounder.system.inputs] = True
        signed[self._lp.arguments[self._were_bent & ~self._bent(ranges)]] = True
        return Support(np.ones_like(signed), bounded, signed)

    def _ask(self, ranges: Ranges, support: Support, budget: int) -> Answer:
        return self._solver.solve(pose(self._bounder, self._conditions, self._whole, ranges, support), budget)

    def _offer(self, x: list[Fraction] | None) -> bool:
        self._is_accepted = x is not None and self._accept(x)
        return self._is_accepted

    def _try_point(self, ranges: Ranges, solution: Solution) -> bool:
        """If the network about meets the conditions at a solution's inputs, look for an exact point there."""
        if solution.values is None:
            return False
        system, lp = self._bounder.system, self._lp
        x = np.clip(solution.values, *ranges)[system.inputs]
        values = system.evaluate(x)
        excess, is_equation = lp.goals[:, :-1] @ values, lp.goals[:, -1] == 0
        worst = np.where(is_equation, np.abs(excess), excess).max(initial=-1.0)
        if not worst <= 100 * TOLERANCE:
            return False
        if worst < 0 and self._offer(list(map(Fraction, x.tolist()))):
            return True
        region = ranges.copy()
        arguments = lp.arguments[self._is_rectifier & self._bent(ranges)]
        is_active = values[arguments] > 0
        region.narrow(arguments, np.where(is_active, 0, -np.inf), np.where(is_active, np.inf, 0))
        reach = NEIGHBOURHOOD * (1 + np.abs(x))
        region.narrow(system.inputs, x - reach, x + reach)
        support = self._everything(region)
        support.signed[np.abs(values) > NEAR_ZERO * (1 + np.abs(x).max())] = False
        return self._offer(self._ask(region, support, 8 * FIRST_BUDGET).x)

    def _descend(self, ranges: Ranges, solution: Solution) -> bool:
        """Lower the sum of infeasibilities: by how much the rectifiers miss the phases that they lean to."""
        lp = self._lp
        bent = self._is_rectifier & self._bent(ranges)
        tried: set[bytes] = set()
        while solution.values is not None and len(tried) < DESCENT_STEPS and bent.any():
            is_active = solution.values[lp.arguments[bent]] > 0
            if is_active.tobytes() in tried:
                break
            tried.add(is_active.tobytes())
            costs = np.zeros(len(ranges.lower))
            costs[lp.results[bent]], costs[lp.arguments[bent][is_active]] = 1, -1
            solution = lp.minimise(costs, 0.0)
            if self._try_point(ranges, solution):
                return True
        return False

    def _bent(self, ranges: Ranges) -> Array:
        lower, upper = (ends[self._lp.arguments] for ends in ranges)
        varies = (lower < upper) & (ranges.lower < ranges.upper)[self._lp.results] & ~self._lp.is_straight
        return np.asarray(np.where(self._is_rectifier, (lower < 0) & (upper > 0), varies))

    def _tighten(self, ranges: Ranges, *, is_root: bool) -> Iterator[float]:
        """Bound each undecided unit by linear programs, layer by layer. Many then have a fixed phase."""
        lp = self._lp
        for block in lp.units:
            for column in np.intersect1d(lp.arguments[self._bent(ranges)], block.sources).tolist():
                is_nearer_above = ranges.upper[column] < -ranges.lower[column]
                for sign in (-1, 1) if is_nearer_above else (1, -1):
                    costs = np.zeros(len(ranges.lower))
                    costs[column] = sign
                    bound = lp.bound(costs, lp.minimise(costs).multipliers)
                    ends = ranges.lower if sign > 0 else ranges.upper
                    ends[column] = sign * max(sign * ends[column], bound)
                    if bound >= 0 and block.is_rectifier:
                        break
                yield self._spent()
            (self._bounder.measure if is_root else self._bounder.propagate)(ranges)
            if ranges.is_empty:
                return
            lp.load(ranges)

    def _cuts(self, ranges: Ranges, bent: Array) -> Array:
        """Where each unit's range would be split; NaN where that cannot help."""
        lower, upper = (ends[self._lp.arguments] for ends in ranges)
        outwards = np.where(np.isinf(upper), lower + 1 + np.abs(lower), upper - 1 - np.abs(upper))
        middle = np.where(np.isinf(upper - lower), np.nan_to_num(outwards), 0.5 * lower + 0.5 * upper)
        is_wide = np.minimum(middle - lower, upper - middle) > THINNEST * (1 + np.abs(middle))
        for unit in np.flatnonzero(bent & ~self._is_rectifier).tolist():
            is_known = np.isfinite(self._bounder.noise[self._lp.results[unit]])
            is_wide[unit] &= is_known and steps(self._blocks[unit].curve, lower[unit], upper[unit]) is None
        cuts: Array = np.where(bent & self._is_rectifier, 0.0, np.where(bent & is_wide, middle, np.nan))
        return cuts

    def _split(self, subproblem: _Subproblem, cuts: Array, solution: Solution) -> None:
        lp, ranges = self._lp, subproblem.ranges
        lower, upper = (ends[lp.arguments] for ends in ranges)
        room = np.minimum(cuts - lower, upper - cuts)
        scores = np.minimum(room, 1e6) * TOLERANCE**2
        leans_above = np.ones(len(cuts), bool)
        if (values := solution.values) is not None:
            true = np.concatenate([block.curve.forward(values[block.sources]) for block in lp.units])
            infeasibility = np.nan_to_num(np.abs(values[lp.results] - true), nan=1.0)
            scores += lp.line_costs(solution.multipliers) + INFEASIBILITY_WEIGHT * infeasibility
            leans_above = values[lp.arguments] > cuts
        unit = int(np.nanargmax(scores))
        above, below = ranges.copy(), ranges.copy()
        above.lower[lp.arguments[unit]] = below.upper[lp.arguments[unit]] = cuts[unit]
        for half in (below, above) if leans_above[unit] else (above, below):
            self._pending.append(_Subproblem(half, subproblem.depth + 1))
