"""The main job: from a network and a property, past the cache and through the schedule, to a result."""

from collections.abc import Callable

from boxrl.arrays import Array
from boxrl.binding.models import ModelSources
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.patience import wait_for
from boxrl.problem import Problem
from boxrl.processes import OVERDUE
from boxrl.request import Request
from boxrl.result import Result, Verdict
from boxrl.schedule import Outcome, decide
from boxrl.sources import (
    PropertySource,
    PropertyText,
    explanation,
    named_point,
    open_property,
    pose,
)
from boxrl.witness import representable


def check(
    network: ModelSources,
    prop: PropertySource,
    request: Request,
    *,
    explain: bool = True,
    worth_storing: float = 0.0,
    posed: Callable[[Problem], None] | None = None,
) -> Result:
    """Answer the question. To be cached, an answer must both take and leave `worth_storing` seconds."""
    try:
        text = open_property(prop)
        problem = pose(network, text, request.deadline)
        if posed:
            posed(problem)
        result = _answer(problem, text, request, explain, worth_storing)
    except OutOfTime:
        result = Result(Verdict.UNKNOWN, reason="time ran out while reading the files", timed_out=True)
    except Unsupported as error:
        result = Result(Verdict.UNKNOWN, reason=str(error))
    return result._replace(seconds=request.seconds, seed=request.options.seed)


def check_in_time(
    network: ModelSources,
    prop: PropertySource,
    request: Request,
    posed: Callable[[Problem], None] | None = None,
) -> Result:
    """`check`, for a caller that no supervising process would stop."""

    def overdue() -> Result:
        result = Result(Verdict.UNKNOWN, reason=OVERDUE, timed_out=True)
        return result._replace(seconds=request.seconds, seed=request.options.seed)

    return wait_for(lambda: check(network, prop, request, posed=posed), request.deadline, overdue)


def _answer(
    problem: Problem, text: PropertyText, request: Request, explain: bool, worth_storing: float
) -> Result:
    if request.then is None:
        outcome, cached = _own_outcome(problem, text, request, request.deadline, worth_storing)
    else:
        from boxrl.handover import OwnTurn, hand_over
        from boxrl.interop.verifiers import Verifier

        verifier = Verifier(request.then)
        outcome, cached = _own_outcome(problem, text, request, OwnTurn(request.deadline), worth_storing)
        outcome = hand_over(problem, outcome, verifier, request)
    return result_of(problem, outcome, explain)._replace(cached=cached)


def _own_outcome(
    problem: Problem, text: PropertyText, request: Request, deadline: Deadline, worth_storing: float
) -> tuple[Outcome, bool]:
    """What boxrl itself finds, and whether that came from the cache."""
    if not request.cache:
        return decide(problem, request.options, deadline, progress=request.progress), False

    from boxrl.memory import Memory

    memory = Memory(problem, request)
    if recalled := memory.answer(text.data):
        return recalled, True
    before = request.seconds
    outcome = decide(problem, request.options, deadline, memory.extrema(), request.progress)
    if min(request.seconds - before, request.deadline.remaining) >= worth_storing:
        memory.keep(text.data, outcome)
    return outcome, False


def result_of(problem: Problem, outcome: Outcome, explain: bool) -> Result:
    model = problem.model
    found = [(witness.x, witness.y) for witness in outcome.witnesses]
    if bool(found or outcome.exact_witnesses) != (outcome.verdict == Verdict.VIOLATED):
        raise AssertionError(f"the verdict {outcome.verdict} came with {len(found)} witnesses")
    missed: list[tuple[Array, Array]] = []
    if explain and outcome.verdict == Verdict.UNKNOWN and outcome.closest is not None:
        x = representable(model.inputs, outcome.closest)
        missed.append((x, model.replay(x)))
    result = Result(
        outcome.verdict,
        outcome.method,
        outcome.reason,
        counterexamples=tuple(named_point(problem, x, y) for x, y in found),
        closest=named_point(problem, *missed[0]) if missed else None,
        explanation=explanation(problem, *(found + missed)[0]) if explain and found + missed else (),
        replayer=model.replayer if found else None,
        proved_share=float(outcome.proved_share),
        timed_out=outcome.timed_out,
        declared=problem.stated.prop.networks,
    )
    if outcome.exact_witnesses:
        from boxrl.real_answers import with_exact_witnesses

        return with_exact_witnesses(result, model, outcome.exact_witnesses)
    return result
