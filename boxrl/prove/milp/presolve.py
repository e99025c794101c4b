"""What a case's rows imply for each neuron, as linear constraints on the inputs.

Where a row can only just be met, hardly any neuron may work against it. Intervals carried backwards
from the rows find such limits, which a mixture of the rows would blur into one sum.
"""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.clipping import clip
from boxrl.prove.enclosure import Enclosure, Planes, choose_lines
from boxrl.prove.goal import Goal
from boxrl.prove.links import dense
from boxrl.prove.parts import Rectified
from boxrl.prove.rounding import DOUBLE, down

# A limit counts if it leaves a ReLU no more than this share of its values above zero.
SQUEEZED = 0.25


def squeezed_neurons(goal: Goal, rows: Array) -> dict[int, tuple[Array, Array]]:
    """By layer: ReLUs of the goal's one box, and the most that each can be where all `rows` are met."""
    root = goal.enclosure
    circuit, last = root.circuit, root.circuit.last
    link, owners = circuit.layers[last].link, np.zeros_like(rows)
    on_terms, constants = choose_lines(goal.rows[rows], root.tables[last], owners, link.bias)
    coefficients = dict(zip(link.sources, map(dense, link.pull(on_terms)), strict=True))
    on_inputs = coefficients.pop(0, np.zeros((len(rows), len(circuit.free)), on_terms.dtype))
    planes = root.substitute({0: on_inputs}, constants - goal.limits[0, rows], owners)
    images = [circuit.layers[k].image(root.lower[k], root.upper[k]) for k in coefficients]
    lower = np.hstack([*(down(low, low.dtype) for low, _ in images), root.lower[0]])
    upper = np.hstack([*(-down(-high, high.dtype) for _, high in images), root.upper[0]])
    slopes = np.hstack([*coefficients.values(), planes.slopes])
    most = clip(lower, upper, Planes(slopes[None], planes.constants[None]))[1][0]
    squeezed, start = {}, 0
    for k in coefficients:
        layer = circuit.layers[k]
        for part, span in layer.parts:
            if isinstance(part, Rectified):
                # A neuron is at most its result.
                limits, reach = most[start:][span], root.upper[k][0, span]
                neurons = np.flatnonzero((reach > 0) & (limits < SQUEEZED * reach))
                if len(neurons):
                    squeezed[k] = span.start + neurons, limits[neurons]
        start += layer.width
    return squeezed


def as_planes(root: Enclosure, squeezed: dict[int, tuple[Array, Array]]) -> Planes:
    """Planes over the inputs that are at most zero wherever the neurons keep their limits."""
    slopes, constants = [np.zeros((0, root.centre.shape[1]), root.centre.dtype)], [np.zeros(0)]
    for k, (neurons, limits) in squeezed.items():
        for chunk in root.chunks(k, len(neurons)):
            chosen = neurons[chunk]
            planes = root.neuron_planes(
                k, np.zeros_like(chosen), chosen, np.ones(len(chosen), root.centre.dtype)
            )
            slopes.append(planes.slopes)
            constants.append(down(planes.constants - limits[chunk], DOUBLE))
    return Planes(np.concatenate(slopes), np.concatenate(constants))
