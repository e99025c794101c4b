"""What follows the float prover: the proof over the reals alone, and the exact engine."""

from collections.abc import Generator, Iterator
from functools import cached_property

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.ops.kinds import Affine
from boxrl.problem import Problem
from boxrl.prove.prover import Prover
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

# Up to this many nonlinear elements, the exact engine takes turns with a prover that has not given up.
SMALL_NETWORK = 200


class Sequel:
    """Closes entries of `prover.open`, under the same meaning of a proof."""

    def __init__(
        self,
        problem: Problem,
        cases: Cases,
        prover: Prover,
        deadline: Deadline,
        workers: Workers,
        is_real: bool,
    ) -> None:
        self._problem, self._cases, self._prover = problem, cases, prover
        self._deadline, self._workers = deadline, workers
        self.finished = False
        self.reason = ""  # why it gave up, if that says more than the prover's reason
        self.holds_over_reals = False
        self._steps = self._by_engine(prover.open, covers_model=False) if is_real else self._for_floats()

    @cached_property
    def is_competitive(self) -> bool:
        try:
            nodes = self._problem.model.graph.nodes[1:]
        except Unsupported:
            return False
        return sum(node.size for node in nodes if not isinstance(node.op, Affine)) <= SMALL_NETWORK

    def step(self) -> Step:
        try:
            with np.errstate(all="ignore"):
                return next(self._steps)
        except StopIteration:
            pass
        except Unsupported as error:
            self.reason = "" if self._prover.reason == str(error) else str(error)
        except OutOfTime:
            raise
        except Exception as error:  # A broken engine proves nothing, and the search may yet succeed.
            self.reason = f"the exact engine failed with {error!r}"
        self.finished = True
        return Step("", 0.0)

    def _for_floats(self) -> Iterator[Step]:
        """A proof must cover the real points, and then the floats with the model's rounding."""
        left = self._prover.open.copy()
        if self._prover.finished:
            prover = Prover(
                self._problem.model, self._cases, self._deadline, self._workers, covers_model=False
            )
            prover.open &= left
            while not prover.finished:
                yield prover.step()
            left = prover.open
        yield from self._by_engine(left, covers_model=False)
        self.holds_over_reals = True
        yield from self._by_engine(self._prover.open, covers_model=True)

    def _by_engine(self, left: Array, *, covers_model: bool) -> Generator[Step]:
        """Close everything in `left`, or raise Unsupported."""
        if left.any():
            from boxrl.prove.exact.engine import Engine

            engine = Engine(self._problem, self._cases, self._deadline, covers_model=covers_model)
            yield from engine.close(left, self._prover.open)
