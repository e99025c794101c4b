"""The geometry of sliding windows, shared by convolutions and pools."""

from collections.abc import Iterator, Sequence
from itertools import product
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from boxrl.arrays import Array, Shape


class Windows(NamedTuple):
    """As in ONNX: `pads` holds every axis's start, then every axis's end. A negative pad crops."""

    kernel: Shape
    strides: Shape
    pads: Shape
    dilations: Shape

    @classmethod
    def of(cls, *fields: Sequence[int]) -> Windows:
        return cls(*(tuple(map(int, field)) for field in fields))

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def count(self, image: Shape) -> Shape:  # type: ignore[override]
        """How many windows fit along each axis."""
        sizes = zip(padded_shape(image, self.pads), self.spans, self.strides, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in sizes)

    def extent(self, count: Shape) -> Shape:
        """The smallest image in which that many windows fit."""
        sizes = zip(count, self.spans, self.strides, strict=True)
        return padded_shape(tuple((n - 1) * stride + span for n, span, stride in sizes), negated(self.pads))

    def cells(self, count: Shape) -> Iterator[tuple[EllipsisType | slice, ...]]:
        """For each cell of the kernel, the index that picks it from every window of a padded image."""
        axes = zip(self.kernel, self.strides, self.dilations, count, strict=True)
        choices = [[slice(i * d, i * d + (n - 1) * s + 1, s) for i in range(k)] for k, s, d, n in axes]
        return ((..., *cell) for cell in product(*choices))

    def attributes(self) -> dict[str, Any]:
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "pads": self.pads,
            "dilations": self.dilations,
        }


def negated(pads: Shape) -> Shape:
    return tuple(-pad for pad in pads)


def padded_shape(image: Shape, pads: Shape) -> Shape:
    return tuple(size + pads[axis] + pads[axis + len(image)] for axis, size in enumerate(image))


def padded(array: Array, pads: Shape, fill: float = 0) -> Array:
    """Pad or crop the last axes."""
    rank = len(pads) // 2
    if max(pads) > 0:
        grown = tuple(max(pad, 0) for pad in pads)
        shape = (*array.shape[:-rank], *padded_shape(array.shape[-rank:], grown))
        source, array = array, np.full(shape, fill, array.dtype)
        padded(array, negated(grown))[...] = source
    sizes = enumerate(array.shape[-rank:])
    kept: list[Any] = [slice(max(-pads[i], 0), size + min(pads[i + rank], 0)) for i, size in sizes]
    return np.asarray(array[..., *kept])


def image_pads(pads: Sequence[int]) -> list[int]:
    """Spatial pads, as pads of channels and space."""
    rank = len(pads) // 2
    return [0, *pads[:rank], 0, *pads[rank:]]
