"""Each output's range over a property's input region: search from inside and proof from outside, in turns.

As in the search, an *aim* is one end of one output, signed so that it is a least value.
"""

import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, OutOfTime
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.prove.ranges import Certifier
from boxrl.prove.workers import Workers
from boxrl.search.extrema import Records
from boxrl.search.ranges import RangeSearch
from boxrl.spec.formula import TRUE, And, Bounds, Comparison, Formula, all_of, any_of
from boxrl.spec.walk import each, walk
from boxrl.witness import judge

MOST_KEPT_NUMBERS = 2**28  # in the inputs that attain the ends
# Work is in estimated microseconds. The search has this much to itself, and then a share of the proofs'.
OPENING_WORK = 30_000
SEARCH_SHARE = 0.15
THREADED_WORK = 100_000


class Ranges(NamedTuple):
    """The least and the greatest value of each output. They are not finite where there are none."""

    attained: Array  # (outputs, 2), replayed
    attained_at: Array  # (outputs, 2, inputs)
    certified: Array  # (outputs, 2), rounding included
    reason: str  # why the work ended


def output_ranges(
    problem: Problem,
    options: Options,
    deadline: Deadline,
    tolerance: float = 0.01,
    starts: Array | None = None,
    watch: Callable[[Callable[[], Ranges]], None] | None = None,
) -> Ranges:
    """Work until the deadline, or until each certified range is within `tolerance` of the attained width.

    `watch` is handed a function that gives the ranges so far, and that any thread may call.
    """
    model = problem.model
    if 2 * model.output_count * model.input_count > MOST_KEPT_NUMBERS:
        raise BoxRLError(
            f"{model.source}: an input for each end of {model.output_count:,} outputs would pass "
            f"the limit of {MOST_KEPT_NUMBERS:,} numbers"
        )
    region = Problem(model, problem.prop._replace(formula=walk(problem.prop.formula, _without_outputs)))
    run = _Run(region, options, deadline, tolerance)
    if watch:
        watch(run.so_far)
    try:
        with np.errstate(all="ignore"):
            reason = run.work_through(starts)
    except OutOfTime:
        return run.so_far()
    finally:
        run.workers.close()
    return run.so_far()._replace(reason=reason)


def _without_outputs(formula: Formula) -> Generator[Formula, Any, Formula]:
    if isinstance(formula, Bounds):
        return formula
    if isinstance(formula, Comparison):
        return TRUE if any(v.is_output for term in formula.polynomial for v in term) else formula
    parts = yield from each(formula.parts)
    return all_of(parts) if isinstance(formula, And) else any_of(parts)


class _Run:
    def __init__(self, region: Problem, options: Options, deadline: Deadline, tolerance: float) -> None:
        self._region, self._options, self._deadline, self._tolerance = region, options, deadline, tolerance
        self.workers = Workers(options.jobs)
        self._records = Records.empty(region.model.output_count, np.zeros(region.model.input_count))
        self._lock = threading.Lock()
        self._replayed = self._records.values.copy()  # as the searches saw them
        self._searches: list[RangeSearch] = []
        self._certifiers: list[Certifier] = []
        self._search_work = self._proof_work = 0.0

    def so_far(self) -> Ranges:
        with self._lock:
            attained, points = self._records.values.copy(), list(self._records.points)
        bounds = np.min([c.bounds for c in self._certifiers] or [np.full_like(attained, -np.inf)], axis=0)
        attained, bounds = (values.reshape(2, -1).T * [1, -1] for values in (attained, bounds))
        attained_at = np.array(points).reshape(2, len(attained), -1).swapaxes(0, 1)
        return Ranges(
            attained, attained_at, bounds, "; ".join(filter(None, ["time ran out", self._obstacle]))
        )

    @property
    def _obstacle(self) -> str:
        if not self._options.proof:
            return "the provers were off"
        return next((certifier.reason for certifier in self._certifiers if certifier.reason), "")

    def work_through(self, starts: Array | None) -> str:
        model, deadline = self._region.model, self._deadline
        chunks = list(self._region.cases(deadline))
        if not chunks:
            return "no input lies in the region"
        rng = np.random.default_rng(self._options.seed)
        self._searches = [RangeSearch(model, c.inner_lower, c.inner_upper, rng, deadline, c) for c in chunks]
        if starts is not None:
            for search in self._searches:
                search.suggest(starts)
        if self._options.proof:
            self._certifiers = [
                Certifier(model, cases, self._records.values, self._tolerance, deadline, self.workers)
                for cases in chunks
            ]
        searching = self._search_steps()
        while self._search_work < OPENING_WORK and next(searching, False):
            pass
        while running := [
            pair for pair in zip(self._certifiers, self._searches, strict=False) if pair[0].has_work
        ]:
            for certifier, search in running:
                deadline.check()
                step = certifier.step()
                self._proof_work += step.work + 1
                if step.candidates is not None:
                    search.suggest(step.candidates)
                    self._replay(search)
                while self._search_work < OPENING_WORK + SEARCH_SHARE * self._proof_work and next(
                    searching, False
                ):
                    pass
        if not self._obstacle:
            return "the certified ranges are within the tolerance"
        for _ in searching:
            pass
        return f"the search has settled, and {self._obstacle}"

    def _search_steps(self) -> Iterator[bool]:
        while unsettled := [search for search in self._searches if not search.settled]:
            for search in unsettled:
                self._deadline.check()
                threads = self._options.jobs if self._search_work > THREADED_WORK else 1
                self._search_work += search.step(threads).work
                self._replay(search)
                yield True

    def _replay(self, search: RangeSearch) -> None:
        """Take a search's new records through the gate, so that they are the unmodified model's own."""
        if (extrema := search.extrema) is None:
            return
        values, points = np.concatenate([extrema.lower, -extrema.upper]), extrema.lower_at + extrema.upper_at
        improved = np.flatnonzero(values < self._replayed)
        self._replayed[improved] = values[improved]
        for point in {id(points[aim]): points[aim] for aim in improved.tolist()}.values():
            if witness := judge(self._region, point):
                with self._lock:
                    self._records.note(witness.x[None], witness.y[None])
            self._deadline.check()
