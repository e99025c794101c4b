"""Maxima over axes and over windows."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.errors import Unsupported
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node, Operator
from boxrl.network.ops.affine import complement, subtract
from boxrl.network.ops.kinds import Composite
from boxrl.network.ops.layout import Broadcast, Reduction, Reshape, Sum, Take
from boxrl.network.ops.products import Maximum, Mul
from boxrl.network.ops.smooth import Reciprocal
from boxrl.network.ops.steps import Positive
from boxrl.network.ops.windows import Windows, image_pads, negated, padded


class ReduceMax(Reduction, Composite):
    onnx_type = "ReduceMax"

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0].max(axis=self.batched_axes, keepdims=True))

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        """Equal maxima share it."""
        x = node.inputs[0]
        spread = Broadcast(x.shape)
        winners = complement(Positive()(subtract(spread(node), x)))
        return (Mul()(winners, spread(Mul()(upstream, Reciprocal()(Sum(self.axes)(winners))))),)

    def expand(self, node: Node) -> Node:
        x = node.inputs[0]
        numbered = np.moveaxis(np.arange(x.size).reshape(x.shape), self.axes, range(len(self.axes)))
        return _tournament(x, numbered.reshape(-1, node.size), node.shape)


def _tournament(x: Node, rivals: Array, shape: Shape) -> Node:
    """The largest element of `x` in each column of the indices `rivals`, by halving."""
    if len(rivals) == 1:
        return Take(rivals.reshape(shape))(x)
    while len(rivals) > 1:
        half = (len(rivals) + 1) // 2  # An odd one out meets itself.
        others = np.concatenate([rivals[half:], rivals[len(rivals) - half : half]])
        x = Maximum()(Take(rivals[:half])(x), Take(others)(x))
        rivals = np.arange(x.size).reshape(x.shape)
    return Reshape(shape)(x)


class MaxPool(Composite):
    """On shapes (N, C, *space). Padded cells are ignored."""

    def __init__(
        self, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], dilations: Sequence[int]
    ) -> None:
        self.windows = Windows.of(kernel, strides, pads, dilations)

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:2], *self.windows.count(shapes[0][2:]))

    def forward(self, *arrays: Array) -> Array:
        x = arrays[0]
        source = padded(x, self.windows.pads, -math.inf)
        return reduce(
            np.maximum, (source[cell] for cell in self.windows.cells(self.windows.count(x.shape[3:])))
        )

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source, windows = _poolable(emitter, names[0], node.inputs[0].shape, self.windows)
        return emitter.op("MaxPool", source, row=node.shape[1:], **windows.attributes())

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (Unpool(self.windows)(node.inputs[0], node, upstream),)

    def expand(self, node: Node) -> Node:
        x = node.inputs[0]
        numbered = padded(np.arange(x.size).reshape(x.shape), self.windows.pads, -1)
        rivals = np.stack([numbered[cell].ravel() for cell in self.windows.cells(node.shape[2:])])
        real = rivals.max(axis=0)
        if (real < 0).any():
            raise Unsupported(f"{node.origin} has a window that holds nothing but padding")
        return _tournament(x, np.where(rivals < 0, real, rivals), node.shape)


def _poolable(emitter: Emitter, name: str, shape: Shape, windows: Windows) -> tuple[str, Windows]:
    """The input and windows for onnxruntime, which refuses pads that are as long as the kernel."""
    source = emitter.view(name, shape[1:])
    if all(0 <= pad < size for pad, size in zip(windows.pads, windows.kernel * 2, strict=True)):
        return source, windows
    lowest = float(np.finfo(emitter.dtype).min)
    return emitter.pad(source, image_pads(windows.pads), lowest), windows._replace(
        pads=(0,) * len(windows.pads)
    )


class Unpool(Operator):
    """A pool's gradient, of (input, result, upstream). Equal maxima share it, or the first takes it all."""

    def __init__(self, windows: Windows) -> None:
        self.windows = windows

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def forward(self, *arrays: Array) -> Array:
        x, top, upstream = arrays
        windows = self.windows
        source = padded(x, windows.pads, -math.inf)
        result = np.zeros_like(source)
        for cell in windows.cells(top.shape[3:]):
            taken = upstream * (source[cell] == top)
            result[cell] += taken
            upstream = upstream - taken
        return padded(result, negated(windows.pads))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        kernel, strides, pads, _ = self.windows
        if len(kernel) == 2 and kernel == strides == self.windows.spans and not any(pads):
            return self._emit_tiled(emitter, node, *names)
        return self._emit_scattered(emitter, node, *names)

    def _emit_tiled(self, emitter: Emitter, node: Node, *names: str) -> str:
        """Enlarge the maxima and compare. This is several times faster than asking MaxPool for indices."""
        x, top, upstream = (
            emitter.view(name, n.shape[1:]) for name, n in zip(names, node.inputs, strict=True)
        )
        kernel = self.windows.kernel
        covered = self.windows.extent(emitter.rows[top][1:])
        margin = tuple(image_pads([0, 0, *np.subtract(node.shape[2:], covered).tolist()]))
        scales = emitter.initializer(np.array([1, 1, *kernel], np.float32))

        def enlarged(name: str) -> str:
            nearest: dict[str, Any] = {
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "floor",
            }
            return emitter.op("Resize", name, "", scales, row=(node.shape[1], *covered), **nearest)

        winners = emitter.indicator(emitter.op("Equal", emitter.pad(x, negated(margin)), enlarged(top)))
        density = emitter.op("AveragePool", winners, kernel_shape=kernel, strides=kernel)
        shares = emitter.op("Div", upstream, emitter.op("Mul", density, emitter.constant(math.prod(kernel))))
        return emitter.pad(emitter.op("Mul", winners, enlarged(shares)), margin)

    def _emit_scattered(self, emitter: Emitter, node: Node, *names: str) -> str:
        source, windows = _poolable(emitter, names[0], node.shape, self.windows)
        winners = emitter.op("MaxPool", source, row=(-1,), output=1, **windows.attributes())
        # The winners are numbered through the whole batch, so it is scattered as one row.
        whole = emitter.integers([-1])
        places, updates = (emitter.op("Reshape", name, whole, row=()) for name in (winners, names[2]))
        size = emitter.op("Shape", emitter.op("Reshape", source, whole))
        zeros = emitter.op("Expand", emitter.constant(0), size, row=())
        result = emitter.view(
            emitter.op("ScatterElements", zeros, places, updates, reduction="add"), emitter.rows[source]
        )
        return (
            result if windows is self.windows else emitter.pad(result, image_pads(negated(self.windows.pads)))
        )

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        raise Unsupported(f"{node.origin} has no second derivative")
