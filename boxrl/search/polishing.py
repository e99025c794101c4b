"""Finishing off the best points: by linear programs, and by L-BFGS-B."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.search.linear_region import LinearRegions
from boxrl.search.quasinewton import SETUP_WORK, minimise
from boxrl.search.slopes import Slopes
from boxrl.search.starts import Starts
from boxrl.search.trials import BATCH_NUMBERS, Trials

LEADERS = 3  # goals whose best points are polished
PROGRAMS = 30  # from one start
FAILURES = 5  # in a row
MOST_WALLS = 300
MOST_COEFFICIENTS = 200_000  # in one linear program
REGION_WORK = 30_000.0  # the most to spend on one region's walls
JACOBIAN_WORK = 100_000.0
QUASI_NEWTON_WORK = 40_000.0
EVALUATION_WORK = 150.0  # SciPy's own, for one evaluation
# Along each program's step. Those just past 1 enter the next linear region.
FACTORS = np.array([1, 1.001, 1.05, 1.5, 3, 0.5, 0.2])[:, None]


def polish_smoothly(trials: Trials, starts: Starts, slopes: Slopes) -> Iterator[None]:
    evaluations = min(max(trials.affordable(QUASI_NEWTON_WORK, slopes.passes), 8), 80)
    while True:
        if (goal := starts.unseen_leader(LEADERS)) is not None:
            start, box = trials.best_points(np.array([goal]))[0], goal // trials.case_count
            function = partial(_score_and_gradient, trials, slopes, goal)
            trials.work += SETUP_WORK * trials.region.size
            minimise(function, trials.region, box, start, evaluations, trials.deadline)
            starts.mark_seen(goal)
        yield


def _score_and_gradient(trials: Trials, slopes: Slopes, goal: int, point: Array) -> tuple[float, Array]:
    trials.work += EVALUATION_WORK
    own, gradient = trials.differentiate(slopes, np.array([goal]), point, _worst_row)
    return float(own.max()), gradient


def _worst_row(own: Array) -> Array:
    return np.asarray(np.arange(len(own))[:, None] == own.argmax(axis=0))


def can_program(trials: Trials, slopes: Slopes) -> bool:
    """Whether the gradients of all of a case's rows fit in one batch and one program."""
    rows = trials.objective.members.shape[1]
    most = min(
        MOST_COEFFICIENTS // trials.region.size, max(trials.affordable(JACOBIAN_WORK, slopes.passes), 16)
    )
    return bool(rows <= min(most, trials.capacity))


def polish_linearly(trials: Trials, starts: Starts, slopes: Slopes) -> Iterator[None]:
    """Linearise all of a case's rows at once, which follows side constraints and solves equalities.

    Programs alternate between a trust region and the point's own linear region, where they are exact.
    """
    regions = _linear_regions(trials)
    while True:
        if (goal := starts.unseen_leader(LEADERS)) is not None:
            yield from _walk(trials, slopes, regions, goal, trials.best_points(np.array([goal])))
            starts.mark_seen(goal)
        elif trials.objective.members.shape[1] > 1:  # Several rows at once are where descents are slowest.
            goals, points, _ = starts.draw(1)
            yield from _walk(trials, slopes, regions, int(goals[0]), points)
        yield


def _linear_regions(trials: Trials) -> LinearRegions | None:
    size = trials.region.size
    if size * MOST_WALLS > MOST_COEFFICIENTS or 4 * size * trials.point_work > REGION_WORK:
        return None
    try:
        regions = LinearRegions(trials.runner.graph)
    except Unsupported:
        return None
    return regions if size * regions.elements <= 2 * BATCH_NUMBERS else None


def _walk(
    trials: Trials, slopes: Slopes, regions: LinearRegions | None, goal: int, point: Array
) -> Iterator[None]:
    region, objective = trials.region, trials.objective
    rows = objective.members[goal % trials.case_count]
    goals, box = np.full(len(rows), goal), np.array([goal // trials.case_count])
    equalities = objective.opposites(int(box[0]), rows) >= 0
    radius, failures = 0.25, 0
    for number in range(PROGRAMS):
        own, jacobian = trials.differentiate(slopes, goals, np.repeat(point, len(rows), 0), _each_row)
        span = np.maximum(region.span(box, point), 1e-30).astype(np.float64)
        lower, upper = ((side - point)[0] / span[0] for side in region.limits(box))
        walls = np.zeros((0, region.size)), np.zeros(0)
        reach = radius
        if regions and number % 2:
            directions = np.zeros((region.size, region.inputs))
            directions[np.arange(region.size), region.free] = span[0]
            walls, reach = _nearest(*regions.walls(region.expand(box, point)[0], directions)), 1.0
            trials.work += 500 + 4 * region.size * trials.point_work
        limits = np.maximum(lower, -reach), np.minimum(upper, reach)
        step = _solve(jacobian * span, own[:, 0], equalities, walls, limits, trials)
        if step is None:
            return
        points, scores = trials.score(np.full(len(FACTORS), goal), point + FACTORS * step * span)
        best = scores.argmin() if reach == radius else scores[1:].argmin() + 1
        failures = 0 if scores[best] < 0.99 * own[:, 0].max() else failures + 1
        if scores[best] < own[:, 0].max():
            point = points[best, None]
        if reach == radius:
            radius = min(radius * (0.2 if failures else FACTORS[best, 0]), 0.9)
        yield
        if failures == FAILURES or scores.min() <= 0:
            return


def _each_row(own: Array) -> Array:
    return np.eye(len(own))


def _nearest(normals: Array, room: Array) -> tuple[Array, Array]:
    """The walls that are closest, with unit normals."""
    lengths = np.abs(normals).sum(axis=1)
    nearest = np.flatnonzero(room < lengths)
    nearest = nearest[(room[nearest] / lengths[nearest]).argsort()[:MOST_WALLS]]
    return normals[nearest] / lengths[nearest, None], room[nearest] / lengths[nearest]


def _solve(
    jacobian: Array,
    excess: Array,
    equalities: Array,
    walls: tuple[Array, Array],
    limits: tuple[Array, Array],
    trials: Trials,
) -> Array | None:
    """The step that first meets the equalities, and then leaves the other rows the most room."""
    import highspy

    # The solver's tolerances are absolute, so measure rows by what is missing and steps by their limits.
    unit = max(float(np.maximum(-limits[0], limits[1]).max()), 1e-30)
    scale = max(float(np.abs(jacobian).max()) * unit * 1e-3, float(excess.max()), 1e-300)
    slacks = -np.stack([~equalities, equalities], axis=1).astype(float)
    matrix = np.block([[jacobian * unit / scale, slacks], [walls[0], np.zeros((len(walls[1]), 2))]])
    room = np.concatenate([-excess / scale, walls[1] / unit])
    if not np.isfinite(matrix.sum() + room.sum()):
        return None
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("simplex_iteration_limit", 1000)
    solver.setOptionValue("time_limit", min(trials.deadline.remaining, 1e6))
    size = matrix.shape[1]
    solver.addVars(size, np.append(limits[0] / unit, [-1e3, 0]), np.append(limits[1] / unit, [np.inf] * 2))
    solver.changeColsCost(2, np.array([size - 2, size - 1], np.int32), np.array([1.0, 100.0]))
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix)))
    solver.addRows(
        len(room), np.full(len(room), -np.inf), room, len(rows), starts, columns, matrix[rows, columns]
    )
    solver.run()
    trials.work += 600 + 2 * size + len(rows) * (0.2 + 0.002 * solver.getInfo().simplex_iteration_count)
    step = np.array(solver.getSolution().col_value[:-2])
    return step * unit if len(step) == size - 2 else None
