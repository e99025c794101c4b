"""An expansion's rounding allowances must cover the kernel that onnxruntime really runs."""

import numpy as np
import pytest

from boxrl.network.graph import ancestors, placeholder
from boxrl.network.ops.kinds import Affine, Curve
from boxrl.network.ops.normalise import LogSoftmax, Softmax, Standardise
from boxrl.network.ops.products import Mul
from tests.ops.native import run_native

EPSILON = float(np.float32(1e-5))
KERNELS = {
    "Softmax": (Softmax(-1), lambda x: run_native("Softmax", x)),
    "LogSoftmax": (LogSoftmax(-1), lambda x: run_native("LogSoftmax", x)),
    "LayerNormalization": (
        Standardise([-1], EPSILON),
        lambda x: run_native("LayerNormalization", x, np.ones_like(x[0]), epsilon=EPSILON),
    ),
    "InstanceNormalization": (
        Standardise([-1], EPSILON),
        lambda x: run_native(
            "InstanceNormalization", x[:, None], np.ones(1, x.dtype), np.zeros(1, x.dtype), epsilon=EPSILON
        )[:, 0],
    ),
}


def enclose(op, x):
    """Intervals through the expansion, from exact inputs, charging each node as the provers do."""
    source = placeholder(x.shape[1:], x.dtype)
    result = op.expand(op(source))
    bounds = {source: (x.astype(float),) * 2}
    for node in ancestors([result])[1:]:
        lows, highs = zip(*(bounds[parent] for parent in node.inputs), strict=True)
        unit = float(np.finfo(node.dtype).eps) / 2
        if isinstance(node.op, Affine):
            low, high = np.array(lows), np.array(highs)
            centre, absolute = node.op.forward(*(low + high) / 2), node.op.absolute()
            error = absolute.linear(*(high - low) / 2)
            error += node.op.roundings(node) * unit * absolute.forward(*np.maximum(-low, high))
            low = high = centre
        elif isinstance(node.op, Curve):
            (low, high), error = node.op.image(*lows, *highs), node.op.error(*lows, *highs, node.dtype)
        else:
            assert isinstance(node.op, Mul)
            corners = np.array([a * b for a in (lows[0], highs[0]) for b in (lows[1], highs[1])])
            low, high, error = corners.min(axis=0), corners.max(axis=0), unit * np.abs(corners).max(axis=0)
        bounds[node] = low - error, high + error
    return bounds[result]


@pytest.mark.parametrize("length", [2, 3, 10, 50, 1000])
@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        (kernel, dtype)
        for kernel in KERNELS
        for dtype in (np.float16, np.float32, np.float64)
        if (kernel, dtype) != ("InstanceNormalization", np.float64)
    ],
)
def test_allowances_cover_the_kernel(kernel, dtype, length):
    op, native = KERNELS[kernel]
    rng = np.random.default_rng(length)
    spreads, means = (
        rng.choice(choices, (200, 1)) for choices in ([1e-4, 0.01, 1, 8, 60], [0, 0, 1, -30, 1e4])
    )
    spreads[0], means[0] = 1, 0
    x = rng.normal(means, spreads, (200, length)).astype(dtype)
    with np.errstate(all="ignore"):
        low, high = enclose(op, x)
    y = native(x)
    assert ((low <= y) & (y <= high) | ~np.isfinite(low) | ~np.isfinite(high)).all()
    if dtype != np.float16:
        assert (high - low)[0].max() < 1e-5 * (length + 10)
