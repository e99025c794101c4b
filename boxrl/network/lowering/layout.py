"""Operators that move numbers without changing them."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import scalar, select
from boxrl.network.lowering.call import Call, Rules
from boxrl.network.lowering.tensor import (
    FLOAT32,
    Tensor,
    broadcast,
    checked,
    concatenate,
    rearrange,
    reshape,
    stored,
    transpose,
)


def moved_by_onnxruntime(call: Call, sources: tuple[int, ...] = (0,), **attributes: str) -> Tensor:
    """Number the elements of the operands at `sources`, and see where onnxruntime puts them."""
    pool = concatenate([reshape(call.operands[i], (-1,)) for i in sources], 0)
    if pool.size >= 2 ** (np.finfo(np.float32).nmant + 1):
        raise Unsupported("its input is too large")
    starts = dict(zip(sources, accumulate((call.operands[i].size for i in sources), initial=1), strict=False))
    arrays = [
        np.arange(starts[i], starts[i] + operand.size).astype(FLOAT32).reshape(operand.shape)
        if i in starts
        else operand.exact.astype(operand.dtype)
        for i, operand in enumerate(call.operands)
    ]
    numbers = call.run(arrays, **attributes)[0].astype(np.intp)
    source = call[0] if len(sources) == 1 else pool
    return rearrange(source, lambda values: np.insert(values.ravel(), 0, 0)[numbers])


def along(axis: int, index: slice | Array) -> Callable[[Array], Array]:
    return lambda array: array[(*[slice(None)] * axis, index)]


def _reshape(call: Call) -> Tensor:
    x, keep_zeros = call[0], call.get("allowzero", 0)
    return reshape(x, [size if size or keep_zeros else x.shape[i] for i, size in enumerate(call.integers(1))])


def _flatten(call: Call) -> Tensor:
    x, axis = call[0], call.axis(1)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(call: Call) -> Tensor:
    axes = tuple(call.integers(1, "axes", ())) or None
    return reshape(call[0], np.broadcast_to(False, call[0].shape).squeeze(axes).shape)


def _unsqueeze(call: Call) -> Tensor:
    return reshape(
        call[0], np.expand_dims(np.broadcast_to(False, call[0].shape), call.integers(1, "axes")).shape
    )


def _dropout(call: Call) -> Tensor:
    call.skip("ratio", "seed")
    if (training := call.optional(2)) is not None and training.exact.any():
        raise Unsupported("it is random in training mode")
    return call[0]


def _slice(call: Call) -> Tensor:
    x, starts, ends = call[0], call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.integers(3, "axes", range(len(starts))), call.integers(4, "steps", [1] * len(starts))
    index = [slice(None)] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise Unsupported(
                "onnxruntime and ONNX differ on a backward slice that ends at the largest integer"
            )
        # ONNX clamps an early start to the first element, even going backwards.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return rearrange(x, lambda array: array[tuple(index)])


def _split(call: Call) -> list[Tensor]:
    x, axis, count = call[0], call.axis(0), len(call.proto.output)
    call.choice("num_outputs", count)
    sizes = call.integers(1, "split", None) or [-(-x.shape[axis] // count)] * count
    return [rearrange(x, along(axis, slice(*ends))) for ends in pairwise(accumulate(sizes, initial=0))]


def _gather(call: Call) -> Tensor:
    x, indices, axis = call[0], call[1].exact, call.axis(0)
    checked(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return rearrange(x, lambda array: array.take(indices, axis))


def _scatter(call: Call) -> Tensor:
    call.choice("reduction", "none")
    result = moved_by_onnxruntime(call, (0, 2))
    if not result.fixed or not call[2].fixed:
        _require_distinct_places(call)
    return result


def _require_distinct_places(call: Call) -> None:
    """Where two updates meet, either may win."""
    marks = call.run([np.zeros(call[0].shape, FLOAT32), call[1].exact, np.ones(call[2].shape, FLOAT32)])[0]
    if np.count_nonzero(marks) != call[2].size:
        raise Unsupported("it writes twice to one place")


def _expand(call: Call) -> Tensor:
    return broadcast(call[0], np.broadcast_shapes(call[0].shape, tuple(call.integers(1))))


def _tile(call: Call) -> Tensor:
    repeats = call.integers(1)
    checked([call[0].size, *repeats])
    return rearrange(call[0], lambda array: np.tile(array, repeats))


def _pad(call: Call) -> Tensor:
    x, pads = call[0], call.integers(1, "pads")
    mode = call.choice("mode", "constant", "reflect", "edge", "wrap")
    value = call.optional(2) or stored(call.get("value", 0.0), x.dtype)
    widths = np.zeros((x.rank, 2), int)
    widths[list(call.integers(3, "axes", range(x.rank)))] = np.reshape(pads, (2, -1)).T
    checked(widths.clip(0).sum(axis=1) + x.shape)
    crop = tuple(
        slice(max(-start, 0), size + min(end, 0)) for (start, end), size in zip(widths, x.shape, strict=True)
    )

    def pad(array: Array) -> Array:
        cropped, margins = array[crop], widths.clip(0)
        padded: Array = np.pad(cropped, margins, mode)
        return padded

    if mode != "constant" or not value.size or scalar(value) == 0:
        return rearrange(x, pad)
    return select(stored(pad(np.ones(x.shape, bool))), rearrange(x, pad), reshape(value, ()))


RULES: Rules = {
    "Concat": lambda call: concatenate(call.operands, call.get("axis")),
    "DepthToSpace": moved_by_onnxruntime,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": moved_by_onnxruntime,
    "GatherND": moved_by_onnxruntime,
    "Identity": lambda call: call[0],
    "Pad": _pad,
    "Reshape": _reshape,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "Slice": _slice,
    "SpaceToDepth": moved_by_onnxruntime,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call: transpose(call[0], call.get("perm", range(call[0].rank)[::-1])),
    "Trilu": moved_by_onnxruntime,
    "Unsqueeze": _unsqueeze,
}
