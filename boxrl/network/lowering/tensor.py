"""ONNX tensors as the reader holds them, and primitives applied to them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.errors import Unsupported
from boxrl.network.graph import Node, Operator
from boxrl.network.lowering.folding import fold, relative_error
from boxrl.network.ops.affine import Convert, Fill
from boxrl.network.ops.layout import Broadcast, Concat, Reshape, Take, Transpose
from boxrl.network.sizes import MAX_TENSOR_ELEMENTS

BOOL, INT64, FLOAT32, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)


class Tensor(NamedTuple):
    """A constant, or a node. A node of integers or booleans holds them exactly, in a float type."""

    data: Node | Array
    dtype: DType  # in the ONNX model
    uncertainty: float = 0.0  # a computed constant's relative error, as in `Affine`

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def rank(self) -> int:
        return len(self.data.shape)

    @property
    def size(self) -> int:
        return math.prod(self.data.shape)

    @property
    def fixed(self) -> bool:
        return not isinstance(self.data, Node)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def node(self) -> Node:
        assert isinstance(self.data, Node)
        return self.data

    @property
    def array(self) -> Array:
        if isinstance(self.data, Node):
            raise Unsupported("an operand that must be constant depends on the input")
        return self.data

    @property
    def exact(self) -> Array:
        """A constant that decides a shape, a position or a branch."""
        if self.uncertainty:
            raise Unsupported("an operand that must be exact depends on rounding")
        return self.array

    @property
    def floats(self) -> Array:
        """A constant as the primitives take it."""
        if self.is_float:
            return self.array
        if np.abs(values := self.array.astype(FLOAT64)).max(initial=0) >= 2**53:
            raise Unsupported("an integer is too large for float64")
        return values


def stored(value: Array | float, dtype: DType | None = None) -> Tensor:
    """An exact constant. A float keeps all of its digits, as attributes do in a float16 model."""
    array = np.asarray(value)
    if dtype is not None and dtype.kind != "f":
        array = array.astype(dtype)
    return Tensor(array, array.dtype if dtype is None else dtype)


def computed(value: Array, error: Array | float, dtype: DType) -> Tensor:
    """A constant that is known to within an absolute `error`."""
    return Tensor(np.asarray(value), dtype, relative_error(value, error, dtype))


def carrier(dtype: DType) -> DType:
    """The float type of a node that holds every value of this type."""
    return dtype if dtype.kind == "f" else FLOAT32 if dtype.itemsize == 1 else FLOAT64


def fits(values: Array, dtype: DType) -> Array:
    return np.asarray(values.astype(dtype) == values)


def converted(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else Convert(dtype)(node)


def checked(shape: Sequence[int]) -> Shape:
    if (count := math.prod(map(int, shape))) > MAX_TENSOR_ELEMENTS:
        raise Unsupported(f"a tensor of {count:,} elements is past the limit of {MAX_TENSOR_ELEMENTS:,}")
    return tuple(map(int, shape))


def as_nodes(*tensors: Tensor) -> list[Node]:
    """Nodes of one float type, for tensors of which at least one is a node."""
    nodes = [tensor.node for tensor in tensors if not tensor.fixed]
    dtype = np.result_type(*(node.dtype for node in nodes))
    if not all(t.is_float or fits(t.floats, dtype).all() for t in tensors if t.fixed):
        dtype = FLOAT64
    anchor = converted(nodes[0], dtype)
    return [Fill(t.floats, t.uncertainty)(anchor) if t.fixed else converted(t.node, dtype) for t in tensors]


def apply(op: Operator, *tensors: Tensor) -> Tensor:
    """A primitive's result, in the last operand's type. It is folded if every operand is constant."""
    dtype = tensors[-1].dtype
    checked(op.shape(*(tensor.shape for tensor in tensors)))
    if not all(tensor.fixed for tensor in tensors):
        return Tensor(op(*as_nodes(*tensors)), dtype)
    value, error = fold(op, [(tensor.floats, tensor.uncertainty) for tensor in tensors], carrier(dtype))
    if dtype.kind == "f":
        return computed(value, error, dtype)
    if not (error < 0.25).all() or not np.array_equal(value, value.astype(dtype)):
        raise Unsupported("its integers cannot be computed exactly")
    return stored(value, dtype)


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """As in NumPy, one size may be -1."""
    target = np.broadcast_to(False, tensor.shape).reshape(tuple(shape)).shape
    if target == tensor.shape:
        return tensor
    return tensor._replace(
        data=tensor.array.reshape(target) if tensor.fixed else Reshape(target)(tensor.node)
    )


def transpose(tensor: Tensor, axes: Sequence[int]) -> Tensor:
    order = tuple(axis % tensor.rank for axis in axes)
    if tensor.fixed:
        return tensor._replace(data=tensor.array.transpose(order))
    return tensor if order == tuple(range(tensor.rank)) else apply(Transpose(order), tensor)


def broadcast(tensor: Tensor, shape: Shape) -> Tensor:
    if tensor.fixed:
        return tensor._replace(data=np.broadcast_to(tensor.array, checked(shape)))
    tensor = reshape(tensor, (1,) * (len(shape) - tensor.rank) + tensor.shape)
    return tensor if tensor.shape == shape else apply(Broadcast(shape), tensor)


def aligned(*tensors: Tensor) -> list[Tensor]:
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [broadcast(tensor, shape) for tensor in tensors]


def rearrange(tensor: Tensor, move: Callable[[Array], Array]) -> Tensor:
    """`move` may copy, drop and reorder elements, and put in zeros. On a node, it moves their numbers."""
    if tensor.fixed:
        return tensor._replace(data=np.asarray(move(tensor.array)))
    size = tensor.node.size
    indices = np.asarray(move(np.arange(1, size + 1).reshape(tensor.shape))) - 1
    if not indices.size:
        return stored(indices.astype(tensor.dtype))
    if indices.size == size and np.array_equal(indices.ravel(), np.arange(size)):
        return reshape(tensor, indices.shape)
    return apply(Take(indices), tensor)


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = [tensor for tensor in tensors if tensor.size] or list(tensors)
    if len(parts) == 1:
        return parts[0]
    if not all(part.fixed for part in parts):
        return apply(Concat(axis % parts[0].rank), *parts)
    checked([sum(part.size for part in parts)])
    joined = np.concatenate([part.array for part in parts], axis)
    return Tensor(joined, parts[0].dtype, max(part.uncertainty for part in parts))
