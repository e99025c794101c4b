"""A user's model: its ports, its exact replay, a fast batched form, and its graph."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.errors import BoxRLError, Unsupported
from boxrl.network.agreement import Agreement, spread_rows
from boxrl.network.ports import Port
from boxrl.network.replay import ONNXRUNTIME, Replayer
from boxrl.network.saved import Saved, Source, read_saved

if TYPE_CHECKING:
    from boxrl.network.graph import Graph, Node
    from boxrl.network.lowering.reader import Lowered

CHUNK_ELEMENTS = 2**22  # a chunk of points holds about this many numbers, over all of the graph's nodes
MAX_CHUNK_POINTS = 4096

_MULTIPLIES_PER_MICROSECOND = 60_000
_ELEMENTS_PER_MICROSECOND = 4_000
_CALL_MICROSECONDS = 12

_FORMS = {
    "quick": "the rewritten graph",
    "graph": "boxrl's reading of the model",
    "freed": "the model with its batch axis freed",
}  # fastest first

type Batched = Callable[[Array], Array]


def load_model(source: Source) -> Model:
    """Read an ONNX model from a path (plain or gzipped), bytes or an `onnx.ModelProto`."""
    return Model(read_saved(source))


class Model:
    """Points are flat float64 vectors that join all inputs in order, and likewise outputs."""

    def __init__(self, saved: Saved, input_shapes: Mapping[str, Shape] | None = None) -> None:
        self._replayer = Replayer(saved, input_shapes or {})
        replayer = self._replayer
        self._start(saved.name, replayer.engine, replayer.inputs, replayer.outputs, len(saved.data))

    def _start(
        self, source: str, replayer: str, inputs: Sequence[Port], outputs: Sequence[Port], stored_bytes: int
    ) -> None:
        self.source, self.replayer, self.stored_bytes = source, replayer, stored_bytes
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.input_count = sum(port.size for port in self.inputs)
        self.output_count = sum(port.size for port in self.outputs)
        self._lock = threading.RLock()
        self._made: dict[object, Any] = {}
        self._refusals: dict[str, str] = {}  # why each batched form cannot be used
        self._trusted: set[str] = set()

    @property
    def saved(self) -> Saved:
        """The one file behind the model. Raises Unsupported for a model that joins several runs."""
        return self._replayer.saved

    def replay(self, x: Array) -> Array:
        """The unmodified model's outputs at one point, rounded to the inputs' types. NaN where it fails."""
        return self._replayer(np.asarray(x))

    def replays(self, x: Array) -> Iterator[Array]:
        """Every run that a counterexample must pass. The last is `replay`."""
        yield self.replay(x)

    def evaluate(self, points: Array, threads: int = 1) -> Array:
        """The outputs at each row of `points`, fast. They may differ from `replay` by rounding."""
        if len(points) > 1:
            for form in _FORMS:
                if (outputs := self._evaluate_as(form, points, threads)) is not None:
                    return outputs
        return np.array([self.replay(x) for x in points]).reshape(len(points), self.output_count)

    @property
    def digest(self) -> str:
        """A hash of the content, external weights included, and of the inputs' shapes."""
        return self._once("digest", self._hash)

    @property
    def graph(self) -> Graph:
        """The model in primitive operators, from one flat input to one flat output. Raises Unsupported."""
        return self._lowered().graph

    @property
    def quick_graph(self) -> Graph:
        """`graph`, with layers merged where that pays. It rounds otherwise, so it is for searches alone."""
        from boxrl.network.quicker import quicker

        graph = self.graph
        return graph if "quick" in self._refusals else self._once("quicker", lambda: quicker(graph))

    @property
    def tensors(self) -> Mapping[str, Node]:
        """The node of each named tensor that depends on the input, in its own shape. Raises Unsupported."""
        return self._lowered().tensors

    def check_graph(self, points: Array) -> None:
        """Raise Unsupported unless the graph matches `replay` at a few of `points`. Provers need this."""
        self._evaluate_as("graph", points[spread_rows(len(points))], 1, check=True)
        self._lowered()

    @property
    def cost(self) -> float:
        """Estimated microseconds for one point of a batch, on one core."""
        try:
            multiplies, elements = self._work()
        except Unsupported:
            # Without shapes, guess that each stored byte is used a few times.
            return _CALL_MICROSECONDS + self.stored_bytes / _ELEMENTS_PER_MICROSECOND
        return multiplies / _MULTIPLIES_PER_MICROSECOND + elements / _ELEMENTS_PER_MICROSECOND

    def with_input_shapes(self, shapes: Sequence[Shape]) -> Model:
        """The same model with these sizes on its dynamic axes: one shape for each input."""
        if len(shapes) != len(self.inputs):
            raise BoxRLError(f"{self.source}: the model has {len(self.inputs)} inputs, not {len(shapes)}")
        wanted = {port.name: tuple(shape) for port, shape in zip(self.inputs, shapes, strict=True)}
        if wanted == self._input_shapes():
            return self
        return self._once(tuple(wanted.items()), lambda: Model(self.saved, wanted))

    def with_outputs(self, names: Sequence[str]) -> Model:
        """The model with exactly these tensors as its outputs, hidden ones included."""
        if list(names) == [port.name for port in self.outputs]:
            return self
        return self._once(
            ("outputs", *names), lambda: Model(self.saved.exposing(names), self._input_shapes())
        )

    def _input_shapes(self) -> dict[str, Shape]:
        return {port.name: port.shape for port in self.inputs}

    def _once[T](self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            made: T = self._made[key]
            return made

    def _work(self) -> tuple[int, int]:
        from boxrl.network.work import count_work

        graph = self.graph
        return self._once("work", lambda: count_work(graph))

    def _hash(self) -> str:
        import hashlib

        content = hashlib.sha256(self.saved.data)
        content.update(repr([port.shape for port in self.inputs]).encode())
        return content.hexdigest()

    def _lowered(self) -> Lowered:
        if "graph" not in self._refusals:
            try:
                return self._once("lowered", self._lower)
            except Unsupported as error:
                self._refusals["graph"] = str(error)
        raise Unsupported(self._refusals["graph"])

    def _lower(self) -> Lowered:
        from boxrl.network.lowering.reader import lower

        return lower(self.saved.parse(), self.inputs, self.outputs)

    def _evaluate_as(self, form: str, points: Array, threads: int, check: bool = False) -> Array | None:
        """The outputs by one batched form, or None if it does not serve."""
        if form in self._refusals:
            return None
        points = self._whole_where_needed(points)
        try:
            run, chunk, agreement = self._once(
                (form, threads),
                lambda: self._open_quick(threads) if form == "quick" else self._open(form, threads),
            )
            outputs = np.empty((len(points), self.output_count))
            with np.errstate(all="ignore"):
                for start in range(0, len(points), chunk):
                    outputs[start : start + chunk] = run(points[start : start + chunk])
        except MemoryError:
            raise
        except Unsupported as error:
            self._refusals.setdefault(form, str(error))
            return None
        except Exception as error:  # onnxruntime's errors share no narrower base
            # A form that has worked can still fail on some points, as the model itself can.
            if check or form not in self._trusted:
                self._refusals.setdefault(form, f"{_FORMS[form]} does not run: {error}")
            return None
        if check or form not in self._trusted:
            rows = spread_rows(len(points))
            if not all(agreement.holds(points[row], outputs[row]) for row in rows):
                self._refusals[form] = f"{_FORMS[form]} gives other outputs than {self.replayer}"
                return None
            # Equal points cannot show that a batch mixes its rows.
            if (points[rows] != points[:1]).any():
                self._trusted.add(form)
        return outputs

    def _open(self, form: str, threads: int) -> tuple[Batched, int, Agreement]:
        """A batched form, how many points to give it at once, and its check."""
        if form == "graph":
            return self._open_graph(self.graph, threads)
        if self.replayer != ONNXRUNTIME:
            raise Unsupported("onnxruntime cannot run the model")
        from boxrl.network.batched import FreedBatch

        # Hidden sizes are unknown here; convolutions widen an image many times over.
        elements = 64 * self.input_count + self.output_count + len(self.saved.data) // 256
        return FreedBatch(self.saved, self.inputs, threads), _chunk(elements), self._agreement(None)

    def _open_quick(self, threads: int) -> tuple[Batched, int, Agreement]:
        if self.quick_graph is self.graph:
            raise Unsupported("no rewrite pays")
        return self._open_graph(self.quick_graph, threads)

    def _open_graph(self, graph: Graph, threads: int) -> tuple[Batched, int, Agreement]:
        from boxrl.network.emit import Program

        program = Program(graph, threads)
        return (lambda points: program.run(points)[0]), _chunk(self._work()[1]), self._agreement(graph)

    def _whole_where_needed(self, points: Array) -> Array:
        """The points with integer and boolean inputs as `replay` takes them."""
        if all(port.dtype.kind == "f" for port in self.inputs):
            return points
        ends = np.cumsum([port.size for port in self.inputs])
        parts = zip(np.split(points, ends[:-1], axis=1), self.inputs, strict=True)
        with np.errstate(all="ignore"):
            return np.hstack([part.astype(port.dtype) for part, port in parts], dtype=np.float64)

    def _agreement(self, graph: Graph | None) -> Agreement:
        parts: Sequence[Port | Node] = (*self.inputs, *self.outputs, *(graph.nodes if graph else ()))
        # Even a float64 model has float32 attributes.
        epsilon = float(np.finfo(np.float16 if any(p.dtype == np.float16 for p in parts) else np.float32).eps)
        floats = np.repeat([p.dtype.kind == "f" for p in self.inputs], [p.size for p in self.inputs])
        if graph is None:
            return Agreement(self.replay, epsilon, floats, None)
        return Agreement(
            self.replay,
            epsilon,
            floats,
            lambda x: graph.trace(x[None].astype(np.float64))[graph.outputs[0]][0],
        )


def _chunk(elements: int) -> int:
    return max(1, min(MAX_CHUNK_POINTS, CHUNK_ELEMENTS // elements))
