"""Certified bounds on every output: the root's first, then a ladder of limits put to the prover.

Aim j is the least value of output j, and aim `outputs + j` the least value of its negative.
"""

from collections import deque
from collections.abc import Generator, Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.model import Model
from boxrl.prove.build import build_circuit
from boxrl.prove.circuit import Circuit
from boxrl.prove.prover import Prover
from boxrl.prove.root import by_intervals, tighten
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases
from boxrl.spec.formula import Formula, Variable
from boxrl.step import Step

METHOD = "linear bounds"
AIMS_PER_PROOF = 256
INTERVAL_NEURONS = 400_000  # over all the boxes of a batch
FIRST_BUDGET = 500_000  # microseconds for one rung
# The share of an aim's gap that the next rung leaves: at first, at least, and where it is given up.
FIRST_RATIO, BOLDEST_RATIO, TIMIDEST_RATIO = 0.1, 0.01, 0.95
RESOLUTION, SMALLEST_GAP = 2.0**-48, 1e-25  # no proof closes a relative or an absolute gap below these


class Certifier:
    """`bounds` only rises, and always holds over `region`. `attained` is read as its owner lowers it."""

    def __init__(
        self,
        model: Model,
        region: Cases,
        attained: Array,
        tolerance: float,
        deadline: Deadline,
        workers: Workers,
    ) -> None:
        self._model, self._region, self._attained, self._tolerance = model, region, attained, tolerance
        self._deadline, self._workers = deadline, workers
        self.bounds = np.full(len(attained), -np.inf)
        self._ratios = np.full(len(attained), FIRST_RATIO)
        self.reason = ""  # why it stopped short of the tolerance
        self.has_work = True
        self._steps = self._run()

    def step(self) -> Step:
        try:
            return next(self._steps)
        except StopIteration:
            pass
        except Unsupported as error:
            self.reason = str(error)
        except OutOfTime:
            raise
        except Exception as error:  # A broken prover certifies nothing more.
            self.reason = f"the prover failed with {error!r}"
        self.has_work = False
        return Step(METHOD, 0.0)

    @property
    def _allowed_gaps(self) -> Array:
        widths = -self._attained.reshape(2, -1).sum(axis=0)
        gaps: Array = np.tile(widths * (0.499 * self._tolerance), 2)
        return gaps

    @property
    def _is_loose(self) -> Array:
        return np.asarray(~(self.bounds >= self._attained - self._allowed_gaps))

    def _climbers(self) -> Array:
        """The aims that a further rung may help, with each output's two ends side by side."""
        is_apart = self._attained - self.bounds > RESOLUTION * np.abs(self._attained) + SMALLEST_GAP
        aims = np.flatnonzero(self._is_loose & is_apart & (self._ratios < TIMIDEST_RATIO))
        return aims[np.argsort(aims % self._model.output_count, kind="stable")]

    def _run(self) -> Iterator[Step]:
        yield from self._from_roots()
        budget = float(FIRST_BUDGET)
        while len(aims := self._climbers()):
            groups = deque(np.array_split(aims, -(-len(aims) // AIMS_PER_PROOF)))
            dearest = 0.0
            while groups:
                spent, suspects = yield from self._climb(groups.popleft(), budget)
                dearest = max(dearest, spent)
                if len(suspects):
                    groups += np.array_split(suspects, 2)
            budget = max(budget, 2 * dearest)
        if not np.isfinite(self._attained).all():
            self.reason = "no input of the region is known where the outputs are finite"
        elif self._is_loose.any():
            self.reason = "rounding keeps the certified ranges from narrowing further"

    def _from_roots(self) -> Iterator[Step]:
        model, region = self._model, self._region
        outputs = tuple((Variable(True, position),) for position in range(model.output_count))
        work = DOUBLE if any(node.dtype == DOUBLE for node in model.graph.nodes) else SINGLE
        circuit = build_circuit(model.graph, region._replace(terms=outputs), work, covers_model=True)
        model.check_graph(
            region.lower[0] + (region.upper[0] - region.lower[0]) * np.array([[0.5], [0.0], [0.8]])
        )
        for batch, bound in ((max(INTERVAL_NEURONS // circuit.neurons, 1), False), (1, True)):
            least = np.full(len(self.bounds), np.inf)
            for start in range(0, len(region.lower), batch):
                least = np.minimum(
                    least, (yield from self._root_bounds(circuit, slice(start, start + batch), bound))
                )
            self.bounds = np.fmax(self.bounds, least)

    def _root_bounds(self, circuit: Circuit, boxes: slice, substitutes: bool) -> Generator[Step, None, Array]:
        root = by_intervals(
            circuit, *({0: ends[boxes, circuit.free]} for ends in (self._region.lower, self._region.upper))
        )
        if substitutes:
            for _ in tighten(root, None, self._workers, self._deadline):
                work, root.work = root.work, 0.0
                yield Step(METHOD, work)
            signs, neurons = np.divmod(np.arange(len(self.bounds)), self._model.output_count)
            rows = np.zeros_like(neurons), neurons, (1 - 2 * signs).astype(root.centre.dtype)
            for chunk in root.chunks(circuit.last, len(neurons)):
                self._deadline.check()
                part = [column[chunk] for column in rows]
                planes = root.neuron_planes(circuit.last, part[0], part[1], part[2])
                root.narrow(circuit.last, part[0], part[1], part[2], root.minimum(planes, part[0]))
        yield Step(METHOD, root.work)
        ends = np.hstack([root.lower[circuit.last], -root.upper[circuit.last]])
        return np.asarray(np.where(np.isfinite(ends), ends, -np.inf).min(axis=0))

    def _climb(self, aims: Array, budget: float) -> Generator[Step, None, tuple[float, Array]]:
        """Try some aims' next rung. Returns the work, and the open aims if one of them blocked the rest."""
        attained = self._attained[aims]
        gaps = np.where(
            np.isfinite(self.bounds[aims]), attained - self.bounds[aims], 1e3 * (1 + np.abs(attained))
        )
        gaps *= self._ratios[aims]
        allowed = self._allowed_gaps[aims]
        # A rung just short of the last would cost as much as the last.
        gaps = np.where(gaps * np.sqrt(self._ratios[aims]) < allowed, allowed, gaps)
        cases = _with_aims(self._region, aims, attained - gaps, self._model.output_count)
        limits = cases.limits[:, -len(aims) :]
        prover = Prover(self._model, cases, self._deadline, self._workers)
        spent, hints = 0.0, None
        while not prover.finished and spent < budget * (1 + 4 * prover.proved_share):
            step = prover.step()
            spent += step.work + 1
            is_proved = ~prover.open.reshape(-1, len(aims)).any(axis=0)
            known, proved = self.bounds[aims], np.where(is_proved, limits[0], -np.inf)
            self.bounds[aims] = np.fmax(known, proved)
            is_new, hints = prover.hints is not hints, prover.hints
            yield Step(step.method, step.work, hints.points if hints and is_new else step.candidates)
            # What has been refuted stays refuted under a lower limit, so a new record restarts nothing.
            np.minimum(limits, self._attained[aims] - gaps, out=limits)
        if prover.reason and not prover.is_stuck:
            raise Unsupported(prover.reason)
        ratios = self._ratios[aims]
        is_open = prover.open.reshape(-1, len(aims)).any(axis=0)
        is_shared = prover.finished and is_open.sum() > 1
        # Lack of time is no reason to give up, as the budget grows.
        timid = ratios if is_shared else np.sqrt(ratios) if prover.finished else np.minimum(ratios**0.2, 0.9)
        self._ratios[aims] = np.where(is_open, timid, np.maximum(ratios**1.5, BOLDEST_RATIO))
        return spent, aims[is_open & is_shared]


def _with_aims(region: Cases, aims: Array, limits: Array, output_count: int) -> Cases:
    """The region's cases, each joined with each `aim <= limit`. Aims vary fastest; their rows are last."""
    is_upper, outputs = np.divmod(aims, output_count)
    distinct, columns = np.unique(outputs, return_inverse=True)
    boxes, (sides, side_terms), count = len(region.lower), region.rows.shape, len(aims)
    padding = (0, count), (0, len(distinct))
    rows = np.pad(region.rows, padding)
    rows[sides + np.arange(count), side_terms + columns] = 1 - 2 * is_upper
    members = sides + np.tile(np.arange(count), len(region.members))[:, None]
    if side_terms:
        members = np.hstack([members, np.repeat(region.members, count, axis=0)])
    return region._replace(
        terms=(*region.terms, *((Variable(True, position),) for position in distinct.tolist())),
        rows=rows,
        limits=np.hstack([region.limits, np.tile(limits, (boxes, 1))]),
        strict=np.pad(region.strict, (0, count)),
        members=members,
        row_slack=np.pad(region.row_slack, padding),
        limit_slack=np.pad(region.limit_slack, ((0, 0), (0, count))),
        exact=_no_formula,
    )


def _no_formula(box: int, case: int) -> Formula:
    raise Unsupported("a limit that moves has no exact form")
