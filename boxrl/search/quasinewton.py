"""SciPy's L-BFGS-B inside one box."""

from collections.abc import Callable

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.search.region import Region

IMPORT_WORK = 250_000.0  # SciPy's optimisers take about this many microseconds to import
SETUP_WORK = 5.0  # for each input, in a loop that cannot be interrupted
# A line search that meets a kink does not end by itself, so it is kept short.
OPTIONS = {"ftol": 1e-7, "maxls": 8}


class _Stop(Exception):
    """SciPy looks at its limits only between line searches."""


def minimise(
    function: Callable[[Array], tuple[float, Array]],
    region: Region,
    box: int,
    start: Array,
    evaluations: int,
    deadline: Deadline,
) -> None:
    """Descend from `start`. `function` maps a (1, free) point to its value and gradient, and keeps the best.

    Inputs are measured in spans and values in the first gradient's size, so that units do not matter.
    """
    deadline.check()
    from scipy.optimize import Bounds, minimize

    boxes = np.array([box])
    start = start.astype(np.float64)
    span = region.span(boxes, start[None])[0].astype(np.float64)
    span[span == 0] = 1
    scale, first, left = 0.0, 0.0, evaluations

    def scaled(offset: Array) -> tuple[float, Array]:
        nonlocal scale, first, left
        left -= 1
        deadline.check()
        if left < 0:
            raise _Stop
        value, gradient = function(region.snap(boxes, (start + offset * span)[None]))
        gradient = gradient.ravel() * span
        if not scale:
            scale, first = 4 * float(np.abs(gradient).max()), value
        if not (scale > 0 and np.isfinite(value + gradient.sum())):
            raise _Stop
        return (value - first) / scale, gradient / scale

    limits = Bounds((region.lower[box] - start) / span, (region.upper[box] - start) / span)
    try:
        minimize(scaled, 0 * start, jac=True, method="L-BFGS-B", bounds=limits, options=OPTIONS)
    except _Stop:
        return
