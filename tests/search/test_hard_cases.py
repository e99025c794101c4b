"""Counterexamples that uniform samples cannot find, each through the gate."""

import numpy as np
import pytest
from onnx import helper

from boxrl.errors import Unsupported
from boxrl.network.model import load_model
from tests.models import build, cnn, layered, mlp, node
from tests.search.problems import (
    begin,
    clause_counter,
    distance_to,
    followed_by,
    hunt,
    linear,
    number,
    opaque,
    pose,
    total,
    with_input_type,
)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_gradients_find_a_corner_among_thousands_of_inputs():
    weights = normal(3000)
    assert hunt(pose(linear(weights), -1, 1, f"(>= Y_0 {0.999 * np.abs(weights).sum()})"), work=5e4)


def test_each_disjunct_gets_starts_though_another_looks_nearer():
    weights = np.stack([np.full(500, 1e-6), normal(500)], axis=1)
    far = 0.99 * np.abs(weights[:, 1]).sum()
    problem = pose(layered([(weights, [0, 0])]), -1, 1, f"(or (>= Y_0 0.00051) (>= Y_1 {far}))")
    assert hunt(problem, work=2e5)


def test_a_convolutional_network_is_attacked():
    proto, image = cnn(16), normal(768)
    scores = load_model(proto).replay(image)
    assert hunt(pose(proto, image - 0.5, image + 0.5, f"(>= Y_{scores.argmin()} (+ Y_{scores.argmax()} 20))"))


@pytest.mark.parametrize("step", ["Sign", "Round", "Floor"])
def test_gradients_pass_through_steps(step):
    rotation = np.linalg.qr(normal(300, 300))[0][:, :100]
    proto = layered([(rotation, np.full(100, -1.0)), (np.ones((100, 1)), [0])], step)
    assert hunt(pose(proto, -3, 3, "(>= Y_0 100)"), work=3e5)


@pytest.mark.parametrize(
    ("head", "assertion"),
    [("Softmax", "(>= Y_0 0.6)"), ("Softmax", "(>= Y_0 Y_1)"), ("Sigmoid", "(>= Y_0 0.6)")],
)
def test_gradients_pass_through_saturated_outputs(head, assertion):
    weights = np.stack([20 * normal(500), np.zeros(500)], axis=1)
    proto = followed_by(layered([(weights, [-0.97 * np.abs(weights).sum(), 0])]), head)
    assert hunt(pose(proto, -1, 1, assertion), work=1e5)


def test_outputs_that_are_equal_only_by_saturation_are_a_counterexample():
    weights = np.stack([normal(300), np.zeros(300)], axis=1)
    proto = followed_by(layered([(weights, [40 - np.abs(weights).sum(), 500])]), "Sigmoid")
    assert hunt(pose(proto, -1, 1, "(>= Y_0 Y_1)"), work=1e5)


def test_a_margin_of_exactly_zero_at_one_corner():
    proto = clause_counter(60, 270, np.random.default_rng(0))
    witness = hunt(pose(proto, 0, 1, "(<= Y_0 0)", "(<= Y_1 0)"))
    assert set(witness.x) == {0, 1}


def test_a_dip_behind_a_ridge():
    """The output is flat but for a ring round the target, so every slope outside it leads away."""
    target, eye = np.array([0.31, 0.77, 0.52, 0.13]), np.eye(4)
    first = np.hstack([eye, -eye]), np.hstack([-target, target])
    second = -np.ones((8, 2)), [0.25, 0.02]
    assert hunt(pose(layered([first, second, ([[1], [-40]], [0.01])]), 0, 1, "(<= Y_0 0)"))


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float16])
def test_inputs_of_coarse_types(dtype):
    target = np.random.default_rng(0).integers(256, size=12)
    witness = hunt(pose(with_input_type(distance_to(target), dtype), 0, 255, "(<= Y_0 0.5)"))
    assert witness.x == pytest.approx(target, abs=0.5)


def test_a_needle_among_floats_that_the_model_uses_as_whole_numbers():
    nodes = [
        node("Floor", ["x"], ["cell"]),
        node("Sub", ["cell", "needle"], ["gap"]),
        node("ReduceL1", ["gap"], ["distance"]),
        node("Sign", ["distance"], ["y"]),
    ]
    proto = opaque(build(nodes, {"x": (1, 2)}, weights={"needle": np.float32([41, 17])}))
    assert np.floor(hunt(pose(proto, 0, 62, "(<= Y_0 0)"), work=1e5).x).tolist() == [41, 17]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_region_one_float_wide(dtype):
    target = np.array([0.3719], dtype)
    assert hunt(pose(distance_to(target, dtype), 0, 1, "(<= Y_0 0)")).x == target


@pytest.mark.parametrize("outputs", [1, 2])
def test_equalities_on_outputs(outputs):
    proto = mlp([6, 32, 32, outputs])
    wanted = load_model(proto).replay(np.linspace(-0.5, 0.6, 6))
    assert hunt(pose(proto, -1, 1, *(f"(= Y_{i} {number(y)})" for i, y in enumerate(wanted))))


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_thin_bands_on_many_outputs_at_once(activation):
    proto = mlp([40, 64, 64, 10], activation)
    wanted = load_model(proto).replay(np.linspace(-0.9, 0.9, 40))
    bands = (f"(<= {number(y - 1e-4)} Y_{i} {number(y + 1e-4)})" for i, y in enumerate(wanted))
    assert hunt(pose(proto, -1, 1, *bands))


def test_inputs_in_ascending_order():
    weights = normal(30)
    least = (weights.sum() - 2 * np.r_[np.float64(0), weights.cumsum()]).min()
    order = (f"(<= X_{i} X_{i + 1})" for i in range(29))
    assert hunt(pose(linear(weights), -1, 1, *order, f"(<= Y_0 {0.95 * least})"))


def test_inputs_in_a_ball():
    weights = normal(40)
    ball = f"(<= (+ {' '.join(f'(* X_{i} X_{i})' for i in range(40))}) 1)"
    assert hunt(pose(linear(weights), -1, 1, ball, f"(>= Y_0 {0.98 * np.linalg.norm(weights)})"))


def test_inputs_that_sum_to_one():
    weights = normal(50)
    assert hunt(pose(linear(weights), 0, 0.3, f"(= {total(range(50))} 1)", f"(>= Y_0 {0.7 * weights.max()})"))


def test_inputs_that_copy_others():
    weights = normal(200)
    copies = (f"(= X_{i} X_{i + 100})" for i in range(100))
    most = 0.7 * np.abs(weights[:100] + weights[100:]).sum()
    assert hunt(pose(linear(weights), -0.7, 0.7, *copies, f"(>= Y_0 {0.99 * most})"))


def test_an_equality_whose_coefficients_are_not_floats():
    tie = "(= (+ (* 0.3 X_0) (* 0.7 X_1)) X_2)"
    assert hunt(pose(distance_to([0.21, 0.83, 0.644]), 0, 1, tie, "(<= Y_0 0.01)"))


@pytest.mark.parametrize(("lower", "upper"), [(None, None), (0, None), (-1e30, 1e30)])
def test_unbounded_inputs(lower, upper):
    assert hunt(pose(distance_to([0.37, 52, 81234]), lower, upper, "(<= Y_0 0.1)"))


def test_a_black_box_with_thousands_of_inputs():
    weights = normal(2000)
    problem = pose(opaque(linear(weights)), -1, 1, f"(>= Y_0 {0.9 * np.abs(weights).sum()})")
    with pytest.raises(Unsupported):
        _ = problem.model.graph
    assert hunt(problem, work=3e6)


def test_a_forest_in_which_every_tree_must_agree():
    trees, cuts = 60, np.random.default_rng(0).uniform(0.1, 0.9, 60)
    forest = node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(range(trees), 5).tolist(),
        nodes_nodeids=[0, 1, 2, 3, 4] * trees,
        nodes_featureids=np.repeat(range(trees), 5).tolist(),
        nodes_modes=["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        nodes_values=[value for cut in cuts for value in (cut - 0.08, 0.0, cut + 0.08, 0.0, 0.0)],
        nodes_truenodeids=[1, 0, 3, 0, 0] * trees,
        nodes_falsenodeids=[2, 0, 4, 0, 0] * trees,
        target_treeids=list(range(trees)),
        target_nodeids=[3] * trees,
        target_ids=[0] * trees,
        target_weights=[1.0] * trees,
    )
    assert hunt(pose(build([forest], {"x": (1, trees)}), 0, 1, f"(>= Y_0 {trees})"), work=4e6)


def test_a_recurrent_network():
    weights = {"w": normal(1, 16, 10) / 8, "r": normal(1, 16, 4) / 2}
    lstm = helper.make_node("LSTM", ["x", "w", "r"], ["all", "y"], hidden_size=4)
    proto = build([lstm], {"x": (20, 1, 10)}, weights=weights)
    model = load_model(proto)
    sampled = max(model.replay(x)[0] for x in np.random.default_rng(0).uniform(-1, 1, (1000, 200)))
    assert hunt(pose(proto, -1, 1, f"(>= Y_0 {1.2 * sampled})"))


def test_one_box_among_many():
    boxes = (f"(and (>= X_0 {i}) (<= X_0 {i}.9) (<= Y_0 0.001))" for i in range(3000))
    assert hunt(pose(distance_to([2222.37]), None, None, f"(or {' '.join(boxes)})"))


def test_a_needle_that_only_a_prover_could_point_to():
    target, eye = np.linspace(0.2, 0.8, 8), np.eye(8)
    layers = [
        (np.hstack([eye, -eye]), np.hstack([-target, target])),
        (-np.ones((16, 1)), [0.02]),
        ([[1]], [0]),
    ]
    problem = pose(layered(layers), 0, 1, "(>= Y_0 0.0199)")
    search = begin(problem)
    assert not hunt(problem, 1e5, search=search)
    search.suggest(np.array([0]), target[None] - 0.004, target[None] + 0.007, target[None] + 0.007)
    assert hunt(problem, 3e5, search=search)
