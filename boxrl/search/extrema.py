"""Each output's extrema over a box, as BoxRL-NNV estimates them: from samples, then by L-BFGS-B."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime
from boxrl.network.model import Model
from boxrl.options import Sampler
from boxrl.search.designs import design
from boxrl.search.quasinewton import minimise
from boxrl.search.region import Region
from boxrl.search.runners import Batched
from boxrl.search.slopes import Slopes, fine_slopes

SAMPLE_NUMBERS = 2_000_000  # the most numbers in one batch of samples
EVALUATIONS = 40  # of L-BFGS-B, for one extremum


class Extrema(NamedTuple):
    """Values that were attained, and whole inputs that attain them. Outputs may share an input array."""

    lower: Array  # +inf for an output that was never finite
    upper: Array  # -inf likewise
    lower_at: list[Array]
    upper_at: list[Array]


class Records:
    """The extrema so far. Aim j is to lower output j, and aim `outputs + j` to raise it."""

    def __init__(self, values: Array, points: list[Array]) -> None:
        self.values = values  # of each aim, negated where it is to raise, so that less is always better
        self.points = points

    @classmethod
    def empty(cls, outputs: int, point: Array) -> Records:
        return cls(np.full(2 * outputs, np.inf), [point.astype(np.float64)] * (2 * outputs))

    def note(self, x: Array, y: Array) -> None:
        values = np.hstack([y, -y])
        values[~np.isfinite(values)] = np.inf
        aims = np.flatnonzero(values.min(axis=0, initial=np.inf) < self.values)
        if len(aims):
            rows = values[:, aims].argmin(axis=0)
            self.values[aims] = values[rows, aims]
            copies = {row: x[row].astype(np.float64) for row in set(rows.tolist())}
            for aim, row in zip(aims.tolist(), rows.tolist(), strict=True):
                self.points[aim] = copies[row]

    def seeds(self, aims: Array) -> Array:
        """For each aim, the weights on the outputs whose sum is to fall."""
        outputs = len(self.values) // 2
        seeds = np.zeros((len(aims), outputs))
        seeds[np.arange(len(aims)), aims % outputs] = np.where(aims < outputs, 1, -1)
        return seeds

    @property
    def extrema(self) -> Extrema:
        half = len(self.values) // 2
        return Extrema(self.values[:half].copy(), -self.values[half:], self.points[:half], self.points[half:])


def sample_box(
    model: Model,
    lower: Array,
    upper: Array,
    count: int,
    sampler: Sampler,
    rng: np.random.Generator,
    deadline: Deadline,
) -> Iterator[tuple[Array, Array]]:
    """Batches of whole inputs and their outputs: `count` samples in all, or one if no input varies."""
    region = Region(model.inputs, lower[None], upper[None])
    count = count if region.size else 1
    batch = max(SAMPLE_NUMBERS // (model.input_count + model.output_count), 2)
    for start in range(0, count, batch):
        boxes = np.zeros(min(batch, count - start), int)
        with np.errstate(all="ignore"):
            points = region.place(boxes, design(sampler, len(boxes), region.size, rng, deadline))
        x = region.expand(boxes, points).astype(np.float64)
        yield x, model.evaluate(x)
        if start + batch < count:
            deadline.check()


def extrema_of(batches: Iterable[tuple[Array, Array]]) -> Extrema:
    """The extrema over one or more batches of whole inputs and their outputs."""
    remaining = iter(batches)
    x, y = next(remaining)
    records = Records.empty(y.shape[1], x[0])
    records.note(x, y)
    for x, y in remaining:
        records.note(x, y)
    return records.extrema


def refine_extrema(model: Model, lower: Array, upper: Array, extrema: Extrema, deadline: Deadline) -> Extrema:
    """Push each extremum outwards with L-BFGS-B, or as many as the deadline allows."""
    region = Region(model.inputs, lower[None], upper[None])
    records = Records(np.concatenate([extrema.lower, -extrema.upper]), extrema.lower_at + extrema.upper_at)
    if region.size:
        slopes = fine_slopes(Batched(model), region, deadline)
        with np.errstate(all="ignore"), suppress(OutOfTime):
            for aim in range(len(records.values)):
                _push(records, aim, region, slopes, deadline)
    return records.extrema


def _push(records: Records, aim: int, region: Region, slopes: Slopes, deadline: Deadline) -> None:
    box, seeds = np.zeros(1, int), records.seeds(np.array([aim]))
    output, tried = aim % seeds.size, []

    def value_and_gradient(point: Array) -> tuple[float, Array]:
        y, pullback = slopes.run(box, point)
        tried.append((point, y))
        return float(y[0, output] * seeds[0, output]), pullback(seeds)

    try:
        minimise(value_and_gradient, region, 0, records.points[aim][region.free], EVALUATIONS, deadline)
    finally:
        if tried:
            points, y = map(np.concatenate, zip(*tried, strict=True))
            records.note(region.expand(np.zeros(len(points), int), points), y)
