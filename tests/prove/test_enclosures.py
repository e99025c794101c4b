"""Bounds and planes enclose sampled runs, and branching never loses a counterexample.

A verdict shows a wrong bound only if it hides the last counterexample. These look at every one.
"""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.prove.build import build_circuit
from boxrl.prove.campaigns import InputCampaign, NeuronCampaign
from boxrl.prove.clipping import clip
from boxrl.prove.enclosure import Enclosure, Planes
from boxrl.prove.forms import Forms
from boxrl.prove.frontier import layered
from boxrl.prove.reduce import reduce, reduced_cost
from boxrl.prove.root import by_intervals, tighten
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.prove.tuning import Pace, Tuner
from boxrl.prove.workers import Workers
from tests.prove.planting import EVERYTHING, PIECEWISE, number, pose, random_box, random_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

seeds = st.integers(0, 2**32)
works = st.sampled_from([SINGLE, DOUBLE])
kinds = st.sampled_from([["Relu"], PIECEWISE, EVERYTHING])


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=[Phase.generate])


def finished(slices):
    try:
        while True:
            next(slices)
    except StopIteration as stop:
        return stop.value


class Sample:
    """Points of a random box, many of them corners, and what onnxruntime and float64 make of them."""

    def __init__(self, rng, proto, radius, covers_model=True):
        self.covers_model = covers_model
        self.model = model = load_model(proto)
        self.lower, self.upper = random_box(rng, model, radius)
        shares = rng.random((150, model.input_count))
        shares[:50] = shares[:50].round()
        points = self.lower + shares * (self.upper - self.lower)
        self.points = points.astype(model.inputs[0].dtype).astype(float).clip(self.lower, self.upper)
        self.replayed = np.array([model.replay(x) for x in self.points])
        self.precise = model.graph.trace(self.points)[model.graph.outputs[0]]

    def root(self, work, conditions=None):
        """Intervals over the box. The terms are the outputs."""
        conditions = conditions or [f"(>= Y_{i} 0)" for i in range(self.model.output_count)]
        self.cases = cases = next(pose(self.model, self.lower, self.upper, conditions).cases())
        circuit = build_circuit(self.model.graph, cases, work, covers_model=self.covers_model)
        self.free = self.points[:, circuit.free]
        # At a point, intervals in float64 pin down every neuron of the mathematical network.
        exact = build_circuit(self.model.graph, cases, DOUBLE, covers_model=False)
        self.neurons = by_intervals(exact, {0: self.free}, {0: self.free})
        return by_intervals(circuit, *({0: ends[:, circuit.free]} for ends in (cases.lower, cases.upper)))

    def inside(self, lower, upper):
        """(subproblems, points): whether a point's neurons are within those bounds."""
        within = [
            ((lower[k][:, None] <= self.neurons.upper[k]) & (upper[k][:, None] >= self.neurons.lower[k]))
            for k in lower
        ]
        return np.concatenate(within, axis=2).all(axis=2)

    def assert_outputs_enclosed(self, enclosure):
        last, count = enclosure.circuit.last, self.model.output_count
        owners, neurons = np.zeros(2 * count, int), np.tile(np.arange(count), 2)
        signs = np.repeat([1, -1], count).astype(enclosure.centre.dtype)
        tuner = Tuner(enclosure, owners, last - 1, Deadline())
        _, tuned = tuner.ascend(
            lambda: enclosure.neuron_planes(last, owners, neurons, signs, tuner), Pace(5, 0.5), np.inf
        )
        for outputs in (self.replayed, self.precise) if self.covers_model else (self.precise,):
            assert not ((outputs < enclosure.lower[last]) | (outputs > enclosure.upper[last])).any()
            for planes in (enclosure.neuron_planes(last, owners, neurons, signs), tuned):
                values = signs * outputs[:, neurons]
                assert not (self.free @ planes.slopes.T + planes.constants > values).any()
                assert not (enclosure.minimum(planes, owners) > values).any()

    def assert_enclosed(self, enclosure):
        assert self.inside(enclosure.lower, enclosure.upper).all()
        self.assert_outputs_enclosed(enclosure)

    def assert_every_stage_encloses(self, work):
        root, workers = self.root(work), Workers(1)
        self.assert_enclosed(root)
        for pace in (None, Pace(3, 0.5)):
            finished(tighten(root, pace, workers, Deadline()))
            self.assert_enclosed(root)
        if np.isfinite(reduced_cost(root)):
            self.assert_outputs_enclosed(finished(reduce(root, workers, Deadline())))

    def assert_counterexamples_kept(self, work, start, rounds):
        """For a disjunction of two conjunctions, which about a tenth of the points each meet."""
        high, middle, low = (np.quantile(self.replayed, share, axis=0) for share in (0.8, 0.5, 0.2))
        first = f"(and (>= Y_0 {number(high[0])}) (<= Y_1 {number(middle[1])}))"
        second = f"(and (<= Y_0 {number(low[0])}) (<= Y_2 {number(middle[2])}))"
        root, cases = self.root(work, [f"(or {first} {second})"]), self.cases
        finished(tighten(root, None, Workers(1), Deadline()))
        meets = (self.precise[:, :3] @ cases.rows.T <= cases.limits)[:, cases.members].all(axis=2).T
        campaign = start(root, cases)
        for _ in range(rounds):
            campaign._batch_size = 16
            campaign.advance(np.ones((1, len(meets)), bool), Workers(1))
            kept = np.zeros_like(meets)
            for batch in campaign.frontier.batches + campaign.stuck.batches:
                is_open = batch["open"].T if "open" in batch else batch["case"] == np.c_[: len(meets)]
                kept |= is_open @ self.inside(layered(batch, "lower"), layered(batch, "upper"))
            assert kept[meets].all()


def by_inputs(root, cases):
    return InputCampaign(root.circuit, cases, Deadline(), np.ones((1, len(cases.members)), bool), root)


def by_neurons(root, cases):
    return NeuronCampaign(root, cases, Deadline(), 0, np.arange(len(cases.members)))


@quick(40)
@given(
    seeds,
    works,
    kinds,
    st.sampled_from([0.0, 1e-6, 1e-3, 0.1, 1.0]),
    st.sampled_from([np.float32, np.float16]),
)
def test_every_stage_at_the_root(seed, work, kinds, radius, dtype):
    rng = np.random.default_rng(seed)
    Sample(rng, random_graph(rng, 4, kinds, dtype=dtype), radius).assert_every_stage_encloses(work)


@quick(20)
@given(seeds, kinds, st.sampled_from([0.0, 1e-6, 1e-3]))
def test_our_own_rounding_without_the_models_to_hide_behind(seed, kinds, radius):
    rng = np.random.default_rng(seed)
    Sample(rng, random_graph(rng, 4, kinds), radius, covers_model=False).assert_every_stage_encloses(SINGLE)


@quick(30)
@given(seeds, works, kinds, st.sampled_from([1e-6, 0.02, 0.5]), st.integers(1, 3), st.booleans())
def test_forward_forms(seed, work, kinds, radius, swings, covers_model):
    rng = np.random.default_rng(seed)
    sample = Sample(rng, random_graph(rng, 3, kinds), radius, covers_model)
    root = sample.root(work)
    enclosure = Enclosure(root.circuit, {0: root.lower[0]}, {0: root.upper[0]})
    forms = Forms(enclosure, swings)
    for k in root.circuit.layers:
        enclosure.bound_by_intervals(k)
        forms.narrow(k)
        enclosure.settle(k)
        forms.settle(k)
    sample.assert_enclosed(enclosure)


@pytest.mark.parametrize("start", [by_inputs, by_neurons])
@quick(15)
@given(seed=seeds, work=works, kinds=kinds, radius=st.sampled_from([1e-5, 0.3, 1.5]))
def test_branching_keeps_every_counterexample(start, seed, work, kinds, radius):
    rng = np.random.default_rng(seed)
    Sample(rng, random_graph(rng, 3, kinds), radius).assert_counterexamples_kept(work, start, 7)


@quick(100)
@given(seeds)
def test_clipping_keeps_a_point_that_is_on_the_plane(seed):
    """The point is the lowest corner but for one input, so the clipped box ends right at it."""
    rng = np.random.default_rng(seed)
    slopes, lower = rng.normal(size=(2, 6))
    upper = lower + rng.random(6)
    point = np.where(slopes > 0, lower, upper)
    point[0] = rng.uniform(lower[0], upper[0])
    exact = -sum(Fraction(a) * Fraction(x) for a, x in zip(slopes, point, strict=True))
    constant = float(exact) if float(exact) <= exact else np.nextafter(float(exact), -np.inf)
    low, high = clip(lower[None], upper[None], Planes(slopes[None, None], np.array([[constant]])))
    assert ((low <= point) & (point <= high)).all()
    assert min(point[0] - low[0, 0], high[0, 0] - point[0]) < 1e-9
