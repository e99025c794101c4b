"""What a problem is like, from its graph and from a few probes. The methods' shares follow from this."""

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.search.trials import Trials

ROUNDING_PROBES = 8
CORNER_PROBES = 64
MOST_PROBE_WORK = 5000.0


def rounds_its_inputs(trials: Trials) -> bool:
    """Whether the model seems to use its float inputs as whole numbers."""
    from boxrl.network.ops.steps import Stair

    try:
        if not any(isinstance(node.op, Stair) for node in trials.runner.graph.nodes):
            return False
    except Unsupported:
        pass
    region = trials.region
    boxes = trials.choose(ROUNDING_PROBES) // trials.case_count
    whole = np.rint(region.place(boxes, trials.rng.random((ROUNDING_PROBES, region.size))))
    exactly = trials.evaluate(boxes, region.snap(boxes, whole))
    # A floor ignores the first shift, a ceiling the second, and a cast the third.
    shifts = 0.4, -0.4, np.copysign(0.4, whole)
    return any((trials.evaluate(boxes, region.snap(boxes, whole + s)) == exactly).all() for s in shifts)


def is_combinatorial(trials: Trials) -> bool:
    """Whether the box's corners take only a few different scores, as when a network counts broken clauses."""
    if CORNER_PROBES * trials.point_work > MOST_PROBE_WORK or trials.capacity < CORNER_PROBES:
        return False
    goals = np.repeat(trials.leaders(1), CORNER_PROBES)
    unit = np.rint(trials.rng.random((CORNER_PROBES, trials.region.size)))
    points, scores = trials.score(goals, trials.region.place(goals // trials.case_count, unit))
    return 2 < _distinct(scores) < 0.7 * _distinct(points)


def _distinct(rows: Array) -> int:
    return len({row.tobytes() for row in rows})
