"""Recursion over trees that are deep and share their nodes."""

from collections.abc import Callable, Generator, Hashable
from typing import Any


def walk[Node, Value](
    root: Node,
    visit: Callable[[Node], Generator[Node, Any, Value]],
    key: Callable[[Node], Hashable] = id,
    known: dict[Hashable, Value] | None = None,
) -> Value:
    """The value of `visit(root)`, where `visit` yields a node to be sent that node's value.

    Each node is visited once, and depth costs no Python stack. Several walks may share `known`.
    """
    known = {} if known is None else known
    stack = [(key(root), visit(root))]
    value: Any = None
    while stack:
        try:
            child = stack[-1][1].send(value)
        except StopIteration as finished:
            value = known[stack.pop()[0]] = finished.value
            continue
        name = key(child)
        if name in known:
            value = known[name]
        else:
            stack.append((name, visit(child)))
            value = None
    return known[key(root)]


def each(nodes: Any) -> Generator[Any, Any, list[Any]]:
    """Inside a visit, `yield from each(nodes)` gives the nodes' values."""
    values = []
    for node in nodes:
        values.append((yield node))
    return values
