"""Giving expressions their values, once the models and the parameters are known."""

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, OutOfTime, Unsupported
from boxrl.network.joined import Application
from boxrl.network.model import Model
from boxrl.network.ports import Port
from boxrl.spec.dnnp.conditions import Compared, Condition, Junction, Negated, as_condition, implication
from boxrl.spec.dnnp.expression import Expression, Symbol, operands, replaced
from boxrl.spec.dnnp.networks import BoundNetwork, one_or_all
from boxrl.spec.dnnp.operations import RULES, choice, conjunction, disjunction, is_symbolic, lift, negation
from boxrl.spec.dnnp.symbolic import FIRST_OUTPUT, Symbolic, unknowns
from boxrl.spec.dnnp.vocabulary import And, Forall, Network, Parameter
from boxrl.spec.numbers import Refusal
from boxrl.spec.walk import each, walk

type Caller = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

_LOGIC = (conjunction, disjunction, negation, implication)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


class Located(BoxRLError):
    """An error whose message already names the property."""


def call_freely(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return function(*arguments, **keywords)


class Evaluation:
    """Numbers the inputs and outputs as it meets them. `call` runs every function on concrete values."""

    def __init__(
        self,
        source: str,
        model_named: Callable[[str], Model],
        parameters: Mapping[str, Any],
        deadline: Deadline,
        call: Caller = call_freely,
    ) -> None:
        self.source, self.deadline, self.call = source, deadline, call
        self._model_named, self._given = model_named, parameters
        self._parameters: dict[str, None] = {}
        self._networks: dict[str, BoundNetwork] = {}
        self._symbols: dict[str, Symbolic] = {}
        self._runs: dict[tuple[int, bytes], Any] = {}
        self._pins: list[Condition] = []
        self._values: dict[Hashable, Any] = {}
        self._roots: list[Expression] = []  # kept alive, since values are found by id
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.applications: list[Application] = []  # whose picks number the outputs from FIRST_OUTPUT

    @contextmanager
    def blaming(self, line: int) -> Iterator[None]:
        """Whatever the property's own calls raise is bad input."""
        try:
            yield
        except Located, OutOfTime:
            raise
        except Exception as error:
            cause = str(error)
            if isinstance(error, RecursionError):
                cause = "it is nested too deeply"
            elif not isinstance(error, Refusal | BoxRLError | Unsupported):
                cause = f"{type(error).__name__}: {error}"
            place = f"{self.source}, line {line}" if line else self.source
            raise Located(f"{place}: {cause.removeprefix(self.source + ': ')}") from error

    def value(self, root: Expression) -> Any:
        self._roots.append(root)
        return walk(root, self._visit, known=self._values)

    def violation(self, prop: Any, line: int) -> Condition:
        """The condition that a counterexample meets."""
        symbols: list[Symbol] = []
        while isinstance(prop, Expression) and prop.function is Forall:
            symbols += prop.arguments[0]
            prop = prop.arguments[1]
        if not symbols:
            raise Refusal("a property must be Forall(x, condition)")
        body = And(prop)
        body.line = line
        self._declare(symbols, _nodes(body))
        condition = as_condition(self.value(body))
        if unknown := [name for name in self._given if name not in self._parameters]:
            known = ", ".join(map(repr, self._parameters)) or "none"
            raise Located(f"{self.source}: it has no parameter {unknown[0]!r}; it has {known}")
        return Junction(True, [*self._pins, Negated(condition)])

    def _visit(self, node: Expression) -> Generator[Expression, Any, Any]:
        self.deadline.check()
        values = iter((yield from each(operands(node))))
        with self.blaming(node.line):
            function, arguments, keywords = replaced(
                (node.function, node.arguments, node.keywords),
                lambda leaf: next(values) if isinstance(leaf, Expression) else leaf,
            )
            return self._apply(function, arguments, keywords)

    def _apply(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is Symbol:
            return self._symbols[arguments[0]]
        if function is Network:
            return self._network(*arguments)
        if function is Parameter:
            return self._parameter(*arguments)
        if function is Forall:
            raise Refusal("Forall may only stand outermost; Forall([x, y], ...) takes several inputs")
        if function is choice and not is_symbolic(arguments[0]):
            return arguments[1] if _truth(as_condition(arguments[0])) else arguments[2]
        if not is_symbolic((arguments, keywords)):
            if function in _LOGIC:
                return _truth(function(*arguments))
            return self.call(function, arguments, keywords)
        if isinstance(function, BoundNetwork):
            return self._run(function, list(map(lift, arguments)))
        if isinstance(function, Symbolic):
            raise Refusal("a quantified input is not a function")
        rule = (
            function
            if function in (*_LOGIC, choice) or isinstance(function, partial)
            else RULES.get(function)
        )
        if rule is None:
            name = getattr(function, "__name__", "this function")
            raise Refusal(f"{name} cannot be applied to a value that depends on a quantified input")
        return rule(*arguments, **keywords)

    def _network(self, name: str) -> BoundNetwork:
        if name not in self._networks:
            self._networks[name] = BoundNetwork(self._model_named(name), name)
        return self._networks[name]

    def _parameter(self, name: str, kind: Any, default: Any) -> Any:
        self._parameters[name] = None
        if name not in self._given and default is None:
            raise Refusal(f"the parameter {name!r} has no default; give --prop.{name} VALUE")
        if not isinstance(text := self._given.get(name, default), str):
            return text
        try:
            return _TRUTHS[text.lower()] if kind is bool else self.call(kind, (text,), {})
        except KeyError, ValueError:
            wanted = getattr(kind, "__name__", "value")
            raise Refusal(f"the parameter {name!r} is {text!r}, which is no {wanted}") from None

    def _declare(self, quantified: Sequence[Symbol], nodes: Sequence[Expression]) -> None:
        """Give each input that is used the shape and type of the first network input that it feeds."""
        used = {node.arguments[0]: node for node in reversed(nodes) if isinstance(node, Symbol)}
        shapes = {symbol.arguments[0]: symbol.arguments[1] for symbol in quantified}
        if unbound := [name for name in used if name not in shapes]:
            with self.blaming(used[unbound[0]].line):
                raise Refusal(f"the name {unbound[0]!r} has no value, and no Forall quantifies it")
        feeds: dict[str, Port] = {}
        reaches: dict[str, Port] = {}  # the same for inputs that are first rearranged
        ports: list[Port] = []
        for node in nodes:
            network = node.function
            if isinstance(network, Expression) and not network.has_symbol:
                network = self.value(network)
            if isinstance(network, BoundNetwork) and node.has_symbol:
                ports += network.model.inputs
                for argument, port in zip(node.arguments, network.model.inputs, strict=False):
                    if isinstance(argument, Symbol):
                        feeds.setdefault(argument.arguments[0], port)
                    elif isinstance(argument, Expression):
                        reaches |= {n.arguments[0]: port for n in _nodes(argument) if isinstance(n, Symbol)}
        feeds = reaches | feeds
        if not ports:
            raise Refusal("the property applies no network to a quantified input")
        for name, shape in shapes.items():
            if name in used:
                if shape is None and name not in feeds:
                    raise Refusal(
                        f"no network is applied to {name!r}, so its shape is unknown; "
                        f"state it with {name} = Symbol({name!r}, shape)"
                    )
                port = feeds.get(name, ports[0])
                shape = replaced(shape, lambda n: self.value(n) if isinstance(n, Expression) else n)
                self._symbols[name] = self._input(name, port.shape if shape is None else shape, port.dtype)

    def _input(self, name: str, shape: Shape, dtype: DType) -> Symbolic:
        port = Port(_fresh(name, self.inputs), np.broadcast_shapes(shape), dtype)
        variables = unknowns(port.shape, sum(port.size for port in self.inputs))
        self.inputs.append(port)
        return variables

    def _run(self, network: BoundNetwork, tensors: Sequence[Symbolic]) -> Any:
        model = network.fitted([tensor.shape for tensor in tensors])
        parts = [
            self._feed(network, tensor, port) for tensor, port in zip(tensors, model.inputs, strict=True)
        ]
        picks = np.concatenate([variables for variables, _ in parts])
        key = id(model), picks.tobytes()
        if key not in self._runs:
            self.applications.append(Application(model, picks))
            call, results = f"{network.label}({', '.join(name for _, name in parts)})", []
            for number, port in enumerate(model.outputs):
                name = _fresh(call + f"[{number}]" * (len(model.outputs) > 1), self.outputs)
                results.append(unknowns(port.shape, FIRST_OUTPUT + sum(p.size for p in self.outputs)))
                self.outputs.append(port._replace(name=name))
            self._runs[key] = one_or_all(results)
        return self._runs[key]

    def _feed(self, network: BoundNetwork, tensor: Symbolic, port: Port) -> tuple[Array, str]:
        """The variables that go into one input of a network, and their name."""
        if not tensor.terms:
            values = np.broadcast_to(tensor.constant.nearest()[0].ravel(), tensor.size).astype(port.dtype)
            tensor = self._input(port.name, port.shape, port.dtype)
            self._pins.append(Compared(tensor - lift(values.reshape(port.shape)), "=="))
        variables = tensor.variables()
        if variables is None:
            raise Refusal(
                f"{network.label} is applied to arithmetic on a quantified input; quantify another input, "
                "apply it to that, and tie the two with a comparison"
            )
        is_output = variables >= FIRST_OUTPUT
        sources = _ports_of(self.inputs, variables[~is_output])
        sources += _ports_of(self.outputs, variables[is_output] - FIRST_OUTPUT)
        network.require_types([port] * len(sources), [source.dtype for source in sources])
        return variables, " ".join(source.name for source in sources)


def _nodes(root: Expression) -> list[Expression]:
    found = []

    def visit(node: Expression) -> Generator[Expression]:
        yield from each(operands(node))
        found.append(node)

    walk(root, visit)
    return found


def _truth(condition: Condition) -> bool:
    """Of a condition with no comparison left in it."""
    if isinstance(condition, Negated):
        return not _truth(condition.part)
    assert isinstance(condition, Junction)
    return (all if condition.is_and else any)(map(_truth, condition.parts))


def _ports_of(ports: Sequence[Port], positions: Array) -> list[Port]:
    counts = np.bincount(np.cumsum([port.size for port in ports]).searchsorted(positions, "right"))
    return [ports[number] for number in np.flatnonzero(counts).tolist()]


def _fresh(name: str, ports: Sequence[Port]) -> str:
    while any(port.name == name for port in ports):
        name += "'"
    return name
