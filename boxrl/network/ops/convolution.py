"""Convolutions on shapes (N, C, *space), with ONNX's conventions and no bias."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.constant import Constant
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.windows import Windows, image_pads, negated, padded, padded_shape

# Images are unfolded a few at a time, into about this many numbers, which stay in the cache.
UNFOLDED_NUMBERS = 1 << 17


class Convolution(Affine):
    """What a convolution and its transpose share."""

    mixes = True

    def __init__(
        self,
        weight: Array,
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
        groups: int,
        uncertainty: float = 0.0,
    ) -> None:
        self.weight = weight
        self.windows = Windows.of(weight.shape[2:], strides, pads, dilations)
        _, self.strides, self.pads, self.dilations = self.windows
        self.groups = int(groups)
        self.uncertainty = uncertainty
        self._matrices = Constant(weight.reshape(groups, len(weight) // groups, -1))

    @abstractmethod
    def _apply(self, images: Array, out: Array) -> None:
        """Map a stack of images into `out`."""

    def linear(self, *arrays: Array) -> Array:
        x = arrays[0]
        shape = self.shape(x.shape[1:])
        images = x.reshape(len(x) * shape[0], *x.shape[2:])
        result = np.empty((len(images), *shape[1:]), x.dtype)
        unfolded = math.prod(self.windows.kernel) * max(math.prod(x.shape[2:]), math.prod(shape[1:]))
        step = max(UNFOLDED_NUMBERS // unfolded, 1)
        for start in range(0, len(images), step):
            self._apply(images[start : start + step], result[start : start + step])
        return result.reshape(len(x), *shape)


class Conv(Convolution):
    """`weight` has the shape (outputs, inputs / groups, *kernel)."""

    def shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], len(self.weight), *self.windows.fit(shapes[0][2:]))

    def _apply(self, images: Array, out: Array) -> None:
        count = out.shape[2:]
        source = padded(images, self.pads)
        columns = np.stack([source[cell] for cell in self.windows.cells(count)], axis=2)
        grouped = (len(images), self.groups, -1, math.prod(count))
        np.matmul(self._matrices.like(images), columns.reshape(grouped), out=out.reshape(grouped))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        unread = np.subtract(node.inputs[0].shape[2:], self.windows.extent(node.shape[2:])).tolist()
        return (ConvTranspose(self.weight, *self.windows[1:], self.groups, unread, self.uncertainty),)

    def absolute(self) -> Affine:
        return Conv(np.abs(self.weight), *self.windows[1:], self.groups, self.uncertainty)

    def roundings(self, node: Node) -> int:
        return self._terms

    @cached_property
    def _terms(self) -> int:
        return int(np.count_nonzero(self._matrices.value, axis=2).max())

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = emitter.view(names[0], node.inputs[0].shape[1:])
        return _emit_conv(emitter, source, self.weight, self.windows, self.groups)


def _emit_conv(emitter: Emitter, source: str, weight: Array, windows: Windows, groups: int) -> str:
    row = (len(weight), *windows.fit(emitter.rows[source][1:]))
    if min(windows.pads) < 0:
        source = emitter.pad(source, image_pads(windows.pads))
        windows = windows._replace(pads=(0,) * len(windows.pads))
    return emitter.op("Conv", source, emitter.constant(weight), row=row, group=groups, **windows.attributes())


class ConvTranspose(Convolution):
    """`weight` has the shape (inputs, outputs / groups, *kernel)."""

    def __init__(
        self,
        weight: Array,
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
        groups: int,
        output_padding: Sequence[int],
        uncertainty: float = 0.0,
    ) -> None:
        super().__init__(weight, strides, pads, dilations, groups, uncertainty)
        self.output_padding = tuple(map(int, output_padding))
        rank = len(self.strides)
        ends = (pad - extra for pad, extra in zip(self.pads[rank:], self.output_padding, strict=True))
        # The same map, with the output's padding taken off the pads.
        self._net = self.windows._replace(pads=(*self.pads[:rank], *ends))

    def shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], self.weight.shape[1] * self.groups, *self._net.extent(shapes[0][2:]))

    def _apply(self, images: Array, out: Array) -> None:
        count = images.shape[2:]
        grouped = images.reshape(len(images), self.groups, -1, math.prod(count))
        columns = (self._matrices.like(images).swapaxes(1, 2) @ grouped).reshape(*out.shape[:2], -1, *count)
        canvas = np.zeros((*out.shape[:2], *padded_shape(out.shape[2:], self._net.pads)), out.dtype)
        for index, cell in enumerate(self.windows.cells(count)):
            canvas[cell] += columns[:, :, index]
        out[...] = padded(canvas, negated(self._net.pads))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Conv(self.weight, *self._net[1:], self.groups, self.uncertainty),)

    def absolute(self) -> Affine:
        geometry = self.windows[1:]
        return ConvTranspose(
            np.abs(self.weight), *geometry, self.groups, self.output_padding, self.uncertainty
        )

    def roundings(self, node: Node) -> int:
        return self._terms

    @cached_property
    def _terms(self) -> int:
        return int(np.count_nonzero(self._phases[0], axis=tuple(range(1, self.weight.ndim))).max())

    @cached_property
    def _phases(self) -> tuple[Array, Shape]:
        """The weights and kernel of a plain convolution with a channel for each offset within a stride."""
        rank = len(self.strides)
        kernel = tuple(
            -(-span // stride) for span, stride in zip(self.windows.spans, self.strides, strict=True)
        )
        split = [n for pair in zip(kernel, self.strides, strict=True) for n in pair]
        inputs, outputs = len(self.weight) // self.groups, self.weight.shape[1]
        spread = np.zeros((*self.weight.shape[:2], *np.multiply(kernel, self.strides)), self.weight.dtype)
        cells: list[Any] = list(map(slice, (0,) * rank, self.windows.spans, self.dilations))
        spread[..., *cells] = self.weight
        taps, offsets = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
        spread = np.flip(spread.reshape(self.groups, inputs, outputs, *split), tuple(taps))
        return spread.transpose(0, 2, *offsets, 1, *taps).reshape(-1, inputs, *kernel), kernel

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        """As a Conv and a shuffle, which onnxruntime runs faster than its ConvTranspose."""
        weight, kernel = self._phases
        rank = len(kernel)
        ones = (1,) * rank
        image = node.inputs[0].shape[2:]
        # Compute only those strides of the uncropped result that reach the cropped one.
        skipped = [pad // stride for pad, stride in zip(self.pads, self.strides, strict=False)]
        starts = [pad % stride for pad, stride in zip(self.pads, self.strides, strict=False)]
        count = [-(-(a + n) // s) for a, n, s in zip(starts, node.shape[2:], self.strides, strict=True)]
        before = [k - 1 - skip for k, skip in zip(kernel, skipped, strict=True)]
        after = [n + skip - size for n, skip, size in zip(count, skipped, image, strict=True)]
        source = emitter.view(names[0], node.inputs[0].shape[1:])
        name = _emit_conv(
            emitter, source, weight, Windows(kernel, ones, (*before, *after), ones), self.groups
        )
        whole = tuple(n * stride for n, stride in zip(count, self.strides, strict=True))
        if self.strides != ones:
            order = [0, *(axis for i in range(1, rank + 1) for axis in (rank + i, i))]
            name = emitter.op("Transpose", emitter.view(name, (*self.strides, *count)), row=(-1,), perm=order)
        ends = [a + n - size for a, n, size in zip(starts, node.shape[2:], whole, strict=True)]
        name = emitter.view(name, (node.shape[1], *whole))
        return emitter.pad(name, image_pads([*negated(tuple(starts)), *ends]))
