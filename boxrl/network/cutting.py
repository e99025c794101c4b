"""A saved model with other inputs or outputs: cut by depth, or with its default inputs set free."""

from boxrl.network.saved import Saved


def input_names(saved: Saved) -> tuple[list[str], list[str]]:
    """All of the model's inputs, and those of them that have no initializer."""
    graph = saved.parse().graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input]
    return names, [name for name in names if name not in weights]


def without_defaults(saved: Saved) -> Saved:
    """The model in which every input must be given, even one that had an initializer."""
    proto = saved.parse()
    graph = proto.graph
    inputs = {value.name for value in graph.input}
    kept = [tensor for tensor in graph.initializer if tensor.name not in inputs]
    graph.ClearField("initializer")
    graph.initializer.extend(kept)
    return saved.replaced(proto)
