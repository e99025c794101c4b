import numpy as np
import pytest

from boxrl import BoxRLError
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.spec.read import read_property
from boxrl.witness import Witness, judge
from tests.front.support import scaled, vnnlib


def verdict_on(point, network, text):
    return judge(Problem(load_model(network), read_property(text, "p")), np.array(point, float))


def test_a_witness_holds_the_rounded_input_and_the_models_own_output():
    witness = verdict_on([0.7], scaled(3), vnnlib("(>= Y_0 2)"))
    assert witness.x.tolist() == [float(np.float32(0.7))]
    assert witness.y.tolist() == [float(np.float32(0.7) * np.float32(3))]


def test_there_is_no_tolerance():
    below = np.nextafter(np.float32(0.5), np.float32(0))
    assert verdict_on([0.5], scaled(2), vnnlib("(>= Y_0 1)"))
    assert not verdict_on([0.5], scaled(2), vnnlib("(> Y_0 1)"))
    assert not verdict_on([below], scaled(2), vnnlib("(>= Y_0 1)"))
    assert not verdict_on([1 + 2**-23], scaled(2), vnnlib("(>= Y_0 1)"))


def test_a_point_is_judged_after_rounding():
    assert not verdict_on([0.5 + 1e-12], scaled(2), vnnlib("(> Y_0 1)"))


def test_a_pinned_input_means_the_nearest_value_of_its_type():
    assert verdict_on([0.1], scaled(1), vnnlib("(> Y_0 0)", box=[(0.1, 0.1)]))


def test_integer_inputs_round_to_the_nearest():
    witness = verdict_on([2.9], scaled(2, np.int32), vnnlib("(>= Y_0 6)", box=[(0, 5)]))
    assert witness.x.tolist() == [3]


@pytest.mark.parametrize("point", [[np.nan], [np.inf], [1e39], [3e38], [], [1, 1]])
def test_nothing_infinite_or_misshapen_is_a_witness(point):
    assert not verdict_on(point, scaled(2), vnnlib("(>= Y_0 0)", box=[(0,)]))


def test_only_the_gate_makes_a_witness():
    with pytest.raises(TypeError):
        Witness()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (vnnlib(box=[(0, 1)] * 2), r"p: declares 2 inputs, but .* has 1 \('x' \[1, 1\]\)"),
        (vnnlib(outputs=3), "p: declares 3 outputs, but .* has 1"),
    ],
)
def test_sizes_must_agree(text, message):
    with pytest.raises(BoxRLError, match=message):
        verdict_on([0], scaled(1), text)
