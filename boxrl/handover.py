"""Handing what boxrl left undecided to another verifier."""

import tempfile
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.interop.polytopes import Piece, pieces, require_bounded
from boxrl.interop.verifiers import Answer, Verifier
from boxrl.problem import Problem
from boxrl.request import Request
from boxrl.result import Verdict
from boxrl.schedule import Outcome, decide
from boxrl.spec.formula import Bounds, all_of
from boxrl.witness import judge

# Solvers answer on the very edge of the bad set, and print few digits. So a witness that the gate refuses
# may be moved by this share of the box, for this long.
REPAIR_REACH = 1e-3
REPAIR_SECONDS = 0.5
MOST_FAILURES = 3
OWN_SHARE = 0.1
CLEANUP_SECONDS = 0.3  # a verifier is stopped this early, so that the answer can still name it


class OwnTurn(Deadline):
    """A share of the time, by default boxrl's own. It ends early if the whole is cancelled."""

    def __init__(self, whole: Deadline, seconds: float | None = None) -> None:
        super().__init__(OWN_SHARE * whole.remaining if seconds is None else seconds)
        self._whole = whole

    @property
    def expired(self) -> bool:
        return super().expired or self._whole.expired


def hand_over(problem: Problem, own: Outcome, verifier: Verifier, request: Request) -> Outcome:
    """The result may rest on the verifier, so it must not be cached."""
    if own.verdict != Verdict.UNKNOWN:
        return own
    causes: list[str] = []
    timed_out = False
    try:
        with tempfile.TemporaryDirectory(prefix="boxrl-", ignore_cleanup_errors=True) as folder:
            if found := _ask_each(problem, own, verifier, request, folder, causes):
                return found._replace(method=verifier.name)
    except OutOfTime:
        causes.append("ran out of time")
        timed_out = True
    except Unsupported as error:
        causes.append(f"cannot be asked: {error}")
    if not causes:
        reason = (
            f"{verifier.name} answered unsat on the simplified problem; "
            "that rests on its arithmetic, and is no proof of boxrl's"
        )
        return Outcome(Verdict.HOLDS, verifier.name, reason, proved_share=1.0)
    reason = f"{verifier.name} {', and '.join(dict.fromkeys(causes))}; in boxrl's own turn, {own.reason}"
    return own._replace(reason=reason, timed_out=timed_out)


def _ask_each(
    problem: Problem, own: Outcome, verifier: Verifier, request: Request, folder: str, causes: list[str]
) -> Outcome | None:
    """Ask about one box at a time, until there is a witness. `causes` gets all that is not `unsat`."""
    turn = OwnTurn(request.deadline, request.deadline.remaining - CLEANUP_SECONDS)
    turn.check()
    from boxrl.interop.asking import Asker

    asker = Asker(problem, verifier, folder, turn)
    # Real arithmetic splits a property differently, so its marks do not fit these cases.
    proved = own.proved if request.options.arithmetic == "float" else None
    for piece in pieces(problem, request.deadline, proved):
        require_bounded(problem, piece)
        if request.progress:
            request.progress(f"asking {verifier.name}")
        answer = asker.ask(piece)
        point = answer.witness(problem.model.input_count) if answer.word == "sat" else None
        if point is not None and (found := _through_gate(problem, piece, point, request)):
            return found
        if answer.word == "timeout":
            raise OutOfTime
        if answer.word != "unsat":
            causes.append(_cause(answer, point))
            if len(causes) == MOST_FAILURES:
                break
    return None


def _cause(answer: Answer, point: Array | None) -> str:
    if answer.word == "sat":
        fault = "no witness that can be read" if point is None else "a false witness, which the model refutes"
        return f"answered sat with {fault}"
    return "answered unknown" if answer.word == "unknown" else f"failed ({answer.text})"


def _through_gate(problem: Problem, piece: Piece, point: Array, request: Request) -> Outcome | None:
    reach = REPAIR_REACH * piece.upper - REPAIR_REACH * piece.lower + 1e-6 * np.maximum(np.abs(point), 1)
    inside = np.clip(point, *piece.inner)
    if request.options.arithmetic == "float":
        for candidate in (point, inside) if (np.abs(inside - point) <= reach).all() else (point,):
            if witness := judge(problem, candidate):
                return Outcome(Verdict.VIOLATED, witnesses=(witness,))
    ends = np.concatenate([point - reach, point + reach])
    positions, everywhere = np.tile(np.arange(len(point)), 2), np.ones(len(ends), bool)
    is_upper = np.arange(len(ends)) >= len(point)
    near = Bounds(
        positions, is_upper, ~everywhere, ends, lambda: list(map(Fraction, ends.tolist())), everywhere
    )
    narrowed = problem.prop._replace(formula=all_of([problem.prop.formula, near]))
    outcome = decide(
        Problem(problem.model, narrowed, problem.stated),
        request.options._replace(search=True, proof=False, count=1),
        OwnTurn(request.deadline, REPAIR_SECONDS),
        inside[None],
    )
    return outcome if outcome.verdict == Verdict.VIOLATED else None
