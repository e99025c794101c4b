"""The prover of some cases: which method comes when, and what has been shown so far."""

from collections.abc import Generator, Iterator
from typing import TypeVar

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.model import Model
from boxrl.prove.build import build_circuit
from boxrl.prove.campaigns import Campaign, Hints, InputCampaign, NeuronCampaign
from boxrl.prove.circuit import Circuit
from boxrl.prove.enclosure import Enclosure
from boxrl.prove.goal import Goal
from boxrl.prove.reduce import reduce, reduced_cost
from boxrl.prove.root import by_intervals, tighten, tightening_work
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.prove.tuning import Pace, Tuner
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.step import Step

# Splitting inputs is tried up to this many free ones, and splitting neurons from this many.
MOST_SPLIT_INPUTS = int(__import__("os").environ.get("MSI", 40))
FEWEST_INPUTS_FOR_NEURONS = 7
NEURON_PACE = Pace(int(__import__("os").environ.get("IS", 8)), 0.5, decay=float(__import__("os").environ.get("ID", 0.8)))
CASE_PACE = Pace(20, 0.3)

Returned = TypeVar("Returned")
Steps = Generator[Step, None, Returned]


class Prover:
    """`open[box, case]` turns False only by a proof. With `covers_model`, that includes the model's rounding."""

    def __init__(self, model: Model, cases: Cases, deadline: Deadline, workers: Workers, *, covers_model: bool = True) -> None:
        self._model, self._cases, self._deadline, self._workers = model, cases, deadline, workers
        self._covers_model = covers_model
        self.open = np.ones((len(cases.lower), len(cases.members)), bool)
        self.method = "linear bounds"
        self.reason = ""  # why it gave up
        self.is_stuck = False  # whether that was on a subproblem which no split can close
        self.hints: Hints | None = None
        self._campaigns: list[Campaign] = []
        self._steps = self._run()

    @property
    def finished(self) -> bool:
        return bool(self.reason) or not self.open.any()

    @property
    def proved_share(self) -> float:
        closed = 1 - float(self.open.any(axis=1).mean())
        return max([closed, *(c.proved_share for c in self._campaigns if len(self.open) == 1 or isinstance(c, InputCampaign))])

    def step(self) -> Step:
        try:
            with np.errstate(all="ignore"):
                return next(self._steps)
        except StopIteration:
            self.reason = self.reason or "the provers ran out of things to try"
        except Unsupported as error:
            self.reason = str(error)
        except OutOfTime:
            raise
        except Exception as error:  # A broken prover proves nothing, and the search may yet succeed.
            self.reason = f"the prover failed with {error!r}"
            if __import__("os").environ.get("DBG"): raise
        return Step(self.method, 0.0)

    def _run(self) -> Iterator[Step]:
        graph = self._model.graph
        is_double = any(node.dtype == DOUBLE for node in graph.nodes)
        for work in (DOUBLE,) if is_double else (SINGLE, DOUBLE):
            self.is_stuck = False
            yield from self._prove(work)
            if not self.open.any():
                yield Step(self.method, 0.0)
        self.reason = "a part of the region is too close to the limit for rounded bounds to decide"

    def _prove(self, work: DType) -> Iterator[Step]:
        cases = self._cases
        circuit = build_circuit(self._model.graph, cases, work, covers_model=self._covers_model)
        self._free = circuit.free
        lower, upper = cases.lower[0], cases.upper[0]
        self._model.check_graph(lower + (upper - lower) * np.array([[0.5], [0.0], [0.8]]))
        if len(getattr(self._model, "applications", ())) == 2:
            from boxrl.prove.differences import with_differences

            if paired := with_differences(circuit, lower, upper):
                if work == SINGLE:
                    return  # our own rounding would be as large as the differences
                circuit = paired
        varying = int((cases.inner_upper > cases.inner_lower).sum(axis=1).max())
        if len(cases.lower) > 1 and varying <= MOST_SPLIT_INPUTS:
            yield from self._branch([InputCampaign(circuit, cases, self._deadline, self.open, None)])
            return
        for box in np.flatnonzero(self.open.any(axis=1)).tolist():
            yield from self._prove_box(circuit, box, varying)

    def _prove_box(self, circuit: Circuit, box: int, varying: int) -> Iterator[Step]:
        cases = self._cases
        root = by_intervals(circuit, *({0: ends[box : box + 1, circuit.free]} for ends in (cases.lower, cases.upper)))
        if tightening_work(root) > 5000 and (yield from self._settled(root, box, None)):
            return
        yield from self._metered(root, tighten(root, None, self._workers, self._deadline))
        if (yield from self._settled(root, box, None)):
            return
        root = yield from self._cheapest(root)
        campaigns: list[Campaign] = []
        if varying >= FEWEST_INPUTS_FOR_NEURONS:
            from boxrl.prove.milp.propagation import propagation_campaign

            if campaign := propagation_campaign(root, cases, self._deadline, box, np.flatnonzero(self.open[box])):
                campaigns.append(campaign)
        if varying <= MOST_SPLIT_INPUTS and len(self.open) == 1:
            campaigns.append(InputCampaign(root.circuit, cases, self._deadline, self.open, root))
        if varying >= FEWEST_INPUTS_FOR_NEURONS:
            if (yield from self._settled(root, box, CASE_PACE)):
                return
            root = by_intervals(root.circuit, root.lower, root.upper)
            yield from self._metered(root, tighten(root, NEURON_PACE, self._workers, self._deadline))
            root = yield from self._cheapest(root)
            campaigns.append(NeuronCampaign(root, cases, self._deadline, box, np.flatnonzero(self.open[box])))
        yield from self._branch(campaigns)

    def _metered(self, enclosure: Enclosure, slices: Generator[None, None, Returned]) -> Steps[Returned]:
        while True:
            try:
                next(slices)
            except StopIteration as stop:
                result: Returned = stop.value
                return result
            yield self._spent(enclosure)

    def _spent(self, enclosure: Enclosure) -> Step:
        work, enclosure.work = enclosure.work, 0.0
        return Step(self.method, work)

    def _cheapest(self, root: Enclosure) -> Steps[Enclosure]:
        if reduced_cost(root) > 0.7 * root.circuit.cost[-1]:
            return root
        return (yield from self._metered(root, reduce(root, self._workers, self._deadline)))

    def _settled(self, root: Enclosure, box: int, pace: Pace | None) -> Steps[bool]:
        """Try the open cases of a box without splitting. Returns whether none is left."""
        members = self._cases.members
        goal = Goal(self._cases, np.array([box]), root)
        wanted = np.flatnonzero(self.open[box])
        if pace is None:
            rows = np.unique(members[wanted])
            refuted = np.zeros(len(goal.rows), bool)
            for chunk in root.chunks(root.circuit.last, len(rows)):
                self._deadline.check()
                owners = np.zeros_like(rows[chunk])
                refuted[rows[chunk]] = root.minimum(goal.row_planes(owners, rows[chunk]), owners) > 0
            self.open[box] &= ~refuted[members].any(axis=1)
        else:
            for chunk in root.chunks(root.circuit.last, len(wanted)):
                self._deadline.check()
                rows = members[wanted[chunk]]
                weights = np.full(rows.shape, 1 / rows.shape[1], root.centre.dtype)
                tuner = Tuner(root, np.zeros(len(rows), int), root.circuit.last, self._deadline)
                self.open[box, wanted[chunk]] = ~(tuner.refute(goal, rows, weights, pace)[0] > 0)
        yield self._spent(root)
        return not self.open[box].any()

    def _branch(self, campaigns: list[Campaign]) -> Iterator[Step]:
        """Give the campaigns turns, more to the one that is further along, until one ends."""
        self._campaigns = campaigns
        while (self.open & campaigns[0].covered).any():
            running = [c for c in campaigns if not c.stuck.size]
            if not running:
                self.is_stuck = True
                return
            campaign = min(running, key=lambda c: c.work / (0.02 + c.proved_share**2))
            work = campaign.advance(self.open, self._workers)
            self.open &= (campaign.pending > 0) | ~campaign.covered
            self.method = campaign.method
            self.hints = self._in_all_inputs(campaign.hints) if campaign.hints else None
            yield Step(self.method, work, self.hints.points[:1] if self.hints else None)

    def _in_all_inputs(self, hints: Hints) -> Hints:
        cases = self._cases
        lower, upper = cases.inner_lower[hints.boxes], cases.inner_upper[hints.boxes]
        whole = np.stack([lower] * 3)
        whole[:, :, self._free] = hints[1:]
        return Hints(hints.boxes, *np.clip(whole, lower, upper))
