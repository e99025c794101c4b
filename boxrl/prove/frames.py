"""The geometry of rows that are zero outside one window of a feature map, and their way through operators.

Such rows are arrays (rows, channels, *window). Every sum here has the terms of the operator's own adjoint,
or fewer, so `OperatorLink.roundings` covers it.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boxrl.arrays import Array, DType, Shape
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Add, Convert, Divide, Fill, Scale, Shift
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.layout import Concat, Reshape, Take, Transpose
from boxrl.network.ops.windows import negated, padded
from boxrl.prove.links import ELEMENT_COST, MULTIPLY_COST

# A window that covers more of its map than this is slower than the whole map.
FULLEST_WINDOW = 0.7
# A convolution may leave a window this many times its map, as a dense row is then one step away.
LARGEST_WINDOW = 2.5


class NotLocal(Exception):
    """Rows must be dense from here on, or are faster so."""


class Sites(NamedTuple):
    """Where some rows started. Rows of one position share all that is gathered for their window."""

    positions: Array  # (distinct positions, axes of space)
    of_rows: Array


class Frame:
    """A row that started at `position` covers `window` cells of `places`, from `position * stride + start`.

    `places` is (channels, *space), and names each element of a tensor at most once. At -1, and beyond its
    edges, there is no element. Rows may hold any number there, unless `is_masked`.
    """

    def __init__(
        self, places: Array, window: Shape, stride: Array, start: Array, is_masked: bool = False
    ) -> None:
        self.places, self.window, self.stride, self.start = places, window, stride, start
        self.is_masked = is_masked
        self.size = math.prod(window) * len(places)

    def masked(self) -> Frame:
        return Frame(self.places, self.window, self.stride, self.start, is_masked=True)

    def check_fill(self, most: float) -> None:
        if self.size > most * self.places.size:
            raise NotLocal

    @cached_property
    def _windows(self) -> Array:
        """(*space, channels, *window): every window, from wholly before the map to wholly after it."""
        bordered = padded(self.places, self.window * 2, -1)
        return np.asarray(sliding_window_view(bordered, (len(bordered), *self.window))[0])

    def elements(self, sites: Sites) -> Array:
        """(positions, size): the element under each cell of each window, or -1."""
        origins = np.minimum(sites.positions * self.stride + self.start, self.places.shape[1:]) + self.window
        return np.asarray(self._windows[*np.maximum(origins, 0).T].reshape(len(origins), self.size))

    def gather(self, sites: Sites, *tensors: Array) -> list[Array]:
        """The last axis of each tensor as (positions, size), with zeros where there is no element."""
        elements = self.elements(sites)
        gathered = [tensor.take(elements, axis=-1) for tensor in tensors]
        if elements.min() < 0:
            present = (elements >= 0).astype(tensors[0].dtype)
            for windows in gathered:
                windows *= present
        return gathered

    def dense(self, rows: Array, sites: Sites, width: int) -> Array:
        # Cells without an element land in one spare column.
        whole = np.zeros((len(rows), width + 1), rows.dtype)
        places = (self.elements(sites) % (width + 1))[sites.of_rows]
        places += np.arange(len(rows))[:, None] * (width + 1)
        whole.reshape(-1)[places] = rows.reshape(places.shape)
        return whole[:, :-1]


type Change = Callable[[Array, Sites], Array]


class Pulled(NamedTuple):
    """How rows on a node become rows on one of its operands."""

    operand: Node
    frame: Frame
    change: Change | None = None
    cost: float = 0.0


def whole_map(shape: Shape) -> Array:
    """The places of a tensor (1, channels, *space)."""
    return np.arange(math.prod(shape)).reshape(shape[1:])


def pull(node: Node, frame: Frame, work: DType) -> list[Pulled]:
    """Take rows back through a node's operator."""
    op = node.op
    if isinstance(op, Fill):
        return []
    if isinstance(op, Reshape | Shift | Add | Convert):
        return [Pulled(operand, frame) for operand in node.inputs]
    if isinstance(op, Scale):
        return [_scaled(node, frame, np.multiply, op.factor.astype(work))]
    if isinstance(op, Divide):
        return [_scaled(node, frame, np.divide, op.divisor.astype(work))]
    if isinstance(op, Take | Transpose | Concat):
        return _moved(node, op, frame)
    if isinstance(op, Conv) and node.shape[0] == 1:
        return [_convolved(node, op, frame)]
    raise NotLocal


def _scaled(node: Node, frame: Frame, function: np.ufunc, constant: Array) -> Pulled:
    places = frame.places.reshape(len(frame.places), -1)
    constants = np.broadcast_to(constant, node.shape).ravel()
    by_channel = constants[places.max(axis=1, keepdims=True)]
    if ((constants[places] != by_channel) & (places >= 0)).any():
        raise NotLocal
    tiled = np.repeat(by_channel, math.prod(frame.window)).reshape(-1, *frame.window)
    return Pulled(node.inputs[0], frame, lambda rows, _: function(rows, tiled), ELEMENT_COST * frame.size)


def _moved(node: Node, op: Take | Transpose | Concat, frame: Frame) -> list[Pulled]:
    """The rows stay as they are, and name other elements."""
    pulled = []
    for index, operand in enumerate(node.inputs):
        numbered = [np.zeros((1, *other.shape), np.int64) for other in node.inputs]
        numbered[index] = np.arange(1, operand.size + 1).reshape(1, *operand.shape)
        places = np.append(op.linear(*numbered), 0)[frame.places] - 1
        uses = np.bincount(places[places >= 0], minlength=1).max()
        if uses > 1:
            raise NotLocal
        if uses:
            pulled.append(_trimmed(operand, frame, places))
    return pulled


def _trimmed(operand: Node, frame: Frame, places: Array) -> Pulled:
    """Without the margins and the channels that name nothing, so that padded and plain branches can join."""
    present = np.nonzero(places >= 0)
    spans: list[Any] = [slice(along.min(), along.max() + 1) for along in present[1:]]
    channels = np.flatnonzero(np.bincount(present[0]))
    start = frame.start - [span.start for span in spans]
    trimmed = Frame(places[channels, *spans], frame.window, frame.stride, start)
    if len(channels) == len(places):
        return Pulled(operand, trimmed)
    return Pulled(operand, trimmed, lambda rows, _: rows.take(channels, axis=1), ELEMENT_COST * trimmed.size)


def _corner(places: Array, shape: Shape) -> Array:
    """Where `places` begins in a tensor (1, channels, *space), which it may only crop or pad."""
    if places.ndim != len(shape) - 1 or len(places) != shape[1]:
        raise NotLocal
    cell = np.unravel_index(places.argmax(), places.shape)
    corner = np.subtract(np.unravel_index(places[cell], shape)[2:], cell[1:])
    beyond = corner + places.shape[1:] - shape[2:]
    box = padded(whole_map(shape), (*negated(tuple(corner.tolist())), *beyond.tolist()), -1)
    if ((places != box) & (places >= 0)).any():
        raise NotLocal
    return np.asarray(corner)


def _convolved(node: Node, op: Conv, frame: Frame) -> Pulled:
    frame.check_fill(FULLEST_WINDOW)
    rank, operand = len(frame.window), node.inputs[0]
    start = (frame.start + _corner(frame.places, node.shape)) * op.strides - op.pads[:rank]
    adjoint = ConvTranspose(op.weight, op.strides, (0,) * 2 * rank, op.dilations, op.groups, (0,) * rank)
    window = adjoint.windows.extent(frame.window)
    grown = Frame(whole_map(operand.shape), window, frame.stride * op.strides, start)
    grown.check_fill(LARGEST_WINDOW)

    def change(rows: Array, sites: Sites) -> Array:
        if not frame.is_masked:
            rows = rows * (frame.elements(sites) >= 0)[sites.of_rows].reshape(rows.shape)
        return adjoint.linear(rows[:, None])[:, 0]

    # The adjoint may run as a plain convolution, which computes whole sums at the window's edges too.
    products = op.weight.size * math.prod(window) / math.prod(op.strides)
    return Pulled(operand, grown, change, ELEMENT_COST * grown.size + MULTIPLY_COST * products)


def join(first: Frame, second: Frame) -> tuple[Frame, Callable[[Array, Array], Array]]:
    """The frame of a sum of rows on one tensor, and how to add them."""
    if not (np.array_equal(first.places, second.places) and np.array_equal(first.stride, second.stride)):
        raise NotLocal
    start = np.minimum(first.start, second.start)
    window = tuple((np.maximum(first.start + first.window, second.start + second.window) - start).tolist())
    joined = Frame(first.places, window, first.stride, start, first.is_masked and second.is_masked)
    joined.check_fill(LARGEST_WINDOW)

    def cells(frame: Frame) -> tuple[Any, ...]:
        return ..., *map(slice, frame.start - start, frame.start - start + frame.window, strict=True)

    here, there = cells(first), cells(second)

    def add(rows: Array, others: Array) -> Array:
        total = np.zeros((*rows.shape[:2], *window), rows.dtype)
        total[here] = rows
        total[there] += others
        return total

    return joined, add
