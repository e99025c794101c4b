import numpy as np
import pytest

import boxrl
from tests.front.support import BRAKE, HOLDING, VIOLATED, assert_breaks_motorway, model, scaled, vnnlib


def test_ranges_that_exclude_a_violation_are_only_likely_holds(tmp_path):
    answer = boxrl.estimate(BRAKE, HOLDING, result=tmp_path / "r")
    assert (answer.verdict, answer.boundary_check, answer.samples) == ("likely-holds", "unsat", 40)
    assert (tmp_path / "r").read_text() == "unknown\n"


@pytest.mark.parametrize("sampler", ["mdu", "lhsmdu", "sobol"])
def test_a_violating_sample_is_a_counterexample(sampler):
    answer = boxrl.estimate(BRAKE, VIOLATED, sampler=sampler)
    assert (answer.verdict, answer.boundary_check) == ("violated", "sat")
    assert_breaks_motorway(*answer.counterexample.inputs["situation"][0])


def test_as_in_the_paper_only_samples_are_tried_as_counterexamples():
    answer = boxrl.estimate(scaled(2), vnnlib("(>= Y_0 2)"), samples=5)
    assert (answer.verdict, answer.boundary_check, answer.samples) == ("unknown", "sat", 5)
    assert answer.sampled_extrema[0, 1] < 2
    assert answer.refined_extrema.tolist() == [[0, 2]]


def test_a_narrow_spike_fools_estimate_but_not_check():
    nodes = [
        ("Sub", ["x", "at"], "d"),
        ("Abs", ["d"], "a"),
        ("Sub", ["width", "a"], "s"),
        ("Relu", ["s"], "y"),
    ]
    spike = model(nodes, {"x": [1, 1]}, {"y": [1, 1]}, {"at": 0.3217, "width": 1e-4})
    assert boxrl.estimate(spike, vnnlib("(> Y_0 0)")).verdict == "likely-holds"
    assert boxrl.check(spike, vnnlib("(> Y_0 0)")).verdict == "violated"


@pytest.mark.parametrize(
    ("prop", "reason"),
    [
        (vnnlib("(or (<= X_0 0.1) (>= X_0 0.9))", "(>= Y_0 0)"), "disjunction"),
        (vnnlib("(>= Y_0 0)", box=[(0,)]), "X_0 is unbounded"),
        (vnnlib("(>= Y_0 0)", box=[(1, 0)]), "no input"),
    ],
    ids=["boxes", "unbounded", "empty"],
)
def test_it_needs_one_box(prop, reason):
    answer = boxrl.estimate(scaled(1), prop)
    assert (answer.verdict, answer.samples) == ("unknown", 0)
    assert reason in answer.reason


def test_outputs_that_are_never_finite_decide_nothing():
    assert boxrl.estimate(scaled(np.nan), vnnlib("(>= Y_0 0)")).verdict == "unknown"


def test_a_timeout_decides_nothing():
    answer = boxrl.estimate(BRAKE, HOLDING, timeout=1e-9)
    assert (answer.verdict, answer.timed_out) == ("unknown", True)


@pytest.mark.parametrize("samples", [0, 2.5, 10**9 + 1])
def test_the_sample_count_is_checked(samples):
    with pytest.raises(boxrl.BoxRLError, match="samples"):
        boxrl.estimate(BRAKE, HOLDING, samples=samples)


@pytest.mark.parametrize("condition", ["(>= Y_0 3)", "(>= Y_0 1)", "(>= Y_0 2)"])
def test_stored_extrema_serve_another_property_and_change_nothing(condition):
    boxrl.estimate(scaled(2), vnnlib("(<= Y_0 -1)"))
    warm, cold = (boxrl.estimate(scaled(2), vnnlib(condition), cache=cache) for cache in (True, False))
    assert (warm.cached, cold.cached) == (warm.verdict != "unknown", False)
    assert warm._replace(seconds=0, cached=False).to_dict() == cold._replace(seconds=0).to_dict()
