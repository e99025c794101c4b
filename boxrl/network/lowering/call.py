"""One ONNX node, as its rule sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from boxrl.arrays import Array, DType
from boxrl.errors import Unsupported
from boxrl.network.lowering.context import Context
from boxrl.network.lowering.tensor import Tensor, checked, stored
from boxrl.network.replay import open_session

type Rule = Callable[[Call], Tensor | Sequence[Tensor]]
type Rules = dict[str, Rule]

_REQUIRED: Any = object()
_IR_VERSION = 10


class Call:
    """Reading an attribute takes it. One that is left over refuses the node, so none is ever ignored."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        operands: Sequence[Tensor | None],
        context: Context,
        branch: Callable[[onnx.GraphProto], list[Tensor]],
    ) -> None:
        self.proto = proto
        self.context = context
        self.opset = context.opsets.get(proto.domain, 1)
        self.branch = branch  # lowers a subgraph, which sees this graph's tensors
        self.operands = [operand for operand in operands if operand is not None]
        self.unread = {attribute.name: attribute for attribute in proto.attribute}
        self._slots = operands

    def __getitem__(self, position: int) -> Tensor:
        if (operand := self.optional(position)) is None:
            raise Unsupported(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Tensor | None:
        return self._slots[position] if position < len(self._slots) else None

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self.unread:
            if default is _REQUIRED:
                raise Unsupported(f"the attribute {name!r} is missing")
            # ONNX stores every float attribute, and its default, in float32.
            return float(np.float32(default)) if isinstance(default, float) else default
        value = helper.get_attribute_value(self.unread.pop(name))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, *known: Any) -> Any:
        """An attribute with one of the `known` values, of which the first is its default."""
        if (value := self.get(name, known[0])) not in known:
            raise Unsupported(f"{name} = {value!r} is not supported")
        return value

    def skip(self, *names: str) -> None:
        """Take attributes that have no bearing on the result."""
        for name in names:
            self.unread.pop(name, None)

    def axis(self, default: int, rank: int | None = None) -> int:
        axis: int = self.get("axis", default)
        return axis + (self[0].rank if rank is None else rank) if axis < 0 else axis

    def integers(self, position: int, name: str = "", default: Any = _REQUIRED) -> Any:
        """A list of integers from an input, or from the attribute that older opsets have in its place."""
        operand = self.optional(position)
        return self.get(name, default) if operand is None else operand.exact.ravel().tolist()

    def run(self, arrays: Sequence[Array], **attributes: Any) -> list[Array]:
        """This node in onnxruntime, on one array for each operand, and with `attributes` replaced."""
        self.unread.clear()
        node = onnx.NodeProto()
        node.CopyFrom(self.proto)
        node.input[:] = [name and f"in{i}" for i, name in enumerate(node.input)]
        node.output[:] = [f"out{i}" for i in range(len(node.output))]
        kept = [attribute for attribute in self.proto.attribute if attribute.name not in attributes]
        node.ClearField("attribute")
        node.attribute.extend(kept + [helper.make_attribute(*item) for item in attributes.items()])
        tensors = map(numpy_helper.from_array, arrays, filter(None, node.input), strict=False)
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "constant", [], outputs, list(tensors))
        opsets = [helper.make_opsetid(node.domain, self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        try:
            results: list[Array] = open_session(model.SerializeToString()).run(None, {})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise Unsupported("onnxruntime cannot run it alone") from error
        return results


def element_type(code: int) -> DType:
    dtype: DType = helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind not in "fiub" or dtype.type.__module__ != "numpy":
        raise Unsupported(f"the type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")
    return dtype


def read_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
    if isinstance(proto, onnx.TensorProto):
        element_type(proto.data_type)
        return stored(numpy_helper.to_array(proto))
    values, places = read_tensor(proto.values).array, read_tensor(proto.indices).array
    dense = np.zeros(checked(proto.dims), values.dtype)
    dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
    return stored(dense)
