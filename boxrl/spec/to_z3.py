"""A formula as a z3 expression over the reals."""

from collections.abc import Callable, Generator
from fractions import Fraction

import z3

from boxrl.spec.algebra import HOLDS
from boxrl.spec.formula import And, Bounds, Comparison, Formula, Variable
from boxrl.spec.walk import each, walk


def to_z3(formula: Formula, variable: Callable[[Variable], z3.ArithRef], context: z3.Context) -> z3.BoolRef:
    """The formula's exact reading: no bound is rounded."""

    def visit(node: Formula) -> Generator[Formula, z3.BoolRef, z3.BoolRef]:
        if isinstance(node, Comparison):
            total = [rational(node.polynomial.get((), 0), context)]
            for monomial, coefficient in node.polynomial.items():
                if monomial:
                    total.append(z3.Product(rational(coefficient, context), *map(variable, monomial)))
            return HOLDS[node.relation](z3.Sum(total), 0)
        if isinstance(node, Bounds):
            bounds = []
            for position, is_upper, is_strict, number in node.each():
                sides = variable(Variable(False, position)), rational(number, context)
                bounds.append(HOLDS["<" if is_strict else "<="](*(sides if is_upper else sides[::-1])))
            return z3.And(*bounds, context)
        parts = yield from each(node.parts)
        return (z3.And if isinstance(node, And) else z3.Or)(*parts, context)

    return walk(formula, visit)


def rational(number: Fraction | float, context: z3.Context) -> z3.ArithRef:
    numerator, denominator = number.as_integer_ratio()
    return z3.RealVal(f"{numerator}/{denominator}", context)
