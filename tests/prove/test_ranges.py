import numpy as np
import pytest

from boxrl import ranges
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.network.model import load_model
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.ranges import output_ranges
from boxrl.spec.read import read_property
from tests.front.support import vnnlib
from tests.models import build, layered, mlp, node

SUM = layered([([[1], [1]], [0])])


def posed(proto, *conditions, box=None):
    model = load_model(proto)
    text = vnnlib(*conditions, box=box or [(-1, 1)] * model.input_count, outputs=model.output_count)
    return Problem(model, read_property(text, "p"))


def ranges_of(problem, tolerance=0.01, **options):
    return output_ranges(problem, Options(**options), Deadline(30), tolerance)


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "LeakyRelu"])
@pytest.mark.parametrize("seed", range(3))
def test_certified_ranges_hold_what_onnxruntime_returns_and_little_more(activation, seed):
    problem = posed(mlp([2 + seed, 12, 12, 3], activation, seed))
    found, model = ranges_of(problem), problem.model
    points = np.random.default_rng(seed).uniform(-1.5, 1.5, (500, model.input_count)).clip(-1, 1)
    y = np.vstack([[model.replay(x) for x in points], found.attained.T])
    assert ((found.certified[:, 0] <= y) & (y <= found.certified[:, 1])).all()
    assert (np.diff(found.certified) <= 1.01 * np.diff(found.attained)).all()
    for output, end in np.ndindex(found.attained.shape):
        assert model.replay(found.attained_at[output, end])[output] == found.attained[output, end]
    assert np.abs(found.attained_at).max() <= 1


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["(>= Y_0 1)", "(<= Y_0 0)"], (-2, 2)),
        (["(<= (+ X_0 X_1) 0.5)"], (-2, 0.5)),
        (["(or (and (>= X_0 0.5) (>= Y_0 9)) (and (>= X_1 0) (>= X_0 0.25)))"], (-0.5, 2)),
        (["(or (<= (+ X_0 X_1) -1) (and (<= X_0 0) (<= X_1 0.5)))"], (-2, 0.5)),
    ],
)
def test_the_region_keeps_the_conditions_on_inputs_alone(conditions, expected):
    found = ranges_of(posed(SUM, *conditions), 0.02)
    assert found.certified[0, 0] <= expected[0] <= found.attained[0, 0]
    assert found.attained[0, 1] <= expected[1] <= found.certified[0, 1]
    np.testing.assert_allclose([found.attained[0], found.certified[0]], [expected] * 2, atol=0.05)


def test_a_constant_output_does_not_hold_back_the_others():
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(size=(2, 16)), rng.normal(size=16)),
        (rng.normal(size=(16, 3)) * [1, 0, 1], [0, 3, 0]),
    ]
    found = ranges_of(posed(layered(layers)))
    assert (np.diff(found.certified) <= 1.01 * np.diff(found.attained) + 1e-5).all()


def test_more_outputs_than_one_proof_takes():
    found = ranges_of(posed(mlp([2, 6, 300])), 0.1)
    assert (np.diff(found.certified) <= 1.1 * np.diff(found.attained)).all()


def test_an_unsupported_node_leaves_the_attained_range():
    nodes = [node("Det", ["x"], ["y"], name="volume")]
    found = ranges_of(posed(build(nodes, {"x": (2, 2)})))
    assert found.attained.tolist() == [[-2, 2]]
    assert not np.isfinite(found.certified).any()
    assert "volume" in found.reason


def test_an_empty_region_has_no_ranges():
    found = ranges_of(posed(SUM, "(>= X_0 2)"))
    assert not np.isfinite([found.attained, found.certified]).any()
    assert found.reason == "no input lies in the region"


def test_the_ranges_so_far_outlive_the_deadline():
    class Countdown(Deadline):
        checks = 300

        def check(self):
            self.checks -= 1
            if not self.checks:
                self.cancel()
            super().check()

    watched = []
    found = output_ranges(posed(mlp([30, 40, 40, 2])), Options(), Countdown(), 0, watch=watched.append)
    assert found.reason == "time ran out"
    assert (np.diff(np.insert(found.certified, [1, 1], found.attained, axis=1)) > 0).all()
    assert (watched[0]().certified == found.certified).all()


def test_too_many_numbers_to_keep_are_refused(monkeypatch):
    monkeypatch.setattr(ranges, "MOST_KEPT_NUMBERS", 3)
    with pytest.raises(BoxRLError, match="limit of 3 numbers"):
        ranges_of(posed(SUM))
