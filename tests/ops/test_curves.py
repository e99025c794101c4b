from fractions import Fraction

import numpy as np
import pytest

from boxrl.network.emit import Program
from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops.envelope import Smooth
from boxrl.network.ops.piecewise import Abs, Clip, LeakyRelu, Relu
from boxrl.network.ops.smooth import Exp, Log, Power, Reciprocal, Sqrt
from boxrl.network.ops.steps import Ceil, Floor, Positive, Round, Sign, Trunc
from tests.ops.cases import CURVES, name

SMOOTH = [curve for curve in CURVES if isinstance(curve, Smooth)]
RATIONAL = [curve for curve in CURVES if not isinstance(curve, Smooth)]
fractions = np.frompyfunc(Fraction, 1, 1)


def intervals(count, seed=0):
    """Every pair of some awkward numbers; then intervals of all widths, near zero and far from it."""
    rng = np.random.default_rng(seed)
    awkward = np.array([0, 5e-324, 1e-300, 1e-9, 0.5, 1, np.pi / 2, np.pi, 6, 40, 800, 1e17, 1e300])
    awkward = np.concatenate([awkward, -awkward])
    centres = rng.normal(size=count) * 10 ** rng.choice([-3, 0, 0, 0.5, 0.5, 1.5, 6], count)
    radii = 10 ** np.where(rng.random(count) < 0.7, rng.uniform(-1, 1.5, count), rng.uniform(-16, 8, count))
    first = np.concatenate([np.repeat(awkward, len(awkward)), centres - radii])
    second = np.concatenate([np.tile(awkward, len(awkward)), centres + radii])
    return first[first <= second], second[first <= second]


def points(lower, upper, count):
    """A row of points in each interval: evenly spread, and around zero, where curves do most."""
    even = lower + np.linspace(0, 1, count)[:, None] * (upper - lower)
    central = np.concatenate([np.linspace(-7, 7, count), [0, 1, 6, 0.1, 0.5, 1e-300, -1e-300]])
    return np.concatenate([even, [upper], np.repeat(central[:, None], len(lower), 1)]).clip(lower, upper)


def assert_encloses(curve, lower, upper, z, exact):
    """Wherever a bound is finite it must hold, when checked in the wider type that `exact` converts to."""
    lines, (low, high) = curve.relax(lower, upper), curve.image(lower, upper)
    flat = np.zeros_like(lower)
    with np.errstate(all="ignore"):
        values = curve.forward(exact(z))
        for sign, slope, offset in ((1, *lines[:2]), (-1, *lines[2:]), (1, flat, low), (-1, flat, high)):
            finite = np.isfinite(slope) & np.isfinite(offset)
            line = exact(slope[finite]) * exact(z[:, finite]) + exact(offset[finite])
            holds = (sign * (values[:, finite] - line) >= 0).all(axis=0)
            assert holds.all(), (sign, lower[finite][~holds][:3], upper[finite][~holds][:3])


@pytest.mark.parametrize("curve", SMOOTH, ids=name)
def test_smooth_curves_lie_within_their_bounds(curve):
    lower, upper = intervals(700)
    assert_encloses(curve, lower, upper, points(lower, upper, 33), np.longdouble)


@pytest.mark.parametrize("curve", RATIONAL, ids=name)
def test_other_curves_lie_within_their_bounds_exactly(curve):
    lower, upper = (ends[::3] for ends in intervals(150))
    assert_encloses(curve, lower, upper, points(lower, upper, 3), fractions)


@pytest.mark.parametrize("curve", SMOOTH + [c for c in RATIONAL if c.pieces], ids=name)
def test_bounds_are_nearly_the_best_possible(curve):
    """At the middle, each line must come close to the hull of the sampled curve."""
    lower, upper = np.sort(np.random.default_rng(3).uniform(-3, 3, (2, 60)), axis=0)
    if isinstance(curve, Smooth):
        keep = np.broadcast_to(curve.defined(lower - 0.2, upper + 0.2), lower.shape)
        lower, upper = lower[keep], upper[keep]
    z = np.linspace(lower, upper, 101)
    values, middle = curve.forward(z), z[50]
    share = (middle - z[:50, None]) / (z[None, 50:] - z[:50, None])
    chords = values[:50, None] * (1 - share) + values[None, 50:] * share
    slack = 0.02 * np.ptp(values, axis=0) + 1e-9
    lines, (low, high) = curve.relax(lower, upper), curve.image(lower, upper)
    assert (lines.upper_slope * middle + lines.upper_offset <= chords.max(axis=(0, 1)) + slack).all()
    assert (lines.lower_slope * middle + lines.lower_offset >= chords.min(axis=(0, 1)) - slack).all()
    assert (low >= values.min(axis=0) - slack).all() and (high <= values.max(axis=0) + slack).all()


@pytest.mark.parametrize("curve", SMOOTH, ids=name)
def test_listed_turns_and_bends_are_exact(curve):
    for turn in curve.turns:
        assert np.prod(np.sign(curve.slope(turn + np.array([-1e-12, 1e-12])))) == -1
    for bend in filter(None, curve.bends):
        before, at, after = curve.slope(bend + np.array([-1e-6, 0, 1e-6]))
        assert (before - at) * (after - at) > 0


@pytest.mark.parametrize(
    ("curve", "lower", "upper", "slope", "offset"),
    [
        (Relu(), 0, 3, 1, 0),
        (Relu(), -3, 0, 0, 0),
        (LeakyRelu(0.1), -3, -1, 0.1, 0),
        (Abs(), -3, 0, -1, 0),
        (Clip(0, 6), 0, 6, 1, 0),
        (Clip(0, 6), 6, 7, 0, 6),
        (Clip(-1, 6), -3, -1, 0, -1),
        (Floor(), 2, 2.9, 0, 2),
        (Ceil(), 2.1, 3, 0, 3),
        (Round(), 1.5, 2.5, 0, 2),
        (Trunc(), -0.9, 0.9, 0, 0),
        (Sign(), -2, -1, 0, -1),
        (Positive(), -2, 0, 0, 0),
    ],
)
def test_a_stable_neuron_has_one_exact_line(curve, lower, upper, slope, offset):
    lines = curve.relax(np.array([lower], float), np.array([upper], float))
    assert np.ravel(lines).tolist() == [slope, offset] * 2


@pytest.mark.parametrize("curve", [c for c in CURVES if c.pieces], ids=name)
def test_pieces_describe_the_function(curve):
    corners, slopes = curve.pieces
    z = np.array([-9.0, *corners, 9.0])
    np.testing.assert_allclose(np.diff(curve.forward(z)) / np.diff(z), slopes)


@pytest.mark.parametrize("curve", [Log(), Sqrt(), Reciprocal(), Power(-2), Power(1.5)], ids=name)
def test_bounds_are_not_finite_where_the_function_is_undefined(curve):
    lower, upper = np.array([-1e-9]), np.array([1.0])
    bounds = [*curve.image(lower, upper), *curve.relax(lower, upper), curve.error(lower, upper, np.float32)]
    assert not np.isfinite(bounds).any()


def test_error_is_infinite_where_the_models_type_overflows():
    error = Exp().error(np.zeros(2), np.array([9.0, 12.0]), np.dtype(np.float16))
    assert np.isfinite(error).tolist() == [True, False]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("curve", CURVES, ids=name)
def test_error_covers_onnxruntime(curve, dtype):
    rng = np.random.default_rng(4)
    patterns = np.frombuffer(rng.bytes(4000 * np.dtype(dtype).itemsize), dtype)
    z = np.concatenate([patterns[np.isfinite(patterns)], rng.normal(0, 4, 8000).astype(dtype)])
    x = placeholder((), dtype)
    wide = z.astype(np.float64)
    with np.errstate(all="ignore"):
        got = Program(Graph([x], [curve(x)])).run(z)[0].astype(dtype)
        gap = np.abs(got - curve.forward(z.astype(np.longdouble)))
    error = np.broadcast_to(curve.error(wide, wide, np.dtype(dtype)), z.shape)
    covered = (gap <= error) | ~np.isfinite(error)
    assert covered.all(), (z[~covered][:3], gap[~covered][:3], error[~covered][:3])
    assert np.isfinite(error[(wide > 0.5) & (wide < 2)]).all()
