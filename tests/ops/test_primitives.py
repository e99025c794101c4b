import importlib
import inspect
import pkgutil
from fractions import Fraction

import numpy as np
import pytest

import boxrl.network.ops
from boxrl.network.emit import Program
from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops.affine import Convert, Dense, Divide, Scale, Shift
from boxrl.network.ops.envelope import Smooth
from boxrl.network.ops.kinds import Affine, Composite, Curve
from boxrl.network.ops.layout import Scatter, Sum
from boxrl.network.ops.normalise import AlongAxis, Standardise
from boxrl.network.ops.products import Mul, Select
from boxrl.network.ops.steps import Stair
from tests.ops.cases import CASES, SPARSE, name, of_kind


def backward(case, dtype):
    graph = case.graph(dtype)
    seed = placeholder(graph.outputs[0].shape, dtype)
    return Graph([*graph.inputs, seed], case.op.gradient(graph.outputs[0], seed))


def evaluate(graph, *arrays):
    values = graph.trace(*arrays)
    return [values[node] for node in graph.outputs]


def seeds_for(case):
    return np.random.default_rng(1).normal(size=(3, *case.op.shape(*case.shapes)))


def matrix(op, shapes):
    """The linear map, with a row for each element of each input."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    parts = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    result = op.linear(*(part.reshape(len(part), *shape) for part, shape in zip(parts, shapes, strict=True)))
    return result.reshape(len(result), int(np.prod(result.shape[1:])))


def test_every_primitive_is_in_the_suite():
    package = boxrl.network.ops
    modules = [
        importlib.import_module(f"{package.__name__}.{m.name}")
        for m in pkgutil.iter_modules(package.__path__)
    ]
    defined = {
        kind
        for module in modules
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, Affine | Composite | Curve) and not inspect.isabstract(kind)
    }
    assert defined == {type(case.op) for case in CASES}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES, ids=name)
def test_onnxruntime_agrees_with_numpy_in_both_directions(case, dtype):
    arrays = [array.astype(dtype) for array in (*case.arrays(), seeds_for(case))]
    forward, reverse = case.graph(dtype), backward(case, dtype)
    graph = Graph(reverse.inputs, [case.op(*reverse.inputs[:-1]), *reverse.outputs])
    tolerance = 2e-5 if dtype == np.float32 else 1e-7
    assert evaluate(forward, *arrays[:-1])[0].shape == (3, *forward.outputs[0].shape)
    for got, expected in zip(Program(graph).run(*arrays), evaluate(graph, *arrays), strict=True):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("case", [c for c in CASES if not isinstance(c.op, Stair)], ids=name)
def test_gradient_matches_finite_differences(case):
    arrays, seeds = case.arrays(), seeds_for(case)
    gradients = evaluate(backward(case, np.float64), *arrays, seeds)
    for index in range(isinstance(case.op, Select), len(arrays)):
        step = 1e-6 * np.random.default_rng(2).normal(size=arrays[index].shape)
        ahead, behind = (
            case.op.forward(*arrays[:index], arrays[index] + move, *arrays[index + 1 :])
            for move in (step, -step)
        )
        assert gradients[index].shape == step.shape
        expected = np.sum(seeds * (ahead - behind)) / 2
        assert np.sum(gradients[index] * step) == pytest.approx(expected, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("case", of_kind(Affine), ids=name)
def test_adjoints_are_the_transposed_matrix(case):
    node = case.graph().outputs[0]
    parts = [matrix(adjoint, [node.shape]) for adjoint in case.op.adjoints(node)] if node.size else []
    if parts:
        np.testing.assert_allclose(np.hstack(parts).T, matrix(case.op, case.shapes), atol=1e-12)
    assert tuple(adjoint.shape(node.shape) for adjoint in case.op.adjoints(node)) == case.shapes


@pytest.mark.parametrize("case", of_kind(Affine), ids=name)
def test_absolute_and_roundings_follow_the_coefficients(case):
    coefficients, absolute = matrix(case.op, case.shapes), case.op.absolute()
    np.testing.assert_array_equal(matrix(absolute, case.shapes), np.abs(coefficients))
    zeros = [np.zeros((1, *shape)) for shape in case.shapes]
    np.testing.assert_array_equal(absolute.forward(*zeros), np.abs(case.op.forward(*zeros)))
    additions = np.count_nonzero(coefficients, axis=0).max(initial=0) - 1
    products = not np.isin(coefficients, (0, 1, -1)).all()
    assert case.op.roundings(case.graph().outputs[0]) >= additions + products
    if case.op.mixes:
        np.testing.assert_array_equal(matrix(case.op.support(), case.shapes), coefficients != 0)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Scale(np.array([-1, 0.25, 0])), 0),
        (Scale(3.0), 1),
        (Divide(-8.0), 0),
        (Divide(3.0), 2),
        (Shift(0.0), 0),
        (Shift(1.0), 1),
        (Sum([0]), 2),
        (Scatter(np.array([0, 0, 1]), (2,)), 1),
        (Dense(np.array([[0.1, 0], [0.2, 0], [0, 0.3]])), 2),
        (Convert(np.float64), 0),
        (Convert(np.float16), 1),
    ],
)
def test_roundings_are_no_more_than_needed(op, expected):
    assert op.roundings(op(placeholder((3,), np.float32))) == expected


@pytest.mark.parametrize(
    "case", [c for c in CASES if not isinstance(c.op, Smooth | AlongAxis | Standardise)], ids=name
)
def test_fractions_stay_exact(case):
    arrays = case.arrays()
    exact = case.op.forward(*(np.frompyfunc(Fraction, 1, 1)(array) for array in arrays))
    assert all(isinstance(number, Fraction | int) for number in exact.flat)
    np.testing.assert_allclose(exact.astype(float), case.op.forward(*arrays), atol=1e-12)


@pytest.mark.parametrize("case", of_kind(Composite), ids=name)
def test_expansion_is_the_same_function(case):
    graph, arrays = case.graph(np.float32), case.arrays()
    expanded = case.op.expand(graph.outputs[0])
    assert (expanded.shape, expanded.dtype) == (graph.outputs[0].shape, np.float32)
    result = evaluate(Graph(graph.inputs, [expanded]), *arrays)[0]
    np.testing.assert_allclose(result, case.op.forward(*arrays), atol=1e-10, strict=True)


def test_a_node_times_itself_expands_to_one_square():
    x = placeholder((3,), np.float32)
    square = Mul().expand(Mul()(x, x))
    assert (name(square.op), square.inputs) == ("Square", (x,))


@pytest.mark.parametrize("weight", [SPARSE, SPARSE.T, SPARSE + (np.arange(310) == 5), 0 * SPARSE])
def test_a_sparse_matrix_acts_as_the_dense_one(weight):
    op, x = Dense(weight), np.random.default_rng(0).normal(size=(2, len(weight)))
    np.testing.assert_allclose(op.linear(x), x @ weight, atol=1e-12)
    assert op.roundings(op(placeholder(x.shape[1:], np.float32))) == (weight != 0).sum(axis=0).max()
    x[0, 9] = np.inf
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(op.linear(x)[0]).any()
