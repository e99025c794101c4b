"""The graphs inside ONNX's branches and loops."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def reads(node: NodeProto) -> list[str]:
    """The node's operands, and what its branches and loops read from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own.update([value.name for value in graph.input], [tensor.name for tensor in graph.initializer])
        wanted = [*(name for inner in graph.node for name in reads(inner)), *(v.name for v in graph.output)]
        names += [name for name in wanted if name not in own]
    return list(dict.fromkeys(names))


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)
