"""Convolutions and pools in any geometry, against onnxruntime's own nodes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from boxrl.network.emit import Program
from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.pooling import MaxPool
from tests.ops.cases import weights
from tests.ops.native import run_native

quick = settings(derandomize=True, deadline=None, max_examples=80)
# Per axis: image, kernel, stride, dilation, the two pads, and output padding.
axis = st.tuples(
    *(st.integers(*limits) for limits in ((1, 7), (1, 4), (1, 3), (1, 2), (0, 3), (0, 3), (0, 2)))
)
geometry = st.lists(axis, min_size=1, max_size=3).map(lambda axes: list(zip(*axes, strict=True)))


def check(op, shape, native):
    node = op(placeholder(shape, np.float32))
    assume(min(node.shape) > 0)
    seed = placeholder(node.shape, np.float32)
    graph = Graph([*node.inputs, seed], [node, *op.gradient(node, seed)])
    x, seeds = weights(2, *shape), weights(2, *node.shape)
    expected = native(x.reshape(-1, *shape[1:])).reshape(seeds.shape)
    traced = graph.trace(x.astype(float), seeds.astype(float))
    for y, dx in (Program(graph).run(x, seeds), [traced[output] for output in graph.outputs]):
        np.testing.assert_allclose(y, expected, atol=1e-4)
        # Each of these maps is homogeneous, so a right gradient gives back the value.
        np.testing.assert_allclose(np.sum(dx * x), np.sum(seeds * expected), rtol=1e-4, atol=1e-3)


@quick
@given(geometry, st.integers(1, 2))
def test_conv(geometry, groups):
    image, kernel, strides, dilations, before, after, _ = geometry
    weight, pads = weights(4, 3, *kernel), before + after
    attributes = {"strides": strides, "pads": pads, "dilations": dilations, "group": groups}
    op = Conv(weight, strides, pads, dilations, groups)
    check(op, (2, 3 * groups, *image), lambda x: run_native("Conv", x, weight, **attributes))


@quick
@given(geometry, st.integers(1, 2))
def test_conv_transpose(geometry, groups):
    image, kernel, strides, dilations, before, after, extra = geometry
    weight, pads, extra = weights(4, 3, *kernel), before + after, np.mod(extra, strides).tolist()
    attributes = {
        "strides": strides,
        "pads": pads,
        "dilations": dilations,
        "group": groups,
        "output_padding": extra,
    }
    op = ConvTranspose(weight, strides, pads, dilations, groups, extra)
    check(op, (2, 4, *image), lambda x: run_native("ConvTranspose", x, weight, **attributes))


@quick
@given(geometry)
def test_max_pool(geometry):
    image, kernel, strides, dilations, before, after, _ = geometry
    assume(all(np.greater_equal(image, dilations)))
    pads = np.mod(before + after, kernel * 2).tolist()
    attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads, "dilations": dilations}
    op = MaxPool(kernel, strides, pads, dilations)
    check(op, (2, 3, *image), lambda x: run_native("MaxPool", x, **attributes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "side"), [(1000, 6), (3, 90)])
def test_large_batches_in_both_directions(rows, side, dtype):
    weight, x = weights(4, 3, 3, 3), weights(rows, 3, side, side)
    op = Conv(weight, (2, 2), (1,) * 4, (1, 1), 1)
    y = run_native("Conv", x, weight, strides=(2, 2), pads=(1,) * 4)
    back = run_native("ConvTranspose", y, weight, strides=(2, 2), pads=(1,) * 4, output_padding=(1, 1))
    (adjoint,) = op.adjoints(op(placeholder((1, 3, side, side), dtype)))
    for each, source, expected in ((op, x, y), (adjoint, y, back)):
        got = each.linear(source[:, None].astype(dtype))
        np.testing.assert_allclose(got, expected[:, None].astype(dtype), atol=1e-4, strict=True)
