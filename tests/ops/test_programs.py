"""Whole graphs, forwards and backwards."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl.network.emit import FED_NUMBERS, Program
from boxrl.network.gradient import Differentiator
from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops.affine import Add, Dense, Fill, Scale, Shift
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.layout import Concat, Reshape, Take, Transpose
from boxrl.network.ops.normalise import Softmax
from boxrl.network.ops.piecewise import Clip, LeakyRelu, Relu
from boxrl.network.ops.pooling import MaxPool
from boxrl.network.ops.products import Mul
from boxrl.network.ops.smooth import Tanh
from boxrl.network.ops.steps import Sign
from tests.ops.cases import weights


def conv(node, channels, stride=1):
    weight = weights(channels, node.shape[1], 3, 3) / 5
    return Shift(weights(channels, 1, 1))(Conv(weight, (stride,) * 2, (1,) * 4, (1, 1), 1)(node))


def residual(dtype):
    x = placeholder((2 * 3 * 8 * 8,), dtype)
    first = Relu()(conv(Transpose((0, 3, 1, 2))(Reshape((2, 8, 8, 3))(x)), 16))
    block = Relu()(Add()(first, conv(Tanh()(conv(first, 16)), 16)))
    pooled = MaxPool((2, 2), (2, 2), (0,) * 4, (1, 1))(conv(block, 4, 2))
    flat = Concat(0)(Reshape((32,))(pooled), Fill(weights(2))(x))
    return Graph([x], [Dense(weights(34, 3) / 20)(Mul()(flat, flat))])


def wide(dtype):
    x = placeholder((FED_NUMBERS // 500 + 1,), dtype)
    hidden = Relu()(Shift(weights(500))(Dense(weights(x.size, 500) / 20)(Reshape((1, x.size))(x))))
    return Graph([x], [Reshape((2,))(Dense(weights(500, 2) / 20)(hidden))])


def identity(dtype):
    x = placeholder((3,), dtype)
    return Graph([x], [x])


def reference(graph, x):
    return graph.trace(x.astype(float))[graph.outputs[0]]


@pytest.mark.parametrize("batch", [0, 1, 70])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("build", [residual, wide, identity])
def test_values_and_gradients(build, dtype, batch):
    graph = build(dtype)
    x, step = weights(2, batch, graph.inputs[0].size).astype(float)
    y, pullback = Differentiator(graph).run(x)
    assert y.dtype == np.promote_types(dtype, np.float32)
    for got in (y, Program(graph).run(x)[0]):
        np.testing.assert_allclose(got, reference(graph, x), rtol=1e-3, atol=1e-3)
    seeds = weights(*y.shape)
    expected = (
        np.sum(seeds * (reference(graph, x + 1e-8 * step) - reference(graph, x - 1e-8 * step)), 1) / 2e-8
    )
    np.testing.assert_allclose(np.sum(pullback(seeds) * step, 1), expected, rtol=1e-3, atol=1e-3)


def numbered(node):
    return np.arange(node.size).reshape(node.shape)


def zero_padded(node):
    return Take(np.pad(numbered(node), ((0, 0), (0, 0), (1, 0), (1, 1)), constant_values=-1))(node)


LAYERS = {
    "conv": lambda x: conv(x, 16),
    "strided": lambda x: conv(x, 3, 2),
    "up": lambda x: ConvTranspose(weights(x.shape[1], 2, 2, 1), (2, 1), (0,) * 4, (1, 1), 1, (1, 0))(x),
    "pad": zero_padded,
    "pool": lambda x: MaxPool((2, 3), (1, 2), (0, 1, 1, 1), (1, 1))(x),
    "padded pool": lambda x: MaxPool((2, 3), (1, 1), (0,) * 4, (1, 1))(zero_padded(x)),
    "flip": lambda x: Take(numbered(x)[:, ::-1])(x),
    "transpose": lambda x: Transpose((0, 2, 3, 1))(x),
    "regroup": lambda x: Reshape(x.shape[::-1])(x),
    "dense": lambda x: Dense(weights(x.shape[-1], 3))(x),
    "scale": lambda x: Scale(weights(x.shape[1], 1, 1))(x),
    "shift": lambda x: Shift(weights(*x.shape))(x),
    "rows": lambda x: Shift(weights(x.shape[2], 1))(x),
    "relu": Relu(),
    "leak": LeakyRelu(0.25),
    "clip": Clip(-1, 0.5),
    "softmax": Softmax(1),
    "skip": lambda x: Add()(x, conv(Relu()(x), x.shape[1])),
    "concat": lambda x: Concat(1)(x, Tanh()(x)),
}


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(st.sampled_from(list(LAYERS)), min_size=2, max_size=5))
def test_neighbouring_layers_survive_views_and_fusions(layers):
    x = placeholder((2 * 16 * 3 * 4,), np.float32)
    node = Reshape((2, 16, 3, 4))(x)
    for layer in layers:
        node = LAYERS[layer](node)
    graph, points = Graph([x], [Reshape((node.size,))(node)]), weights(2, x.size)
    expected = reference(graph, points)
    np.testing.assert_allclose(Program(graph).run(points)[0], expected, rtol=1e-3, atol=1e-3)
    seeds, step = weights(*expected.shape), np.random.default_rng(0).normal(size=points.shape)
    change = np.sum(seeds * (reference(graph, points + 1e-8 * step) - expected)) / 1e-8
    terms = Differentiator(graph).run(points)[1](seeds) * step
    assert terms.sum() == pytest.approx(change, abs=1e-4 * (1 + np.abs(terms).sum()))


def test_overrides_replace_a_rule():
    x = placeholder((2,), np.float32)
    graph = Graph([x], [Scale(3.0)(Sign()(x))])

    def surrogate(node, upstream):
        return (Mul()(upstream, node.inputs[0]),) if isinstance(node.op, Sign) else None

    point, seeds = np.array([[2.0, -5.0]]), np.ones((1, 2))
    assert Differentiator(graph).run(point)[1](seeds).tolist() == [[3, 3]]
    y, pullback = Differentiator(graph, overrides=surrogate).run(point)
    assert (y.tolist(), pullback(seeds).tolist()) == ([[3, -3]], [[6, -15]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pool_passes_a_gradient_once_among_equal_maxima(dtype):
    x = placeholder((4,), dtype)
    pooled = MaxPool((1, 2), (1, 2), (0,) * 4, (1, 1))(Reshape((1, 1, 1, 4))(x))
    _, pullback = Differentiator(Graph([x], [Reshape((2,))(pooled)])).run(np.ones((1, 4)))
    assert pullback(np.array([[1, 2]])).reshape(2, 2).sum(axis=1).tolist() == [1, 2]


def test_threads_share_a_differentiator():
    differentiator = Differentiator(residual(np.float32))

    def gradient(batch):
        y, pullback = differentiator.run(weights(batch, 384))
        return pullback(y)

    with ThreadPoolExecutor(4) as pool:
        for batch, result in enumerate(pool.map(gradient, range(1, 13)), 1):
            np.testing.assert_allclose(result, gradient(batch), rtol=1e-4, atol=1e-4)


def test_overflow_is_quiet(capfd):
    x = placeholder((1,), np.float32)
    assert Program(Graph([x], [Scale(1e60)(x)])).run(np.array([[1e300]]))[0].tolist() == [[np.inf]]
    assert capfd.readouterr() == ("", "")
