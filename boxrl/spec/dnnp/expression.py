"""Calls that wait for their models, their parameters, or the shapes of their quantified inputs."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from boxrl.errors import BoxRLError


def _method(function: Callable[..., Any]) -> Callable[..., Expression]:
    return lambda *operands: Expression(function, operands)


def _reflected(function: Callable[..., Any]) -> Callable[..., Expression]:
    return lambda right, left: Expression(function, (left, right))


class Expression:
    """Part of a property. Operators and NumPy's functions on it give further expressions."""

    __slots__ = ("arguments", "function", "has_symbol", "keywords", "line")

    def __init__(
        self, function: Any, arguments: Sequence[Any] = (), keywords: Mapping[str, Any] | None = None
    ) -> None:
        self.function = function
        self.arguments, self.keywords = replaced((tuple(arguments), dict(keywords or {})), _snapshot)
        self.has_symbol: bool = any(operand.has_symbol for operand in operands(self))
        self.line = 0  # in the file, if there is one

    __add__, __radd__ = _method(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _method(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _method(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _method(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _method(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _method(operator.pow), _reflected(operator.pow)
    __matmul__, __rmatmul__ = _method(operator.matmul), _reflected(operator.matmul)
    __and__, __rand__ = _method(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _method(operator.or_), _reflected(operator.or_)
    __neg__, __pos__, __abs__ = _method(operator.neg), _method(operator.pos), _method(abs)
    __invert__, __getitem__ = _method(np.invert), _method(operator.getitem)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __call__(self, *arguments: Any, **keywords: Any) -> Expression:
        return Expression(self, arguments, keywords)

    def __getattr__(self, name: str) -> Expression:
        if name.startswith("_") or name in Expression.__slots__:
            raise AttributeError(name)
        return Expression(getattr, (self, name))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Expression:
        return Expression(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Expression:
        return Expression(function, arguments, keywords)

    def __bool__(self) -> NoReturn:
        raise BoxRLError(
            "an expression has no truth value yet: write (a <= x) & (x <= b) for a <= x <= b, "
            "and And, Or, Not and IfThenElse for and, or, not and if"
        )

    def __iter__(self) -> NoReturn:
        raise BoxRLError("an expression has no length yet: index it, or use np.sum, np.max or np.min")


class Symbol(Expression):
    """A quantified input. It takes the shape and type of the network input that it feeds."""

    __slots__ = ()

    def __init__(self, name: str, shape: Sequence[int] | None = None) -> None:
        super().__init__(Symbol, (name, shape))
        self.has_symbol = True


def operands(expression: Expression) -> list[Expression]:
    return expressions_in((expression.function, expression.arguments, expression.keywords))


def expressions_in(value: Any) -> list[Expression]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Expression)]


def leaves(value: Any) -> Iterator[Any]:
    """What is inside nested lists, tuples, dicts and slices, in order."""
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) in (list, tuple):
            pending += reversed(item)
        elif type(item) is dict:
            pending += reversed(item.values())
        elif type(item) is slice:
            pending += (item.step, item.stop, item.start)
        else:
            yield item


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest, with each leaf changed."""
    if type(value) in (list, tuple):
        return type(value)([replaced(item, change) for item in value])
    if type(value) is dict:
        return {key: replaced(item, change) for key, item in value.items()}
    if type(value) is slice:
        return slice(*replaced((value.start, value.stop, value.step), change))
    return change(value)


def _snapshot(leaf: Any) -> Any:
    """The caller may change an array between building a property and checking it."""
    return leaf.copy() if isinstance(leaf, np.ndarray) and leaf.flags.writeable else leaf
