"""Measure onnxruntime's elementwise kernels against each curve's stated `error`.

Sigmoid and tanh are run on every finite float32, all curves on every finite float16, and the rest on a dense
sample of bit patterns. Exits with 1 if any kernel exceeds its allowance. Takes about a minute.
"""

import sys

import numpy as np
import onnxruntime

from boxrl.arrays import Array, DType
from boxrl.network.emit import Program
from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops import smooth
from boxrl.network.ops.envelope import Smooth

SAMPLES = 1 << 20
BLOCK = 1 << 16
UNIT = 2.0**-24

CURVES: dict[str, Smooth] = {
    **{
        name: getattr(smooth, name)() for name in ("Sigmoid", "Tanh", "Erf", "Atan", "Exp", "Log", "Softplus")
    },
    **{name: getattr(smooth, name)() for name in ("Sin", "Cos", "Square", "Sqrt", "Reciprocal")},
    **{f"Power({exponent})": smooth.Power(exponent) for exponent in (3, -2, 1.5)},
    "Elu(1)": smooth.Elu(1),
    "Gelu": smooth.Gelu(False),
    "Gelu(tanh)": smooth.Gelu(True),
}


def kernel(curve: Smooth, dtype: DType) -> Program:
    x = placeholder((), dtype)
    return Program(Graph([x], [curve(x)]))


def exhaust(curve: Smooth) -> float:
    """The largest absolute error of a monotonic curve over all finite float32."""
    program, worst = kernel(curve, np.dtype(np.float32)), 0.0
    counter = np.arange(BLOCK, dtype=np.uint32)
    for start in range(0, 1 << 32, BLOCK):
        z = (counter + np.uint32(start)).view(np.float32)
        if not np.isfinite(z[0]):
            continue
        got = program.run(z)[0]
        exact = curve.forward(z[[0, -1]].astype(np.float64))
        if np.ptp(exact) < UNIT / 100:  # So flat that its ends stand for the whole block.
            gaps = np.array([got.max() - exact.min(), exact.max() - got.min()])
        else:
            gaps = np.abs(got - curve.forward(z.astype(np.float64)))
        worst = np.maximum(worst, gaps.max())
    return float(worst)


def sample(dtype: DType) -> Array:
    if dtype == np.float16:
        z = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    else:
        rng = np.random.default_rng(0)
        patterns = np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)
        usual = rng.normal(size=SAMPLES) * 10 ** rng.uniform(-1, 2, SAMPLES)
        z = np.concatenate([patterns, usual.astype(dtype)])
    return z[np.isfinite(z)]


def share_used(curve: Smooth, z: Array) -> float:
    """The largest ratio of error to allowance. onnxruntime computes float16 in float32, and rounds."""
    wide = z.astype(np.float64)
    with np.errstate(all="ignore"):
        got = kernel(curve, z.dtype).run(z)[0].astype(z.dtype)
        gaps = np.abs(got - curve.forward(z.astype(np.longdouble) if z.dtype == np.float64 else wide))
        allowance = np.asarray(curve.error(wide, wide, z.dtype))
        return float((gaps / allowance)[np.isfinite(allowance)].max())


def main() -> int:
    print(f"onnxruntime {onnxruntime.__version__}\n")
    shares = []
    for name in ("Sigmoid", "Tanh"):
        worst, allowed = exhaust(CURVES[name]) / UNIT, CURVES[name].absolute_error
        shares.append(worst / allowed)
        print(f"{name}, every float32: error {worst:.2f} u, allowance {allowed:g} u", flush=True)
    print("\n| Largest error / allowance | float16 | float32 | float64 |\n|---|---|---|---|")
    samples = [sample(np.dtype(dtype)) for dtype in (np.float16, np.float32, np.float64)]
    for name, curve in CURVES.items():
        row = [share_used(curve, z) for z in samples]
        shares += row
        print(f"| {name} |", " | ".join(f"{share:.2f}" for share in row), "|", flush=True)
    return int(not all(share <= 1 for share in shares))


if __name__ == "__main__":
    sys.exit(main())
