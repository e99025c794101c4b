"""Resize and Upsample."""

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, multiply
from boxrl.network.lowering.call import Call, Rules
from boxrl.network.lowering.layout import along, moved_by_onnxruntime
from boxrl.network.lowering.normalisation import loosened
from boxrl.network.lowering.tensor import FLOAT32, FLOAT64, Tensor, checked, computed, rearrange

_PLACINGS = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
_COORDINATE_ROUNDINGS = 8


def _resize(call: Call) -> Tensor:
    x, modern = call[0], call.opset >= 11
    mode = call.choice("mode", "nearest", "linear")
    call.choice("antialias", 0)
    known = (*_PLACINGS, "tf_half_pixel_for_nn") if mode == "nearest" else _PLACINGS
    placing = call.choice("coordinate_transformation_mode", *known) if modern else "asymmetric"
    axes = list(call.get("axes", range(x.rank)))
    scales = np.ones(x.rank)
    if (sizes := call.optional(3)) is not None and sizes.size:
        scales[axes] = sizes.exact / np.take(x.shape, axes)
    else:
        scales[axes] = call.integers(2 if modern else 1, "scales")
    checked(np.ceil(scales * x.shape).tolist())
    if mode == "nearest":
        return moved_by_onnxruntime(call)
    call.choice("keep_aspect_ratio_policy", "stretch")
    call.choice("exclude_outside", 0)
    if not x.is_float:
        raise Unsupported("integers cannot be interpolated")
    shape = moved_by_onnxruntime(call, mode="nearest").shape
    if shape == x.shape and (scales != 1).any():
        raise Unsupported("onnxruntime and ONNX differ on scales that leave the shape as it is")
    for axis, count in enumerate(shape):
        if scales[axis] != 1:
            x = _interpolated(x, axis, count, scales[axis], placing)
    return x


def _coordinates(size: int, count: int, scale: float, placing: str, dtype: DType) -> Array:
    """Where each result lies in the input, computed in `dtype`."""
    number, places = dtype.type, np.arange(count, dtype=dtype)
    if placing == "asymmetric":
        found = places / number(scale)
    elif count == 1 and placing in ("align_corners", "pytorch_half_pixel"):
        found = places
    elif placing == "align_corners":
        found = places * number(size - 1) / number(count - 1)
    else:
        found = (places + 0.5) / number(scale) - 0.5
        if placing == "half_pixel_symmetric":
            found += number(size) / 2 * (1 - number(count) / (number(scale) * size))
    return np.asarray(found, FLOAT64)


def _interpolated(x: Tensor, axis: int, count: int, scale: float, placing: str) -> Tensor:
    size = x.shape[axis]
    # onnxruntime finds the weights in float32, whatever the model's type.
    ideal, rounded = (
        _coordinates(size, count, scale, placing, t).clip(0, size - 1) for t in (FLOAT64, FLOAT32)
    )
    slack = _COORDINATE_ROUNDINGS * np.finfo(np.float32).eps * (ideal + 1)
    error = np.where(ideal == rounded, 0, slack)
    below = np.floor(ideal).astype(np.intp)
    share = ideal - below
    terms = []
    for places, weights in ((below, 1 - share), (np.minimum(below + 1, size - 1), share)):
        column = (-1, *[1] * (x.rank - 1 - axis))
        weight = computed(weights.reshape(column), error.reshape(column), FLOAT32)
        # The kernel also rounds the products of the weights of several axes.
        terms.append(multiply(rearrange(x, along(axis, places)), loosened(weight, 2)._replace(dtype=x.dtype)))
    return add(*terms)


RULES: Rules = {"Resize": _resize, "Upsample": _resize}
