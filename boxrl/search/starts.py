"""Where local searches begin."""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.search.designs import faces
from boxrl.search.trials import Trials


class Walkers(NamedTuple):
    goals: Array
    points: Array
    reach: Array  # how far from each point to look at first, as a share of the box


class Starts:
    """One method's supply of starts: a prover's leads, best points that it has not seen, then new points."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._seen = np.full(len(trials.open), np.inf)
        self.leads: Walkers | None = None

    def draw(self, count: int) -> Walkers:
        trials, region = self._trials, self._trials.region
        goals = trials.choose(count)
        boxes = goals // trials.case_count
        points, reach = region.place(boxes, faces(count, region.size, trials.rng)), np.ones(count)
        # Some keep part of their goal's best point.
        mixed = np.flatnonzero((trials.rng.random(count) < 0.3) & (trials.scores[goals] > 0))
        kept = trials.rng.random((len(mixed), region.size), np.float32) < trials.rng.random((len(mixed), 1))
        points[mixed] = np.where(kept, trials.best_points(goals[mixed]), points[mixed])
        warm = self._is_new(goals) & (np.diff(goals, prepend=-1) != 0)
        points[warm] = trials.best_points(goals[warm])
        reach[warm & np.isfinite(self._seen[goals])] = 0.2
        self._seen[goals] = np.minimum(trials.scores[goals], np.finfo(float).max)
        if self.leads:
            taken = min(len(self.leads.goals), (count + 1) // 2)
            for mine, theirs in zip((goals, points, reach), self.leads, strict=True):
                mine[count - taken :] = theirs[:taken]
            self.leads = None
        return Walkers(goals, points, reach)

    def unseen_leader(self, among: int) -> int | None:
        """The best of the first few goals whose best point is new to this method. It is then seen."""
        goals = self._trials.leaders(among)
        goals = goals[self._is_new(goals)]
        return int(goals[0]) if len(goals) else None

    def mark_seen(self, goals: Array | int) -> None:
        """A method calls this after its own work on some goals, so as not to polish its own results again."""
        self._seen[goals] = np.minimum(self._seen[goals], self._trials.scores[goals])

    def _is_new(self, goals: Array) -> Array:
        # After a hit, only new points can give different counterexamples.
        scores = self._trials.scores[goals]
        return (scores < 0.98 * self._seen[goals]) & (scores > 0)  # type: ignore[no-any-return]
