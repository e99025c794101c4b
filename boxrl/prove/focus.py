"""Which neurons to bound again when there is no time for all. Any choice is sound."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import choose_lines
from boxrl.prove.goal import Goal
from boxrl.prove.links import dense
from boxrl.prove.mirrors import irregular
from boxrl.prove.parts import OFFSET_CHANGE
from boxrl.prove.root import loose_neurons

MOST_ROWS = 8
# What bounding a neuron once more is worth, against the time before.
AGAIN = 0.05
# Another pass is promising while the last one left less than this share of the shortfall.
PROGRESS = 0.6


class Focus:
    """Ranks one circuit's neurons by what their slack costs some rows, over the work of bounding them."""

    def __init__(self) -> None:
        self._promise: dict[int, Array] = {}
        self._shortfall = np.inf

    def is_promising(self, goal: Goal, rows: Array) -> bool:
        """Ask before each pass. Slack that compounds over many layers needs a full one."""
        owners = np.zeros_like(rows[:MOST_ROWS])
        before = self._shortfall
        self._shortfall = -goal.enclosure.minimum(goal.row_planes(owners, rows[:MOST_ROWS]), owners).min()
        return bool(0 < self._shortfall < PROGRESS * before)

    def choose(self, goal: Goal, rows: Array, budget: float) -> dict[int, Array]:
        """Neurons for `tighten`, by layer, that cost about `budget` microseconds."""
        circuit = goal.enclosure.circuit
        gains, loose = _gains(goal, rows[:MOST_ROWS]), loose_neurons(goal.enclosure)
        each = {k: 2 * goal.enclosure.bound_cost(k) if len(neurons) else 0.0 for k, neurons in loose.items()}
        for k, layer in circuit.layers.items():
            self._promise.setdefault(k, np.ones(layer.size))
        costs = np.concatenate([np.full(len(neurons), each[k]) for k, neurons in loose.items()])
        worth = (
            np.concatenate([(gains[k] * self._promise[k])[neurons] for k, neurons in loose.items()]) / costs
        )
        order = np.argsort(-np.nan_to_num(worth), kind="stable")
        is_chosen = np.zeros(len(order), bool)
        is_chosen[order[np.cumsum(costs[order]) <= budget]] = True
        masks = np.split(is_chosen, np.cumsum([len(neurons) for neurons in loose.values()])[:-1])
        chosen = {k: neurons[mask] for (k, neurons), mask in zip(loose.items(), masks, strict=True)}
        for k, neurons in chosen.items():
            self._promise[k][neurons] *= AGAIN
        return chosen


def _gains(goal: Goal, rows: Array) -> dict[int, Array]:
    enclosure = goal.enclosure
    layers, owners = enclosure.circuit.layers, np.zeros_like(rows)
    gains = {k: np.zeros(layer.size) for k, layer in layers.items()}

    def record(k: int, coefficients: Array) -> tuple[Array, Array]:
        layer, slack = layers[k], np.abs(enclosure.tables[k][OFFSET_CHANGE, 0])
        gains[k] += (
            np.abs(coefficients).sum(axis=0) * slack * layer.bent(enclosure.lower[k], enclosure.upper[k])[0]
        )
        if layer.repeats and gains[k].any():
            signs = np.where(irregular(layer.size) < 1.5, -1, 1)
            # Signs keep differences from cancelling. Then sums grow as roots, so the total is restored.
            parts = [np.abs(dense(part))[0] for part in layer.link.pull((signs * gains[k])[None])]
            scale = gains[k].sum() / sum(part.sum() for part in parts)
            for j, part in zip(layer.link.sources, parts, strict=True):
                if j:
                    gains[j][: len(part)] += scale * part
        return choose_lines(coefficients, enclosure.tables[k], owners, layer.link.bias)

    goal.row_planes(owners, rows, record)
    return gains
