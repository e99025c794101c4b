import itertools
from decimal import Decimal

import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.prove.build import build_circuit
from boxrl.prove.goal import Goal
from boxrl.prove.milp import leaves
from boxrl.prove.milp.propagation import propagation_campaign
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import SINGLE
from boxrl.prove.workers import Workers
from boxrl.spec.read import read_property
from tests.front.support import vnnlib
from tests.models import layered, mlp


def rooted(model, conditions):
    text = vnnlib(*conditions, box=[(0, 1)] * model.input_count, outputs=model.output_count)
    (cases,) = Problem(model, read_property(text, "p")).cases()
    circuit = build_circuit(model.graph, cases, SINGLE, covers_model=True)
    return cases, by_intervals(circuit, {0: cases.lower}, {0: cases.upper})


def campaign_for(model, conditions):
    cases, root = rooted(model, conditions)
    return propagation_campaign(root, cases, Deadline(), 0, np.arange(len(cases.members)))


def finish(campaign, rounds):
    for _ in range(rounds):
        if campaign.frontier.size and not campaign.stuck.size:
            campaign.advance(np.ones(campaign.pending.shape, bool), Workers(1))
    return not campaign.pending.any()


def with_penalties(weights, limits):
    """y0 is by how much `x @ weights <= limits` is broken in all, and y1 how far x is from a corner."""
    size, count = weights.shape
    hidden = np.hstack([weights, np.eye(size), 2 * np.eye(size)]), np.r_[-limits, np.repeat([0, -1], size)]
    sums = np.repeat([[1, 0], [0, 1], [0, -1]], [count, size, size], axis=0)
    return load_model(layered([hidden, (sums, [0, 0])]))


@pytest.mark.parametrize("seed", range(24))
def test_binary_programs_are_proved_exactly_when_no_corner_is_feasible(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-3, 4, (10, 24)) * (rng.random((10, 24)) < 0.4)
    limits = np.maximum(weights, 0).sum(axis=0) - rng.integers(1, 4, 24)
    corners = np.array(list(itertools.product((0, 1), repeat=10)))
    is_feasible = (corners @ weights <= limits).all(axis=1).any()
    with np.errstate(all="ignore"):
        campaign = campaign_for(with_penalties(weights, limits), ["(<= Y_0 0)", "(<= Y_1 0)"])
        assert finish(campaign, 25) == (not is_feasible)


@pytest.mark.parametrize("seed", range(20))
def test_the_box_of_a_planted_point_is_never_pruned(seed):
    """The point barely breaks some constraints of a second layer, and the limit is its own output."""
    rng = np.random.default_rng(seed)
    point = np.where(rng.random(8) < 0.5, rng.random(8), rng.integers(0, 2, 8)).astype(np.float32)
    first = rng.normal(size=(8, 12)), rng.normal(size=12) + 2
    weights = rng.normal(size=(12, 30))
    bias = -np.maximum(point @ first[0] + first[1], 0) @ weights + rng.normal(size=30) * 1e-4
    model = load_model(layered([first, (weights, bias), (rng.uniform(0.5, 2, (30, 1)), [0.3])]))
    with np.errstate(all="ignore"):
        campaign = campaign_for(model, [f"(<= Y_0 {Decimal(model.replay(point)[0]):f})"])
        for _ in range(10):
            assert not finish(campaign, 2)
            boxes = campaign.frontier.batches + campaign.stuck.batches
            assert any(((b["lower"] <= point) & (point <= b["upper"])).all(axis=1).any() for b in boxes)


def test_an_ordinary_margin_gets_no_campaign():
    with np.errstate(all="ignore"):
        assert campaign_for(load_model(mlp([10, 40, 2])), ["(<= Y_0 Y_1)"]) is None


def solved(cases, root, lower, upper):
    goal = Goal(cases, np.zeros(1, int), root.within(lower, upper))
    return leaves.solve_leaf(
        goal, np.arange(len(cases.rows)), np.ones(root.circuit.neurons, bool), Deadline()
    )


def in_opposite_pairs(rng):
    halves = [(rng.normal(size=(size, 3)), rng.normal(size=3)) for size in (3, 6)]
    hidden = [(np.hstack([weight, -weight]), np.r_[bias, -bias]) for weight, bias in halves]
    return layered([*hidden, (rng.normal(size=(6, 2)), [0, 0])])


def neuron_bounds(root):
    return ({k: ends[k].copy() for k in root.circuit.layers} for ends in (root.lower, root.upper))


def test_a_program_closes_splits_that_contradict_each_other():
    """No point has x0 >= x1 + 0.01, x1 >= x2 and x2 >= x0, though the row holds everywhere."""
    first = np.eye(3) - np.roll(np.eye(3), 1, axis=0), [-0.01, 0, 0]
    with np.errstate(all="ignore"):
        cases, root = rooted(load_model(layered([first, (np.ones((3, 1)), [0])])), ["(<= Y_0 100)"])
        lower, upper = neuron_bounds(root)
        lower[1][0, :2] = 0
        assert not solved(cases, root, lower, upper).is_refuted
        lower[1][0, 2] = 0
        assert solved(cases, root, lower, upper).is_refuted


def test_a_program_mixes_rows_and_offers_a_point_where_they_can_be_met():
    model = load_model(layered([(np.eye(2), [-0.5, -0.5]), ([[1, -1], [-2, 3]], [0, 0])]))
    with np.errstate(all="ignore"):
        for limit, is_refuted in ((0.3, False), (-0.3, True)):
            cases, root = rooted(model, ["(<= Y_0 -0.1)", f"(<= Y_1 {limit})"])
            lower, upper = neuron_bounds(root)
            lower[1][:] = 0
            leaf = solved(cases, root, lower, upper)
            assert leaf.is_refuted == is_refuted
            assert is_refuted or (model.replay(leaf.point) <= [-0.1, limit]).all()


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Tanh", "opposite"])
@pytest.mark.parametrize("is_honest", [True, False])
def test_a_program_never_closes_the_subproblem_of_a_planted_point(activation, is_honest, monkeypatch):
    rng, solve = np.random.default_rng(0), leaves._least_violation

    def scrambled(forms, deadline):
        values, multipliers, work = solve(forms, deadline)
        return values, multipliers + 10.0 ** rng.uniform(-6, 2, len(multipliers)), work

    monkeypatch.setattr(leaves, "_least_violation", solve if is_honest else scrambled)
    for seed in range(15):
        model = load_model(
            in_opposite_pairs(rng) if activation == "opposite" else mlp([3, 6, 6, 2], activation, seed)
        )
        point = np.where(rng.random(3) < 0.3, rng.random(3), rng.integers(0, 2, 3)).astype(np.float32)
        y = [f"{Decimal(value):f}" for value in model.replay(point)]
        with np.errstate(all="ignore"):
            cases, root = rooted(model, [f"(<= Y_0 {y[0]})", f"(>= Y_1 {y[1]})"])
            lower, upper = neuron_bounds(root)
            for k in (1, 2):
                z = model.with_outputs([f"z{k - 1}"]).replay(point)
                np.copyto(lower[k], z, "unsafe", rng.random(6) < 0.5)
                np.copyto(upper[k], z, "unsafe", rng.random(6) < 0.3)
            leaf = solved(cases, root, lower, upper)
        assert not leaf.is_refuted
        assert leaf.point is not None
