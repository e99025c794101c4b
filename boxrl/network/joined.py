"""Several models as one: side by side, on shared inputs, or one after another."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.agreement import Agreement
from boxrl.network.model import MAX_CHUNK_POINTS, Batched, Model
from boxrl.network.ports import Port
from boxrl.network.saved import Saved

if TYPE_CHECKING:
    from boxrl.network.lowering.reader import Lowered
    from boxrl.network.lowering.tensor import Tensor


class Application(NamedTuple):
    """One run of a model. The *values* are the joined model's inputs, then each application's outputs."""

    model: Model
    picks: Array  # for each of the model's inputs, its place among the earlier values
    # Where `model` only adds hidden tensors in front of this one's outputs. Exposing a tensor can
    # stop onnxruntime from fusing nodes, and so change the last bits of the outputs.
    unmodified: Model | None = None

    def replay(self, x: Array) -> Array:
        y = self.model.replay(x)
        if self.unmodified:
            y[-self.unmodified.output_count :] = self.unmodified.replay(x)
        return y


class Joined(Model):
    """`picks` gives each output's place among the values. A value has the type of what it feeds."""

    def __init__(
        self,
        inputs: Sequence[Port],
        applications: Sequence[Application],
        outputs: Sequence[Port],
        picks: Array,
    ) -> None:
        self.applications, self.picks = tuple(applications), picks
        models = [application.model for application in applications]
        self._start(
            " and ".join(dict.fromkeys(model.source for model in models)),
            " and ".join(dict.fromkeys(model.replayer for model in models)),
            inputs,
            outputs,
            sum(model.stored_bytes for model in models),
        )
        self._starts = list(accumulate([0, self.input_count, *(model.output_count for model in models)]))

    @property
    def saved(self) -> Saved:
        raise Unsupported(f"the property's use of {self.source} is not one saved model")

    def replay(self, x: Array) -> Array:
        y: Array = self._run(np.asarray(x)[None], lambda part, points: part.replay(points[0]))[0]
        return y

    def replays(self, x: Array) -> Iterator[Array]:
        # `replay` takes hidden tensors and outputs from two runs, whose rounding may differ.
        if any(part.unmodified for part in self.applications):
            yield self._run(np.asarray(x)[None], lambda part, points: part.model.replay(points[0]))[0]
        yield self.replay(x)

    def _run(self, points: Array, run: Callable[[Application, Array], Array]) -> Array:
        values = np.empty((len(points), self._starts[-1]))
        values[:, : self.input_count] = points
        for part, start, end in zip(self.applications, self._starts[1:], self._starts[2:], strict=False):
            values[:, start:end] = run(part, values.take(part.picks, axis=1))
        return values.take(self.picks, axis=1)

    def _open(self, form: str, threads: int) -> tuple[Batched, int, Agreement]:
        if form == "graph":
            return super()._open(form, threads)

        def one_by_one(points: Array) -> Array:
            return self._run(points, lambda part, x: part.model.evaluate(x, threads))

        return one_by_one, MAX_CHUNK_POINTS, self._agreement(None)

    def _hash(self) -> str:
        import hashlib

        wiring = [(port.shape, port.dtype) for port in self.inputs]
        content = hashlib.sha256(repr((wiring, [part.model.digest for part in self.applications])).encode())
        for picks in (*(part.picks for part in self.applications), self.picks):
            content.update(picks.astype(np.int64).tobytes())
        return content.hexdigest()

    def _lower(self) -> Lowered:
        from boxrl.network.graph import Graph, placeholder
        from boxrl.network.lowering.reader import Lowered
        from boxrl.network.lowering.tensor import Tensor, carrier, converted

        dtype = np.result_type(*(carrier(port.dtype) for port in self.inputs))
        values = [Tensor(placeholder((self.input_count,), dtype), dtype)]
        for part in self.applications:
            try:
                graph = part.model.graph
            except Unsupported as error:
                raise Unsupported(f"{part.model.source}: {error}") from error
            argument = converted(self._gather(values, part.picks).node, graph.inputs[0].dtype)
            result = graph.rewritten(inputs={graph.inputs[0]: argument})[graph.outputs[0]]
            values.append(Tensor(result, result.dtype))
        return Lowered(Graph([values[0].node], [self._gather(values, self.picks).node]), {})

    def _gather(self, values: Sequence[Tensor], picks: Array) -> Tensor:
        """The picked values, from only those tensors that hold one."""
        from boxrl.network.lowering.tensor import concatenate, rearrange

        starts = np.array(self._starts)
        used, owners = np.unique(starts.searchsorted(picks, "right") - 1, return_inverse=True)
        sizes = np.diff(starts)[used]
        places = picks + (sizes.cumsum() - sizes - starts[used])[owners]
        return rearrange(concatenate([values[i] for i in used], 0), lambda numbers: numbers[places])


def composed(outer: Model, inner: Model) -> Joined:
    """outer(inner(x))."""
    counts = [inner.input_count, inner.output_count]
    x, between, y = np.split(np.arange(sum(counts) + outer.output_count), np.cumsum(counts))
    return Joined(inner.inputs, [Application(inner, x), Application(outer, between)], outer.outputs, y)
