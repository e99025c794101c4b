"""Search and proof in turns, until one of them settles the question or time ends."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.prove.workers import Workers
from boxrl.result import Verdict
from boxrl.spec.cases import Cases
from boxrl.step import Step
from boxrl.witness import Witness, judge

if TYPE_CHECKING:
    from boxrl.prove.prover import Prover
    from boxrl.search.portfolio import Search

# Work is in estimated microseconds. The search has this much to itself before the first proof.
OPENING_WORK = 3_000
# Below this, threads cost the search more than they give.
THREADED_WORK = 100_000
# Chunks of cases take turns that start this long and grow. Only so many keep their state in between.
FIRST_TURN = 100_000
KEPT_CHUNKS = 16
CANDIDATES_PER_STEP = 4
# With a count, this many times more are gathered, to choose those far apart.
SURPLUS = 4


class Outcome(NamedTuple):
    verdict: Verdict
    method: str = ""
    reason: str = ""
    witnesses: tuple[Witness, ...] = ()
    closest: Array | None = None
    proved_share: float = 0.0
    timed_out: bool = False
    extrema: Array | None = None


def decide(
    problem: Problem,
    options: Options,
    deadline: Deadline,
    starts: Array | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    run = _Run(problem, options, deadline, starts, progress)
    try:
        run.work_through()
    except OutOfTime:
        return run.outcome(timed_out=True)
    finally:
        run.workers.close()
    return run.outcome(timed_out=False)


class _Contest:
    """The search and the prover of one chunk of cases, and whose turn it is."""

    def __init__(self, run: "_Run", cases: Cases) -> None:
        self._run, self._cases = run, cases
        self.search: Search | None = None
        self.prover: Prover | None = None
        self._search_work = self._proof_work = 0.0
        if run.options.search:
            from boxrl.search.portfolio import Search

            self.search = Search(run.problem.model, cases, run.rng, run.deadline, run.options.sampler, run.starts)

    @property
    def is_proved(self) -> bool:
        return self.prover is not None and not self.prover.open.any()

    @property
    def can_search(self) -> bool:
        return self.search is not None and not self.search.exhausted

    @property
    def can_prove(self) -> bool:
        # Further witnesses come sooner from the search.
        is_wanted = self._run.options.proof and not (self._run.witnesses and self.can_search)
        return is_wanted and (self.prover is None or not self.prover.finished)

    @property
    def is_over(self) -> bool:
        return self.is_proved or not (self.can_search or self.can_prove)

    def step(self) -> Step:
        if self.search and self.can_search:
            share = 0.1 + 1.9 * self.search.promise**2
            if not self.can_prove or self._search_work < OPENING_WORK + share * self._proof_work:
                step = self.search.step(self._run.options.jobs if self._search_work > THREADED_WORK else 1)
                self._search_work += step.work
                return step
        if self.prover is None:
            from boxrl.prove.prover import Prover

            self.prover = Prover(self._run.problem.model, self._cases, self._run.deadline, self._run.workers)
        step = self.prover.step()
        self._proof_work += step.work
        if self.search:
            self.search.restrict(self.prover.open)
            if self.prover.hints:
                self.search.suggest(*self.prover.hints)
        return step


class _Run:
    def __init__(
        self,
        problem: Problem,
        options: Options,
        deadline: Deadline,
        starts: Array | None,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.problem, self.options, self.deadline = problem, options, deadline
        self.starts, self._progress = starts, progress
        self.rng = np.random.default_rng(options.seed)
        self.workers = Workers(options.jobs)
        self.witnesses: dict[bytes, Witness] = {}
        self._method = ""
        self._work = self._work_at_count = 0.0
        self._contests: dict[int, _Contest] = {}
        self._ended: set[int] = set()
        self._shares: dict[int, float] = {}
        self._all_proved = self._all_seen = False
        self._reason = ""
        self._closest: tuple[Array, float] | None = None

    def work_through(self) -> None:
        turn, proved = float(FIRST_TURN), 0
        while not self._all_seen or len(self._ended) < len(self._shares):
            is_kept = self._all_seen and len(self._ended) + len(self._contests) == len(self._shares)
            chunks = dict.fromkeys(self._contests).items() if is_kept else enumerate(self.problem.cases(self.deadline))
            for number, cases in chunks:
                if number in self._ended:
                    continue
                if number not in self._contests:
                    assert cases is not None
                    self._contests[number] = _Contest(self, cases)
                contest = self._contests[number]
                self._take_turn(number, contest, turn)
                if self._has_enough():
                    return
                if contest.is_over:
                    self._ended.add(number)
                    proved += contest.is_proved
                if contest.is_over or len(self._contests) > KEPT_CHUNKS:
                    del self._contests[number]
            self._all_seen = True
            turn *= 2
        self._all_proved = proved == len(self._shares)

    def _take_turn(self, number: int, contest: _Contest, work: float) -> None:
        end = self._work + work
        self._shares.setdefault(number, 0.0)
        try:
            while self._work < end and not contest.is_over and not self._has_enough():
                self.deadline.check()
                self._judge(contest.step())
                if self._progress:
                    self._progress(f"{contest.prover.proved_share:.1%} proved" if contest.prover else "searching")
        finally:
            if contest.prover:
                self._shares[number] = max(self._shares[number], contest.prover.proved_share)
                self._reason = self._reason or ("" if contest.is_proved else contest.prover.reason)
                if contest.is_proved and not self.witnesses:
                    self._method = contest.prover.method
            closest = contest.search.closest if contest.search else None
            if closest and (self._closest is None or closest[1] < self._closest[1]):
                self._closest = closest

    def _judge(self, step: Step) -> None:
        self._work += step.work + 1
        if step.candidates is None:
            return
        for point in step.candidates[: CANDIDATES_PER_STEP * self.options.count]:
            if witness := judge(self.problem, point):
                self._method = self._method if self.witnesses else step.method
                self.witnesses.setdefault((witness.x + 0.0).tobytes(), witness)
                if len(self.witnesses) <= self.options.count:
                    self._work_at_count = self._work
                if self._has_enough():
                    return
            self.deadline.check()

    def _has_enough(self) -> bool:
        count, found = self.options.count, len(self.witnesses)
        if count == 1 or found < count:
            return found >= count
        return found >= SURPLUS * count or self._work > 2 * self._work_at_count

    def outcome(self, *, timed_out: bool) -> Outcome:
        if self.witnesses:
            found = list(self.witnesses.values())
            if len(found) > 1:
                from boxrl.search.spread import far_apart

                found = [found[i] for i in far_apart(np.array([w.x for w in found]), self.options.count)]
            return Outcome(Verdict.VIOLATED, self._method, witnesses=tuple(found), extrema=np.array([w.x for w in found]))
        closest = self._closest[0] if self._closest else None
        extrema = None if closest is None else closest[None]
        if self._all_proved:
            method = self._method or "the property's own constraints, which no input meets"
            return Outcome(Verdict.HOLDS, method, proved_share=1.0, extrema=extrema)
        share = sum(self._shares.values()) / len(self._shares) if self._all_seen and self._shares else 0.0
        return Outcome(Verdict.UNKNOWN, "", self._why_undecided(timed_out, share), (), closest, share, timed_out, extrema)

    def _why_undecided(self, timed_out: bool, share: float) -> str:
        parts = ["time ran out"] if timed_out else []
        parts.append("the search found no counterexample" if self.options.search else "the search was off")
        if not self.options.proof:
            parts.append("the provers were off")
        elif self._reason:
            parts.append(f"there is no proof, as {self._reason}")
        if self.options.proof and (share or not self._reason):
            parts.append(f"{min(share, 0.999):.1%} of the region was proved")
        return "; ".join(parts)
