"""Forward linear bounds: each neuron as a centre, a swing along each varying input, and a radius.

They cost a few rows for each box however many neurons are bent, where substitution costs two for each.
"""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import CALL_COST, Enclosure
from boxrl.prove.links import ELEMENT_COST
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE


class Forms:
    """A form is (1 + swings, boxes, neurons). Each box swings along its own widest inputs, `axes`."""

    def __init__(self, enclosure: Enclosure, swings: int) -> None:
        self._enclosure = enclosure
        radius, boxes = enclosure.radius.copy(), np.arange(enclosure.boxes)
        self.axes = np.argsort(-radius, axis=1, kind="stable")[:, :swings]
        form = np.zeros((1 + self.axes.shape[1], *radius.shape), radius.dtype)
        form[0] = enclosure.centre
        for swing, axes in zip(form[1:], self.axes.T, strict=True):
            swing[boxes, axes], radius[boxes, axes] = radius[boxes, axes], 0
        self._results = {0: (form, radius, _size(form, radius))}

    def narrow(self, k: int) -> None:
        """Carry the forms to layer k, which has its noise, and narrow its bounds by them."""
        enclosure = self._enclosure
        link = enclosure.circuit.layers[k].link
        sources = [self._results[j] for j in link.sources]
        form = link.push([f.reshape(-1, f.shape[-1]) for f, _, _ in sources])
        self.form = form = form.reshape(-1, enclosure.boxes, form.shape[-1]).copy()
        form[0] += link.bias
        # The noise allows for rounding at the neurons' own sizes, and a form may be larger.
        own = 2 * link.own_error
        self._radius = link.push_radius([radius + own * size for _, radius, size in sources]) * (1 + own)
        reach = (np.abs(form[1:]).sum(axis=0) + self._radius) * (1 + own) + enclosure.noise[k]
        enclosure.intersect(k, form[0], reach)
        enclosure.work += (len(form) + 1) * enclosure.boxes * link.cost + CALL_COST * (15 + 2 * link.calls)

    def settle(self, k: int) -> None:
        """Take the forms through layer k's upper line, and widen them down to its lower one."""
        enclosure = self._enclosure
        layer, table, noise = enclosure.circuit.layers[k], enclosure.tables[k], enclosure.noise[k]
        lower, upper = enclosure.lower[k] - noise, enclosure.upper[k] + noise
        # A corner's chord, moved down to the corner, is a lower line too.
        is_chord = (layer.free_slopes[1] > layer.free_slopes[0]) & (table[SLOPE_CHANGE] != 0)
        tilt = np.where(is_chord, 0, table[SLOPE_CHANGE])
        drop = table[OFFSET_CHANGE] + np.minimum(tilt * lower, tilt * upper)
        form = self.form * table[SLOPE]
        form[0] += table[OFFSET] + 0.5 * drop
        radius = np.abs(table[SLOPE]) * self._radius + 0.5 * np.abs(drop)
        pad = 2 * layer.link.own_error
        radius += pad * (
            _size(form, radius) + np.abs(table[OFFSET]) + np.abs(tilt) * np.maximum(-lower, upper)
        )
        form = layer.gather(form.reshape(-1, layer.size)).reshape(len(form), enclosure.boxes, -1)
        radius = layer.gather(radius)
        self._results[k] = (form, radius, _size(form, radius))
        enclosure.work += enclosure.boxes * layer.size * (10 + 2 * len(form)) * ELEMENT_COST + CALL_COST * 25


def _size(form: Array, radius: Array) -> Array:
    return np.asarray(np.abs(form).sum(axis=0) + radius)
