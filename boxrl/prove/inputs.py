"""One round of input splitting on a batch of boxes: bound, refute, clip, and split what is left."""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.circuit import Circuit
from boxrl.prove.clipping import clip
from boxrl.prove.enclosure import Enclosure, Planes, both_sides, for_rows
from boxrl.prove.forms import Forms
from boxrl.prove.frontier import Batch, Round, flattened, layered, select
from boxrl.prove.goal import Goal, mix_planes
from boxrl.prove.parts import OFFSET_CHANGE
from boxrl.prove.rounding import dot, unit
from boxrl.prove.thinning import Thinned
from boxrl.prove.tuning import Pace, Tuner
from boxrl.spec.cases import Cases

PACE = Pace(4, 0.4, decay=0.8)
# Bounds have stopped improving where noise costs this much more than all that splitting could remove.
NOISE_DOMINATES = 2


class Swings(NamedTuple):
    """How far each input moves each bent neuron of a layer."""

    owners: Array
    neurons: Array
    sizes: Array  # (neurons, inputs)
    axes: Array | None = None  # which inputs those are, if not all


def split_inputs(
    circuit: Circuit, cases: Cases, batch: Batch, deadline: Deadline, forward_swings: int = 0
) -> Round:
    """`batch` has each box's number in `cases`, its open cases, and bounds on its inputs and any neurons.

    With `forward_swings`, neurons are bounded by forward forms along that many inputs, which is cheaper.
    """
    enclosure = Enclosure(circuit, layered(batch, "lower"), layered(batch, "upper"))
    forms = Forms(enclosure, forward_swings) if forward_swings else None
    thinned = Thinned(enclosure) if not forms and Thinned.fits(enclosure) else None
    view, swings = thinned.view if thinned else enclosure, {}
    for k in circuit.layers:
        enclosure.bound_by_intervals(k)
        if thinned:
            thinned.begin(k)
        swings[k] = (
            _tighten_forwards(enclosure, k, forms) if forms else _tighten(enclosure, view, k, deadline)
        )
        enclosure.settle(k)
        if follower := forms or thinned:
            follower.settle(k)
    goal = Goal(cases, batch["box"], enclosure)
    owners, open_cases, planes = _refute_rows(goal, cases.members, batch["open"])
    empty = select(batch, slice(0))
    if not len(owners):
        return Round(empty, empty, enclosure.work)

    rows = cases.members[open_cases]
    radius = enclosure.radius[owners]
    weights = np.ones(rows.shape, radius.dtype)
    if rows.shape[1] > 1:
        at_centre = planes.constants + np.vecdot(planes.slopes, enclosure.centre[owners, None])
        weights = mix_planes(at_centre.T.copy(), (planes.slopes * radius[:, None]).transpose(1, 2, 0).copy())
    tuner = Tuner(enclosure, owners, circuit.last, deadline)
    bounds, mixture = tuner.refute(goal, rows, weights, PACE)
    planes = Planes(
        np.concatenate([planes.slopes, mixture.slopes[:, None]], axis=1),
        np.column_stack([planes.constants, mixture.constants]),
    )
    lower, upper = clip(enclosure.lower[0][owners], enclosure.upper[0][owners], planes)
    left = np.flatnonzero(~(bounds > 0) & ~(lower > upper).any(axis=1))
    if not len(left):
        return Round(empty, empty, enclosure.work)

    boxes, starts = np.unique(owners[left], return_index=True)
    still_open = np.zeros_like(batch["open"])
    still_open[owners[left], open_cases[left]] = True
    worst = left[np.lexsort((bounds[left], owners[left]))[starts]]
    parents = select(
        {"box": batch["box"], "open": still_open}
        | flattened("lower", enclosure.lower)
        | flattened("upper", enclosure.upper),
        boxes,
    )
    lower, upper = np.minimum.reduceat(lower[left], starts), np.maximum.reduceat(upper[left], starts)
    parents["lower", 0], parents["upper", 0] = lower, upper
    widths = (enclosure.upper[0] - enclosure.lower[0])[boxes]
    parents["share"] = batch["share"][boxes] * np.where(widths > 0, (upper - lower) / widths, 1).prod(axis=1)
    parents["bound"] = bounds[worst]
    parents["point"] = np.clip(enclosure.worst_points(mixture, owners)[worst], lower, upper)

    blame, noise = _blame(tuner, swings, worst, boxes)
    own_swing = np.abs(mixture.slopes[worst]) * radius[worst]
    stuck = (NOISE_DOMINATES * (blame.sum(axis=1) + own_swing.sum(axis=1)) < noise) & np.isfinite(
        bounds[worst]
    )
    shrink = (upper - lower) / (2 * radius[worst])
    scores = np.nan_to_num(blame + 1e-6 * own_swing) * shrink
    splittable = upper - lower > 16 * unit(circuit.arithmetic.work) * np.maximum(-lower, upper) + 1e-30
    scores = np.where(scores.max(axis=1, keepdims=True) > 0, scores, upper - lower)
    # A box that clipping has just made thin is worth bounding once more.
    stuck |= ~splittable.any(axis=1) & (upper - lower >= 0.5 * widths).all(axis=1)
    axes = np.where(splittable, scores, -1).argmax(axis=1)
    return Round(_halves(parents, np.flatnonzero(~stuck), axes), select(parents, stuck), enclosure.work)


def _bent(enclosure: Enclosure, k: int) -> tuple[Array, Array]:
    bent = enclosure.circuit.layers[k].bent(enclosure.lower[k], enclosure.upper[k])
    places: tuple[Array, Array] = np.divmod(np.flatnonzero(bent), bent.shape[1])
    return places


def _tighten_forwards(enclosure: Enclosure, k: int, forms: Forms) -> Swings:
    forms.narrow(k)
    owners, neurons = _bent(enclosure, k)
    return Swings(owners, neurons, np.abs(forms.form[1:, owners, neurons].T), forms.axes[owners])


def _tighten(enclosure: Enclosure, view: Enclosure, k: int, deadline: Deadline) -> Swings:
    owners, neurons = _bent(enclosure, k)
    rows = both_sides(owners, neurons, enclosure.centre)
    slopes = np.empty((2 * len(owners), enclosure.centre.shape[1]), enclosure.centre.dtype)
    bounds = np.empty(len(slopes))
    for chunk in enclosure.chunks(k, len(slopes)):
        deadline.check()
        planes = view.neuron_planes(k, rows[0][chunk], rows[1][chunk], rows[2][chunk])
        slopes[chunk], bounds[chunk] = planes.slopes, enclosure.minimum(planes, rows[0][chunk])
    enclosure.narrow(k, *rows, bounds)
    np.abs(slopes, out=slopes)
    return Swings(owners, neurons, (slopes[::2] + slopes[1::2]) * for_rows(enclosure.radius, owners))


def _refute_rows(goal: Goal, members: Array, is_open: Array) -> tuple[Array, Array, Planes]:
    """The (box, case) pairs that no single row refutes, with the planes of their rows: (pairs, K, ...)."""
    owners, cases = np.nonzero(is_open)
    count = len(goal.rows)
    distinct, places = np.unique(owners[:, None] * count + members[cases], return_inverse=True)
    row_owners, rows = np.divmod(distinct, count)
    planes = goal.row_planes(row_owners, rows)
    places = places.reshape(len(owners), -1)
    left = ~(goal.enclosure.minimum(planes, row_owners) > 0)[places].any(axis=1)
    return owners[left], cases[left], Planes(planes.slopes[places[left]], planes.constants[places[left]])


def _blame(tuner: Tuner, swings: dict[int, Swings], worst: Array, boxes: Array) -> tuple[Array, Array]:
    """What each input costs the worst bound of each box through slack lines, and what noise costs it."""
    enclosure = tuner.enclosure
    row_of = np.full(enclosure.boxes, -1)
    row_of[boxes] = worst
    inputs = enclosure.centre.shape[1]
    blame, noise = np.zeros((enclosure.boxes, inputs)), np.zeros(len(boxes))
    for k, (coefficients, slopes, _) in tuner.passes.items():
        noise += dot(np.abs(coefficients[worst] * slopes[worst]), enclosure.noise[k][boxes])
        kept = np.flatnonzero(row_of[swings[k].owners] >= 0)
        if not len(kept):
            continue
        owners, neurons, sizes = (column[kept] for column in swings[k][:3])
        weight = coefficients[row_of[owners], neurons]
        slack = np.abs(enclosure.tables[k][OFFSET_CHANGE, owners, neurons]) * np.abs(weight)
        shares = sizes * (slack / (sizes @ np.ones(sizes.shape[1], sizes.dtype) + 1e-30))[:, None]
        first = np.flatnonzero(np.diff(owners, prepend=-1))
        axes = swings[k].axes
        places = owners[first] if axes is None else (owners[first, None], axes[kept[first]])
        blame[places] += np.add.reduceat(shares, first)
    return blame[boxes], noise


def _halves(parents: Batch, rows: Array, axes: Array) -> Batch:
    """Two children for each parent in `rows`. Those with the worst bounds come last, and so go on first."""
    rows = np.repeat(rows[np.argsort(-parents["bound"][rows], kind="stable")], 2)
    children = select(parents, rows)
    lower, upper = children["lower", 0], children["upper", 0]
    children["share"] /= 2
    left, axes = np.arange(0, len(rows), 2), axes[rows[::2]]
    upper[left, axes] = lower[left + 1, axes] = 0.5 * lower[left, axes] + 0.5 * upper[left, axes]
    return children
