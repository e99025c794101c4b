"""Which methods suit a problem, and how they share the work."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.search import polishing, quasinewton
from boxrl.search.descent import descend
from boxrl.search.designs import faces
from boxrl.search.flipping import flip
from boxrl.search.lattice import Lattice, enumerate_lattice
from boxrl.search.outlook import Outlook
from boxrl.search.resampling import resample
from boxrl.search.sampling import Sampling
from boxrl.search.slopes import Exact, Slopes, fine_slopes
from boxrl.search.starts import Starts, Walkers
from boxrl.search.sweeping import sweep
from boxrl.search.trials import Trials

# All work is in estimated microseconds.
TURN_WORK = 4000.0
LEAD_WORK = 1500.0
LATTICE_WORK = 30e6  # the most that a whole lattice may cost
SOLVER_WORK = 60_000.0  # about twice what HiGHS takes to import
FEW_INPUTS = 12


class Method:
    """`batches` does one batch of work at each `next`. A method's turn comes when its clock is the earliest."""

    def __init__(self, name: str, batches: Iterator[None], share: float, after: float = 0.0) -> None:
        self.name, self.batches, self.share = name, batches, share
        self.after = after  # the search's work, before which it does not run
        self.clock = 0.0
        self.merit = 0.0  # how much of the gap to a hit it has lately closed


class Methods:
    def __init__(self, trials: Trials, sampling: Sampling) -> None:
        self._trials = trials
        self.outlook = Outlook(trials, sampling.typical)
        self.exhausted = False
        self._followers: list[Starts] = []
        self._now = 0.0
        self._methods = [*self._lattices(), *(self._local_methods(sampling) if trials.region.size else ())]
        for method in self._methods:
            method.clock = max(TURN_WORK, 8 * trials.point_work) / method.share

    def _lattices(self) -> Iterator[Method]:
        trials = self._trials
        for whole_numbers in (False, True):
            lattice = Lattice(trials.region, whole_numbers)
            work = lattice.size * trials.point_work
            if 0 < work <= LATTICE_WORK or not trials.region.size:
                name = "whole numbers" if whole_numbers else "enumeration"
                # A float input that is rounded inside the model shows as steps, or as a graph that cannot be read.
                share = 2.0 if not whole_numbers or not self._is_smooth() else 0.1
                yield Method(name, enumerate_lattice(trials, lattice), share)
                return

    def _is_smooth(self) -> bool:
        from boxrl.network.ops.steps import Stair

        try:
            return not any(isinstance(node.op, Stair) for node in self._trials.runner.graph.nodes)
        except Unsupported:
            return False

    def _local_methods(self, sampling: Sampling) -> Iterator[Method]:
        trials = self._trials
        few = min(FEW_INPUTS / trials.region.size, 1.0)
        slopes = fine_slopes(trials.runner, trials.region)
        is_exact, gradient_work = isinstance(slopes, Exact), slopes.passes * trials.point_work
        yield Method("resampling", resample(trials, self._follower()), max(2 * few**2, 0.03))
        yield Method("sampling", sampling.run(), max(0.2 * few, 0.02))
        yield Method("sweeping", sweep(trials, Starts(trials)), 0.05 if is_exact else 1.0 - 0.8 * few)
        if is_exact:
            yield from self._descents(slopes, 1.0 - 0.4 * few)
        elif gradient_work < TURN_WORK:
            yield Method("finite differences", descend(trials, self._follower(), slopes), 0.15)
        if trials.region.size > 4:
            flips = flip(trials, Starts(trials), slopes if is_exact else None)
            yield Method("corner flips", flips, self._corner_share(), 10_000)
        if is_exact or gradient_work < 10 * TURN_WORK:
            if polishing.can_program(trials):
                programs = polishing.polish_linearly(trials, Starts(trials), slopes)
                # Gradient steps already solve a single row's program.
                share = 0.3 if trials.objective.members.shape[1] > 1 or few == 1 else 0.05
                yield Method("linear programs", programs, share, SOLVER_WORK)
            smooth = polishing.polish_smoothly(trials, Starts(trials), slopes)
            yield Method("L-BFGS-B", smooth, 0.1, 6 * quasinewton.IMPORT_WORK)

    def _descents(self, slopes: Slopes, share: float) -> Iterator[Method]:
        from boxrl.search.surrogate import Surrogate

        with suppress(Unsupported):
            surrogate = Surrogate(self._trials)
            batches = descend(self._trials, self._follower(), surrogate, surrogate.anneal)
            yield Method("surrogate gradient", batches, share * (1.5 if surrogate.has_steps else 0.6))
            share *= 0.2 if surrogate.has_steps else 1.0
        yield Method("gradient", descend(self._trials, self._follower(), slopes), share)

    def _corner_share(self) -> float:
        """High if corners have done best so far, and all of a corner's neighbours are cheap to try."""
        trials = self._trials
        goal = trials.leaders(1)
        point, (lower, upper) = trials.best_points(goal), trials.region.limits(goal // trials.case_count)
        cheap = trials.region.size * trials.point_work < TURN_WORK
        return 1.0 if cheap and ((point == lower) | (point == upper)).all() else 0.02

    def _follower(self) -> Starts:
        self._followers.append(Starts(self._trials))
        return self._followers[-1]

    def follow(self, boxes: Array, lower: Array, upper: Array, points: Array) -> None:
        """Sample a prover's open parts of boxes, and make the best point of each a start."""
        trials, region = self._trials, self._trials.region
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
        scores[~trials.open.reshape(-1, trials.case_count)[owners]] = np.inf
        scores = scores.reshape(count, -1)
        rows, cases = np.divmod(scores.argmin(axis=1), trials.case_count)
        best = cloud[rows + each * np.arange(count)]
        reach = np.nan_to_num((upper - lower) / region.span(boxes, best)).sum(axis=1) / max(region.size, 1)
        order = scores.min(axis=1).argsort(kind="stable")
        leads = Walkers(
            (boxes * trials.case_count + cases)[order], best[order], np.clip(reach[order], 1e-6, 1)
        )
        for starts in self._followers:
            starts.leads = leads

    def take_turn(self) -> str:
        """Run the method whose clock is the earliest, and return its name."""
        trials = self._trials
        if self.exhausted:
            trials.work += 1
            return "enumeration"
        ready = [method for method in self._methods if method.after <= trials.work] or self._methods
        method = min(ready, key=lambda method: max(method.clock, self._now))
        self._now = max(method.clock, self._now)
        before, gap = trials.work, trials.scores[trials.open].min()
        while trials.work < before + TURN_WORK and not trials.candidates.waiting:
            trials.deadline.check()
            mark = trials.work
            if next(method.batches, method):
                self._methods.remove(method)
                self.exhausted = method.name == "enumeration"
                break
            if trials.work < mark + 50:
                break
        closed = np.nan_to_num(1 - trials.scores[trials.open].min() / gap) if 0 < gap < np.inf else 0.0
        method.merit = 0.8 * method.merit + min(closed, 1.0)
        method.clock = self._now + max(trials.work - before, TURN_WORK) / (
            method.share * (1 + 10 * method.merit)
        )
        self.outlook.update()
        return method.name
