"""Convolutions and pools."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, divide
from boxrl.network.lowering.call import Call, Rules
from boxrl.network.lowering.tensor import Tensor, apply, reshape, stored
from boxrl.network.ops.affine import Convert
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.layout import Take
from boxrl.network.ops.piecewise import Relu
from boxrl.network.ops.pooling import MaxPool
from boxrl.network.ops.windows import Windows


def per_channel(values: Tensor, rank: int) -> Tensor:
    """One value for each channel, shaped to broadcast against (N, C, ...) of this rank."""
    return reshape(values, values.shape + (1,) * (rank - 1 - values.rank))


def _windows(call: Call, kernel: Sequence[int]) -> tuple[Windows, str]:
    rank = len(kernel)
    strides, dilations = call.get("strides", None) or [1] * rank, call.get("dilations", None) or [1] * rank
    mode = call.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER") or "NOTSET"
    pads = call.get("pads", None) or [0] * 2 * rank
    if min(pads) < 0 or (mode != "NOTSET" and any(pads)):
        raise Unsupported(f"pads = {pads} with auto_pad = {mode} is not supported")
    return Windows.of(kernel, strides, pads, dilations), mode


def _halved(totals: Sequence[int], mode: str) -> Shape:
    """Each axis's padding, shared between its start and its end."""
    if min(totals) < 0:
        raise Unsupported("its automatic padding is negative")
    starts = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return (*starts, *(total - start for total, start in zip(totals, starts, strict=True)))


def _sliding(call: Call, kernel: Sequence[int]) -> Windows:
    windows, mode = _windows(call, kernel)
    if not mode.startswith("SAME"):
        return windows
    if max(windows.dilations) > 1:
        raise Unsupported("onnxruntime and ONNX differ on automatic padding with dilations")
    axes = zip(call[0].shape[2:], windows.spans, windows.strides, strict=True)
    totals = [(size - 1) // stride * stride + span - size for size, span, stride in axes]
    # A total of -1, common with a stride of 2, pads nothing however it is shared.
    return windows._replace(pads=_halved([0 if total == -1 else total for total in totals], mode))


def _with_bias(call: Call, result: Tensor) -> Tensor:
    bias = call.optional(2)
    return result if bias is None else add(result, per_channel(bias, result.rank))


def _conv(call: Call) -> Tensor:
    weight = call[1]
    call.choice("kernel_shape", list(weight.shape[2:]))
    _, strides, pads, dilations = _sliding(call, weight.shape[2:])
    op = Conv(weight.array, strides, pads, dilations, call.get("group", 1), weight.uncertainty)
    return _with_bias(call, apply(op, call[0]))


def _conv_transpose(call: Call) -> Tensor:
    x, weight = call[0], call[1]
    call.choice("kernel_shape", list(weight.shape[2:]))
    windows, mode = _windows(call, weight.shape[2:])
    rank = len(windows.kernel)
    extra, wanted = call.get("output_padding", None) or [0] * rank, call.get("output_shape", None)
    if wanted is None and mode.startswith("SAME"):
        wanted = np.multiply(x.shape[2:], windows.strides).tolist()
    pads = windows.pads
    if wanted is not None:
        full = np.add(windows._replace(pads=(0,) * 2 * rank).extent(x.shape[2:]), extra)
        pads = _halved((full - wanted[-rank:]).tolist(), mode)
    groups = call.get("group", 1)
    op = ConvTranspose(
        weight.array, windows.strides, pads, windows.dilations, groups, extra, weight.uncertainty
    )
    return _with_bias(call, apply(op, x))


def _pool_windows(call: Call) -> tuple[Windows, Windows]:
    """A pool's windows as padded in the file, and with the further padding that `ceil_mode` implies."""
    windows, image = _sliding(call, call.get("kernel_shape")), call[0].shape[2:]
    if not call.get("ceil_mode", 0):
        return windows, windows
    rank, pads = len(image), list(windows.pads)
    for axis, (size, span, stride) in enumerate(zip(image, windows.spans, windows.strides, strict=True)):
        reach = pads[axis] + size
        last = -((span - reach - pads[rank + axis]) // stride) * stride
        if last < reach:  # a window may not start in the end's padding
            pads[rank + axis] = last + span - reach
    return windows, windows._replace(pads=tuple(pads))


def _cell_counts(image: Shape, pooled: Shape, windows: Windows, counted_pads: Shape) -> Array:
    """How many cells of each window lie in the image or in `counted_pads` around it."""
    if min(pooled) < 1:
        raise Unsupported("its window is larger than its input")
    rank, lines = len(image), []
    for axis, count in enumerate(pooled):
        starts = np.arange(count) * windows.strides[axis] - windows.pads[axis]
        cells = starts[:, None] + np.arange(windows.kernel[axis]) * windows.dilations[axis]
        inside = (cells >= -counted_pads[axis]) & (cells < image[axis] + counted_pads[rank + axis])
        lines.append(inside.sum(axis=1))
    counts = np.asarray(reduce(np.multiply.outer, lines))
    if not counts.all():
        raise Unsupported("a window lies wholly in the padding")
    return counts


def _max_pool(call: Call) -> Tensor:
    _, windows = _pool_windows(call)
    call.skip("storage_order")  # it concerns the indices, which are refused where they are used
    pooled = apply(MaxPool(*windows), call[0])
    _cell_counts(call[0].shape[2:], pooled.shape[2:], windows, (0,) * len(windows.pads))
    if _pads_with_zeros(call[0]) and not call.context.keeps("Pad", call.proto.input[0]):
        raise Unsupported("this onnxruntime merges the Pad before it, and then ignores the zeros")
    return pooled


def _pads_with_zeros(x: Tensor) -> bool:
    """Whether `x` comes from a Pad whose zeros could be the largest number in a window."""
    if x.fixed:
        return False
    node = x.node.inputs[0] if isinstance(x.node.op, Convert) else x.node
    return (
        isinstance(node.op, Take)
        and int(node.op.indices.min()) < 0
        and not isinstance(node.inputs[0].op, Relu)
    )


def _average_pool(call: Call) -> Tensor:
    x, (stated, windows) = call[0], _pool_windows(call)
    counted = stated.pads if call.get("count_include_pad", 0) else (0,) * len(stated.pads)
    ones = np.ones((x.shape[1], 1, *windows.kernel), x.dtype)
    totals = apply(Conv(ones, windows.strides, windows.pads, windows.dilations, x.shape[1]), x)
    counts = _cell_counts(x.shape[2:], totals.shape[2:], windows, counted).astype(float)
    return divide(totals, stored(counts.max() if np.ptp(counts) == 0 else counts, x.dtype))


RULES: Rules = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
}
