"""The search for a counterexample: several methods that take turns."""

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import Model
from boxrl.options import Sampler
from boxrl.search.designs import faces
from boxrl.search.resampling import Resampling
from boxrl.search.sampling import Sampling
from boxrl.search.trials import Trials
from boxrl.spec.cases import Cases
from boxrl.step import Step


class Search:
    def __init__(
        self,
        model: Model,
        cases: Cases,
        rng: np.random.Generator,
        deadline: Deadline,
        sampler: Sampler = "mdu",
        starts: Array | None = None,
    ) -> None:
        self._trials = Trials(model, cases, rng, deadline)
        self._sampling = Sampling(self._trials, sampler)
        self._resampling: Resampling | None = None
        self._steps = 0
        self._suggested = [] if starts is None else [self._trials.region.locate(starts)]
        self.promise = 0.5

    def step(self, threads: int = 1) -> Step:
        trials, region = self._trials, self._trials.region
        trials.threads, before, name = threads, trials.work, "sampling"
        self._steps += 1
        with np.errstate(all="ignore"):
            if not trials.open.any():
                return Step(name, 1.0)
            if self._steps == 1:
                boxes = trials.choose(max(min(64, 1000 // region.inputs), 1)) // trials.case_count
                unit = faces(len(boxes), region.size, trials.rng)
                unit[0] = 0.5
                points = region.place(boxes, unit)
                x = region.expand(boxes, points)
                trials.record(boxes, points, x, np.array([trials.model.replay(point) for point in x]))
                trials.work += 1000
            elif self._steps == 2:
                goals = trials.leaders(4)
                self._sampling.survey(goals // trials.case_count, trials.best_points(goals))
            elif self._suggested:
                trials.evaluate(*self._suggested.pop())
            elif self._steps % 3 == 1:
                self._sampling.step()
            else:
                self._resampling = self._resampling or Resampling(trials)
                self._resampling.step()
                name = "resampling"
            return Step(name, trials.work - before, trials.take_candidates())

    def suggest(self, boxes: Array, lower: Array, upper: Array, points: Array) -> None:
        region = self._trials.region
        if len(boxes):
            self._suggested = [(boxes, region.snap(boxes, region.restrict(points)))]

    def restrict(self, open: Array) -> None:
        self._trials.open &= open.ravel()

    @property
    def closest(self) -> tuple[Array, float] | None:
        return self._trials.closest

    @property
    def margins(self) -> Array:
        return self._trials.margins.reshape(-1, self._trials.case_count)

    @property
    def exhausted(self) -> bool:
        return not self._trials.open.any() or (self._steps > 0 and not self._trials.region.size)
