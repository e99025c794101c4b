"""Running a DNNP file by walking its syntax tree.

Concrete values are computed at once. What depends on a quantified input becomes an `Expression`.
"""

import ast
import builtins
import operator
import pathlib
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from boxrl.spec.dnnp import vocabulary
from boxrl.spec.dnnp.evaluation import Evaluation
from boxrl.spec.dnnp.expression import Expression, Symbol, expressions_in
from boxrl.spec.dnnp.guard import (
    BUILTINS,
    MODULES,
    PACKAGE,
    Guard,
    check_format,
    is_numpy,
    module_names,
    not_allowed,
)
from boxrl.spec.dnnp.syntax import OWN_MODULES, STATEMENTS
from boxrl.spec.dnnp.vocabulary import And, IfThenElse, Not, Or
from boxrl.spec.numbers import Refusal

MAX_STEPS = 2_000_000  # calls and turns of comprehensions

Scope = MutableMapping[str, Any]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: Not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_REDUCERS = (sum, max, min, all, any)


class Interpreter:
    """With no guard, the file may import anything, and what is not interpreted here is left to Python."""

    def __init__(self, evaluation: Evaluation, path: str, guard: Guard | None) -> None:
        self._evaluation, self._guard = evaluation, guard
        self._builtins = (
            {name: getattr(builtins, name) for name in BUILTINS.split()} if guard else vars(builtins)
        )
        self._globals = {name: getattr(vocabulary, name) for name in vocabulary.__all__}
        self._globals["__path__"] = pathlib.Path(path).absolute()
        self._steps = self._line = 0

    def run(self, statements: Sequence[ast.stmt]) -> Any:
        """The value of the last statement."""
        value = None
        for statement in statements:
            if isinstance(value, Expression):
                with self._evaluation.blaming(self._line):
                    raise Refusal("only the last expression is the property; join conditions with And")
            self._line = statement.lineno
            try:
                value = self._statement(statement)
            except Exception:
                with self._evaluation.blaming(self._line):
                    raise
        return value

    def _statement(self, node: ast.stmt) -> Any:
        if isinstance(node, ast.Expr):
            return self._value(node.value, self._globals)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            value = self._value(node.value, self._globals)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, self._globals)
        elif not isinstance(node, STATEMENTS):
            self._python(node, self._globals)
        return None

    def _python(self, node: ast.stmt | ast.expr, scope: Scope) -> Any:
        if self._guard:
            raise not_allowed(repr(ast.unparse(node)[:60]))
        source = self._evaluation.source
        if isinstance(node, ast.expr):
            return eval(compile(ast.Expression(node), source, "eval"), dict(scope))
        return exec(compile(ast.Module([node], []), source, "exec"), self._globals)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, top = self._module(alias.name), alias.name.partition(".")[0]
                self._globals[alias.asname or top] = module if alias.asname else self._module(top)
            elif self._guard or node.module in OWN_MODULES:
                module = self._module(node.module or "")
                for name in module_names(module) if alias.name == "*" else [alias.name]:
                    self._globals[alias.asname or name] = self._call(getattr, module, name)
            else:
                self._python(node, self._globals)

    def _module(self, name: str) -> Any:
        if name in OWN_MODULES:
            return vocabulary if "." in name else PACKAGE
        return MODULES[name] if self._guard else import_module(name)

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            items = self._call(list, value)
            if len(items) != len(target.elts):
                raise Refusal(f"{len(items)} values are assigned to {len(target.elts)} names")
            for part, item in zip(target.elts, items, strict=True):
                self._assign(part, item, scope)
        elif isinstance(target, ast.Subscript) and not self._guard:
            self._value(target.value, scope)[self._value(target.slice, scope)] = value
        elif isinstance(target, ast.Attribute) and not self._guard:
            setattr(self._value(target.value, scope), target.attr, value)
        else:
            raise Refusal(f"cannot assign to {ast.unparse(target)}")

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        outer, self._line = self._line, node.lineno
        value = self._compute(node, scope)
        if isinstance(value, Expression):
            value.line = value.line or node.lineno
        self._line = outer  # an error leaves the innermost line in place
        return value

    def _compute(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Name(name):
                return scope[name] if name in scope else self._builtins.get(name) or Symbol(name)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return -number
            case ast.UnaryOp(op, operand):
                value = self._value(operand, scope)
                return self._call(
                    Not if isinstance(value, bool) and isinstance(op, ast.Invert) else _OPERATORS[type(op)],
                    value,
                )
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return self._arithmetic(node, scope)
            case ast.Compare():
                return self._chain(node, scope)
            case ast.BoolOp(op, parts):
                return self._connect(isinstance(op, ast.And), parts, scope)
            case ast.IfExp(test, body, orelse):
                if isinstance(condition := self._value(test, scope), Expression):
                    return IfThenElse(condition, self._value(body, scope), self._value(orelse, scope))
                return self._value(body if _is_true(condition) else orelse, scope)
            case ast.Attribute(owner, name):
                return self._call(getattr, self._value(owner, scope), name)
            case ast.Subscript(owner, index):
                return self._call(operator.getitem, self._value(owner, scope), self._value(index, scope))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self._value(part, scope) for part in (lower, upper, step)))
            case ast.List(items) | ast.Tuple(items):
                values = self._items(items, scope)
                return values if isinstance(node, ast.List) else tuple(values)
            case ast.Dict(keys, items) if None not in keys:
                return self._checked(
                    dict(zip(self._items(keys, scope), self._items(items, scope), strict=True))
                )
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return self._checked([self._value(item, inner) for inner in self._scopes(loops, scope)])
            case ast.Call(callee, items, named) if all(keyword.arg for keyword in named):
                function, arguments = self._value(callee, scope), self._items(items, scope)
                keywords = {str(keyword.arg): self._value(keyword.value, scope) for keyword in named}
                if isinstance(function, Symbol):
                    raise Refusal(f"the function {function.arguments[0]!r} is not defined")
                return self._call(function, *arguments, **keywords)
            case ast.Lambda(names) if not (names.kwarg or names.kwonlyargs or names.posonlyargs):
                return self._lambda(node, scope)
            case ast.JoinedStr(parts):
                return self._checked("".join(self._items(parts, scope)))
            case ast.FormattedValue(item, -1, pattern):
                text = self._value(pattern, scope) if pattern else ""
                if self._guard:
                    check_format("%" + text.lstrip("abcdefghijklmnopqrstuvwxyz"))
                return self._call(format, self._value(item, scope), text)
        return self._python(node, scope)

    def _call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self._step()
        waits = not isinstance(function, Expression) and (is_numpy(function) or function in _REDUCERS)
        if (waits and expressions_in((arguments, keywords))) or (
            function is len and any(isinstance(argument, Expression) for argument in arguments)
        ):
            value = Expression(function, arguments, keywords)
        elif isinstance(function, Expression):
            value = function(*arguments, **keywords)
        else:
            value = self._evaluation.call(function, arguments, keywords)
        if not isinstance(value, Expression):
            return value
        value.line = value.line or self._line
        return value if value.has_symbol else self._checked(self._evaluation.value(value))

    def _step(self) -> None:
        self._evaluation.deadline.check()
        self._steps += 1
        if self._guard and self._steps > MAX_STEPS:
            raise Refusal(f"the file takes more than the limit of {MAX_STEPS:,} steps")

    def _checked(self, value: Any) -> Any:
        return self._guard.checked(value) if self._guard else value

    def _items(self, nodes: Sequence[Any], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items = self._checked(items + self._call(list, self._value(node.value, scope)))
            else:
                items.append(self._value(node, scope))
        self._checked(items)
        return items

    def _arithmetic(self, node: ast.expr, scope: Scope) -> Any:
        """A long sum is a deep tree, so go down its left side in a loop."""
        steps = []
        while isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            steps.append(node)
            node = node.left
        value = self._value(node, scope)
        for step in reversed(steps):
            value = self._call(_OPERATORS[type(step.op)], value, self._value(step.right, scope))
        return value

    def _chain(self, node: ast.Compare, scope: Scope) -> Any:
        sides = [self._value(side, scope) for side in (node.left, *node.comparators)]
        parts = list(map(self._comparison, node.ops, sides, sides[1:], strict=False))
        return reduce(lambda left, right: self._call(operator.and_, left, right), parts)

    def _comparison(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(right, str | bytes):
                return (left in right) == isinstance(op, ast.In)
            among = self._call(Or, *(self._call(operator.eq, left, item) for item in right))
            return among if isinstance(op, ast.In) else self._call(Not, among)
        return self._call(_OPERATORS[type(op)], left, right)

    def _connect(self, is_and: bool, nodes: Sequence[ast.expr], scope: Scope) -> Any:
        """As in Python until a part is symbolic; from there on it is And or Or."""
        parts: list[Any] = []
        for node in nodes:
            value = self._value(node, scope)
            if parts or isinstance(value, Expression):
                parts.append(value)
            elif _is_true(value) != is_and:
                break
        return (And if is_and else Or)(*parts) if parts else value

    def _scopes(self, loops: Sequence[ast.comprehension], outer: Scope) -> Iterator[Scope]:
        if not loops:
            yield outer
            return
        for item in self._value(loops[0].iter, outer):
            self._step()
            scope = ChainMap({}, outer)
            self._assign(loops[0].target, item, scope)
            if all(_is_true(self._value(test, scope)) for test in loops[0].ifs):
                yield from self._scopes(loops[1:], scope)

    def _lambda(self, node: ast.Lambda, outer: Scope) -> Callable[..., Any]:
        names = [argument.arg for argument in node.args.args]
        defaults = dict(zip(reversed(names), reversed(self._items(node.args.defaults, outer)), strict=False))
        rest = node.args.vararg

        def function(*arguments: Any, **keywords: Any) -> Any:
            given = dict(zip(names, arguments, strict=False))
            scope = defaults | given | keywords
            surplus = arguments[len(names) :]
            if (surplus and not rest) or given.keys() & keywords.keys() or scope.keys() != set(names):
                raise Refusal(f"the lambda on line {node.lineno} takes ({', '.join(names)})")
            return self._value(node.body, ChainMap(scope | ({rest.arg: surplus} if rest else {}), outer))

        return function


def _is_true(value: Any) -> bool:
    return bool(value.all() if isinstance(value, np.ndarray) else value)
