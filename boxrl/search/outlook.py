"""How likely more search is to pay, from how far it has come and from the boundary check."""

import numpy as np

from boxrl.arrays import Array
from boxrl.search import boundary
from boxrl.search.trials import Trials

CHECKED_GOALS = 8
CHECK_WORK = 3000.0  # of z3, on one case
FIRST_CHECK = 6 * boundary.IMPORT_WORK
MOST_CHECKED_NUMBERS = 5000  # terms and bounds in a case that z3 is to read
CHECK_EFFORT = 50_000
LEAST_PROMISE = 0.02
TELLING_RUNS = 200
TRUSTED_HITS = 200
NEAR = 0.05  # of the way from a typical sample to a hit


class Outlook:
    def __init__(self, trials: Trials, typical: Array) -> None:
        self._trials, self._typical = trials, typical
        self._history = [(trials.work, trials.scores.copy())]  # one entry for each doubling of work
        size = len(trials.objective.cases.terms) + trials.objective.names_inputs * trials.region.inputs
        self._next_check = FIRST_CHECK if size <= MOST_CHECKED_NUMBERS else np.inf
        self.promise = 0.5

    def update(self) -> None:
        trials = self._trials
        if trials.work >= 2 * self._history[-1][0]:
            self._history = [*self._history[-2:], (trials.work, trials.scores.copy())]
        if trials.work >= self._next_check and not trials.candidates.waiting:
            self._next_check = 4 * trials.work
            self._check_boundaries()
        goals = trials.leaders(CHECKED_GOALS)
        gap = np.maximum(trials.scores[goals], 0)
        covered = np.maximum(self._typical[goals % trials.case_count] - gap, 0)
        lately = self._history[0][1][goals] - gap
        # A search that has seen no slope has learned nothing, for or against.
        nearness = np.where(covered > 0, NEAR / (NEAR + gap / covered), 0.3)
        pace = np.nan_to_num(lately / (lately + gap), nan=0.3)
        hope = np.maximum(0.6 * nearness, pace) * np.where(trials.out_of_range[goals], 0.5, 1)
        # A few runs of a large model are no evidence against.
        least = max(0.6 / (1 + trials.runs / TELLING_RUNS), LEAST_PROMISE)
        self.promise = float(np.clip(np.nan_to_num(hope).max(initial=0), least, 1))
        if not gap.all():  # There are hits, but the gate may be refusing them all.
            self.promise = max(1 - trials.candidates.offered / TRUSTED_HITS, 0.3)

    def _check_boundaries(self) -> None:
        trials = self._trials
        for goal in trials.leaders(CHECKED_GOALS).tolist():
            case = trials.objective.cases.exact(*divmod(goal, trials.case_count))
            lower, upper = trials.output_range
            answer = boundary.boundary_check(case, lower, upper, trials.deadline, CHECK_EFFORT)
            trials.out_of_range[goal] = answer == "unsat"
            trials.work += CHECK_WORK
