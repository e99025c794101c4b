"""Splitting a formula into cases, lazily, and stacking those of one shape."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.ports import Port
from boxrl.spec.boxes import BoxBuilder, bounds_one_input
from boxrl.spec.cases import Cases
from boxrl.spec.conjunctions import conjunctions
from boxrl.spec.formula import And, Atom, Bounds, Comparison, Formula, Monomial, Or, Property, Variable
from boxrl.spec.rows import Row, RowBuilder, Rows

MAX_ROW_CELLS = 2**27  # rows times terms, in one case
_CHUNK_WORK = 2**16
_CHUNK_CELLS = 2**21  # of the boxes, and of the rows

_Case = tuple[Row, ...]
_CasesInBox = dict[_Case, list[tuple[Atom, ...]]]  # with the conjunctions that each case stands for


class _Region(NamedTuple):
    """Bounds and ties between inputs, and the cases that share them."""

    bounds: list[Atom]
    ties: _Case
    cases: _CasesInBox
    safe_sizes: dict[Variable, tuple[float, list[tuple[Atom, ...]]]]  # the least, and all who have one


class _Box(NamedTuple):
    number: int
    rows: list[Row]
    conjunctions: list[list[tuple[Atom, ...]]]


def split_cases(
    prop: Property, inputs: Sequence[Port], deadline: Deadline | None = None, *, outputs: Sequence[Port] = ()
) -> Iterator[Cases]:
    """The property's cases, in chunks of bounded size. None at all means that no input can violate it."""
    deadline = deadline or Deadline()
    box_builder = BoxBuilder(prop, inputs, deadline)
    remaining = conjunctions(prop.formula, deadline)
    is_full = True
    while is_full:
        chunk = _Chunk(prop.input_count, box_builder, RowBuilder(prop, inputs, outputs), deadline)
        is_full = any(map(chunk.add, remaining))
        yield from chunk.stack()


class _Chunk:
    def __init__(self, input_count: int, boxes: BoxBuilder, rows: RowBuilder, deadline: Deadline) -> None:
        self._input_count, self._boxes, self._rows, self._deadline = input_count, boxes, rows, deadline
        self._regions: dict[tuple[tuple[int, ...], _Case], _Region] = {}
        self._known_rows: dict[int, Rows | None] = {}
        self._terms: set[Monomial] = set()
        self._work = self._box_cells = self._most_cells = 0

    def add(self, atoms: tuple[Atom, ...]) -> bool:
        """Take in one conjunction, and say whether the chunk is now full."""
        bounds: list[Atom] = []
        rows: list[Row] = []
        ties: list[Row] = []
        safe_sizes: list[tuple[Variable, float]] = []
        for atom in atoms:
            known = None if isinstance(atom, Bounds) else self._rows_of(atom)
            if known is None:
                bounds.append(atom)
                continue
            rows += known.rows
            if known.direction.ties_inputs:
                ties += known.rows
            safe_sizes += known.safe_sizes.items()
        key = tuple(map(id, bounds)), tuple(ties)
        region = self._regions.get(key)
        if region is None:
            region = self._regions[key] = _Region(bounds, key[1], {}, {})
            bound_count = sum([len(atom.entries) for atom in bounds if isinstance(atom, Bounds)])
            self._box_cells += max(self._input_count, bound_count // 2)
        region.cases.setdefault(tuple(dict.fromkeys(rows)) or (self._rows.always,), []).append(atoms)
        for variable, size in safe_sizes:
            least, sources = region.safe_sizes.get(variable, (size, [atoms]))
            if sources[-1] is not atoms:
                sources.append(atoms)
            region.safe_sizes[variable] = min(least, size), sources
        self._work += 1 + len(rows) + len(bounds) // 16  # bounds that cases share cost little
        cells = max(self._box_cells, len(self._rows.directions) * len(self._terms))
        # What makes the first case large is often shared by the next ones.
        self._most_cells = self._most_cells or max(_CHUNK_CELLS, cells + cells // 2)
        return self._work >= _CHUNK_WORK or cells >= self._most_cells

    def _rows_of(self, comparison: Comparison) -> Rows | None:
        """None if it goes into the box instead."""
        if id(comparison) not in self._known_rows:
            self._deadline.check()
            rows = None if bounds_one_input(comparison) else self._rows.build(comparison)
            self._known_rows[id(comparison)] = rows
            self._terms.update(rows.direction.monomials if rows else ())
        return self._known_rows[id(comparison)]

    def _add_overflow_cases(self, region: _Region, outer: Array) -> None:
        """Slack cannot cover an overflow, so a proof must also show that no operand is that large."""
        for variable, (size, sources) in region.safe_sizes.items():
            for sign, side in ((1, variable.position), (-1, variable.position + self._input_count)):
                if variable.is_output or outer[side] >= size:
                    region.cases.setdefault((self._rows.at_least(variable, sign, size),), []).extend(sources)

    def _tied_sides(self, region: _Region, outer: Array) -> Array | None:
        """The box's sides under its ties. In a finite box, ties whose arithmetic may overflow are ignored."""
        if np.isinf(outer).any():
            from boxrl.spec.enclose import enclose

            return enclose(outer, region.ties, self._rows.directions, self._deadline)
        sizes = (size for variable, (size, _) in region.safe_sizes.items() if not variable.is_output)
        if min(sizes, default=np.inf) <= outer.max():
            return None
        from boxrl.spec.narrow import narrow

        return narrow(outer, region.ties, self._rows.directions, self._deadline)

    def stack(self) -> Iterator[Cases]:
        regions = list(self._regions.values())
        if not regions:
            return
        outer, inner, is_empty = self._boxes.build([region.bounds for region in regions])
        for number, region in enumerate(regions):
            sides = self._tied_sides(region, outer[number]) if region.ties and not is_empty[number] else None
            if sides is not None:
                self._boxes.tighten(outer[number], inner[number], sides)
                is_empty[number] = self._boxes.crossed(outer[number]).any()
            self._add_overflow_cases(region, outer[number])
        shapes: dict[tuple[tuple[int, ...], tuple[tuple[int, ...], ...]], list[_Box]] = {}
        for number, cases in _merge_equal_boxes(regions, outer, inner, is_empty):
            self._deadline.check()
            places: dict[Row, int] = {}
            members = tuple([tuple([places.setdefault(row, len(places)) for row in case]) for case in cases])
            shape = tuple([row.direction for row in places]), members
            shapes.setdefault(shape, []).append(_Box(number, list(places), list(cases.values())))
        for (directions, members), boxes in shapes.items():
            yield self._cases(directions, members, boxes, outer, inner)

    def _cases(
        self,
        numbers: Sequence[int],
        members: Sequence[tuple[int, ...]],
        boxes: list[_Box],
        outer: Array,
        inner: Array,
    ) -> Cases:
        directions = [self._rows.directions[number] for number in numbers]
        terms = sorted({monomial for direction in directions for monomial in direction.monomials})
        if len(directions) * len(terms) > MAX_ROW_CELLS:
            raise Unsupported(
                f"one case has {len(directions):,} conditions on {len(terms):,} terms, "
                f"past the limit of {MAX_ROW_CELLS:,} for their product"
            )
        column_of = {monomial: column for column, monomial in enumerate(terms)}
        cells = (
            [row for row, direction in enumerate(directions) for _ in direction.monomials],
            [column_of[monomial] for direction in directions for monomial in direction.monomials],
        )
        rows, row_slack = np.zeros((len(directions), len(terms))), np.zeros((len(directions), len(terms)))
        rows[cells] = [value for direction in directions for value in direction.coefficients]
        row_slack[cells] = [value for direction in directions for value in direction.slack]
        longest = max(map(len, members))
        chosen, count = np.array([box.number for box in boxes]), self._input_count
        return Cases(
            lower=_negated(outer[chosen, count:]),
            upper=outer[chosen, :count],
            inner_lower=_negated(inner[chosen, count:]),
            inner_upper=inner[chosen, :count],
            terms=tuple(terms),
            rows=rows,
            limits=np.array([row.limit for box in boxes for row in box.rows]).reshape(len(boxes), -1),
            strict=np.array([direction.is_strict for direction in directions]),
            members=np.array([case + case[-1:] * (longest - len(case)) for case in members]),
            row_slack=row_slack,
            limit_slack=np.array([row.slack for box in boxes for row in box.rows]).reshape(len(boxes), -1),
            exact=partial(_exact_case, boxes),
        )


def _merge_equal_boxes(
    regions: list[_Region], outer: Array, inner: Array, is_empty: Array
) -> list[tuple[int, _CasesInBox]]:
    # A checksum, with arbitrary weights, finds the candidates far sooner than hashing the bytes would.
    bits = outer.view(np.uint32)
    weights = np.sqrt(np.arange(bits.shape[1] if len(regions) > 1 else 1) + 0.1).view(np.uint64) | 1
    checksums = np.einsum("bs,s->b", bits, weights).tolist()
    latest: dict[int, int] = {}
    kept = []
    for number in np.flatnonzero(~is_empty).tolist():
        twin, cases = latest.get(checksums[number]), regions[number].cases
        if twin is not None and (outer[twin] == outer[number]).all() and (inner[twin] == inner[number]).all():
            for case, sources in cases.items():
                regions[twin].cases.setdefault(case, []).extend(sources)
        else:
            latest[checksums[number]] = number
            kept.append((number, cases))
    return kept


def _negated(sides: Array) -> Array:
    """In place, and with no negative zero."""
    return np.subtract(0.0, sides, out=sides)


def _exact_case(boxes: list[_Box], box: int, case: int) -> Formula:
    first, *others = map(And, boxes[box].conjunctions[case])
    return Or((first, *others)) if others else first
