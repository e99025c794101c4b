"""The search for a counterexample: an opening, and then methods that take turns."""

from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.options import Sampler
from boxrl.search.runners import fastest_runner
from boxrl.search.sampling import FEW_INPUTS, Sampling
from boxrl.search.sweeping import Sweeper
from boxrl.search.trials import Trials
from boxrl.spec.cases import Cases
from boxrl.step import Step

if TYPE_CHECKING:
    from boxrl.search.outlook import Outlook
    from boxrl.search.turns import Turns

# Microseconds. Reading the graph costs about 50,000, so some replays are worth trying first.
OPENING_WORK = 1000.0
OPENING_READINGS = 10
SWEEP_WORK = 3000.0
LONGEST_OPENING = 12_000.0  # while each batch closes a good part of the gap
SURVEY_WORK = 1500.0
FOLLOWING_WORK = 8000.0  # between two uses of a prover's suggestions, which must not starve the methods
HEAVY_WORK = 10_000.0  # for one point, past which random samples are not worth a gradient's time
THREADED_COST = 200.0  # for one point, below which waking threads costs more than they give
KEPT_LEADERS = 4


class Search:
    """Step 1 only replays the saved model. Step 2 samples in one batch. Later steps go to the methods."""

    def __init__(
        self,
        model: Model,
        cases: Cases,
        rng: np.random.Generator,
        deadline: Deadline,
        sampler: Sampler = "mdu",
        starts: Array | None = None,
    ) -> None:
        with np.errstate(all="ignore"):
            self._trials = Trials(model, cases, rng, deadline)
        self._sampling = Sampling(self._trials, sampler)
        self._starts = starts
        self._suggested: tuple[Array, Array, Array, Array] | None = None
        self._turns: Turns | None = None
        self._outlook: Outlook | None = None
        self._steps, self._next_following = 0, 0.0

    def step(self, threads: int = 1) -> Step:
        """One slice of work. It may raise OutOfTime."""
        trials = self._trials
        if self.exhausted:
            return Step("sampling", 1.0)
        trials.threads, before = threads if trials.runner.cost > THREADED_COST else 1, trials.work
        self._steps += 1
        with np.errstate(all="ignore"):
            if self._steps == 1:
                name = self._open()
            elif self._steps == 2:
                name = self._survey()
            else:
                name = self._take_turn()
            return Step(name, trials.work - before, trials.candidates.take())

    def suggest(self, boxes: Array, lower: Array, upper: Array, points: Array) -> None:
        """Parts of boxes that a prover cannot close, the worst first, each with its worst whole input."""
        if len(boxes):
            self._suggested = boxes, lower, upper, points

    def restrict(self, open: Array) -> None:
        """(B, C): which cases have not been proved."""
        self._trials.open &= open.ravel()

    @property
    def closest(self) -> tuple[Array, float] | None:
        """The whole input with the least margin so far, and that margin."""
        return self._trials.closest

    @property
    def extrema(self) -> Array | None:
        """A few whole inputs that would make good `starts` for another property on the same boxes."""
        trials = self._trials
        if trials.closest is None:
            return None
        with np.errstate(all="ignore"):
            best = trials.best_inputs(KEPT_LEADERS)
        return np.vstack([trials.closest[0], best, self._sampling.extrema])

    @property
    def margins(self) -> Array:
        """(B, C): the least margin so far of each case. At most 0 is a hit."""
        return self._trials.margins.reshape(-1, self._trials.case_count)

    @property
    def promise(self) -> float:
        """From 0 to 1, how likely more search is to pay."""
        if self.exhausted:
            return 0.0
        return self._outlook.promise if self._outlook else 0.5

    @property
    def exhausted(self) -> bool:
        trials = self._trials
        is_one_point = not trials.region.size and np.count_nonzero(trials.region.usable) == 1
        return (
            (is_one_point and self._steps > 0)
            or not trials.open.any()
            or bool(self._turns and not self._turns.methods)
        )

    def _open(self) -> str:
        trials, waiting = self._trials, self._trials.candidates
        # A large file is slow to turn into a graph, and with few inputs each sample has a fair chance.
        work = max(
            OPENING_WORK, OPENING_READINGS * trials.runner.reading * (trials.region.size <= FEW_INPUTS)
        )
        count = trials.affordable(work)
        self._sampling.centres((count + 1) // 2)
        if not waiting.waiting:
            self._try_starts(OPENING_WORK)
        if waiting.waiting or not trials.region.size or trials.point_work > work:
            return "sampling"
        self._sampling.survey(count)
        if waiting.waiting or trials.point_work > SWEEP_WORK / 24:
            return "sampling"
        goal = trials.leaders(1)
        limit, gap = trials.work + SWEEP_WORK, trials.scores.min()
        for _ in Sweeper(trials, int(goal[0]), trials.best_points(goal)[0]).run():
            if trials.scores.min() < 0.7 * gap:
                limit, gap = min(trials.work + SWEEP_WORK, LONGEST_OPENING), trials.scores.min()
            if waiting.waiting or trials.work > limit:
                break
        return "sweeping"

    def _try_starts(self, work: float) -> None:
        if self._starts is not None and len(self._starts):
            count = min(max(self._trials.affordable(work), 2), self._trials.capacity)
            self._trials.evaluate(*self._trials.region.locate(self._starts[:count]))
            self._starts = self._starts[count:]

    def _survey(self) -> str:
        trials = self._trials
        trials.runner = fastest_runner(
            trials.runner.model, trials.objective.only_compares, trials.best_inputs(1)
        )
        if trials.point_work > HEAVY_WORK and trials.region.size and not trials.runner.finish:
            self._sampling.typical = trials.scores.reshape(-1, trials.case_count).min(axis=0)
            return self._take_turn()
        self._try_starts(SURVEY_WORK)
        self._sampling.survey(max(trials.affordable(SURVEY_WORK), 2))
        return "sampling"

    def _take_turn(self) -> str:
        # The opening alone settles most problems, so it does not pay for these imports.
        from boxrl.search.methods import choose_methods
        from boxrl.search.outlook import Outlook
        from boxrl.search.starts import sample_leads
        from boxrl.search.turns import Turns

        trials = self._trials
        if self._turns is None or self._outlook is None:
            self._outlook = Outlook(trials, self._sampling.typical)
            self._turns = Turns(trials, choose_methods(trials, self._sampling))
        self._try_starts(SURVEY_WORK)
        if self._suggested and trials.region.size and trials.work >= self._next_following:
            leads, self._suggested = sample_leads(trials, *self._suggested), None
            self._next_following = trials.work + max(FOLLOWING_WORK, 10 * trials.point_work)
            for method in self._turns.methods:
                if method.follower:
                    method.follower.leads = leads
        name = "sampling" if trials.candidates.waiting else self._turns.take()
        self._outlook.update()
        return name
