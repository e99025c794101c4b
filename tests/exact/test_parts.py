"""Exact evaluation, rigorous bounds, limits and the deadline."""

import threading
from fractions import Fraction

import numpy as np
import pytest
import z3

from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.ops import smooth, steps
from boxrl.network.rational import RationalNetwork
from boxrl.prove.exact.encoding import MAX_COLUMNS, encode
from boxrl.prove.exact.solver import Query, Solver
from boxrl.prove.exact.spans import enclose_outputs
from boxrl.prove.exact.system import least
from boxrl.sources import open_model
from tests.exact import plain
from tests.models import build, cnn, layered, mlp, node

NAMES = "Sigmoid Tanh Erf Atan Exp Log Softplus Square Sqrt Reciprocal Sin Cos"
CURVES = [*(getattr(smooth, name) for name in NAMES.split()), steps.Sign, steps.Floor, steps.Round]


def evaluate(model, x):
    return RationalNetwork(open_model(model).graph, Deadline()).evaluate(x)


def test_evaluation_is_exact():
    layers, x = (
        plain.random_layers((3, 8, 8, 2), np.random.default_rng(0)),
        [Fraction(k, 7) for k in (1, -3, 5)],
    )
    assert evaluate(layered(layers), x) == plain.exact_outputs(layers, x)


@pytest.mark.parametrize("proto", [cnn(4), mlp((3, 9, 9, 2), "LeakyRelu"), mlp((3, 9, 2), "Abs")])
def test_every_form_of_a_network_agrees(proto):
    model = open_model(proto)
    x = np.random.default_rng(0).normal(size=model.input_count)
    exact = evaluate(model, list(map(Fraction, x)))
    nearest = np.array(exact, float)
    assert nearest == pytest.approx(model.replay(x), abs=1e-5)
    system = encode(model.graph, Deadline(), covers_model=False)
    assert nearest == pytest.approx(system.evaluate(x)[system.outputs], abs=1e-13)
    for lower, upper in enclose_outputs(model, x, Deadline()):
        assert all(low <= y <= high < low + 1e-9 for low, y, high in zip(lower, exact, upper, strict=True))


def test_least_is_below_the_exact_sum():
    rng = np.random.default_rng(0)
    weights, values = rng.normal(size=(30, 200)), rng.normal(size=30) * 10.0 ** rng.integers(-9, 9, 30)
    for column, bound in zip(weights.T, least(weights, values, values), strict=True):
        assert bound <= sum(Fraction(w) * Fraction(v) for w, v in zip(column, values, strict=True))


@pytest.mark.parametrize(
    "curve", [kind() for kind in CURVES] + [smooth.Elu(1), smooth.Elu(-1), smooth.Power(3)]
)
def test_images_of_unbounded_intervals_enclose(curve):
    sizes = np.concatenate([np.linspace(0, 20, 200), 2.0 ** np.arange(5, 100)])
    for lower, upper, z in (
        (-np.inf, -0.5, -0.5 - sizes),
        (-np.inf, 2, 2 - sizes),
        (0.5, np.inf, 0.5 + sizes),
    ):
        with np.errstate(all="ignore"):
            low, high = curve.image(np.array([lower], float), np.array([upper], float))
            assert not ((curve.forward(z) < low) | (curve.forward(z) > high)).any()


def test_limits():
    with pytest.raises(Unsupported, match="too large"):
        encode(open_model(mlp((2, MAX_COLUMNS // 2, 1))).graph, Deadline(), covers_model=False)
    with pytest.raises(Unsupported, match="too extreme"):
        encode(open_model(layered([([[1e-300]], [0])], dtype=float)).graph, Deadline(), covers_model=False)
    squares = [node("Mul", [f"x{i}"] * 2, [f"x{i + 1}"]) for i in range(40)]
    with pytest.raises(Unsupported, match="no exact value"):
        evaluate(build(squares, {"x0": (1,)}, ["x40"]), [Fraction(1, 3)])


def test_the_deadline_holds_when_z3_does_not_return(monkeypatch):
    deadline, release = Deadline(), threading.Event()

    def hang(_):
        deadline.cancel()
        assert release.wait(60)

    monkeypatch.setattr(z3.Solver, "check", hang)
    try:
        with pytest.raises(OutOfTime):
            Solver(deadline).solve(Query("(assert true)", [], True), 1000)
    finally:
        release.set()
