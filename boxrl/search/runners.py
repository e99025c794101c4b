"""Ways to run a model for a search."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.model import Model
from boxrl.search.compiled import compiled

if TYPE_CHECKING:
    from boxrl.network.graph import Graph

# The most numbers that a batch may hold over all of a graph's nodes.
GRAPH_NUMBERS = 24_000_000
REPLAY_WORK = 20.0  # microseconds of overhead on each replay
BYTES_PER_MICROSECOND = 20_000
AGREEMENT = 0.01  # between outputs that lie within -1 and 1


class Singly:
    """The unmodified model, point by point. It needs no reading of the graph, and so no import of onnx."""

    # From what `run` gives to the model's outputs, where they differ.
    finish: Callable[[Array], Array] | None = None
    capacity = 4096  # points in one batch

    def __init__(self, model: Model) -> None:
        self.model = model
        # Microseconds. Only sizes are known: every weight is read, and an image's many times over.
        self.reading = model.stored_bytes / BYTES_PER_MICROSECOND
        is_image = any(sum(length > 1 for length in port.shape) > 1 for port in model.inputs)
        self.cost = REPLAY_WORK + self.reading + model.input_count * (0.2 if is_image else 0.01)  # of a point
        self.batch_cost = 0.0  # of a batch, whatever its size

    def run(self, x: Array, threads: int) -> Array:
        return np.array([self.model.replay(point) for point in x])

    @property
    def graph(self) -> Graph:
        """What `run` computes. Raises Unsupported."""
        return self.model.graph


class Batched(Singly):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        try:
            self.capacity = max(GRAPH_NUMBERS // sum(node.size for node in model.graph.nodes), 1)
            self.cost, self.batch_cost = model.cost, min(self.reading, 4 * model.cost)
        except Unsupported:
            self.cost = max(self.cost - REPLAY_WORK, model.cost)

    def run(self, x: Array, threads: int) -> Array:
        return self.model.evaluate(x, threads)


class Headless(Batched):
    """Gives a classifier's logits, which never saturate. They serve rows that only compare outputs."""

    def __init__(self, model: Model, probe: Array) -> None:
        from boxrl.search.head import apply_head, find_head, without_head

        head = find_head(model.graph)
        if head is None:
            raise Unsupported("the model's outputs are not squashed")
        super().__init__(model)
        self._graph = compiled(model, "headless", lambda: without_head(model.graph, head))
        self.finish = lambda logits: apply_head(head, logits)
        if not np.allclose(self.finish(self.run(probe, 1)), model.replay(probe[0]), atol=AGREEMENT):
            raise Unsupported("the logits do not give the model's outputs")

    def run(self, x: Array, threads: int) -> Array:
        from boxrl.network.emit import Program

        return compiled(self.model, ("logits", threads), lambda: Program(self._graph, threads)).run(x)[0]

    @property
    def graph(self) -> Graph:
        return self._graph


def fastest_runner(model: Model, only_compares: bool, probe: Array) -> Batched:
    """`probe` holds one whole input, at which a shortcut is checked."""
    try:
        return Headless(model, probe) if only_compares else Batched(model)
    except Unsupported:
        return Batched(model)
