"""Operators that move numbers about without changing them."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.kinds import Affine


class Layout(Affine):
    """Every coefficient is 0 or 1."""

    def absolute(self) -> Affine:
        return self

    def roundings(self, node: Node) -> int:
        return 0


class Reshape(Layout):
    def __init__(self, shape: Sequence[int]) -> None:
        self.target = tuple(map(int, shape))

    def shape(self, *shapes: Shape) -> Shape:
        return self.target

    def linear(self, *arrays: Array) -> Array:
        return arrays[0].reshape(len(arrays[0]), *self.target)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Reshape(node.inputs[0].shape),)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return names[0]


class Transpose(Layout):
    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(int(axis) % len(axes) for axis in axes)

    def shape(self, *shapes: Shape) -> Shape:
        return tuple(shapes[0][axis] for axis in self.axes)

    def linear(self, *arrays: Array) -> Array:
        return arrays[0].transpose(0, *(axis + 1 for axis in self.axes))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Transpose(np.argsort(self.axes).tolist()),)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = node.inputs[0].shape
        order = [axis for axis in self.axes if source[axis] != 1]
        kept = sorted(order)
        if order == kept:
            return names[0]
        return emitter.op(
            "Transpose",
            emitter.view(names[0], tuple(source[axis] for axis in kept)),
            row=tuple(source[axis] for axis in order),
            perm=[0, *(kept.index(axis) + 1 for axis in order)],
        )


class Take(Layout):
    """Elements of the flattened input, in the shape of `indices`. An index of -1 gives zero."""

    def __init__(self, indices: Array) -> None:
        self.indices = np.asarray(indices, dtype=np.int64)
        self._flat = self.indices.ravel()
        self._blanks = np.flatnonzero(self._flat < 0)

    def shape(self, *shapes: Shape) -> Shape:
        return tuple(self.indices.shape)

    def linear(self, *arrays: Array) -> Array:
        if len(self._blanks) == len(self._flat):
            return np.zeros((len(arrays[0]), *self.indices.shape), arrays[0].dtype)
        result = _rows(arrays[0]).take(self._flat, axis=1)
        result[:, self._blanks] = 0
        return result.reshape(len(result), *self.indices.shape)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        source = node.inputs[0]
        used = np.flatnonzero(self._flat >= 0)
        inverse = np.full(source.size, -1)
        inverse[self._flat[used]] = used
        if np.count_nonzero(inverse >= 0) < len(used):
            return (Scatter(self.indices, source.shape),)
        return (Take(inverse.reshape(source.shape)),)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = node.inputs[0]
        picks = self._by_axis(source.shape)
        name = emitter.view(names[0], source.shape if picks else (source.size,))
        for axis, chosen in enumerate(picks or [self._flat]):
            name = _emit_pick(emitter, name, axis, chosen)
        return name

    def _by_axis(self, source: Shape) -> list[Array] | None:
        """The same selection as one list of positions per axis, if it is one. Those copy whole blocks."""
        present = self.indices >= 0
        if len(source) != present.ndim or len(source) < 2 or not present.any():
            return None
        anchor = np.unravel_index(present.argmax(), present.shape)
        picks = []
        for axis, length in enumerate(source):
            line = np.moveaxis(self.indices, axis, -1)[anchor[:axis] + anchor[axis + 1 :]]
            picks.append(np.where(line < 0, -1, line // math.prod(source[axis + 1 :]) % length))
        numbered = np.pad(np.arange(math.prod(source)).reshape(source), (0, 1), constant_values=-1)
        return picks if np.array_equal(numbered[np.ix_(*picks)], self.indices) else None


def _emit_pick(emitter: Emitter, name: str, axis: int, chosen: Array) -> str:
    """Select along one axis, by Slice and Pad where they suffice."""
    row = emitter.rows[name]
    used = np.flatnonzero(chosen >= 0)
    core = chosen[used[0] : used[-1] + 1] if len(used) else chosen
    before = int(used[0]) if len(used) else 0

    def on_axis(amount: int) -> list[int]:
        return [amount if other == axis else 0 for other in range(len(row))]

    result = (*row[:axis], len(core), *row[axis + 1 :])
    step = int(core[1] - core[0]) if len(core) > 1 else 1
    if len(used) == len(core) > 0 and step > 0 and (np.diff(core) == step).all():
        if len(core) < row[axis]:
            limits = (core[0], core[-1] + 1, axis + 1, step)
            name = emitter.op("Slice", name, *(emitter.integers([n]) for n in limits), row=result)
    else:
        if len(used) < len(core):
            name = emitter.pad(name, on_axis(0) + on_axis(1))
        name = emitter.op("Gather", name, emitter.integers(core), row=result, axis=axis + 1)
    return emitter.pad(name, on_axis(before) + on_axis(len(chosen) - len(core) - before))


class Scatter(Layout):
    """The adjoint of a `Take` with repeated indices: each element is added to the place that it names."""

    def __init__(self, indices: Array, shape: Shape) -> None:
        self.indices = indices
        self.target = shape

    @cached_property
    def _runs(self) -> tuple[Array, Array, Array, Array]:
        """The elements sorted by place; then each place, where its run starts, and the run's length."""
        flat = self.indices.ravel()
        order = np.argsort(flat, kind="stable")[np.count_nonzero(flat < 0) :]
        return order, *np.unique(flat[order], return_index=True, return_counts=True)

    def shape(self, *shapes: Shape) -> Shape:
        return self.target

    def linear(self, *arrays: Array) -> Array:
        order, places, starts, _ = self._runs
        rows = _rows(arrays[0])
        result = np.zeros((len(rows), math.prod(self.target)), rows.dtype)
        result[:, places] = np.add.reduceat(rows.take(order, axis=1), starts, axis=1)
        return result.reshape(len(rows), *self.target)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Take(self.indices),)

    def roundings(self, node: Node) -> int:
        return int(self._runs[3].max()) - 1

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        flat = self.indices.ravel()
        # Index -1 lands in one spare place at the end.
        zeros = emitter.repeat(emitter.constant(0), (node.size + 1,))
        places = emitter.repeat(emitter.integers(flat), flat.shape)
        updates = emitter.view(names[0], flat.shape)
        return emitter.pad(
            emitter.op("ScatterElements", zeros, places, updates, axis=1, reduction="add"), [0, -1]
        )


class Concat(Layout):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def shape(self, *shapes: Shape) -> Shape:
        result = list(shapes[0])
        result[self.axis] = sum(shape[self.axis] for shape in shapes)
        return tuple(result)

    def linear(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, axis=batched(self.axis))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        numbered = np.arange(node.size).reshape(node.shape)
        cuts = list(accumulate(part.shape[self.axis] for part in node.inputs[:-1]))
        return tuple(Take(part) for part in np.split(numbered, cuts, self.axis))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        parts = [emitter.view(name, n.shape[self.axis :]) for name, n in zip(names, node.inputs, strict=True)]
        return emitter.op("Concat", *parts, row=node.shape[self.axis :], axis=1)


class Broadcast(Layout):
    """Repeats unit axes to fill a shape of the same rank."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.target = tuple(map(int, shape))

    def shape(self, *shapes: Shape) -> Shape:
        return self.target

    def linear(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], (len(arrays[0]), *self.target)).copy()

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (
            Sum([axis for axis, length in enumerate(node.inputs[0].shape) if length != self.target[axis]]),
        )

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = emitter.view(names[0], node.inputs[0].shape)
        return emitter.op("Expand", source, emitter.integers([1, *self.target]), row=self.target)


class Reduction:
    """What operators share that reduce some axes to length 1."""

    onnx_type: str

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(map(int, axes))
        self.batched_axes = tuple(map(batched, self.axes))

    def shape(self, *shapes: Shape) -> Shape:
        result = list(shapes[0])
        for axis in self.axes:
            result[axis] = 1
        return tuple(result)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        if not self.axes:
            return names[0]
        source = emitter.view(names[0], node.inputs[0].shape)
        return emitter.op(self.onnx_type, source, emitter.integers(self.batched_axes), row=node.shape)


class Sum(Reduction, Layout):
    onnx_type = "ReduceSum"

    def linear(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0].sum(axis=self.batched_axes, keepdims=True))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Broadcast(node.inputs[0].shape),)

    def roundings(self, node: Node) -> int:
        return max(math.prod(node.inputs[0].shape[axis] for axis in self.axes) - 1, 0)


def batched(axis: int) -> int:
    """An axis of a node's shape, as an axis of its batch."""
    return axis + 1 if axis >= 0 else axis


def _rows(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))
