"""Search and proof in turns, until one of them settles the question or time ends."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.contest import Contest
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.prove.workers import Workers
from boxrl.result import Verdict
from boxrl.step import Step
from boxrl.witness import Witness, judge

if TYPE_CHECKING:
    from boxrl.prove.exact.gate import ExactGate, ExactWitness

# Chunks of cases take turns that start with this much work and grow. Only so many keep their state.
FIRST_TURN = 100_000
KEPT_CHUNKS = 16
CANDIDATES_PER_STEP = 4
# With a count, this many times more are gathered, to choose those far apart.
SURPLUS = 4

FLOATS_ALONE = "the model as it runs in floats does break the property, as --arithmetic float shows"
REALS_ALONE = (
    "the property is violated over the reals, as --arithmetic real shows, but not at the nearest floats"
)
REAL_PROOF_ALONE = (
    "the property holds over the reals, as --arithmetic real proves, but the model's rounding might break it"
)


class Outcome(NamedTuple):
    verdict: Verdict
    method: str = ""
    reason: str = ""
    witnesses: tuple[Witness, ...] = ()
    closest: Array | None = None
    proved_share: float = 0.0
    timed_out: bool = False
    extrema: Array | None = None
    exact_witnesses: tuple[ExactWitness, ...] = ()  # in real arithmetic, in place of `witnesses`
    proved: dict[int, Array] | None = None  # when undecided: the proved (box, case) pairs of each chunk


def decide(
    problem: Problem,
    options: Options,
    deadline: Deadline,
    starts: Array | None = None,
    progress: Callable[[str], None] | None = None,
) -> Outcome:
    if options.arithmetic == "real":
        problem = Problem(problem.model, problem.prop._replace(semantics="exact"), problem.stated)
    run = _Run(problem, options, deadline, starts, progress)
    try:
        run.work_through()
    except OutOfTime:
        return run.outcome(timed_out=True)
    finally:
        run.workers.close()
    return run.outcome(timed_out=False)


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
        self.witnesses: dict[Hashable, Witness | ExactWitness] = {}
        self._is_real = options.arithmetic == "real"
        self._other_is_violated = False  # whether there is a witness in the arithmetic that was not asked for
        self._real_proofs: set[int] = set()
        self._method = ""
        self._work = self._work_at_count = 0.0
        self._contests: dict[int, Contest] = {}
        self._ended: set[int] = set()
        self._shares: dict[int, float] = {}
        self._proved: dict[int, Array] = {}
        self._all_proved = self._all_seen = False
        self._reason = ""
        self._extrema: Array | None = None
        self._closest: tuple[Array, float] | None = None

    def work_through(self) -> None:
        turn, proved = float(FIRST_TURN), 0
        while not self._all_seen or len(self._ended) < len(self._shares):
            is_kept = self._all_seen and len(self._ended) + len(self._contests) == len(self._shares)
            chunks = (
                dict.fromkeys(self._contests).items()
                if is_kept
                else enumerate(self.problem.cases(self.deadline))
            )
            for number, cases in chunks:
                if number in self._ended:
                    continue
                if number not in self._contests:
                    assert cases is not None
                    self._contests[number] = Contest(
                        self.problem, cases, self.options, self.deadline, self.workers, self.rng, self.starts
                    )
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

    def _take_turn(self, number: int, contest: Contest, work: float) -> None:
        end = self._work + work
        self._shares.setdefault(number, 0.0)
        try:
            while self._work < end and not contest.is_over and not self._has_enough():
                self.deadline.check()
                self._judge(contest.step())
                contest.has_witness = bool(self.witnesses)
                if self._progress:
                    self._progress(
                        f"{contest.prover.proved_share:.1%} proved" if contest.prover else "searching"
                    )
        finally:
            if contest.holds_over_reals:
                self._real_proofs.add(number)
            if contest.prover:
                self._proved[number] = ~contest.prover.open | self._proved.get(number, False)
                self._shares[number] = max(self._shares[number], contest.prover.proved_share)
                self._reason = contest.reason or self._reason
                if contest.is_proved and not self.witnesses:
                    self._method = contest.method
            if contest.search and number == 0:
                self._extrema = contest.search.extrema
            closest = contest.search.closest if contest.search else None
            if closest and (self._closest is None or closest[1] < self._closest[1]):
                self._closest = closest

    @cached_property
    def _exact_gate(self) -> ExactGate:
        from boxrl.prove.exact.gate import ExactGate

        return ExactGate(self.problem, self.deadline)

    def _judge(self, step: Step) -> None:
        self._work += step.work + 1
        if step.exact and self._is_real:
            self._keep(tuple(step.exact.x), step.exact, step.method)
            return
        self._other_is_violated |= step.exact is not None
        if step.candidates is None:
            return
        for point in step.candidates[: CANDIDATES_PER_STEP * self.options.count]:
            witness = judge(self.problem, point)
            if witness and not self._is_real:
                self._keep((witness.x + 0.0).tobytes(), witness, step.method)
            elif witness:
                self._other_is_violated = True
                if exact := self._exact_gate.judge_floats(witness.x):
                    self._keep(tuple(exact.x), exact, step.method)
            if self._has_enough():
                return
            self.deadline.check()

    def _keep(self, key: Hashable, witness: Witness | ExactWitness, method: str) -> None:
        self._method = self._method if self.witnesses else method
        self.witnesses.setdefault(key, witness)
        if len(self.witnesses) <= self.options.count:
            self._work_at_count = self._work

    def _has_enough(self) -> bool:
        count, found = self.options.count, len(self.witnesses)
        if count == 1 or found < count:
            return found >= count
        return found >= SURPLUS * count or self._work > 2 * self._work_at_count

    def outcome(self, *, timed_out: bool) -> Outcome:
        if self.witnesses:
            return self._violation()
        closest = self._closest[0] if self._closest else None
        extrema = self._extrema
        if self._all_proved:
            method = self._method or "the property's own constraints, which no input meets"
            remark = FLOATS_ALONE if self._other_is_violated else ""
            return Outcome(Verdict.HOLDS, method, remark, proved_share=1.0, extrema=extrema)
        share = sum(self._shares.values()) / len(self._shares) if self._all_seen and self._shares else 0.0
        return Outcome(
            Verdict.UNKNOWN, "", self._why_undecided(timed_out, share), (), closest, share, timed_out, extrema
        )._replace(proved=self._proved)

    def _violation(self) -> Outcome:
        found = list(self.witnesses.values())
        points = np.array(
            [witness.x if isinstance(witness, Witness) else witness.nearest for witness in found]
        )
        if len(found) > 1:
            from boxrl.search.spread import far_apart

            chosen = far_apart(points, self.options.count)
            found, points = [found[i] for i in chosen], points[chosen]
        return Outcome(
            Verdict.VIOLATED,
            self._method,
            witnesses=tuple(witness for witness in found if isinstance(witness, Witness)),
            extrema=points if self._extrema is None else np.concatenate([points, self._extrema]),
            exact_witnesses=tuple(witness for witness in found if not isinstance(witness, Witness)),
        )

    def _why_undecided(self, timed_out: bool, share: float) -> str:
        parts = ["time ran out"] if timed_out else []
        parts.append("the search found no counterexample" if self.options.search else "the search was off")
        if self._is_real and self._other_is_violated:
            obstacle = self._exact_gate.obstacle
            parts[-1] = FLOATS_ALONE + (f", but {obstacle}" if obstacle else "")
        elif self._other_is_violated:
            return "; ".join([*parts, REALS_ALONE])
        elif self._all_seen and self._real_proofs == self._shares.keys():
            return "; ".join([*parts, REAL_PROOF_ALONE])
        if not self.options.proof:
            parts.append("the provers were off")
        elif self._reason:
            parts.append(f"there is no proof, as {self._reason}")
        if self.options.proof and (share or not self._reason):
            parts.append(f"{min(share, 0.999):.1%} of the region was proved")
        return "; ".join(parts)
