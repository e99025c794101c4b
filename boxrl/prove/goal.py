"""What a proof must show: that on each box, each case has a mixture of its rows that cannot be met."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import Chooser, Enclosure, Planes
from boxrl.prove.rounding import DOUBLE, unit
from boxrl.spec.cases import Cases


class Goal:
    """The rows of some cases over an enclosure's boxes. A case is refuted by a lower bound above zero."""

    def __init__(self, cases: Cases, boxes: Array, enclosure: Enclosure) -> None:
        self.enclosure = enclosure
        circuit = enclosure.circuit
        work = circuit.arithmetic.work
        self.rows = cases.rows.astype(work)
        mixing = cases.members.shape[1] + 4
        slack = (
            cases.row_slack + mixing * unit(work) * np.abs(cases.rows) + circuit.arithmetic.dust(np.zeros(1))
        )
        margin = cases.limit_slack[boxes] + enclosure.magnitudes[circuit.last].astype(DOUBLE) @ slack.T
        limits = cases.limits[boxes]
        rounding = (mixing + 3 * circuit.last + 8) * unit(DOUBLE)
        # (boxes, rows). No counterexample passes these, whatever was rounded.
        self.limits = limits + (1.01 * margin + rounding * np.abs(limits))

    def row_planes(self, owners: Array, rows: Array, choose: Chooser | None = None) -> Planes:
        pending = {self.enclosure.circuit.last: self.rows[rows]}
        return self.enclosure.substitute(pending, -self.limits[owners, rows], owners, choose)

    def mixture_planes(
        self, owners: Array, rows: Array, weights: Array, choose: Chooser | None = None
    ) -> Planes:
        """`rows` and `weights` are (mixtures, K). Any weights between 0 and 1 are sound."""
        if rows.shape[1] == 1:
            coefficients = self.rows[rows[:, 0]] * weights
        else:
            places = np.arange(len(rows))[:, None] * len(self.rows) + rows
            dense = np.bincount(places.ravel(), weights.ravel(), len(rows) * len(self.rows))
            coefficients = dense.reshape(len(rows), -1).astype(self.rows.dtype) @ self.rows
        constants = -np.vecdot(weights, self.limits[owners[:, None], rows])
        return self.enclosure.substitute(
            {self.enclosure.circuit.last: coefficients}, constants, owners, choose
        )

    def excess(self, owners: Array, rows: Array, terms: Array) -> Array:
        """By how much given values of the terms miss each row."""
        values = np.take_along_axis(terms @ self.rows.T, rows, axis=1)
        return np.asarray(values - self.limits[owners[:, None], rows])


def mix_planes(at_centre: Array, swings: Array, steps: int = 12) -> Array:
    """Good weights for planes that each have a value at the centre and a swing along each input.

    Arrays are (K, mixtures) and (K, inputs, mixtures). The best mixture maximises its value at the
    centre less its absolute swings; this climbs a smoothed version of that.
    """
    spread = np.abs(swings).sum(axis=1)
    scale = 1 / np.maximum(spread, 1e-3 * spread.max(axis=0) + 1e-30)
    at_centre, swings = (at_centre * scale).astype(swings.dtype), swings * scale[:, None]
    logits = 2 * (at_centre - at_centre.max(axis=0))
    best, best_weights = np.full(at_centre.shape[1], -np.inf), np.ones_like(at_centre)
    for step in range(steps):
        weights = np.maximum(logits - logits.max(axis=0), -30)
        weights = np.exp(weights)
        weights /= weights.sum(axis=0)
        swing = (weights[:, None] * swings).sum(axis=0)
        size = np.abs(swing)
        value = (weights * at_centre).sum(axis=0) - size.sum(axis=0)
        best_weights = np.where(value > best, weights, best_weights)
        best = np.fmax(value, best)
        swing /= size + 0.2 / (1 + step) / len(swing)
        logits += (at_centre - (swings * swing).sum(axis=1)) * (1.5 / (1 + 0.2 * step))
    weights = best_weights * scale
    return np.asarray(np.nan_to_num(weights / weights.sum(axis=0)).T, swings.dtype)
