"""The linear relaxation of a case. HiGHS proposes multipliers, and nothing rests on its tolerances."""

from typing import Any, NamedTuple

import highspy
import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.exact.conditions import Condition
from boxrl.prove.exact.system import Bounder, Ranges, Sums, Units, least
from boxrl.prove.rounding import DOUBLE, underflow, unit
from boxrl.spec.numbers import nearest_float

# Margins and multipliers below this are zero as far as HiGHS can tell.
TOLERANCE = 1e-8
# HiGHS refuses numbers near its own infinity.
LARGEST = 1e14
SMALLEST_COEFFICIENT = 2.0**-900
# For estimates of work, in microseconds.
SOLVE_COST = 250
ENTRY_COST = 0.05


class Solution(NamedTuple):
    values: Array | None  # of the columns, if it is optimal
    excess: float  # by how much the inequalities are missed; infinite if the other rows cannot be met
    multipliers: Array


class Support(NamedTuple):
    """Masks of columns: those of which a query keeps the definition, the bounds, and just the sign."""

    defined: Array
    bounded: Array
    signed: Array


class Relaxation:
    """Row `c` defines column `c`, or is its lower line. Upper lines and then the conditions follow.

    One more column, the excess, loosens each inequality of the property. It is zero in every proof.
    """

    def __init__(self, bounder: Bounder, conditions: list[Condition], deadline: Deadline) -> None:
        self._bounder, self._deadline = bounder, deadline
        system = bounder.system
        self.work = 0.0
        self._width = width = system.width
        self.units = [block for block in system.blocks if isinstance(block, Units)]
        none = np.zeros(0, int)
        self.results = np.concatenate([none, *(block.columns for block in self.units)])
        self.arguments = np.concatenate([none, *(block.sources for block in self.units)])
        self.is_straight = np.zeros(len(self.results), bool)  # where the loaded lines coincide
        self._line_rows = np.stack([self.results, width + np.arange(len(self.results))])
        self._first_condition = width + len(self.results)
        rows = [row for condition in conditions if (row := _row(condition, width)) is not None]
        self.goals = np.array(rows).reshape(-1, width + 1)
        self._rows, self._columns, self._entries = self._matrix()
        self._low, self._high = np.zeros((2, self._first_condition + len(rows)))
        self._low[self._first_condition :][self.goals[:, -1] != 0] = -np.inf
        self._low[self._line_rows[1]], self._high[self.results] = -np.inf, np.inf
        self._all_rows = np.arange(len(self._low), dtype=np.int32)
        self._all_columns = np.arange(width + 1, dtype=np.int32)
        self._highs = self._solver()

    def _matrix(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the entries. Those of the lines' slopes come first."""
        lines = self._line_rows.ravel()
        parts = [(lines, np.tile(self.arguments, 2), np.full(len(lines), -1.0))]
        parts.append((lines, np.tile(self.results, 2), np.ones(len(lines))))
        for block in self._bounder.system.blocks:
            if isinstance(block, Sums):
                sources, columns = np.nonzero(block.nearest)
                parts.append(
                    (block.columns[columns], block.sources[sources], -block.nearest[sources, columns])
                )
                parts.append((block.columns, block.columns, np.ones(len(block.columns))))
        goals, columns = np.nonzero(self.goals)
        parts.append((self._first_condition + goals, columns, self.goals[goals, columns]))
        rows, columns, entries = map(np.concatenate, zip(*parts, strict=True))
        return rows, columns, entries

    def _solver(self) -> Any:  # highspy's stubs lag behind it
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("simplex_iteration_limit", 20 * self._width + 100)
        highs.setOptionValue("small_matrix_value", 1e-12)
        highs.setOptionValue("primal_feasibility_tolerance", TOLERANCE / 10)
        highs.setOptionValue("dual_feasibility_tolerance", TOLERANCE / 10)
        highs.addVars(self._width + 1, *np.zeros((2, self._width + 1)))
        order = np.argsort(self._rows, kind="stable")
        starts = np.searchsorted(self._rows[order], self._all_rows)
        entries = np.clip(self._entries[order], -LARGEST, LARGEST)
        highs.addRows(len(starts), self._low, self._high, len(order), starts, self._columns[order], entries)
        return highs

    def load(self, ranges: Ranges) -> None:
        """Take in the ranges, and the lines and noise that go with them."""
        noise, results = self._bounder.noise, self.results
        self._low[: self._width], self._high[: self._width] = -noise, noise
        self._high[results] = np.inf
        if len(results):
            lines = np.hstack([self._bounder.lines(block, ranges) for block in self.units])
            self._low[results], self._high[self._line_rows[1]] = lines[1], lines[3]
            self.is_straight = (lines[:2] == lines[2:]).all(axis=0)
            slopes = -lines[::2].ravel()
            for entry in np.flatnonzero(slopes != self._entries[: len(slopes)]).tolist():
                slope = min(max(slopes[entry], -LARGEST), LARGEST)
                self._highs.changeCoeff(self._rows[entry], self._columns[entry], slope)
            self._entries[: len(slopes)] = slopes
        self._lower, self._upper = np.append(ranges.lower, 0.0), np.append(ranges.upper, 0.0)
        self._highs.changeRowsBounds(len(self._low), self._all_rows, *_tame(self._low, self._high))
        self._highs.changeColsBounds(self._width + 1, self._all_columns, *_tame(self._lower, self._upper))
        self.work += SOLVE_COST * (1 + len(self.units))

    def widest_margin(self) -> Solution:
        return self._solve(np.append(np.zeros(self._width), 1.0), -1.0, np.inf)

    def minimise(self, costs: Array, excess: float = 10 * TOLERANCE) -> Solution:
        return self._solve(np.append(costs, 0.0), excess, excess)

    def _solve(self, costs: Array, least_excess: float, most_excess: float) -> Solution:
        self._deadline.check()
        highs = self._highs
        highs.setOptionValue("time_limit", highs.getRunTime() + min(self._deadline.remaining, 1e6))
        highs.changeColBounds(self._width, least_excess, most_excess)
        highs.changeColsCost(len(costs), self._all_columns, costs)
        highs.run()
        self.work += SOLVE_COST + ENTRY_COST * len(self._entries)
        status = highs.getModelStatus()
        if status == highspy.HighsModelStatus.kOptimal:
            solution = highs.getSolution()
            values = np.array(solution.col_value)
            return Solution(values[:-1], values[-1], np.array(solution.row_dual))
        if status == highspy.HighsModelStatus.kInfeasible:
            _, has_ray, ray = highs.getDualRay()
            if has_ray and ray.any():
                return Solution(None, np.inf, ray / np.abs(ray).max())
        return Solution(None, -np.inf, np.zeros(len(self._low)))

    def bound(self, costs: Array, multipliers: Array) -> float:
        """A rigorous lower bound on `costs @ columns` over the counterexamples, for any multipliers."""
        multipliers = np.where(np.isfinite(np.where(multipliers > 0, self._low, self._high)), multipliers, 0)
        residuals, errors = self._residuals(costs, multipliers)
        sizes = np.maximum(-self._lower, self._upper)
        weights = np.concatenate([multipliers, residuals, -errors])
        lower, upper = (
            np.concatenate([self._low, self._lower, sizes]),
            np.concatenate([self._high, self._upper, sizes]),
        )
        return float(least(weights[:, None], lower, upper)[0])

    def _residuals(self, costs: Array, multipliers: Array) -> tuple[Array, Array]:
        """What the rows leave of each cost, and how wrong that may be."""
        on_entries = multipliers[self._rows]
        terms, costs = on_entries * self._entries, np.append(costs, 0.0)
        rate = 2 * (len(multipliers) + 4) * unit(DOUBLE)
        errors = rate * np.abs(terms) + underflow(DOUBLE) * (on_entries != 0)
        residuals = costs - np.bincount(self._columns, terms, len(costs))
        return residuals, rate * np.abs(costs) + np.bincount(self._columns, errors, len(costs))

    def is_refuted_by(self, solution: Solution) -> bool:
        return solution.excess > 0 and self.bound(np.zeros(self._width), solution.multipliers) > 0

    def support(self, multipliers: Array) -> Support:
        used = np.abs(multipliers) > TOLERANCE**1.5
        bounded = np.abs(self._residuals(np.zeros(self._width), multipliers)[0][:-1]) > TOLERANCE**1.5
        defined = used[: self._width]
        defined[self.results] |= used[self._line_rows[1]]
        bounded[self.arguments] |= used[self._line_rows[1]]
        return Support(defined, bounded, np.zeros_like(bounded))

    def line_costs(self, multipliers: Array) -> Array:
        """How much of the bound each unit's lines give away."""
        low, high = self._low[self.results], self._high[self._line_rows[1]]
        offsets = np.abs([low, high])
        on_lines = multipliers[self._line_rows]
        losses = np.abs(on_lines) * offsets
        totals: Array = np.nan_to_num(losses).sum(axis=0)
        return totals


def _row(condition: Condition, width: int) -> Array | None:
    """Coefficients of at most 1 on the variables, each rounded once; None if floats cannot hold them."""
    if condition.is_bound or not condition.is_linear:
        return None
    polynomial = {monomial: value for monomial, value in condition.polynomial.items() if value}
    scale = max((abs(value) for monomial, value in polynomial.items() if monomial), default=1)
    row = np.zeros(width + 1)
    for monomial, value in polynomial.items():
        row[monomial or 0] = coefficient = nearest_float(value / scale)
        if not SMALLEST_COEFFICIENT < abs(coefficient) < np.inf:
            return None
    row[-1] = 0.0 if condition.relation == "==" else -1.0
    return row


def _tame(lower: Array, upper: Array) -> tuple[Array, Array]:
    lower, upper = np.minimum(lower, LARGEST), np.maximum(upper, -LARGEST)
    return np.where(lower > -LARGEST, lower, -np.inf), np.where(upper < LARGEST, upper, np.inf)
