"""Branching proofs in progress: a frontier of subproblems, and what is known from those already closed."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.circuit import Circuit
from boxrl.prove.enclosure import Enclosure
from boxrl.prove.frontier import Batch, Frontier, Round, flattened, length, select
from boxrl.prove.inputs import split_inputs
from boxrl.prove.neurons import first_subproblems, split_neurons
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases

ROUND_WORK = 25_000, 150_000  # microseconds that a batch should take, early and late
FRONTIER_BYTES = 500 << 20
ROUND_NEURONS = 400_000  # over all the subproblems of a batch
HINTS = 4
MANY_BOXES = 16
MOST_SWINGS = 8
FORWARD_SHARE = 2.0**-12


class Hints(NamedTuple):
    """Where a proof is hardest, in the circuit's free inputs: the best places to search."""

    boxes: Array
    lower: Array
    upper: Array
    points: Array


class Campaign(ABC):
    method: str

    def __init__(self, circuit: Circuit, cases: Cases, deadline: Deadline) -> None:
        self.circuit, self.cases, self.deadline = circuit, cases, deadline
        self.frontier = Frontier()
        self.stuck = Frontier()  # subproblems that no split can close
        self.hints: Hints | None = None
        self.work = 0.0
        self.subproblems = 0
        # How many subproblems, stuck ones included, each case of each box still has.
        self.pending = np.zeros((len(cases.lower), len(cases.members)), np.int64)
        self.covered = self.pending > 0  # those that it set out to prove
        self._share = self._whole = 0.0
        self._batch_size = 1

    @abstractmethod
    def _split(self, batch: Batch) -> Round: ...

    @abstractmethod
    def _pairs(self, batch: Batch) -> tuple[Array, Array]:
        """The (box, case) pairs that a batch has open, with repeats."""

    @abstractmethod
    def _narrowed(self, batch: Batch, wanted: Array) -> Batch:
        """The batch without what has been proved by other means."""

    @abstractmethod
    def _hints(self, outcome: Round) -> Hints | None: ...

    def start(self, batch: Batch) -> None:
        self.frontier.push(batch)
        self._count(batch, 1)
        self._whole, self.covered = self._share, self.pending > 0

    @property
    def proved_share(self) -> float:
        return 1 - self._share / self._whole if self._whole else 1.0

    def _count(self, batch: Batch, sign: int) -> None:
        boxes, cases = self._pairs(batch)
        np.add.at(self.pending.reshape(-1), boxes * self.pending.shape[1] + cases, sign)
        self._share += sign * float(batch["share"].sum())

    def _next_size(self, work_each: float) -> int:
        """Rounds grow with the proof, and shrink as the frontier fills its memory."""
        shortest, longest = ROUND_WORK
        affordable = min(max(shortest, self.work / 8), longest) / work_each
        room = max(1 - self.frontier.bytes / FRONTIER_BYTES, 0)
        return max(int(min(affordable, room * ROUND_NEURONS / self.circuit.neurons)), 1)

    def advance(self, wanted: Array, workers: Workers) -> float:
        """One batch on each worker. Returns the work that it took."""
        taken: list[Batch] = []
        while self.frontier.size and len(taken) < workers.count:
            # Small batches are all interpreter, which threads cannot share.
            is_last = self.frontier.size < 1.2 * self._batch_size or len(taken) + 1 == workers.count
            taken.append(
                self.frontier.pop(
                    self._batch_size if is_last else min(self._batch_size, self.frontier.size // 2)
                )
            )
        batches = [batch for batch in (self._narrowed(batch, wanted) for batch in taken) if length(batch)]
        outcomes = workers.map(self._split, batches)
        # Only now: if a round raises, its subproblems must still count as open.
        for batch in taken:
            self._count(batch, -1)
        for outcome in reversed(outcomes):
            for frontier, batch in ((self.frontier, outcome.children), (self.stuck, outcome.stuck)):
                frontier.push(batch)
                self._count(batch, 1)
            self.hints = self._hints(outcome) or self.hints
        work = sum(outcome.work for outcome in outcomes) + 100
        if batches:
            self._batch_size = self._next_size(work / sum(map(length, batches)))
        self.work += work
        self.subproblems += sum(map(length, batches))
        return work


class InputCampaign(Campaign):
    method = "input splitting"

    def __init__(
        self, circuit: Circuit, cases: Cases, deadline: Deadline, wanted: Array, root: Enclosure | None
    ) -> None:
        super().__init__(circuit, cases, deadline)
        self._varying = int((cases.inner_upper > cases.inner_lower).sum(axis=1).max())
        boxes = np.flatnonzero(wanted.any(axis=1))
        batch: Batch = {"box": boxes, "open": wanted[boxes], "share": np.ones(len(boxes))}
        if root is None:
            batch["lower", 0], batch["upper", 0] = (
                ends[np.ix_(boxes, circuit.free)] for ends in (cases.lower, cases.upper)
            )
        else:
            batch |= flattened("lower", root.lower) | flattened("upper", root.upper)
        self.start(batch)

    def _split(self, batch: Batch) -> Round:
        # Where a property lists many small boxes, most close within a few splits of their cheapest bounds.
        is_early = len(self.pending) >= MANY_BOXES and np.median(batch["share"]) > FORWARD_SHARE
        swings = self._varying if is_early and self._varying <= MOST_SWINGS else 0
        return split_inputs(self.circuit, self.cases, batch, self.deadline, swings)

    def _pairs(self, batch: Batch) -> tuple[Array, Array]:
        rows, cases = np.nonzero(batch["open"])
        return batch["box"][rows], cases

    def _narrowed(self, batch: Batch, wanted: Array) -> Batch:
        still_open = batch["open"] & wanted[batch["box"]]
        kept = np.asarray(still_open.any(axis=1))
        return batch | {"open": still_open} if kept.all() else select(batch | {"open": still_open}, kept)

    def _hints(self, outcome: Round) -> Hints | None:
        batch = outcome.stuck if length(outcome.stuck) else outcome.children
        if not length(batch):
            return None
        worst = select(batch, slice(-1, -1 - 2 * HINTS, -2))
        return Hints(worst["box"], worst["lower", 0], worst["upper", 0], worst["point"])


class NeuronCampaign(Campaign):
    method = "neuron splitting"

    def __init__(
        self, root: Enclosure, cases: Cases, deadline: Deadline, box: int, open_cases: Array
    ) -> None:
        super().__init__(root.circuit, cases, deadline)
        self._root, self._box = root, box
        self._batch_size = max(min(64, ROUND_NEURONS // root.circuit.neurons), 1)
        self.start(first_subproblems(root, box, open_cases, cases.members.shape[1]))

    def _split(self, batch: Batch) -> Round:
        return split_neurons(self._root, self.cases, batch, self.deadline)

    def _pairs(self, batch: Batch) -> tuple[Array, Array]:
        return batch["box"], batch["case"]

    def _narrowed(self, batch: Batch, wanted: Array) -> Batch:
        kept = wanted[batch["box"], batch["case"]]
        return batch if kept.all() else select(batch, kept)

    def _hints(self, outcome: Round) -> Hints | None:
        if outcome.points is None:
            return None
        count = len(outcome.points)
        lower, upper = (np.repeat(ends[0], count, axis=0) for ends in (self._root.lower, self._root.upper))
        return Hints(np.full(count, self._box), lower, upper, outcome.points)
