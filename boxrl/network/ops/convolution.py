"""Convolutions on shapes (N, C, *space), with ONNX's conventions and no bias."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.emit import Emitter, Program
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.ops.constant import Constant
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.windows import Windows, image_pads, negated, padded, padded_shape

# NumPy unfolds a few images at a time, into about this many numbers, which stay in the cache.
UNFOLDED_NUMBERS = 1 << 18
# Fewer images than this go one at a time, as they would make NumPy's inner loops too short.
FEWEST_TOGETHER = 8
# From this many unfolded numbers, float32 batches repay the opening of an onnxruntime session.
SESSION_NUMBERS = 1 << 18
# A session keeps its working memory, so it is given about this many numbers at a time.
CHUNK_NUMBERS = 1 << 17
# With this many channels, onnxruntime runs a transposed convolution of stride 1 faster as a plain one.
WIDE_CHANNELS = 16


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
        self._programs: dict[Shape, Program] = {}

    @abstractmethod
    def _apply(self, images: Array, shape: Shape) -> Array:
        """Map (channels, *space, images) to `shape`, likewise. With images last, copies move long runs."""

    @abstractmethod
    def with_weight(self, weight: Array, uncertainty: float = 0.0) -> Convolution:
        """The same windows and groups."""

    def absolute(self) -> Affine:
        return self.with_weight(np.abs(self.weight), self.uncertainty)

    def support(self) -> Affine:
        return self.with_weight((self.weight != 0).astype(self.weight.dtype))

    def linear(self, *arrays: Array) -> Array:
        x = arrays[0]
        source, shape = x.shape[1:], self.shape(x.shape[1:])
        cells = min(math.prod(source[2:]), math.prod(shape[2:]))
        unfolded = max(self.groups * self._matrices.value.shape[2], len(self.weight)) * max(cells, 1)
        images = x.reshape(len(x) * source[0], *source[1:])
        result = np.empty((len(images), *shape[1:]), x.dtype)
        if x.dtype == np.float32 and len(images) * unfolded >= SESSION_NUMBERS and result.size:
            run, step = self._by_session, max(CHUNK_NUMBERS // max(images[0].size, result[0].size), 1)
        else:
            run, step = self._by_numpy, min(UNFOLDED_NUMBERS // unfolded, len(images))
            step = step if step >= FEWEST_TOGETHER else 1
        for start in range(0, len(images), step):
            run(images[start : start + step], result[start : start + step])
        return result.reshape(len(x), *shape)

    def _by_session(self, images: Array, out: Array) -> None:
        shape = (1, *images.shape[1:])
        if shape not in self._programs:
            node = placeholder(shape, images.dtype)
            self._programs[shape] = Program(Graph([node], [self(node)]))
        out[...] = self._programs[shape].run(images)[0][:, 0]

    def _by_numpy(self, images: Array, out: Array) -> None:
        order = (*range(1, images.ndim), 0)
        target = out.transpose(order)
        target[...] = self._apply(np.ascontiguousarray(images.transpose(order)), target.shape)


class Conv(Convolution):
    """`weight` has the shape (outputs, inputs / groups, *kernel)."""

    def shape(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], len(self.weight), *self.windows.count(shapes[0][2:]))

    def _apply(self, images: Array, shape: Shape) -> Array:
        source = padded(images, _and_images(self.pads))
        columns = np.stack([source[*cell, :] for cell in self.windows.cells(shape[1:-1])], axis=1)
        matrices = self._matrices.like(images)
        return np.asarray(matrices @ columns.reshape(self.groups, matrices.shape[2], -1)).reshape(shape)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        unread = np.subtract(node.inputs[0].shape[2:], self.windows.extent(node.shape[2:])).tolist()
        return (ConvTranspose(self.weight, *self.windows[1:], self.groups, unread, self.uncertainty),)

    def with_weight(self, weight: Array, uncertainty: float = 0.0) -> Convolution:
        return Conv(weight, *self.windows[1:], self.groups, uncertainty)

    def roundings(self, node: Node) -> int:
        return self._terms

    @cached_property
    def _terms(self) -> int:
        return int(np.count_nonzero(self._matrices.value, axis=2).max())

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = emitter.view(names[0], node.inputs[0].shape[1:])
        return _emit_conv(emitter, source, self.weight, self.windows, self.groups)


def _emit_conv(emitter: Emitter, source: str, weight: Array, windows: Windows, groups: int) -> str:
    row = (len(weight), *windows.count(emitter.rows[source][1:]))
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

    def _apply(self, images: Array, shape: Shape) -> Array:
        matrices = self._matrices.like(images)
        columns = matrices.swapaxes(1, 2) @ images.reshape(*matrices.shape[:2], -1)
        columns = columns.reshape(shape[0], -1, *images.shape[1:])
        pads = _and_images(self._net.pads)
        canvas = np.zeros((shape[0], *padded_shape(shape[1:], pads)), images.dtype)
        for index, cell in enumerate(self.windows.cells(images.shape[1:-1])):
            canvas[*cell, :] += columns[:, index]
        return padded(canvas, negated(pads))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Conv(self.weight, *self._net[1:], self.groups, self.uncertainty),)

    def with_weight(self, weight: Array, uncertainty: float = 0.0) -> Convolution:
        return ConvTranspose(weight, *self.windows[1:], self.groups, self.output_padding, uncertainty)

    def roundings(self, node: Node) -> int:
        return self._terms

    @cached_property
    def _terms(self) -> int:
        """Only those cells of the kernel meet in one result that lie a whole number of strides apart."""
        counts = np.count_nonzero(self._matrices.value, axis=1).reshape(-1, math.prod(self.windows.kernel))
        cells = np.indices(self.windows.kernel).reshape(len(self.strides), -1).T
        phases = np.ravel_multi_index(tuple((cells * self.dilations % self.strides).T), self.strides)
        return max(int(counts[:, phases == phase].sum(axis=1).max()) for phase in set(phases.tolist()))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source, net = emitter.view(names[0], node.inputs[0].shape[1:]), self._net
        rank = len(net.kernel)
        if max(net.strides) == self.groups == 1 and node.shape[1] >= WIDE_CHANNELS:
            weight = np.flip(self.weight, tuple(range(2, 2 + rank))).swapaxes(0, 1)
            pads = tuple(span - 1 - pad for span, pad in zip(net.spans * 2, net.pads, strict=True))
            return _emit_conv(emitter, source, weight, net._replace(pads=pads), 1)
        # onnxruntime crops by any amount, but extends only the ends, and by less than a stride.
        crops = net._replace(pads=tuple(max(pad, 0) for pad in net.pads))
        if min(crops.extent(node.inputs[0].shape[2:])) < 1:
            crops = net._replace(pads=(0,) * 2 * rank)
        missing = np.subtract(crops.pads, net.pads)
        extension = missing[rank:].clip(0, np.subtract(net.strides, 1))
        missing[rank:] -= extension
        name = emitter.op(
            "ConvTranspose",
            source,
            emitter.constant(self.weight),
            row=(node.shape[1], *padded_shape(node.shape[2:], negated(tuple(missing.tolist())))),
            group=self.groups,
            output_padding=extension.tolist(),
            **crops.attributes(),
        )
        return emitter.pad(name, image_pads(missing.tolist()))


def _and_images(pads: Shape) -> Shape:
    """Spatial pads, as pads of space and a last axis of images."""
    rank = len(pads) // 2
    return (*pads[:rank], 0, *pads[rank:], 0)
