"""Inputs that a formula ties by `==` become one variable, and equal runs of a model become one run.

No random point meets an equality, and a prover that relaxes two networks must see that they share inputs.
"""

from collections.abc import Generator, Iterator, Sequence

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.joined import Application, Joined
from boxrl.network.model import Model
from boxrl.network.ports import Port
from boxrl.problem import Problem, Stated
from boxrl.spec.algebra import add, compare
from boxrl.spec.element_types import ElementTypes
from boxrl.spec.formula import (
    And,
    Bounds,
    BoundTable,
    Comparison,
    Formula,
    Operation,
    Or,
    Property,
    Term,
    Variable,
    all_of,
    any_of,
)
from boxrl.spec.walk import each, walk


def share(
    prop: Property,
    inputs: Sequence[Port],
    applications: Sequence[Application],
    outputs: Sequence[Port],
    deadline: Deadline,
) -> Problem:
    """The problem on the joined model whose outputs are those of all the applications, in order."""
    leaders = _leaders(prop, ElementTypes(inputs))
    is_kept = leaders == np.arange(len(leaders))
    input_places = (is_kept.cumsum() - 1)[leaders]
    kept = _kept_ports(inputs, is_kept)
    runs, places = _distinct_runs(applications, input_places)
    picks = places[prop.input_count :]
    _, firsts, groups = np.unique(picks, return_index=True, return_inverse=True)
    model = _joined(kept, runs, outputs, picks)
    if is_kept.all() and len(firsts) == len(picks):
        return Problem(model, prop)
    formula = _Renumbering(input_places, firsts[groups], deadline).formula(prop.formula)
    shared = prop._replace(formula=formula, input_count=model.input_count, networks=())
    return Problem(model, shared, Stated(prop, inputs, input_places))


def _joined(inputs: list[Port], runs: list[Application], outputs: Sequence[Port], picks: Array) -> Model:
    model = runs[0].model
    is_whole = len(runs) == 1 and (model.inputs, model.outputs) == (tuple(inputs), tuple(outputs))
    places = np.concatenate([runs[0].picks, picks])
    if is_whole and not runs[0].unmodified and np.array_equal(places, np.arange(len(places))):
        return model
    return Joined(inputs, runs, outputs, picks)


def _leaders(prop: Property, types: ElementTypes) -> Array:
    """For each input, the first of those that are tied to it."""
    parents: dict[int, int] = {}

    def root(position: int) -> int:
        while (parent := parents.get(position, position)) != position:
            parents[position] = position = parents.get(parent, parent)
        return position

    at_most = set()
    for low, high in _ordered_inputs(prop.formula):
        at_most.add((low, high))
        if (high, low) in at_most and types.of(low) == types.of(high):
            first, second = sorted((root(low.position), root(high.position)))
            parents[second] = first
    leaders = np.arange(prop.input_count)
    leaders[list(parents)] = list(map(root, list(parents)))
    return leaders


def _ordered_inputs(formula: Formula) -> Iterator[tuple[Variable, Variable]]:
    """The pairs of inputs of which, in every counterexample, the first is at most the second."""
    pending, seen = [formula], set()
    while pending:
        node = pending.pop()
        if isinstance(node, And) and id(node) not in seen:
            seen.add(id(node))
            pending += node.parts
        elif isinstance(node, Comparison) and node.relation in ("==", "<=") and len(node.polynomial) == 2:
            (first, a), (second, b) = node.polynomial.items()
            is_plain = len(first) == len(second) == 1 and not (first[0].is_output or second[0].is_output)
            if is_plain and not _has_arithmetic(node.written) and a == -b:
                if node.relation == "==" or a > 0:
                    yield first[0], second[0]
                if node.relation == "==" or a < 0:
                    yield second[0], first[0]


def _has_arithmetic(written: tuple[Term, Term] | None) -> bool:
    """Typed arithmetic rounds, so it can hold or fail where the polynomial does not."""
    return any(isinstance(side, Operation) for side in written or ())


def _kept_ports(ports: Sequence[Port], is_kept: Array) -> list[Port]:
    kept, start = [], 0
    for port in ports:
        if count := int(np.count_nonzero(is_kept[start : (start := start + port.size)])):
            kept.append(port if count == port.size else port._replace(shape=(count,)))
    return kept


def _distinct_runs(applications: Sequence[Application], places: Array) -> tuple[list[Application], Array]:
    """The applications with no repeats, and each value's new place. `places` holds those of the inputs."""
    runs: dict[tuple[str, bytes], tuple[Application, int]] = {}
    end = int(places.max()) + 1
    for application in applications:
        picks, count = places[application.picks], application.model.output_count
        key = application.model.digest if len(applications) > 1 else "", picks.tobytes()
        if key not in runs:
            runs[key] = application._replace(picks=picks), end
            end += count
        places = np.concatenate([places, runs[key][1] + np.arange(count)])
    return [application for application, _ in runs.values()], places


class _Renumbering:
    def __init__(self, inputs: Array, outputs: Array, deadline: Deadline) -> None:
        self._places, self._deadline = (inputs, outputs), deadline
        self._tables: dict[int, BoundTable] = {}

    def formula(self, formula: Formula) -> Formula:
        return walk(formula, self._formula)

    def _formula(self, node: Formula) -> Generator[Formula, Formula, Formula]:
        self._deadline.check()
        if isinstance(node, Comparison):
            return self._comparison(node)
        if isinstance(node, Bounds):
            if id(table := node.table) not in self._tables:
                self._tables[id(table)] = table._replace(positions=self._places[0][table.positions])
            return Bounds.from_table(self._tables[id(table)], node.entries)
        parts = yield from each(node.parts)
        return any_of(parts) if isinstance(node, Or) else all_of(parts)

    def _comparison(self, node: Comparison) -> Formula:
        polynomial = add(
            {tuple(sorted(map(self._variable, monomial))): value}
            for monomial, value in node.polynomial.items()
        )
        if node.written is None or not (any(polynomial) or _has_arithmetic(node.written)):
            return compare(node.relation, polynomial, {})
        left, right = (walk(side, self._term) for side in node.written)
        return Comparison(polynomial, node.relation, (left, right))

    def _term(self, term: Term) -> Generator[Term, Term, Term]:
        if isinstance(term, Operation):
            return Operation(term.operator, tuple((yield from each(term.operands))))
        return self._variable(term) if isinstance(term, Variable) else term

    def _variable(self, variable: Variable) -> Variable:
        return Variable(variable.is_output, int(self._places[variable.is_output][variable.position]))
