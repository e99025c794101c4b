import itertools
from decimal import Decimal

import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.prove.build import build_circuit
from boxrl.prove.milp.propagation import propagation_campaign
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import SINGLE
from boxrl.prove.workers import Workers
from boxrl.spec.read import read_property
from tests.front.support import vnnlib
from tests.models import layered, mlp


def campaign_for(model, conditions):
    text = vnnlib(*conditions, box=[(0, 1)] * model.input_count, outputs=model.output_count)
    (cases,) = Problem(model, read_property(text, "p")).cases()
    circuit = build_circuit(model.graph, cases, SINGLE, covers_model=True)
    root = by_intervals(circuit, {0: cases.lower}, {0: cases.upper})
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
