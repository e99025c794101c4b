"""A formula's disjunctive normal form, one conjunction at a time."""

from collections.abc import Iterator

from boxrl.deadline import Deadline
from boxrl.spec.algebra import negate
from boxrl.spec.formula import And, Atom, Comparison, Formula, Or


def conjunctions(formula: Formula, deadline: Deadline) -> Iterator[tuple[Atom, ...]]:
    """Conjunctions whose union is the formula. Each `!=` is split into two strict comparisons."""
    atoms: list[Atom] = []
    choices: list[Or] = []  # the first len(stack) - 1 of them are made
    taken: dict[int, None] = {}  # a shared node counts once in a conjunction
    unequal: dict[int, Or] = {}
    stack = [(iter((formula,)), 0, 0, 0)]
    while stack:
        deadline.check()
        options, atom_count, choice_count, taken_count = stack[-1]
        option = next(options, None)
        if option is None:
            stack.pop()
            continue
        del atoms[atom_count:], choices[choice_count:]
        for _ in range(len(taken) - taken_count):
            taken.popitem()
        pending = [option]
        while pending:
            node = pending.pop()
            if id(node) in taken:
                continue
            taken[id(node)] = None
            if isinstance(node, And):
                pending += node.parts[::-1]
            elif isinstance(node, Or):
                if not node.parts:
                    break
                choices.append(node)
            elif isinstance(node, Comparison) and node.relation == "!=":
                if id(node) not in unequal:
                    unequal[id(node)] = _either_side(node)
                choices.append(unequal[id(node)])
            else:
                atoms.append(node)
        else:
            if len(stack) > len(choices):
                yield tuple(atoms)
            else:
                stack.append((iter(choices[len(stack) - 1].parts), len(atoms), len(choices), len(taken)))


def _either_side(comparison: Comparison) -> Or:
    polynomial, _, written = comparison
    negated = negate(polynomial)
    return Or((Comparison(polynomial, "<", written), Comparison(negated, "<", written and written[::-1])))
