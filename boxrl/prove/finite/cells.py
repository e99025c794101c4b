"""A proof for each *cell* of a box: each choice of integer parts for the inputs that the model truncates."""

import hashlib
import itertools
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.model import Model
from boxrl.prove.finite.cut import Cut, read_positions
from boxrl.prove.finite.narrow import NarrowNetwork, NarrowPass
from boxrl.prove.prover import Prover
from boxrl.prove.rounding import DOUBLE, underflow, unit
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

MOST_CELLS = 1 << 20  # of one box
# Each is tried where the one before fails, and costs more.
ONSETS = (4e-3, 1.3e-3, 4e-4, 1e-6)
REPLAY_WORK = 300.0
INSIDE = 1 - 2.0**-12
# Microseconds for one run of a network that is worth splitting even where only truncated inputs vary.
SMALL_COST = 10.0

type Cell = tuple[int, ...]


class CellProof:
    method = "bounds on each integer case"

    def __init__(
        self,
        model: Model,
        cut: Cut,
        cases: Cases,
        deadline: Deadline,
        workers: Workers,
        *,
        covers_model: bool,
    ) -> None:
        self._cut, self._cases = cut, cases
        ends = np.cumsum([port.size for port in model.inputs])
        self._ports = [model.inputs[number] for number in np.searchsorted(ends, cut.positions, "right")]
        self._deadline, self._workers, self._covers_model = deadline, workers, covers_model
        self._network = NarrowNetwork(cut.back.graph, covers_model=covers_model)
        named = [variable.position for term in cases.terms for variable in term if not variable.is_output]
        # Which truncated inputs also count with their fractions, in the back or in the property.
        self._is_read = np.isin(cut.positions, np.append(read_positions(cut.back.graph), named))
        self._credits = [4] * len(ONSETS)
        self.proved_share = 0.0
        self.reason = ""  # why it gave up
        self.is_stuck = False  # whether that was at a cell too close to the limit

    def steps(self, is_open: Array) -> Iterator[Step]:
        """Clears each row of `is_open` once its box is proved."""
        for box in range(len(is_open)):
            cells = yield from self._distinct_cells(box)
            self._cut.back.check_graph(self._cell_cases(box, cells[0]).inner_lower)
            for start in range(0, len(cells), self._workers.count):
                group = cells[start : start + self._workers.count]
                outcomes = self._workers.map(partial(self._bound, box), group)
                yield Step(self.method, sum(work for _, work in outcomes))
                for cell, (is_proved, _) in zip(group, outcomes, strict=True):
                    if not is_proved:
                        yield from self._branch(box, cell)
                    if self.reason:
                        return
                self.proved_share = (box + (start + len(group)) / len(cells)) / len(is_open)
            is_open[box] = False

    def _cells(self, box: int) -> Iterator[Cell]:
        cases, positions = self._cases, self._cut.positions
        if not np.isfinite(width := cases.upper[box] - cases.lower[box]).all():
            raise Unsupported(f"input {np.flatnonzero(~np.isfinite(width))[0]} has no bound")
        lows, highs = np.trunc(cases.lower[box, positions]), np.trunc(cases.upper[box, positions])
        if np.prod(highs - lows + 1) > MOST_CELLS:
            raise Unsupported(f"the inputs that the model truncates have more than {MOST_CELLS:,} cases")
        for port, low, high in zip(self._ports, lows, highs, strict=True):
            if port.dtype.kind == "f" and max(-low, high) > 2.0 ** np.finfo(port.dtype).nmant:
                raise Unsupported(f"the input {port.name!r} is truncated, and its type skips integers")
        return itertools.product(*map(range, map(int, lows), map(int, highs + 1), strict=True))

    def _distinct_cells(self, box: int) -> Generator[Step, None, list[Cell]]:
        """One of each set of cells that nothing tells apart. A point of each is a candidate too."""
        distinct: dict[bytes, Cell] = {}
        for cell in self._cells(box):
            self._deadline.check()
            seen = np.append(self._front(box, cell), np.array(cell)[self._is_read])
            is_new = distinct.setdefault(hashlib.sha256(seen.data).digest(), cell) is cell
            yield Step(self.method, REPLAY_WORK, self._point(box, cell)[None] if is_new else None)
        return list(distinct.values())

    def _point(self, box: int, cell: Cell) -> Array:
        lower, upper = self._cases.inner_lower[box], self._cases.inner_upper[box]
        point, positions = lower.copy(), self._cut.positions
        point[positions] = np.clip(cell, lower[positions], upper[positions])
        return np.asarray(point)

    def _front(self, box: int, cell: Cell) -> Array:
        point = self._cases.inner_lower[box].copy()
        point[self._cut.positions] = cell
        values = self._cut.front.replay(point)
        if not np.isfinite(values).all():
            raise Unsupported(
                f"the model fails, or changes shape, where it truncates its inputs to {list(cell)}"
            )
        return values

    def _cell_cases(self, box: int, cell: Cell) -> Cases:
        """The box's cases for the back, with each truncated input between the cell's neighbours."""
        cases, front, one = self._cases, self._front(box, cell), slice(box, box + 1)
        ends = np.stack([cases.lower[box], cases.upper[box], cases.inner_lower[box], cases.inner_upper[box]])
        whole, positions = np.array(cell), self._cut.positions
        before, after = whole - (whole <= 0), whole + (whole >= 0)
        ends[:, positions] = np.clip(ends[:, positions], before, after)
        # A candidate on the far edge would lie in the next cell.
        inside = np.clip(ends[2:, positions], whole - INSIDE * (whole <= 0), whole + INSIDE * (whole >= 0))
        low, high = ends[:2, positions]
        ends[2:, positions] = np.clip(inside, low, high)
        lower, upper, inner_lower, inner_upper = np.hstack([ends, np.tile(front, (4, 1))])[:, None]
        return cases._replace(
            lower=lower,
            upper=upper,
            inner_lower=inner_lower,
            inner_upper=inner_upper,
            limits=cases.limits[one],
            limit_slack=cases.limit_slack[one],
        )

    def _bound(self, box: int, cell: Cell) -> tuple[bool, float]:
        """Whether bounds on the outputs alone refute every case, and the work."""
        cases, work = self._cell_cases(box, cell), 0.0
        if not _is_linear(cases):
            return False, work
        places = [v.position + cases.lower.shape[1] * v.is_output for (v,) in cases.terms]
        for number, onset in enumerate(ONSETS):
            # Cells are alike, so an onset that mostly fails would only add its cost to the next one's.
            if self._credits[number] < 0:
                continue
            walk = NarrowPass(self._network, onset, self._deadline)
            outputs = walk.outputs(cases.lower[0], cases.upper[0])
            work += walk.work
            self._credits[number] -= 1
            if outputs is None:
                continue
            lower, upper = (
                np.append(x, y)[places] for x, y in zip((cases.lower, cases.upper), outputs, strict=True)
            )
            if _refutes(cases, lower, upper):
                self._credits[number] += 2
                return True, work
        return False, work

    def _branch(self, box: int, cell: Cell) -> Iterator[Step]:
        """Hand a cell to the general provers, unless it is one point of a large network."""
        cases, back = self._cell_cases(box, cell), self._cut.back
        place = f"where the model truncates its inputs to {list(cell)}"
        varies = np.delete(cases.inner_upper > cases.inner_lower, self._cut.positions).any()
        if not varies and back.cost > SMALL_COST and _is_linear(cases):
            self.reason, self.is_stuck = f"rounded bounds cannot decide {place}", True
            return
        prover = Prover(back, cases, self._deadline, self._workers, covers_model=self._covers_model)
        while not prover.finished:
            step = prover.step()
            found = None if step.candidates is None else step.candidates[:, : self._cases.lower.shape[1]]
            yield Step(self.method, step.work, found)
        if prover.open.any():
            self.reason, self.is_stuck = f"{prover.reason}, {place}", prover.is_stuck


def _is_linear(cases: Cases) -> bool:
    return all(len(term) == 1 for term in cases.terms)


def _refutes(cases: Cases, lower: Array, upper: Array) -> bool:
    """Whether each case of the one box has a row that no terms within these bounds can meet."""
    least = np.minimum(cases.rows * lower, cases.rows * upper).sum(axis=1)
    rounding, sizes = 2 * (len(lower) + 8) * unit(DOUBLE), np.maximum(-lower, upper)
    slack = cases.limit_slack[0] + cases.row_slack @ sizes + underflow(DOUBLE)
    slack += rounding * (np.abs(cases.rows) @ sizes + np.abs(cases.limits[0]) + slack)
    return bool((np.isfinite(least) & (least > cases.limits[0] + slack))[cases.members].any(axis=1).all())
