"""A problem with a witness is never proved, and one with room to spare is."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import boxrl
from boxrl.network.model import load_model
from boxrl.witness import judge
from tests.models import cnn, mlp
from tests.prove.planting import (
    EVERYTHING,
    PIECEWISE,
    highest_point,
    is_proved,
    number,
    planted,
    pose,
    random_box,
    random_graph,
    run_provers,
)

seeds = st.integers(0, 2**32)
radii = st.sampled_from([0.0, 1e-6, 1e-3, 0.1, 1.0])


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=[Phase.generate])


def assert_never_proved(rng, proto, radius, work=100_000):
    problem, witness = planted(rng, proto, radius)
    assert judge(problem, witness)
    assert not is_proved(problem, work)


@quick(40)
@given(seeds, radii, st.integers(1, 4), st.sampled_from([np.float32, np.float64, np.float16]))
def test_splitting_inputs_of_piecewise_graphs(seed, radius, inputs, dtype):
    rng = np.random.default_rng(seed)
    assert_never_proved(rng, random_graph(rng, inputs, PIECEWISE, dtype=dtype), radius)


@pytest.mark.parametrize("kind", EVERYTHING)
@pytest.mark.parametrize("inputs", [2, 60])
@quick(2)
@given(seed=seeds, radius=st.sampled_from([0.3, 1e-4]))
def test_each_relaxation(kind, inputs, seed, radius):
    rng = np.random.default_rng(seed)
    assert_never_proved(rng, random_graph(rng, inputs, [kind], depth=2), radius, 60_000)


@quick(20)
@given(seeds, radii, st.sampled_from([3, 10, 60]))
def test_mixed_graphs(seed, radius, inputs):
    rng = np.random.default_rng(seed)
    assert_never_proved(rng, random_graph(rng, inputs, EVERYTHING, depth=4), radius)


@quick(10)
@given(seeds, st.sampled_from([0.02, 0.2]))
def test_splitting_neurons(seed, radius):
    assert_never_proved(np.random.default_rng(seed), mlp([50, 12, 12, 3], seed=seed), radius, 300_000)


@quick(4)
@given(seeds, st.sampled_from([1e-5, 0.05]))
def test_convolutions_and_pools(seed, radius):
    assert_never_proved(np.random.default_rng(seed), cnn(seed=seed), radius)


@quick(8)
@given(seeds, st.sampled_from([3, 9, 45]), st.sampled_from([2, 20]), st.sampled_from([1, 2]))
def test_each_of_many_boxes_stays_open_while_it_has_a_witness(seed, inputs, count, jobs):
    """Bounds are short decimals, and some inputs are pinned to decimals that no float equals."""
    rng = np.random.default_rng(seed)
    model = load_model(random_graph(rng, inputs, PIECEWISE, depth=2))
    lower = rng.normal(size=(count, inputs)).round(2)
    lower[:, 1] = 0.1
    upper = (lower + 0.2 * (rng.random(lower.shape) < 0.7) * (lower != 0.1)).round(2)
    points = [highest_point(rng, model, *box) for box in zip(lower, upper, strict=True)]
    heights = np.array([model.replay(x)[0] for x in points])
    limit = np.sort(heights)[count // 2]
    boxes = [
        "(and " + " ".join(f"(>= X_{i} {low[i]}) (<= X_{i} {high[i]})" for i in range(inputs)) + ")"
        for low, high in zip(lower, upper, strict=True)
    ]
    problem = pose(model, [], [], [f"(or {' '.join(boxes)})", f"(>= Y_0 {number(limit)})"])
    (cases,), (prover,) = problem.cases(), run_provers(problem, 100_000, jobs)
    for x in np.array(points)[heights >= limit]:
        assert judge(problem, x)
        assert prover.open[((cases.lower <= x) & (x <= cases.upper)).all(axis=1)].any()


def with_room(seed, proto, radius, room):
    """A problem whose limit lies `room` of the first output's rise above its highest known value."""
    rng, model = np.random.default_rng(seed), load_model(proto)
    lower, upper = random_box(rng, model, radius)
    top, middle = (model.replay(x)[0] for x in (highest_point(rng, model, lower, upper), (lower + upper) / 2))
    return pose(model, lower, upper, [f"(>= Y_0 {number(top + room * (top - middle) + 0.01)})"])


@pytest.mark.parametrize("kind", EVERYTHING)
def test_each_relaxation_is_tight_enough_to_prove_something(kind):
    proto = random_graph(np.random.default_rng(1), 2, [kind], depth=2)
    assert is_proved(with_room(1, proto, 0.1 if kind == "Sign" else 0.5, 0.5), 2_000_000)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("sizes", "room"), [([4, 30, 30, 30, 3], 0.02), ([50, 20, 20, 3], 0.6)])
def test_branching_closes_what_one_pass_cannot(sizes, room, jobs):
    problem = with_room(0, mlp(sizes), 1.0, room)
    assert not is_proved(problem, 6_000)
    assert is_proved(problem, 5_000_000, jobs)


def test_no_shared_counterexample_is_proved(benchmarks):
    """The first counterexample of each family of small files. benchmarks/ runs all of them."""
    for family in ("acasxu", "safenlp", "sat_relu", "rl_benchmarks", "dist_shift", "mnist_fc", "ml4acopf"):
        lines = (benchmarks / family / "expected.csv").read_text().splitlines()
        net, prop = next(line.split(",")[:2] for line in lines if line.split(",")[2] == "sat")
        result = boxrl.check(benchmarks / family / net, benchmarks / family / prop, search=False, timeout=0.5)
        assert result.verdict != "holds"
