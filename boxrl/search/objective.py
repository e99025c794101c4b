"""How far points are from meeting the cases, and which way leads closer."""

import numpy as np

from boxrl.arrays import Array
from boxrl.search.region import Region
from boxrl.spec.cases import Cases

# A strict row that is met with equality misses by this much.
HAIR = 1e-280
MOST_TIE_COEFFICIENTS = 4_000_000


class Objective:
    """A row's excess is its left side less its limit. A case's margin is its rows' largest excess."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self.members, self.limits = cases.members, cases.limits
        self.is_tie = np.zeros(len(cases.rows), bool)
        self._hair = cases.strict * HAIR if cases.strict.any() else None
        singles = [(number, *term[0]) for number, term in enumerate(cases.terms) if len(term) == 1]
        table = np.array(singles, int).reshape(-1, 3)
        self._output_terms, _, self._outputs = table[table[:, 1] == 1].T
        self._input_terms, _, self._inputs = table[table[:, 1] == 0].T
        self._products = [(number, term) for number, term in enumerate(cases.terms) if len(term) != 1]
        self.names_inputs = any(not factor.is_output for term in cases.terms for factor in term)
        on_outputs = np.array([any(factor.is_output for factor in term) for term in cases.terms], bool)
        # Side constraints: the rows that say nothing of outputs.
        self.is_side: Array = ~(cases.rows[:, on_outputs] != 0).any(axis=1)
        # Estimated microseconds, and numbers held, for each point scored.
        self.footprint = len(cases.terms) + len(cases.rows) + cases.members.size
        self.cost = 0.004 * self.footprint + 1e-4 * cases.rows.size

    @property
    def only_compares(self) -> bool:
        """Whether every row on outputs just says that one output is at most another."""
        rows = self.cases.rows[~self.is_side]
        on_outputs = rows[:, self._output_terms]
        pairs = (np.count_nonzero(rows, axis=1) == 2) & (np.count_nonzero(on_outputs, axis=1) == 2)
        return bool(
            pairs.all() and not on_outputs.sum(axis=1).any() and not self.limits[:, ~self.is_side].any()
        )

    def opposites(self, boxes: Array | int | slice, rows: Array) -> Array:
        """For each of these rows, the one among them that makes it an equality in all these boxes, or -1."""
        table = np.hstack([self.cases.rows[rows], np.atleast_2d(self.cases.limits[boxes]).T[rows]])
        numbers = {(line + 0.0).tobytes(): int(row) for row, line in zip(rows, table, strict=True)}
        return np.array([numbers.get((0.0 - line).tobytes(), -1) for line in table], int)

    def tie(self, region: Region) -> None:
        """Have the region meet the linear equalities among inputs that all cases share."""
        rows = self.cases.rows
        linear = np.count_nonzero(rows, axis=1) == np.count_nonzero(rows[:, self._input_terms], axis=1)
        ordered = np.sort(self.members, axis=1)
        uses = np.bincount(ordered[np.diff(ordered, axis=1, prepend=-1) != 0], minlength=len(rows))
        shared = np.flatnonzero(linear & rows.any(axis=1) & (uses == len(ordered)))
        partners = self.opposites(slice(None), shared)
        halves = shared[partners > shared]
        if len(halves) and len(halves) * region.inputs <= MOST_TIE_COEFFICIENTS:
            matrix = np.zeros((len(halves), region.inputs))
            matrix[:, self._inputs] = rows[halves][:, self._input_terms]
            region.tie(matrix, self.limits[:, halves])
            self.is_tie[shared[partners >= 0]] = True
            # Floats may miss an equality that exact numbers meet. The gate decides.
            sizes = np.abs(self.limits) + np.abs(rows).sum(axis=1)
            self.limits = np.where(self.is_tie, self.limits + 1e-13 * sizes, self.limits)

    def terms(self, x: Array, y: Array) -> Array:
        """(T, N), for N whole inputs and their outputs. With points last, reductions are fast."""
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
        limits = self.limits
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
        return np.asarray(excess[self.members].max(axis=1))

    def rounding(self, x: Array, y: Array, resolution: float) -> Array:
        """(R, N): about how much an excess can differ between two ways of running the model."""
        sizes = np.abs(self.cases.rows) @ np.abs(self.terms(x, y))
        return np.asarray(sizes * np.where(self.is_side, 1e-15, 16 * resolution)[:, None])

    def slopes(self, weights: Array, x: Array, y: Array) -> tuple[Array, Array | None]:
        """The derivatives of (N, R) weighted sums of rows: by outputs, and by inputs if any appear."""
        by_term = weights @ self.cases.rows
        by_y = np.zeros(y.shape)
        by_y[:, self._outputs] = by_term[:, self._output_terms]
        if not self.names_inputs and not self._products:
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
