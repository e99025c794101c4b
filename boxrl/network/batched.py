"""The saved model with its first axis freed, for models that have no graph of ours."""

from collections.abc import Sequence

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.ports import Port
from boxrl.network.replay import as_float64, as_tensor, open_session
from boxrl.network.saved import Saved


class FreedBatch:
    """A guess that the first axis of each input counts independent points. Check it before trusting it."""

    def __init__(self, saved: Saved, inputs: Sequence[Port], threads: int) -> None:
        if not all(port.shape[:1] == (1,) for port in inputs):
            raise Unsupported("an input has no batch axis")
        self._inputs = inputs
        self._session = open_session(_free_first_axis(saved, {port.name for port in inputs}), threads)

    def __call__(self, points: Array) -> Array:
        ends = np.cumsum([port.size for port in self._inputs])
        feed = {
            port.name: part.astype(port.dtype).reshape(len(points), *port.shape[1:])
            for port, part in zip(self._inputs, np.split(points, ends[:-1], axis=1), strict=True)
        }
        results = self._session.run(None, feed)
        return np.hstack([as_float64(as_tensor(result).reshape(len(points), -1)) for result in results])


def _free_first_axis(saved: Saved, inputs: set[str]) -> bytes:
    from onnx import numpy_helper

    proto = saved.parse()
    graph = proto.graph
    graph.ClearField("value_info")
    for value in graph.input:
        if value.name in inputs and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    # Exporters write a batch of 1 into the shapes that Reshape is given.
    targets = {node.input[1] for node in graph.node if node.op_type == "Reshape" and len(node.input) > 1}
    tensors = [tensor for tensor in graph.initializer if tensor.name in targets]
    tensors += [n.attribute[0].t for n in graph.node if n.op_type == "Constant" and n.output[0] in targets]
    for tensor in tensors:
        if tensor.dims and (shape := numpy_helper.to_array(tensor).copy()).size > 1 and shape[0] == 1:
            shape[0] = 0 if -1 in shape else -1
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
    return saved.replaced(proto).data
