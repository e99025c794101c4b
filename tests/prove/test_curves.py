"""Mirrored ReLUs, attention and focused tightening, against onnxruntime's own values."""

from decimal import Decimal

import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.prove import build as building
from boxrl.prove.build import build_circuit
from boxrl.prove.focus import Focus
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET, SLOPE
from boxrl.prove.prover import Prover
from boxrl.prove.root import by_intervals, loose_neurons, tighten
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.prove.tilts import Tilts
from boxrl.prove.workers import Workers
from boxrl.spec.read import read_property
from tests.front.support import vnnlib
from tests.models import build, layered, mlp, node


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def cases_of(model, condition, lower, upper):
    box = [(f"{Decimal(float(a)):f}", f"{Decimal(float(b)):f}") for a, b in zip(lower, upper, strict=True)]
    text = vnnlib(condition, box=box, outputs=model.output_count)
    (cases,) = Problem(model, read_property(text, "p")).cases()
    return cases


def root_of(model, lower, upper, work=SINGLE):
    cases = cases_of(model, "(<= Y_0 0)", lower, upper)
    circuit = build_circuit(model.graph, cases, work, covers_model=True)
    return cases, by_intervals(circuit, {0: cases.lower}, {0: cases.upper})


def tightened(root, wanted=None):
    list(tighten(root, None, Workers(1), Deadline(), wanted))
    return root


def least(cases, root):
    first = np.zeros(1, int)
    return root.minimum(Goal(cases, first, root).row_planes(first, first), first)[0]


def assert_planted_point_survives(model, rng, radius, steps=12):
    """The limit is the least output among some points of the box, so one of them just meets it."""
    centre = rng.normal(size=model.input_count).astype(np.float32)
    lower, upper = centre - np.float32(radius), centre + np.float32(radius)
    points = np.where(rng.random((40, len(centre))) < 0.5, lower, upper)
    limit = min(float(model.replay(point)[0]) for point in (centre, *points))
    prover = Prover(
        model, cases_of(model, f"(<= Y_0 {Decimal(limit):f})", lower, upper), Deadline(), Workers(1)
    )
    for _ in range(steps):
        if not prover.finished:
            prover.step()
    assert prover.open.all()
    assert "failed" not in prover.reason


def mirrored(rng, sizes, cancel=False, flaw=0.0):
    """Each hidden neuron has an opposite one, somewhere in its layer."""
    layers, rows = [], None
    for size in sizes[1:]:
        weight = rng.normal(size=(sizes[0] if rows is None else len(rows), size)) / 2
        if rows is not None and cancel:
            weight = np.vstack([weight[: len(rows) // 2], -weight[: len(rows) // 2]])[rows]
        bias = rng.normal(size=size) / 2
        if len(layers) < len(sizes) - 2:
            rows = rng.permutation(2 * size)
            opposite = -weight
            opposite[0] *= 1 + flaw
            weight, bias = np.hstack([weight, opposite])[:, rows], np.r_[bias, -bias][rows]
        layers.append((weight, bias))
    return layers


def attention(rng, tokens, width):
    weights = {
        name: (rng.normal(size=(width, width)) / width**0.5).astype(np.float32) for name in ("q", "k", "v")
    }
    weights["w"] = rng.normal(size=(tokens * width, 2)).astype(np.float32)
    nodes = [
        *(node("MatMul", ["x", name], [name.upper()]) for name in "qkv"),
        node("Transpose", ["K"], ["T"], perm=[0, 2, 1]),
        node("MatMul", ["Q", "T"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "V"], ["mixed"]),
        node("Add", ["mixed", "x"], ["sum"]),
        node("Relu", ["sum"], ["r"]),
        node("Flatten", ["r"], ["f"]),
        node("Gemm", ["f", "w"], ["y"]),
    ]
    return load_model(build(nodes, {"x": (1, tokens, width)}, weights=weights))


@pytest.mark.parametrize("seed", range(24))
def test_a_planted_point_survives_mirrors(seed):
    rng = np.random.default_rng(seed)
    model = load_model(layered(mirrored(rng, [(2, 8, 50)[seed % 3], 5, 4, 1], cancel=seed % 2)))
    assert_planted_point_survives(model, rng, (1e-6, 1e-2, 0.3, 1.0)[seed // 6])


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_point_survives_mirrors_in_sparse_rows(seed, monkeypatch):
    monkeypatch.setattr(building, "SPARSE_WEIGHTS", 1)
    monkeypatch.setattr(building, "SPARSE_DENSITY", 2)
    rng = np.random.default_rng(seed)
    model = load_model(layered(mirrored(rng, [3, 5, 4, 4, 1])))
    layers = root_of(model, -np.ones(3), np.ones(3))[1].circuit.layers
    assert layers[3].link.is_sparse
    assert len(layers[3].mirrors.seconds) == 4
    assert_planted_point_survives(model, rng, (1e-5, 0.5)[seed % 2])


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
def test_cancelling_pairs_leave_a_linear_network(work):
    model = load_model(layered(mirrored(np.random.default_rng(0), [4, 6, 5, 1], cancel=True)))
    cases, root = root_of(model, -np.ones(4), np.ones(4), work)
    corners = 2.0 * (np.arange(16)[:, None] >> np.arange(4) & 1) - 1
    true = min(float(model.replay(corner)[0]) for corner in corners)
    assert true - 5e-3 < least(cases, root) <= true
    assert not any(len(neurons) for neurons in loose_neurons(root).values())


def test_neurons_that_are_only_nearly_opposite_are_no_mirrors():
    for model in (layered(mirrored(np.random.default_rng(0), [30, 40, 1], flaw=3e-7)), mlp([30, 40, 1])):
        assert root_of(load_model(model), -np.ones(30), np.ones(30))[1].circuit.layers[1].mirrors is None


def test_values_that_are_opposite_by_chance_cost_no_rows(monkeypatch):
    monkeypatch.setattr("boxrl.prove.links.Link.pull_neurons", None)
    weights = {"w": np.random.default_rng(0).standard_normal((8, 1, 3, 3), np.float32)}
    nodes = [node("Conv", ["x", "w"], ["z"]), node("Relu", ["z"], ["h"]), node("ReduceSum", ["h"], ["y"])]
    model = load_model(build(nodes, {"x": (1, 1, 70, 70)}, weights=weights))
    assert root_of(model, -np.ones(4900), np.ones(4900))[1].circuit.layers[1].mirrors is None


@pytest.mark.parametrize("seed", range(8))
def test_a_planted_point_survives_attention(seed):
    rng = np.random.default_rng(seed)
    assert_planted_point_survives(
        attention(rng, (3, 9)[seed % 2], 8), rng, (1e-6, 1e-3, 0.03, 1.0)[seed // 2], 6
    )


def test_the_operands_of_attention_are_bounded_in_place_of_their_copies():
    root = root_of(attention(np.random.default_rng(0), 9, 8), np.zeros(72), np.full(72, 0.1))[1]
    assert sum(map(len, loose_neurons(root).values())) < root.circuit.neurons / 5


def test_focused_passes_keep_their_budget_and_approach_the_full_one():
    model, box = load_model(mlp([20, 60, 60, 60, 1])), (np.full(20, -0.2), np.full(20, 0.2))
    cases, root = root_of(model, *box)
    first, full = least(cases, root), least(cases, tightened(root_of(model, *box)[1]))
    focus, bounds = Focus(), []
    for budget in (40, 1e9):
        chosen = focus.choose(Goal(cases, np.zeros(1, int), root), np.zeros(1, int), budget)
        assert 0 < sum(2 * root.bound_cost(k) * len(neurons) for k, neurons in chosen.items()) <= budget
        bounds.append(least(cases, tightened(root, chosen)))
    assert first < bounds[0] < bounds[1] == pytest.approx(full, rel=0.05)


def test_focused_passes_end_once_nothing_falls_short():
    cases, root = root_of(load_model(layered([(np.ones((1, 1)), [5])])), [0], [1])
    assert not Focus().is_promising(Goal(cases, np.zeros(1, int), root), np.zeros(1, int))


def test_tighter_bounds_undo_an_overflow_of_intervals():
    same = np.ones((1, 2))
    layers = [(same, [5, 5]), (np.array([[100.0], [-100.0]]), [0]), (np.ones((1, 1)), [0])]
    model = layered(layers)
    model.graph.node[3].op_type = "Exp"
    cases, root = root_of(load_model(model), [-1], [1])
    assert least(cases, root) == -np.inf
    assert 0.9 < least(cases, tightened(root)) <= 1


def products(rng, inputs, size):
    """y = ((x @ a + c) * (x @ b + d)) @ w"""
    shapes = {"a": (inputs, size), "b": (inputs, size), "c": (size,), "d": (size,), "w": (size, 1)}
    nodes = [
        node("Gemm", ["x", "a", "c"], ["left"]),
        node("Gemm", ["x", "b", "d"], ["right"]),
        node("Mul", ["left", "right"], ["both"]),
        node("Gemm", ["both", "w"], ["y"]),
    ]
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return load_model(build(nodes, {"x": (1, inputs)}, weights=weights))


@pytest.mark.parametrize("seed", range(24))
def test_a_planted_point_survives_products(seed):
    """One product is least at a corner, where a tilted plane is exact."""
    rng = np.random.default_rng(seed)
    model = products(rng, (2, 3, 8)[seed % 3], (1, 4)[seed % 2])
    assert_planted_point_survives(model, rng, (1e-6, 1e-3, 0.1, 3.0)[seed // 6])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scale", [1e-4, 1, 100])
def test_tilted_planes_stay_on_their_side_of_a_product(sign, scale):
    rng = np.random.default_rng(0)
    lower = rng.normal(size=4).astype(np.float32)
    upper = lower + np.float32(scale) * rng.random(4, np.float32)
    halves = np.eye(4, dtype=np.float32)
    nodes = [
        node("MatMul", ["x", "a"], ["l"]),
        node("MatMul", ["x", "b"], ["r"]),
        node("Mul", ["l", "r"], ["y"]),
    ]
    model = load_model(build(nodes, {"x": (1, 4)}, weights={"a": halves[:, :1], "b": halves[:, 1:2]}))
    root = root_of(model, lower, upper)[1]
    corners = np.where(np.arange(4)[:, None] >> np.arange(4) & 1, upper, lower)
    truth = np.array([model.replay(corner)[0] for corner in corners], float)
    owners, coefficients = np.zeros(4, int), np.full((4, 2), sign, np.float32)
    tilts, table = Tilts(root, 1, owners), root.tables[1]
    for _ in range(4):
        tilts.step(coefficients, corners[:, :2])
    slopes, offsets = (np.repeat(table[n] + (sign > 0) * table[n + 1], 4, axis=0) for n in (SLOPE, OFFSET))
    tilts.tilt(coefficients, slopes, offsets)
    gaps = sign * (
        truth - slopes.astype(float) @ corners[:, :2].T - offsets.astype(float).sum(axis=1)[:, None]
    )
    assert gaps.min() >= 0
    assert np.diag(gaps).max() < 1e-4 * (1 + np.abs(truth).max())


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_point_survives_forward_bounds_on_wide_layers(seed):
    model = load_model(mlp([3, 1100, 12, 1], ("Relu", "Tanh")[seed % 2], seed))
    assert_planted_point_survives(model, np.random.default_rng(seed), (1e-6, 1e-2, 0.3)[seed // 2], 5)


def test_a_staircase_is_bent_only_across_a_step():
    model = load_model(layered([(np.ones((1, 2)), [0.25, 0.75]), (np.ones((2, 1)), [0])], "Floor"))
    root = root_of(model, [0], [0.5])[1]
    assert root.circuit.layers[1].bent(root.lower[1], root.upper[1]).tolist() == [[False, True]]


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_point_survives_staircases(seed):
    model = load_model(mlp([(2, 8)[seed // 3], 6, 1], ("Floor", "Sign", "Round")[seed % 3], seed))
    assert_planted_point_survives(model, np.random.default_rng(seed), 0.4)
