"""Algorithm 1 of BoxRL-NNV, step for step. It judges from sampled extrema, so it never says `holds`."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.binding.models import ModelSources
from boxrl.cache import Store, digest
from boxrl.errors import OutOfTime, Unsupported
from boxrl.patience import wait_for
from boxrl.problem import Problem
from boxrl.request import Request, whole_number
from boxrl.result import Estimate, Verdict
from boxrl.search.boundary import boundary_check
from boxrl.search.extrema import extrema_of, refine_extrema, sample_box
from boxrl.search.objective import Objective
from boxrl.sources import (
    PropertySource,
    explanation,
    named_point,
    open_property,
    pose,
)
from boxrl.spec.cases import Cases
from boxrl.version import __version__
from boxrl.witness import Witness, judge

SAMPLES_PER_INPUT = 20
MAX_SAMPLES = 10**9
KEPT_NUMBERS = 2**24  # more samples than fit here are drawn again from the seed when they are needed


def estimate(network: ModelSources, prop: PropertySource, request: Request, samples: int | None) -> Estimate:
    if samples is not None:
        samples = whole_number("samples", samples, 1, MAX_SAMPLES)
    known = [Estimate(Verdict.UNKNOWN)]

    def work() -> Estimate:
        try:
            problem = pose(network, open_property(prop), request.deadline)
            for stage in _stages(problem, request, samples or SAMPLES_PER_INPUT * problem.model.input_count):
                known.append(stage)
                if request.progress:
                    request.progress(stage.method)
        except OutOfTime:
            return overdue()
        except Unsupported as error:
            return known[-1]._replace(reason=str(error))
        return known[-1]

    def overdue() -> Estimate:
        stage = known[-1]
        return stage._replace(reason=f"time ran out during {stage.method or 'reading'}", timed_out=True)

    answer = wait_for(work, request.deadline, overdue)
    cached = answer.cached and answer.verdict != Verdict.UNKNOWN
    return answer._replace(seconds=request.seconds, seed=request.options.seed, cached=cached)


def _stages(problem: Problem, request: Request, count: int) -> Iterator[Estimate]:
    """What is known as each step begins, and last the answer."""
    deadline = request.deadline
    known = Estimate(Verdict.UNKNOWN, "input bounds", declared=problem.stated.prop.networks)
    yield known
    lower, upper = _only_box(problem, request)
    samples = _Samples(problem, request, lower, upper, count)
    if stored := samples.stored_extrema():
        known = known._replace(samples=stored[0], sampled_extrema=stored[1], cached=True)
        refined = stored[2]
    else:
        yield known._replace(method="sampling")
        extrema = extrema_of(samples)
        sampled = np.column_stack([extrema.lower, extrema.upper])
        yield (known := known._replace(method="L-BFGS-B", samples=samples.drawn, sampled_extrema=sampled))
        extrema = refine_extrema(problem.model, lower, upper, extrema, deadline)
        deadline.check()  # extrema that were refined only in part would make `likely-holds` too easy
        refined = np.column_stack([extrema.lower, extrema.upper])
        samples.store_extrema(sampled, refined)
    yield (known := known._replace(method="boundary check", refined_extrema=refined))
    if not np.isfinite(refined).all():
        raise Unsupported("some output is not finite at any sample")
    least, greatest = refined.T
    known = known._replace(boundary_check=boundary_check(problem.prop.formula, least, greatest, deadline))
    if known.boundary_check == "unsat":
        reason = "no violation fits within the estimated output ranges; they are samples, not a proof"
        yield known._replace(verdict=Verdict.LIKELY_HOLDS, reason=reason)
        return
    yield (known := known._replace(method="sampling"))
    if witness := _violating_sample(problem, request, samples):
        yield known._replace(
            verdict=Verdict.VIOLATED,
            counterexample=named_point(problem, witness.x, witness.y),
            explanation=explanation(problem, witness.x, witness.y),
        )
    else:
        yield known._replace(
            reason="the estimated output ranges do not rule a violation out, but no sample is one"
        )


def _only_box(problem: Problem, request: Request) -> tuple[Array, Array]:
    box = None
    for cases in problem.cases(request.deadline):
        corners = np.stack([cases.inner_lower, cases.inner_upper], axis=1)
        box = corners[0] if box is None else box
        if (corners != box).any():
            raise Unsupported("the inputs lie in a disjunction of boxes, and this algorithm takes only one")
    if box is None or (box[0] > box[1]).any():
        raise Unsupported("no input meets the property's constraints, so there is nothing to sample")
    if len(unbounded := np.flatnonzero(~np.isfinite(box).all(axis=0))):
        raise Unsupported(f"X_{unbounded[0]} is unbounded, and this algorithm samples a box")
    return box[0], box[1]


class _Samples:
    """The same batches of inputs and outputs, each time that it is iterated."""

    def __init__(self, problem: Problem, request: Request, lower: Array, upper: Array, count: int) -> None:
        self._model, self._request = problem.model, request
        self._lower, self._upper, self._count = lower, upper, count
        self._kept: list[tuple[Array, Array]] = []
        self.drawn = 0

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        if self._kept:
            yield from self._kept
            return
        model, options, deadline = self._model, self._request.options, self._request.deadline
        keep = self._count * (model.input_count + model.output_count) <= KEPT_NUMBERS
        rng, kept, self.drawn = np.random.default_rng(options.seed), [], 0
        for batch in sample_box(model, self._lower, self._upper, self._count, options.sampler, rng, deadline):
            self.drawn += len(batch[0])
            kept += [batch] * keep
            yield batch
        self._kept = kept

    def stored_extrema(self) -> tuple[int, Array, Array] | None:
        """The number of samples and both extrema, if any property has asked about this box before."""
        if not self._request.cache:
            return None
        (entry,) = Store(self._request.deadline).fetch([self._key()])
        return entry and (entry["samples"], np.array(entry["sampled"]), np.array(entry["refined"]))

    def store_extrema(self, sampled: Array, refined: Array) -> None:
        if self._request.cache and np.isfinite(sampled).all():
            entry = {"samples": self.drawn, "sampled": sampled.tolist(), "refined": refined.tolist()}
            Store(self._request.deadline).save({self._key(): entry})

    def _key(self) -> str:
        options, box = self._request.options, (self._lower.tobytes(), self._upper.tobytes())
        return digest(
            "estimate", __version__, self._model.digest, *box, self._count, options.sampler, options.seed
        )


def _violating_sample(problem: Problem, request: Request, samples: _Samples) -> Witness | None:
    for x, y in samples:
        for cases in problem.cases(request.deadline):
            for row in _deepest_first(cases, x, y):
                request.deadline.check()
                if witness := judge(problem, x[row]):
                    return witness
    return None


def _deepest_first(cases: Cases, x: Array, y: Array) -> Iterator[int]:
    """The samples that seem to meet some case."""
    objective = Objective(cases)
    size = max(KEPT_NUMBERS // 8 // objective.footprint, 1)
    for box in range(len(cases.limits)):
        for start in range(0, len(x), size):
            part = slice(start, start + size)
            with np.errstate(all="ignore"):
                excess = objective.excess(np.full(len(x[part]), box), x[part], y[part])
            margins = objective.margins(excess).min(axis=0)
            yield from (start + np.argsort(margins)[: np.count_nonzero(margins <= 0)]).tolist()
