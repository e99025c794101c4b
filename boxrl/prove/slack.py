"""Whether rounding, rather than anything that splitting could remove, keeps a bound below zero."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import choose_lines
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET_CHANGE, SLOPE
from boxrl.prove.rounding import dot

MOST_ROWS = 8


def is_blocked_by_noise(goal: Goal, members: Array) -> bool:
    """For one box, and the rows of its open cases. It only steers, so any answer is sound."""
    enclosure, rows = goal.enclosure, np.unique(members)[:MOST_ROWS]
    owners, (slack, noise) = np.zeros_like(rows), np.zeros((2, len(rows)))

    def record(k: int, coefficients: Array) -> tuple[Array, Array]:
        layer, table, sizes = enclosure.circuit.layers[k], enclosure.tables[k], np.abs(coefficients)
        gaps = np.abs(table[OFFSET_CHANGE])
        # A bent neuron's lines are apart by its noise too.
        least = np.abs(table[SLOPE]) * 2 * enclosure.noise[k]
        fixed = np.where(layer.bent(enclosure.lower[k], enclosure.upper[k]), least, gaps)
        slack[:] += dot(sizes, gaps - fixed)
        noise[:] += dot(sizes, fixed) / 2
        return choose_lines(coefficients, table, owners, layer.link.bias)

    planes = goal.row_planes(owners, rows, record)
    is_blocked = (noise > slack) & (2 * noise > -enclosure.minimum(planes, owners))
    return bool(is_blocked.any())
