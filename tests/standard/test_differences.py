"""Difference bounds against exact values, onnxruntime, and planted witnesses with the search off."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import numpy_helper

import boxrl
from benchmarks.equivalence import query
from boxrl.deadline import Deadline
from boxrl.prove import differences
from boxrl.prove.build import build_circuit
from boxrl.prove.differences import in_turns, with_differences
from boxrl.prove.enclosure import both_sides
from boxrl.prove.prover import Prover
from boxrl.prove.rectified_difference import RectifiedDifference
from boxrl.prove.root import by_intervals, tighten
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic
from boxrl.prove.workers import Workers
from boxrl.sources import open_property, pose
from boxrl.step import Step
from tests.front.support import run_model
from tests.models import build, cnn, layered, mlp, node


def changed(model, amount, seed=1):
    copy, rng = type(model).FromString(model.SerializeToString()), np.random.default_rng(seed)
    for tensor in copy.graph.initializer:
        values = numpy_helper.to_array(tensor)
        moved = values * (1 + amount * rng.normal(size=values.shape))
        tensor.CopyFrom(numpy_helper.from_array(moved.astype(values.dtype), tensor.name))
    return copy


def residual():
    """A skip connection, and a layer with two kinds of activation."""
    rng, shapes = np.random.default_rng(0), {"a": (3, 8), "b": (8, 8), "c": (8, 2)}
    nodes = [
        node("MatMul", ["x", "a"], ["z"]),
        node("Tanh", ["z"], ["t"]),
        node("Relu", ["z"], ["h"]),
        node("MatMul", ["h", "b"], ["w"]),
        node("Relu", ["w"], ["r"]),
        node("Sum", ["r", "h", "t"], ["s"]),
        node("MatMul", ["s", "c"], ["y"]),
    ]
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return build(nodes, {"x": (1, 3)}, weights=weights)


MODELS = {
    "few inputs": mlp([3, 20, 20, 20, 2]),
    "many inputs": mlp([60, 16, 16, 2]),
    "cnn": cnn(),
    "skip": residual(),
}


class Pair:
    def __init__(self, model, amount, radius=1.0):
        self.models = {"f": model, "g": changed(model, amount)}
        self.shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
        self.upper = np.full(np.prod(self.shape), radius)
        self.outputs = self.values(self.upper).size // 2

    def values(self, x):
        feed = {"x": x.astype(np.float32).reshape(self.shape)}
        return np.concatenate([run_model(m, feed)[0].ravel() for m in self.models.values()])

    def points(self, count):
        return np.random.default_rng(2).uniform(-2, 2, (count, len(self.upper))).clip(-1, 1) * self.upper

    def posed(self, tolerance):
        text = query(-self.upper, self.upper, self.outputs, tolerance)
        problem = pose(self.models, open_property(text), Deadline())
        return problem.model, next(problem.cases())

    def circuit(self, work=DOUBLE):
        model, cases = self.posed(1)
        plain = build_circuit(model.graph, cases, work, covers_model=True)
        with np.errstate(all="ignore"):
            return with_differences(plain, cases.lower[0], cases.upper[0])

    def is_proved(self, tolerance, work):
        prover = Prover(*self.posed(tolerance), Deadline(), Workers(1))
        while work > 0 and not prover.finished:
            work -= prover.step().work + 100
        assert "failed" not in prover.reason
        return not prover.open.any()


def relaxed(lower, upper):
    part = RectifiedDifference(lower.shape[1], DOUBLE, Arithmetic.of(DOUBLE, True, 1, 1))
    table = np.empty((4, *lower.shape))
    part.relax(lower, upper, np.zeros(lower.shape), table)
    return table, part.image(lower, upper)


def test_the_planes_enclose_the_exact_difference():
    rng = np.random.default_rng(0)
    ends = rng.choice([-1, -0.3, 0, 0.1, 0.3, 1], (2, 400, 2)) * rng.choice([1e-9, 1, 1, 7], (400, 2))
    lower, upper = np.sort(ends, axis=0)
    table, (least, most) = relaxed(lower, upper)
    exact = np.vectorize(Fraction, [object])
    slopes, slope_changes, offsets, offset_changes = exact(table)
    places = [lower, upper, np.zeros_like(lower), -lower[:, ::-1], -upper[:, ::-1], rng.uniform(lower, upper)]
    for z in places:
        for d in places:
            point = exact(np.column_stack([z[:, 0], d[:, 1]]).clip(lower, upper))
            value = np.maximum(point.sum(axis=1), 0) - np.maximum(point[:, 0], 0)
            ceiling = (slopes * point + offsets).sum(axis=1)
            floor = ceiling + (slope_changes * point + offset_changes).sum(axis=1)
            # Rounding the slopes is left to the noise, of which there is none here.
            room = Fraction(1e-15) * np.abs(point).sum(axis=1)
            assert (floor - room <= value).all() and (value <= ceiling + room).all()
            assert (least[:, 0] <= value.astype(float)).all() and (value.astype(float) <= most[:, 0]).all()


def test_the_gap_follows_the_difference_and_not_the_neuron():
    table, _ = relaxed(np.array([[-100, -0.01]]), np.array([[50, 0.01]]))
    assert -0.0101 < table[3].sum() < 0 and np.abs(table[1]).max() < 1e-3


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
@pytest.mark.parametrize("radius", [1, 0.05])
@pytest.mark.parametrize("name", MODELS)
def test_the_planes_of_each_output_lie_under_onnxruntimes(name, radius, work):
    pair = Pair(MODELS[name], 0.01 * radius, radius)
    circuit = pair.circuit(work)
    with np.errstate(all="ignore"):
        root = by_intervals(circuit, {0: -pair.upper[None]}, {0: pair.upper[None]})
        list(tighten(root, None, Workers(1), Deadline()))
        terms = np.arange(2 * pair.outputs)
        owners, neurons, signs = both_sides(terms * 0, terms, root.centre)
        planes = root.neuron_planes(circuit.last, owners, neurons, signs)
    assert np.isfinite(planes.constants).all()
    for x in pair.points(30).astype(np.float32).clip(-radius, radius):
        assert (planes.slopes @ x.astype(float) + planes.constants <= signs * pair.values(x)[neurons]).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_planted_difference_is_never_proved_away(name):
    pair = Pair(MODELS[name], 0.003, 0.5)
    model, _ = pair.posed(1)
    first, second = np.hsplit(model.evaluate(pair.points(20_000)), 2)
    largest = np.abs(first - second).max()
    assert not pair.is_proved(0.995 * largest, 150_000)
    assert pair.is_proved(100 * largest, 1_000_000)


def test_each_networks_rounding_enters_the_difference():
    """Over the reals the two are equal. In float32 their large biases round the input differently."""
    biases = {"f": 4096.5, "g": 4095.5}
    models = {name: layered([([[1, 1]], [0, bias]), ([[1], [1]], [-bias])]) for name, bias in biases.items()}

    def verdict(tolerance, **options):
        text = query(np.array([-4.0]), np.array([4.0]), 1, tolerance)
        return boxrl.check(models, text, cache=False, **options).verdict

    assert verdict(1e-4, proof=False) == "violated"
    assert verdict(1e-4, search=False, timeout=1) != "holds"
    assert verdict(0.01, search=False) == "holds"


def test_close_networks_need_far_less_work(monkeypatch):
    pair = Pair(mlp([4, 24, 24, 24, 2]), 1e-4)
    assert pair.is_proved(0.005, 20_000)
    monkeypatch.setattr(differences, "CLOSE", 0)
    assert not pair.is_proved(0.005, 200_000)


def test_networks_that_are_far_apart_are_left_alone():
    assert Pair(MODELS["few inputs"], 1).circuit() is None


@pytest.mark.parametrize("seed", range(6))
def test_any_pairing_is_sound_and_splitting_makes_it_tight(seed, monkeypatch):
    """Only two inputs matter, so a grid finds the largest difference. Idle ones bring in neuron splitting."""
    monkeypatch.setattr(differences, "CLOSE", np.inf)
    rng, inputs = np.random.default_rng(seed), (2, 50)[seed % 2]
    first = rng.normal(size=(inputs, 5)) * (np.arange(inputs) < 2)[:, None]
    weights = first, rng.normal(size=(5, 5)), rng.normal(size=(5, 1))
    pair = Pair(layered([(w, rng.normal(size=w.shape[1]) / 2) for w in weights]), (0.01, 0.1, 1)[seed % 3])
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2), axis=-1).reshape(-1, 2)
    largest = np.abs(np.diff(pair.posed(1)[0].evaluate(np.pad(grid, ((0, 0), (0, inputs - 2)))))).max()
    assert not pair.is_proved(0.999 * largest, 100_000)
    assert pair.is_proved((1.2 if inputs == 2 else 10) * largest, 2_000_000)


def test_two_proofs_take_turns_until_the_box_is_closed():
    is_open = np.ones(1, bool)

    def closing():
        yield from [Step("plain", 99)] * 2
        is_open[0] = False
        yield Step("plain", 99)

    methods = [step.method for step in in_turns(iter([Step("paired", 99)] * 100), closing(), is_open)]
    assert (methods.count("paired"), methods.count("plain")) == (5, 3)
    assert len(list(in_turns(iter([]), iter([Step("plain", 1)] * 4), np.ones(1, bool)))) == 4
