"""Every operator of the registry against onnxruntime, and its gradient against finite differences."""

import re
from pathlib import Path

import numpy as np
import pytest

from boxrl.network.emit import Program
from boxrl.network.gradient import Differentiator
from boxrl.network.lowering.registry import DOMAINS
from boxrl.network.model import load_model
from boxrl.network.ports import unflatten
from tests.network.cases import CASES

each_case = pytest.mark.parametrize("case", CASES, ids=[f"{case.op}-{i}" for i, case in enumerate(CASES)])


def draw(model, low, count):
    """Points in the inputs' types. The last has whole numbers, which meet ties, steps and corners."""
    rng = np.random.default_rng(1)
    points = rng.uniform(low, 2, (count, model.input_count))
    points[-1] = np.ceil(points[-1])
    points[:, np.repeat([port.dtype == bool for port in model.inputs], [p.size for p in model.inputs])] //= 1
    rounded = [np.concatenate([t.ravel() for t in unflatten(model.inputs, x).values()]) for x in points]
    return np.array(rounded, np.float64)


def traced(graph, points):
    return graph.trace(points)[graph.outputs[0]]


def test_every_registered_operator_has_a_case():
    assert {name for rules in DOMAINS.values() for name in rules} == {case.op for case in CASES}


def test_the_manual_lists_every_registered_operator():
    words = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs" / "models.md").read_text("utf-8")))
    assert {name for rules in DOMAINS.values() for name in rules} <= words


@each_case
def test_operator(case):
    model = load_model(case.model())
    graph, points = model.graph, draw(model, case.low, 5)
    expected = np.array([model.replay(x) for x in points])
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(traced(graph, points), expected, rtol=2e-5, atol=2e-5)
    np.testing.assert_allclose(Program(graph).run(points)[0], expected, rtol=2e-5, atol=2e-5)

    y, pullback = Differentiator(graph).run(points[:-1])
    rng = np.random.default_rng(2)
    seeds, directions = rng.normal(size=y.shape), rng.normal(size=points[:-1].shape)
    slopes = (pullback(seeds) * directions).sum(axis=1)
    assert np.isfinite(slopes).all()
    if case.smooth and all(port.dtype.kind == "f" for port in model.inputs):
        ahead, behind = (traced(graph, points[:-1] + step * directions) for step in (1e-7, -1e-7))
        np.testing.assert_allclose(
            slopes, ((ahead - behind) * seeds).sum(axis=1) / 2e-7, rtol=2e-3, atol=2e-3
        )


@each_case
def test_folded_constants_are_within_their_uncertainty(case):
    free = load_model(case.model())
    x = draw(free, case.low, 2)[0]
    model = load_model(
        case.model(fixed={n: t for n, t in unflatten(free.inputs, x).items() if n != "unused"})
    )
    fill = model.graph.outputs[0].op
    expected = model.replay(np.zeros(1))
    np.testing.assert_allclose(fill.value, expected, rtol=2e-5, atol=2e-5)
    if np.isfinite(fill.uncertainty):
        assert (np.abs(fill.value - expected) <= fill.uncertainty * np.abs(fill.value)).all()
