"""Which method of proof comes when: the cheap ones first, and then those that make the most progress."""

from collections.abc import Generator, Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.campaigns import Campaign, Hints, InputCampaign, NeuronCampaign
from boxrl.prove.circuit import Circuit
from boxrl.prove.enclosure import Enclosure
from boxrl.prove.goal import Goal
from boxrl.prove.reduce import reduce, reduced_cost
from boxrl.prove.root import by_intervals, tighten, tightening_work
from boxrl.prove.rounding import SINGLE
from boxrl.prove.slack import is_blocked_by_noise
from boxrl.prove.tuning import Pace, Tuner
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

# Splitting inputs is tried up to this many free ones, and splitting neurons from this many.
MOST_SPLIT_INPUTS = 40
FEWEST_INPUTS_FOR_NEURONS = 7
NEURON_PACE = Pace(8, 0.5, decay=0.8)
CASE_PACE = Pace(20, 0.3)
# Work, in microseconds, that is not worth trying to avoid by a cheaper attempt first.
SMALL_WORK = 5_000
SMALL_TUNING = 200_000
# From this much work for a full pass, shares of it come first, and grow.
COSTLY_WORK = 3_000_000
FOCUS_SHARE = 0.03
FOCUS_GROWTH = 1.5
# A tuned bound costs this many plain ones.
TUNING_COST = 3 * NEURON_PACE.steps

TOO_CLOSE = "a part of the region is too close to the limit for rounded bounds to decide"
UNBOUNDED = "the bounds on a part of the region overflow, or an operator is undefined there"

type Steps[Returned] = Generator[Step, None, Returned]


class Strategy:
    """Closes entries of `is_open`, which is (boxes, cases). Others may close some between steps."""

    def __init__(self, cases: Cases, is_open: Array, deadline: Deadline, workers: Workers) -> None:
        self._cases, self._open, self._deadline, self._workers = cases, is_open, deadline, workers
        self.varying = int((cases.upper - cases.lower > 2.0**-21 * np.abs(cases.upper)).sum(axis=1).max())
        self.hints: Hints | None = None
        self.proved_share = 0.0
        self.obstacle = TOO_CLOSE

    def prove(self, circuit: Circuit) -> Iterator[Step]:
        """Ends when all is closed, or at the first box that cannot be."""
        if len(self._open) > 1 and self.varying <= MOST_SPLIT_INPUTS:
            yield from self._branch([InputCampaign(circuit, self._cases, self._deadline, self._open, None)])
            if self.varying < FEWEST_INPUTS_FOR_NEURONS:
                return
        for box in np.flatnonzero(self._open.any(axis=1)).tolist():
            yield from self._prove_box(circuit, box)
            if self._open[box].any():
                return

    def _prove_box(self, circuit: Circuit, box: int) -> Iterator[Step]:
        cases, deadline = self._cases, self._deadline
        root = by_intervals(
            circuit, *({0: ends[box : box + 1, circuit.free]} for ends in (cases.lower, cases.upper))
        )
        if tightening_work(root) > SMALL_WORK and (yield from self._settled(root, box, None)):
            return
        if tightening_work(root) > SMALL_TUNING and (yield from self._settled(root, box, CASE_PACE)):
            return
        if (yield from self._settled_by_focus(root, box)):
            return
        yield from self._metered(root, tighten(root, None, self._workers, deadline))
        if (yield from self._settled(root, box, None)):
            return
        campaigns: list[Campaign] = []
        if self.varying >= FEWEST_INPUTS_FOR_NEURONS and (yield from self._settled(root, box, CASE_PACE)):
            return
        if not self._is_noisy(root, box):
            root = yield from self._cheapest(root)
        elif circuit.arithmetic.work == SINGLE:
            return
        if self.varying <= MOST_SPLIT_INPUTS and len(self._open) == 1:
            campaigns.append(InputCampaign(root.circuit, cases, deadline, self._open, root))
        if self.varying >= FEWEST_INPUTS_FOR_NEURONS:
            from boxrl.prove.milp.propagation import propagation_campaign

            if campaign := propagation_campaign(root, cases, deadline, box, np.flatnonzero(self._open[box])):
                campaigns.insert(0, campaign)
            if (tuning := TUNING_COST * tightening_work(root)) > SMALL_TUNING:
                trial = NeuronCampaign(root, cases, deadline, box, np.flatnonzero(self._open[box]))
                if (yield from self._branch([*campaigns, trial], tuning / 4)):
                    return
            root = by_intervals(root.circuit, root.lower, root.upper)
            yield from self._metered(root, tighten(root, NEURON_PACE, self._workers, deadline))
            root = yield from self._cheapest(root)
            campaigns.append(NeuronCampaign(root, cases, deadline, box, np.flatnonzero(self._open[box])))
        yield from self._branch(campaigns)

    def _settled_by_focus(self, root: Enclosure, box: int) -> Steps[bool]:
        """Where bounding every neuron again is dear, start with those that matter most."""
        budget = FOCUS_SHARE * tightening_work(root)
        if budget < FOCUS_SHARE * COSTLY_WORK:
            return False
        from boxrl.prove.focus import Focus

        focus = Focus()
        while True:
            goal = Goal(self._cases, np.array([box]), root)
            rows = np.unique(self._cases.members[self._open[box]])
            if not focus.is_promising(goal, rows):
                return False
            chosen = focus.choose(goal, rows, budget)
            yield from self._metered(root, tighten(root, None, self._workers, self._deadline, chosen))
            if (yield from self._settled(root, box, CASE_PACE)):
                return True
            budget *= FOCUS_GROWTH

    def _is_noisy(self, root: Enclosure, box: int) -> bool:
        """Then double precision is needed, and merged neurons, whose noise cannot cancel, would be worse."""
        goal = Goal(self._cases, np.array([box]), root)
        return is_blocked_by_noise(goal, self._cases.members[self._open[box]])

    def _metered[Returned](
        self, enclosure: Enclosure, slices: Generator[None, None, Returned]
    ) -> Steps[Returned]:
        while True:
            try:
                next(slices)
            except StopIteration as stop:
                result: Returned = stop.value
                return result
            yield _spent(enclosure)

    def _cheapest(self, root: Enclosure) -> Steps[Enclosure]:
        if reduced_cost(root) > 0.7 * root.circuit.cost[-1]:
            return root
        return (yield from self._metered(root, reduce(root, self._workers, self._deadline)))

    def _settled(self, root: Enclosure, box: int, pace: Pace | None) -> Steps[bool]:
        """Try the open cases of a box without splitting. Returns whether none is left."""
        members, last = self._cases.members, root.circuit.last
        goal = Goal(self._cases, np.array([box]), root)
        wanted = np.flatnonzero(self._open[box])
        if pace is None:
            rows = np.unique(members[wanted])
            refuted = np.zeros(len(goal.rows), bool)
            for chunk in root.chunks(last, len(rows)):
                self._deadline.check()
                owners = np.zeros_like(rows[chunk])
                refuted[rows[chunk]] = root.minimum(goal.row_planes(owners, rows[chunk]), owners) > 0
            self._open[box] &= ~refuted[members].any(axis=1)
        else:
            for chunk in root.chunks(last, len(wanted)):
                rows = members[wanted[chunk]]
                weights = np.full(rows.shape, 1 / len(rows[0]), root.centre.dtype)
                tuner = Tuner(root, np.zeros(len(rows), int), last, self._deadline)
                self._open[box, wanted[chunk]] &= ~(tuner.refute(goal, rows, weights, pace)[0] > 0)
        yield _spent(root)
        return not self._open[box].any()

    def _branch(self, campaigns: list[Campaign], budget: float = np.inf) -> Steps[bool]:
        """Give the campaigns turns, more to the one that is further along. Returns whether all was closed."""
        covered = campaigns[-1].covered
        while (self._open & covered).any():
            running = [campaign for campaign in campaigns if not campaign.stuck.size]
            if not running:
                bounds = campaigns[-1].stuck.batches[-1]["bound"]
                self.obstacle = TOO_CLOSE if np.isfinite(bounds).all() else UNBOUNDED
                return False
            campaign = min(running, key=self._turn_cost)
            if budget < 0:
                return False
            work = campaign.advance(self._open, self._workers)
            budget -= work
            self._open &= (campaign.pending > 0) | ~campaign.covered
            if len(self._open) == 1 or isinstance(campaign, InputCampaign):
                self.proved_share = max(self.proved_share, campaign.proved_share)
            self.hints = campaign.hints and self._in_all_inputs(campaign.hints, campaign.circuit.free)
            yield Step(campaign.method, work, self.hints.points[:1] if self.hints else None)
        return True

    def _turn_cost(self, campaign: Campaign) -> float:
        # With many inputs, the share of a box's volume that is proved flatters the progress.
        handicap = (
            (self.varying / FEWEST_INPUTS_FOR_NEURONS) ** 2 if isinstance(campaign, InputCampaign) else 1
        )
        return handicap * campaign.work / (0.2 + campaign.proved_share**2)

    def _in_all_inputs(self, hints: Hints, free: Array) -> Hints:
        lower, upper = self._cases.inner_lower[hints.boxes], self._cases.inner_upper[hints.boxes]
        whole = np.stack([lower] * 3)
        whole[:, :, free] = hints[1:]
        return Hints(hints.boxes, *np.clip(whole, lower, upper))


def _spent(enclosure: Enclosure) -> Step:
    work, enclosure.work = enclosure.work, 0.0
    return Step("linear bounds", work)
