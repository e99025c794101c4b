"""How far points are from meeting the cases, and which way leads closer."""

import numpy as np

from boxrl.arrays import Array
from boxrl.spec.cases import Cases

# A strict row that is met with equality misses by this much.
HAIR = 1e-300


class Objective:
    """A row's excess is its left side less its limit. A case's margin is the largest excess among its rows."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self.members = cases.members
        self._hair = cases.strict * HAIR if cases.strict.any() else None
        singles = [(number, *term[0]) for number, term in enumerate(cases.terms) if len(term) == 1]
        table = np.array(singles, int).reshape(-1, 3)
        self._output_terms, _, self._outputs = table[table[:, 1] == 1].T
        self._input_terms, _, self._inputs = table[table[:, 1] == 0].T
        self._products = [(number, term) for number, term in enumerate(cases.terms) if len(term) != 1]
        self.is_linear = not self._products
        on_outputs = np.array([any(factor.is_output for factor in term) for term in cases.terms], bool)
        # Side constraints: the rows that say nothing of outputs.
        self.is_side: Array = ~(cases.rows[:, on_outputs] != 0).any(axis=1)
        # Estimated microseconds, and numbers held, for each point scored.
        self.footprint = len(cases.terms) + len(cases.rows) + cases.members.size
        self.cost = 0.004 * self.footprint + 1e-4 * cases.rows.size

    def terms(self, x: Array, y: Array) -> Array:
        """(T, N), for N whole inputs and their outputs. Points come last, so that reductions run along rows."""
        values = np.empty((len(self.cases.terms), len(x)))
        values[self._output_terms] = y.T[self._outputs]
        values[self._input_terms] = x.T[self._inputs]
        for number, term in self._products:
            values[number] = 1
            for factor in term:
                values[number] *= (y if factor.is_output else x)[:, factor.position]
        return values

    def excess(self, boxes: Array, x: Array, y: Array) -> Array:
        """(R, N). It is infinite where an output is not finite, since that is no witness."""
        limits = self.cases.limits
        excess: Array = self.cases.rows @ self.terms(x, y)
        excess -= (limits if len(limits) == 1 else limits[boxes]).T
        if self._hair is not None:
            excess += self._hair[:, None]
        if not np.isfinite(y.sum() + excess.sum()):
            excess[:, ~np.isfinite(y).all(axis=1)] = np.inf
            excess[np.isnan(excess)] = np.inf
        return excess

    def margins(self, excess: Array) -> Array:
        """(C, N)."""
        return excess[self.members].max(axis=1)  # type: ignore[no-any-return]

    def rounding(self, x: Array, y: Array, resolution: float) -> Array:
        """(R, N): about how much an excess can differ between two ways of running the model."""
        sizes = np.abs(self.cases.rows) @ np.abs(self.terms(x, y))
        return sizes * np.where(self.is_side, 1e-15, 16 * resolution)[:, None]  # type: ignore[no-any-return]

    def slopes(self, weights: Array, x: Array, y: Array) -> tuple[Array, Array | None]:
        """The derivatives of (N, R) weighted sums of rows by the outputs and, if they appear, by the inputs."""
        by_term = weights @ self.cases.rows
        by_y = np.zeros(y.shape)
        by_y[:, self._outputs] = by_term[:, self._output_terms]
        if self.is_linear and not len(self._inputs):
            return by_y, None
        by_x = np.zeros(x.shape)
        by_x[:, self._inputs] = by_term[:, self._input_terms]
        for number, term in self._products:
            for place, factor in enumerate(term):
                slope = by_term[:, number]
                for other in term[:place] + term[place + 1 :]:
                    slope = slope * (y if other.is_output else x)[:, other.position]
                (by_y if factor.is_output else by_x)[:, factor.position] += slope
        return by_y, by_x
