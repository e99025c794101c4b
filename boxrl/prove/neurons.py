"""One round of neuron splitting on a batch of subproblems of one box: tune, refute, and split the rest."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import Enclosure
from boxrl.prove.frontier import Batch, Round, flattened, layered, length, select
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET_CHANGE
from boxrl.prove.rounding import dot
from boxrl.prove.tuning import Pace, Tuner
from boxrl.spec.cases import Cases
import os
E=lambda k,d: float(os.environ.get(k,d))
ROOT_PACE = Pace(40, 0.3, decay=0.95)
PACE = Pace(int(E("NS",10)), E("SR",0.2), E("MR",0.3), decay=E("DEC",0.9))


def first_subproblems(root: Enclosure, box: int, open_cases: Array, rows: int) -> Batch:
    count = len(open_cases)
    batch: Batch = {
        "box": np.full(count, box),
        "case": open_cases,
        "share": np.ones(count),
        "bound": np.full(count, -np.inf),
        "weights": np.full((count, rows), 1 / rows, root.centre.dtype),
    }
    for k in root.circuit.layers:
        batch["lower", k], batch["upper", k] = (np.repeat(ends[k], count, axis=0) for ends in (root.lower, root.upper))
        batch["side", k] = np.zeros(batch["lower", k].shape, np.int8)
    return batch


def split_neurons(root: Enclosure, cases: Cases, batch: Batch) -> Round:
    enclosure = root.within(layered(batch, "lower"), layered(batch, "upper"))
    owners, settings = np.arange(length(batch)), layered(batch, "setting")
    sides = {k: side.astype(root.centre.dtype) for k, side in layered(batch, "side").items()}
    tuner = Tuner(enclosure, owners, root.circuit.last, settings, sides)
    goal = Goal(cases, batch["box"], enclosure)
    bounds, planes = tuner.refute(goal, cases.members[batch["case"]], batch["weights"], PACE if settings else ROOT_PACE)
    left = np.flatnonzero(~(bounds > 0))
    if not len(left):
        return Round(select(batch, left), select(batch, left), enclosure.work)
    tuner.follow(planes)
    batch = batch | {"bound": bounds} | {("setting", k): tuner.settings.get(k, side * 0) for k, side in sides.items()}
    parents = select(batch, left)
    points = enclosure.worst_points(planes, owners)[left]

    scores, noise = _scores(tuner, root, left)
    stuck = ~(scores.sum(axis=1) > 0.05 * noise)
    worst = bounds[left].argsort()[:4]
    children = _halves(root, select(parents, ~stuck), scores[~stuck].argmax(axis=1))
    return Round(children, select(parents, stuck), enclosure.work, points[worst])


def _scores(tuner: Tuner, root: Enclosure, rows: Array) -> tuple[Array, Array]:
    """What each neuron's lines cost the bound, over all layers side by side; and what noise costs it."""
    enclosure = tuner.enclosure
    scores, noise = [], np.zeros(len(rows))
    for k, layer in root.circuit.layers.items():
        lower, upper = enclosure.lower[k][rows], enclosure.upper[k][rows]
        if k not in tuner.passes:
            scores.append(np.zeros_like(lower))
            continue
        coefficients, slopes, offsets = (values[rows] for values in tuner.passes[k])
        noise += dot(np.abs(coefficients * slopes), root.noise[k])
        at = np.clip(tuner.typical[k][rows], lower, upper)
        error = layer.spread(np.abs(layer.gather(slopes * at + offsets) - layer.image(at, at)[0]))
        slack = np.abs(enclosure.tables[k][OFFSET_CHANGE][rows])
        is_hinge = layer.free_slopes[1] > layer.free_slopes[0]
        slack *= np.where(is_hinge & (coefficients > 0), 1e-3, 1)
        score = np.abs(coefficients) * (E("WE",1) * error * np.where(is_hinge & (coefficients > 0), E("WP",0), 1) + E("WS",0.1) * slack)
        if layer.products:
            score *= np.where(np.arange(layer.size) < layer.width - layer.products, 1, (upper - lower) / (root.upper[k] - root.lower[k]))
        cut = layer.cut(lower, upper)
        scores.append(np.where(layer.bent(lower, upper) & (lower < cut) & (cut < upper), np.nan_to_num(score) + 1e-30, 0))
    return np.hstack(scores), noise


def _halves(root: Enclosure, parents: Batch, choices: Array) -> Batch:
    order = np.argsort(-parents["bound"], kind="stable")
    children, choices = select(parents, np.repeat(order, 2)), choices[order]
    children["share"] /= 2
    start = 0
    for k, layer in root.circuit.layers.items():
        mine = np.flatnonzero((choices >= start) & (choices < start + layer.size))
        below, above, neurons = 2 * mine, 2 * mine + 1, choices[mine] - start
        start += layer.size
        lower, upper, sides, settings = (children[name, k] for name in ("lower", "upper", "side", "setting"))
        cuts = layer.cut(lower[below], upper[below])[np.arange(len(mine)), neurons]
        upper[below, neurons] = lower[above, neurons] = cuts
        sides[below, neurons], sides[above, neurons] = -1, 1
        settings[below, neurons] = settings[above, neurons] = 0
    return children
