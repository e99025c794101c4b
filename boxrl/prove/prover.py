"""The prover of some cases: in which circuit and number type it works, and what it has shown so far."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import DType
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.model import Model
from boxrl.prove.build import build_circuit
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.prove.strategy import FEWEST_INPUTS_FOR_NEURONS, Strategy
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

if TYPE_CHECKING:
    from boxrl.prove.campaigns import Hints
    from boxrl.prove.finite.cut import Cut

# Of each box's width: where the graph is compared with the model before a proof rests on it.
CHECKED_POINTS = ((0.5,), (0.0,), (0.8,))
BUILD_WORK = 40  # microseconds for each node


class Prover:
    """`open[box, case]` turns False only by a proof, which with `covers_model` includes its rounding."""

    def __init__(
        self, model: Model, cases: Cases, deadline: Deadline, workers: Workers, *, covers_model: bool = True
    ) -> None:
        self._model, self._cases, self._deadline, self._workers = model, cases, deadline, workers
        self._covers_model = covers_model
        self.open = np.ones((len(cases.lower), len(cases.members)), bool)
        self._strategy = Strategy(cases, self.open, deadline, workers)
        self.method = "linear bounds"
        self.reason = ""  # why it gave up
        self.is_stuck = False  # whether that was on a subproblem which no split can close
        self._share = 0.0
        self._steps = self._run()

    @property
    def finished(self) -> bool:
        return bool(self.reason) or not self.open.any()

    @property
    def hints(self) -> Hints | None:
        return self._strategy.hints

    @property
    def proved_share(self) -> float:
        return max(1 - float(self.open.any(axis=1).mean()), self._share, self._strategy.proved_share)

    def step(self) -> Step:
        try:
            with np.errstate(all="ignore"):
                step = next(self._steps, Step(self.method, 0.0))
        except OutOfTime:
            raise
        except Unsupported as error:
            self.reason = str(error)
        except Exception as error:  # A broken prover proves nothing, and the search may yet succeed.
            self.reason = f"the prover failed with {error!r}"
        else:
            self.method = step.method
            return step
        return Step(self.method, 0.0)

    def _run(self) -> Iterator[Step]:
        try:
            graph = self._model.graph
        except Unsupported:
            from boxrl.prove.finite.cut import cut_at_truncations

            if (cut := cut_at_truncations(self._model)) is None:
                raise
            yield from self._prove_cells(cut)
            return
        # Single precision is twice as fast. Where it fails, double has tighter bounds on rounding.
        is_double = any(port.dtype == DOUBLE for port in self._model.outputs)
        for work in (DOUBLE,) if is_double else (SINGLE, DOUBLE):
            if self.open.any():
                yield Step(self.method, BUILD_WORK * len(graph.nodes))
                yield from self._prove(work)
        if self.open.any():
            self.is_stuck = True
            self.reason = self._strategy.obstacle

    def _prove_cells(self, cut: Cut) -> Iterator[Step]:
        from boxrl.prove.finite.cells import CellProof

        cells = CellProof(
            self._model, cut, self._cases, self._deadline, self._workers, covers_model=self._covers_model
        )
        for step in cells.steps(self.open):
            self._share = cells.proved_share
            yield step
        self.reason, self.is_stuck = cells.reason, cells.is_stuck

    def _prove(self, work: DType) -> Iterator[Step]:
        cases, strategy = self._cases, self._strategy
        circuit = build_circuit(self._model.graph, cases, work, covers_model=self._covers_model)
        lower, upper = cases.lower[0], cases.upper[0]
        self._model.check_graph(lower + (upper - lower) * np.array(CHECKED_POINTS))
        if len(getattr(self._model, "applications", ())) == 2:
            from boxrl.prove.differences import in_turns, with_differences

            if paired := with_differences(circuit, lower, upper):
                # In single precision, our own rounding would be as large as the differences.
                if work == DOUBLE and strategy.varying >= FEWEST_INPUTS_FOR_NEURONS:
                    yield from in_turns(strategy.prove(paired), strategy.prove(circuit), self.open)
                elif work == DOUBLE:
                    yield from strategy.prove(paired)
                return
        yield from strategy.prove(circuit)
