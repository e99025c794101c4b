"""The allowance for rounding covers every order of summation, and a broken prover proves nothing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import boxrl
from boxrl.network.model import load_model
from boxrl.network.ops.piecewise import Abs, Clip, LeakyRelu, Relu
from boxrl.network.ops.smooth import Sigmoid
from boxrl.network.ops.steps import Sign
from boxrl.prove import strategy
from boxrl.prove.build import build_circuit
from boxrl.prove.parts import curved_part
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic
from tests.models import build, layered, mlp, node
from tests.prove.planting import is_proved, pose, run_provers


def enclosure_at(model, x, work, *, up_to=None, covers_model=True):
    conditions = [f"(>= Y_{i} 0)" for i in range(model.output_count)]
    cases = next(pose(model, x, x if up_to is None else up_to, conditions).cases())
    with np.errstate(all="ignore"):
        circuit = build_circuit(model.graph, cases, work, covers_model=covers_model)
        enclosure = by_intervals(
            circuit, *({0: ends[:, circuit.free]} for ends in (cases.lower, cases.upper))
        )
    return enclosure.lower[circuit.last][0], enclosure.upper[circuit.last][0]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([SINGLE, DOUBLE]), st.sampled_from([1e-42, 1.0, 1e20]))
def test_any_order_of_summation_is_enclosed(seed, work, scale):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=200) * (rng.random(200) < 0.7)).astype(np.float32)
    weight = (rng.normal(size=200) * scale * 10.0 ** rng.integers(-3, 3, 200)).astype(np.float32)
    bias = np.float32(rng.normal() * scale * 100)
    lower, upper = enclosure_at(load_model(layered([(weight[:, None], [bias])])), x.astype(float), work)
    terms = np.append(x * weight, bias)
    for order in (np.argsort(terms), np.argsort(-terms), np.argsort(-np.abs(terms)), rng.permutation(201)):
        assert lower[0] <= np.cumsum(terms[order], dtype=np.float32)[-1] <= upper[0]


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
def test_the_worst_order_is_enclosed_and_the_allowance_is_near_it(work):
    """Each small term is lost whole when it is added to the large one."""
    weight = np.append(1.0, np.full(999, 2.0**-24))
    lower, upper = enclosure_at(load_model(layered([(weight[:, None], [-1.0])])), np.ones(1000), work)
    assert lower[0] <= 0
    assert 999 * 2.0**-24 <= upper[0] < (3 if work == DOUBLE else 12) * 999 * 2.0**-24


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
@pytest.mark.parametrize("is_residual", [False, True])
def test_a_bias_or_a_residual_may_come_first_and_absorb_every_term(work, is_residual):
    weights = {"w": np.full((1000, 1), 2**-24, np.float32), "b": np.ones((1, 1), np.float32)}
    nodes = [node("MatMul", ["x", "w"], ["s"]), node("Add", ["s", "r" if is_residual else "b"], ["y"])]
    nodes[:0] = [node("ReduceMax", ["x"], ["r"])] * is_residual
    model = load_model(build(nodes, {"x": (1, 1000)}, weights=weights))
    assert enclosure_at(model, np.ones(1000), work)[0][0] <= 1


@pytest.mark.parametrize("curve", [Relu(), LeakyRelu(0.1), Abs(), Clip(-0.5, 0.5), Sigmoid(), Sign()])
@pytest.mark.parametrize("upper", [1e-30, 0.3, 3.0])
def test_lines_allow_for_noise_and_for_the_kernel_whatever_slope_is_tuned(curve, upper):
    part = curved_part(curve, 1, SINGLE, Arithmetic.of(DOUBLE, True, 1, 1))
    ends, table = (np.array([[-1.0]]), np.array([[upper]])), np.empty((4, 1, 1))
    z = np.append(np.linspace(-1, upper, 200), 0)
    for noise in (1e-12, 0.01):
        part.relax(*ends, np.array([[1.01 * noise]]), table)
        slope, slope_change, offset, offset_change = table.ravel()
        error = np.ravel(curve.error(*ends, SINGLE))
        for before in (z - noise, z + noise):
            assert (curve.forward(z) + error <= slope * before + offset).all()
            for lower_slope in (slope + slope_change, *(part.free_slopes or ())):
                assert (curve.forward(z) - error >= lower_slope * before + offset + offset_change).all()


def chain(shape, steps, dtype=np.float32):
    """A model that applies (operator, constant or None) pairs in turn."""
    names = ["x", *(f"t{i}" for i in range(1, len(steps))), "y"]
    weights = {f"c{i}": np.asarray(c, dtype) for i, (_, c) in enumerate(steps) if c is not None}
    nodes = [
        node(kind, [names[i], *[f"c{i}"] * (c is not None)], [names[i + 1]])
        for i, (kind, c) in enumerate(steps)
    ]
    return load_model(build(nodes, {"x": shape}, weights=weights, dtype=dtype))


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
@pytest.mark.parametrize(
    ("steps", "dtype", "x"),
    [
        ([("Conv", [[[[3e-4]]]]), ("Mul", 3e-4)], np.float16, 2000),
        ([("Conv", [[[[1e-3]]]]), ("Mul", 2.0**-14)], np.float16, 2000),
        ([("Conv", [[[[1e-23]]]]), ("Mul", 1e-23), ("Mul", 1e10)], np.float32, 2.0**120),
        ([("Conv", [[[[300]]]]), ("Mul", 300), ("Tanh", None)], np.float16, 2.0**-20),
        ([("Mul", 1e-20), ("MatMul", [[1e10]]), ("Mul", [1e-22]), ("Tanh", None)], np.float32, 2.0**100),
    ],
)
def test_scales_that_onnxruntime_folds_or_moves_may_underflow_or_overflow(steps, dtype, x, work):
    model = chain((1, 1, 1, 1), steps, dtype)
    lower, upper = enclosure_at(model, [x], work)
    assert lower[0] <= model.replay(np.array([x], float))[0] <= upper[0]


@pytest.mark.parametrize(
    ("steps", "box", "highest"),
    [
        ([("Mul", 1e37), ("Relu", None)], (1e-47, 2e-46), 1.9e-9),
        ([("Exp", None), ("Mul", 1e37), ("Relu", None)], (-106, -105), 2.4e-9),
        ([("Mul", 1e-30), ("Mul", 1e-30), ("Mul", 1e30), ("Mul", 1e30), ("Relu", None)], (1, 2), 1.9),
    ],
)
@pytest.mark.parametrize("size", [1, 2000])
def test_our_own_underflow_counts_over_the_reals(steps, box, highest, size):
    lower, upper = (np.full(size, float(end)) for end in box)
    model = chain((1, size), [*steps, ("MatMul", np.eye(size, 1))])
    assert enclosure_at(model, lower, SINGLE, up_to=upper, covers_model=False)[1][0] >= highest


def test_absorption_is_not_proved_away():
    nodes = [node("Add", ["x", "big"], ["a"]), node("Relu", ["a"], ["r"]), node("Sub", ["r", "big"], ["y"])]
    model = load_model(build(nodes, {"x": (1, 1)}, weights={"big": np.float32(2**25)}))
    assert model.replay(np.array([0.5]))[0] == 0
    assert not is_proved(pose(model, [0.25], [0.75], ["(<= Y_0 0.125)"]), 1e6)


def test_an_overflow_that_a_later_operator_hides_is_not_proved_away():
    """Over the reals the quotient is 1. In floats its divisor is infinite, and it is 0."""
    nodes = [
        node("Mul", ["x", "big"], ["a"]),
        node("Mul", ["a", "big"], ["b"]),
        node("Div", ["big", "b"], ["c"]),
        node("Mul", ["c", "big"], ["y"]),
    ]
    model = load_model(build(nodes, {"x": (1, 1)}, weights={"big": np.float32(1e25)}))
    provers = run_provers(pose(model, [1.0], [1.0], ["(<= Y_0 0.5)"]), 1e6)
    assert provers[0].open.all()
    assert "overflow" in provers[0].reason


def test_a_nan_is_no_proof():
    model = load_model(build([node("Sqrt", ["x"], ["r"]), node("Tanh", ["r"], ["y"])], {"x": (1, 1)}))
    assert not is_proved(pose(model, [-1.0], [1.0], ["(>= Y_0 0.7)"]), 200_000)


def test_a_prover_that_raises_gives_unknown(monkeypatch):
    def broken(*arguments):
        raise ZeroDivisionError

    text = b"(declare-const X_0 Real) (declare-const Y_0 Real) (assert (and (<= 0 X_0 1) (>= Y_0 99)))"
    assert boxrl.check(mlp([1, 4, 1]), text, search=False, cache=False).verdict == "holds"
    monkeypatch.setattr(strategy, "by_intervals", broken)
    monkeypatch.setattr("boxrl.prove.exact.engine.Engine", broken)
    result = boxrl.check(mlp([1, 4, 1]), text, search=False, cache=False)
    assert result.verdict == "unknown"
    assert "ZeroDivisionError" in result.reason


def test_a_node_without_a_prover_is_named():
    model = load_model(build([node("Asin", ["x"], ["y"], name="odd")], {"x": (1, 1)}))
    assert "odd" in run_provers(pose(model, [0.0], [1.0], ["(>= Y_0 9)"]), 1e6)[0].reason


def test_where_noise_alone_stops_single_precision_nothing_is_split(monkeypatch):
    monkeypatch.setattr("boxrl.prove.strategy.NeuronCampaign", None)
    nodes = [
        node("MatMul", ["x", "w"], ["s"]),
        node("Relu", ["s"], ["r"]),
        node("MatMul", ["r", "v"], ["y"]),
    ]
    weights = {"w": np.ones((50, 2), np.float32), "v": np.float32([[1], [-1]])}
    model = load_model(build(nodes, {"x": (1, 50)}, weights=weights))
    assert is_proved(pose(model, np.ones(50), np.full(50, 2), ["(>= Y_0 0.0008)"]), 100_000)
