"""The search and the provers of one chunk of cases, and whose turn it is."""

from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

if TYPE_CHECKING:
    from boxrl.prove.exact.sequel import Sequel
    from boxrl.prove.prover import Prover
    from boxrl.search.portfolio import Search

# Work is in estimated microseconds. The search has this much to itself before the first proof.
OPENING_WORK = 3_000
SMALL_MODEL_COST = 3  # of one point
# Below this, threads cost the search more than they give.
THREADED_WORK = 100_000
# The prover has this much to itself before the exact engine may take turns with it.
STALLED_WORK = 60_000
# A step on a small network is mostly the interpreter's time, which the estimates leave out.
SHORTEST_STEP = 5_000
# The exact engine pays for its turns at a rate that rises by 1 with each so much work, up to a limit.
# In floats it seldom succeeds late, and must not slow a long proof.
RATE_WORK = {"float": 5_000, "real": 50_000}
HIGHEST_RATE = {"float": 40, "real": 4}


class Contest:
    def __init__(
        self,
        problem: Problem,
        cases: Cases,
        options: Options,
        deadline: Deadline,
        workers: Workers,
        rng: np.random.Generator,
        starts: Array | None,
    ) -> None:
        self._problem, self._cases, self._options = problem, cases, options
        self._deadline, self._workers = deadline, workers
        self._is_real = options.arithmetic == "real"
        self.search: Search | None = None
        self.prover: Prover | None = None
        self._sequel: Sequel | None = None
        self.has_witness = False  # whether the whole run has one
        self.method = ""  # of the latest step of the proof
        self._search_work = self._proof_work = self._sequel_work = self._prover_lead = 0.0
        if options.search:
            from boxrl.search import portfolio

            self.search = portfolio.Search(problem.model, cases, rng, deadline, options.sampler, starts)

    @property
    def is_proved(self) -> bool:
        return self.prover is not None and not self.prover.open.any()

    @property
    def holds_over_reals(self) -> bool:
        return self.is_proved or (self._sequel is not None and self._sequel.holds_over_reals)

    @property
    def reason(self) -> str:
        """Why the provers gave up."""
        if self.prover is None or self.is_proved or not self.prover.reason:
            return ""
        reasons = self.prover.reason, self._sequel.reason if self._sequel else ""
        return ", and ".join(filter(None, reasons))

    @property
    def can_search(self) -> bool:
        return self.search is not None and not self.search.exhausted

    @property
    def can_prove(self) -> bool:
        # Further witnesses come sooner from the search.
        is_wanted = self._options.proof and not (self.has_witness and self.can_search)
        return is_wanted and not (
            self.prover and self.prover.finished and self._sequel and self._sequel.finished
        )

    @property
    def is_over(self) -> bool:
        return self.is_proved or not (self.can_search or self.can_prove)

    def step(self) -> Step:
        if self.search and self.can_search and self._search_is_due(self.search):
            step = self.search.step(self._options.jobs if self._search_work > THREADED_WORK else 1)
            self._search_work += step.work
            return step
        if self.prover is None:
            from boxrl.prove.prover import Prover

            model = self._problem.model
            self.prover = Prover(
                model, self._cases, self._deadline, self._workers, covers_model=not self._is_real
            )
        if sequel := self._due_sequel(self.prover):
            step = sequel.step()
            self._sequel_work += step.work
            arithmetic = self._options.arithmetic
            rate = min(1 + self._sequel_work / RATE_WORK[arithmetic], HIGHEST_RATE[arithmetic])
            self._prover_lead -= rate * step.work
        else:
            step = self.prover.step()
            self._prover_lead += max(step.work, SHORTEST_STEP)
        self._proof_work += step.work
        self.method = step.method or self.method
        if self.search:
            self.search.restrict(self.prover.open)
            if self.prover.hints and not sequel:
                self.search.suggest(*self.prover.hints)
        return step

    def _search_is_due(self, search: Search) -> bool:
        if not self.can_prove or not self._search_work:
            return True
        opening, cost = float(OPENING_WORK), self._problem.model.cost
        if cost > SMALL_MODEL_COST:
            # Enough for some gradient steps, and more while they are getting somewhere.
            opening = (5 * OPENING_WORK + 100 * cost) * (4 if search.promise >= 0.3 else 1)
        # A near miss says less once the proof is getting through: its leads find what is left to find.
        unproved = 1 - self.prover.proved_share if self.prover else 1.0
        return self._search_work < opening + (0.1 + 1.9 * search.promise**2 * unproved) * self._proof_work

    def _due_sequel(self, prover: Prover) -> Sequel | None:
        if not prover.finished and self._prover_lead < STALLED_WORK:
            return None
        if self._sequel is None:
            from boxrl.prove.exact.sequel import Sequel

            self._sequel = Sequel(
                self._problem, self._cases, prover, self._deadline, self._workers, self._is_real
            )
        is_due = not self._sequel.finished and (prover.finished or self._sequel.is_competitive)
        return self._sequel if is_due else None
