"""Where local searches begin."""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.search.designs import GOLDEN, faces
from boxrl.search.trials import Trials

LEAD_WORK = 1500.0
MIXED = 0.3  # the share of new points that keep a part of their goal's best point


class Walkers(NamedTuple):
    goals: Array
    points: Array
    reach: Array  # how far from each point to look at first, as a share of the box


class Starts:
    """One method's supply of starts: a prover's leads, best points that it has not seen, then new points."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._seen = np.full(len(trials.open), np.inf)
        self._draws = 0
        self.leads: Walkers | None = None

    def draw(self, count: int) -> Walkers:
        trials, region = self._trials, self._trials.region
        # The first draw takes the leader, which matters when a model allows only one walker.
        goals = trials.choose(count, self._draws * GOLDEN % 1)
        self._draws += 1
        boxes = goals // trials.case_count
        points, reach = region.place(boxes, faces(count, region.size, trials.rng)), np.ones(count)
        mixed = np.flatnonzero((trials.rng.random(count) < MIXED) & (trials.scores[goals] > 0))
        kept = trials.rng.random((len(mixed), region.size), np.float32) < trials.rng.random((len(mixed), 1))
        points[mixed] = np.where(kept, trials.best_points(goals[mixed]), points[mixed])
        warm = self._is_new(goals) & (np.diff(goals, prepend=-1) != 0)
        points[warm] = trials.best_points(goals[warm])
        reach[warm & np.isfinite(self._seen[goals])] = 0.2
        scores = trials.scores[goals]
        self._seen[goals] = np.minimum(scores, np.finfo(float).max)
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
        seen, scores = self._seen[goals], self._trials.scores[goals]
        self._seen[goals] = np.minimum(seen, scores)

    def _is_new(self, goals: Array) -> Array:
        # After a hit, only new points can give different counterexamples.
        scores = self._trials.scores[goals]
        return np.asarray((scores < 0.98 * self._seen[goals]) & (scores > 0))


def sample_leads(trials: Trials, boxes: Array, lower: Array, upper: Array, points: Array) -> Walkers:
    """Sample the parts of boxes that a prover cannot close, and give each one's best point, in order."""
    region = trials.region
    batch = trials.affordable(LEAD_WORK)
    count = min(len(boxes), batch)
    boxes, each = boxes[:count], batch // count
    lower, upper = (region.clip(boxes, region.restrict(side[:count])) for side in (lower, upper))
    unit = faces(count * each, region.size, trials.rng).reshape(count, each, -1)
    cloud = lower[:, None] * (1 - unit) + upper[:, None] * unit
    cloud[:, 0] = region.restrict(points[:count])
    owners = np.repeat(boxes, each)
    cloud = region.snap(owners, cloud.reshape(count * each, -1))
    scores = trials.objective.margins(trials.evaluate(owners, cloud)).T
    scores = np.where(trials.open.reshape(-1, trials.case_count)[owners], scores, np.inf).reshape(count, -1)
    rows, cases = np.divmod(scores.argmin(axis=1), trials.case_count)
    best = cloud[rows + each * np.arange(count)]
    reach = np.nan_to_num((upper - lower) / region.span(boxes, best)).mean(axis=1).clip(1e-6, 1)
    order = scores.min(axis=1).argsort(kind="stable")
    return Walkers((boxes * trials.case_count + cases)[order], best[order], reach[order])
