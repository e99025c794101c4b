"""z3 expressions as formulas. The only uninterpreted function marks the number of a bound."""

import functools
import itertools
import math
from collections.abc import Generator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import z3

from boxrl.deadline import Deadline
from boxrl.spec.algebra import OPPOSITE, apply, bound, compare, polynomial_of
from boxrl.spec.formula import FALSE, TRUE, Formula, Polynomial, Variable, all_of, any_of
from boxrl.spec.numbers import Refusal
from boxrl.spec.plain import Names, variable_of
from boxrl.spec.walk import each, walk

MAX_BRANCHES = 4096  # of one term; each ite or abs in a sum doubles them

_ARITHMETIC = {
    z3.Z3_OP_ADD: "+",
    z3.Z3_OP_SUB: "-",
    z3.Z3_OP_UMINUS: "-",
    z3.Z3_OP_MUL: "*",
    z3.Z3_OP_DIV: "/",
}
_COMPARISONS = {
    z3.Z3_OP_LE: "<=",
    z3.Z3_OP_LT: "<",
    z3.Z3_OP_GE: ">=",
    z3.Z3_OP_GT: ">",
    z3.Z3_OP_EQ: "==",
    z3.Z3_OP_DISTINCT: "!=",
}


class _Truth(NamedTuple):
    holds: Formula
    fails: Formula


class _Number(NamedTuple):
    """A term, as the polynomial that it equals under each of some exclusive conditions."""

    branches: list[tuple[Formula, Polynomial]]
    variable: Variable | None = None  # if it is no more than that
    is_rounded: bool = False
    is_numeral: bool = False


class Translator:
    """Uses z3's C functions, which are ten times as fast as its Python classes."""

    def __init__(self, deadline: Deadline, context: z3.Context, names: Names) -> None:
        self._deadline, self._context, self._names = deadline, context.ref(), names
        self._known: dict[Any, Any] = {}

    def formula(self, expression: z3.BoolRef) -> Formula:
        truth: _Truth = walk(expression.as_ast(), self._visit, lambda ast: ast.value, self._known)
        return truth.holds

    def _visit(self, ast: Any) -> Generator[Any, Any, Any]:
        self._deadline.check()
        context = self._context
        declaration = z3.Z3_get_app_decl(context, ast)
        kind = z3.Z3_get_decl_kind(context, declaration)
        if kind == z3.Z3_OP_ANUM:
            return _Number(
                [(TRUE, polynomial_of(Fraction(z3.Z3_get_numeral_string(context, ast))))], is_numeral=True
            )
        count = z3.Z3_get_app_num_args(context, ast)
        operands = yield from each(z3.Z3_get_app_arg(context, ast, index) for index in range(count))
        if kind == z3.Z3_OP_UNINTERPRETED:
            if operands:
                return operands[0]._replace(is_rounded=True)
            name = z3.Z3_get_symbol_string(context, z3.Z3_get_decl_name(context, declaration))
            variable = variable_of(self._names[name.encode()])
            return _Number([(TRUE, polynomial_of(variable))], variable)
        if kind in _COMPARISONS:
            return self._comparison(_COMPARISONS[kind], operands)
        if kind in _ARITHMETIC:
            return _Number([(guard, apply(_ARITHMETIC[kind], terms)) for guard, terms in _combine(operands)])
        if kind == z3.Z3_OP_TO_REAL:
            return operands[0]
        if kind == z3.Z3_OP_ABS:
            is_negative = _compare("<", operands[0], _Number([(TRUE, {})]))
            negated = _Number([(guard, apply("-", [term])) for guard, term in operands[0].branches])
            return _choose(is_negative, negated, operands[0])
        return _choose(*operands) if kind == z3.Z3_OP_ITE else _connect(kind, operands)

    def _comparison(self, symbol: str, operands: list[Any]) -> _Truth:
        truths = []
        for index, left in enumerate(operands):
            for right in operands[index + 1 : None if symbol == "!=" else index + 2]:
                self._deadline.check()
                truths.append(_compare(symbol, left, right))
        return _connect(z3.Z3_OP_AND, truths)


def _check_branches(count: int) -> None:
    if count > MAX_BRANCHES:
        raise Refusal(f"ite and abs split one term into more than the limit of {MAX_BRANCHES:,} branches")


def _combine(numbers: Sequence[_Number]) -> list[tuple[Formula, list[Polynomial]]]:
    """Each way of taking one branch from every number."""
    _check_branches(math.prod(len(number.branches) for number in numbers))
    return [
        (all_of(guard for guard, _ in way), [term for _, term in way])
        for way in itertools.product(*(number.branches for number in numbers))
    ]


def _compare(symbol: str, left: Any, right: Any) -> _Truth:
    if isinstance(left, _Truth) and isinstance(right, _Truth):
        same = _choose(left, right, _negation(right))
        return _Truth(*same) if symbol == "==" else _negation(same)
    symbols = symbol, OPPOSITE[symbol]
    if right.is_rounded and left.variable and not left.variable.is_output:
        number = right.branches[0][1].get((), Fraction(0))
        return _Truth(*(bound(each_symbol, left.variable.position, number) for each_symbol in symbols))
    ways = _combine([left, right])
    return _Truth(*(any_of(all_of([guard, compare(s, a, b)]) for guard, (a, b) in ways) for s in symbols))


def _choose(condition: _Truth, then: Any, otherwise: Any) -> Any:
    if isinstance(then, _Truth):
        sides = zip(then, otherwise, strict=True)
        return _Truth(
            *(any_of([all_of([condition.holds, a]), all_of([condition.fails, b])]) for a, b in sides)
        )
    # Written numbers reach z3 as quotients. Bare ones are the 1 and 0 that it makes of true and false.
    if then.is_numeral:
        raise Refusal("a formula, which is true or false, stands where a number is needed")
    branches = [
        (both, term)
        for side, number in zip(condition, (then, otherwise), strict=True)
        for guard, term in number.branches
        if (both := all_of([side, guard])) is not FALSE
    ]
    _check_branches(len(branches))
    return _Number(branches)


def _negation(truth: _Truth) -> _Truth:
    return _Truth(truth.fails, truth.holds)


def _connect(kind: int, truths: list[_Truth]) -> _Truth:
    if kind in (z3.Z3_OP_AND, z3.Z3_OP_TRUE):
        return _Truth(all_of(truth.holds for truth in truths), any_of(truth.fails for truth in truths))
    if kind in (z3.Z3_OP_OR, z3.Z3_OP_FALSE):
        return _negation(_connect(z3.Z3_OP_AND, list(map(_negation, truths))))
    if kind == z3.Z3_OP_NOT:
        return _negation(truths[0])
    if kind == z3.Z3_OP_IMPLIES:
        return _connect(z3.Z3_OP_OR, [*map(_negation, truths[:-1]), truths[-1]])
    if kind == z3.Z3_OP_XOR:
        return functools.reduce(functools.partial(_compare, "!="), truths)
    raise Refusal("this assert uses an operator that is not supported")
