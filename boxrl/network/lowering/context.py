"""What rules need to know of the whole model."""

from collections import Counter
from functools import cached_property

import onnx

from boxrl.errors import Unsupported
from boxrl.network.replay import open_session

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # a later one may change what an operator means

_QUANTISATION = ("QuantizeLinear", "DequantizeLinear")


class Context:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        opset = self.opsets[""] = self.opsets["ai.onnx"] = self.opsets.get(
            "", self.opsets.get("ai.onnx", NEWEST_OPSET)
        )
        if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            raise Unsupported(f"opset {opset} is outside the supported {OLDEST_OPSET} to {NEWEST_OPSET}")

    @cached_property
    def quantises_as_written(self) -> bool:
        """Whether onnxruntime keeps every quantisation node. Its integer kernels compute something else."""
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/optimised.onnx"
            try:
                open_session(self._model.SerializeToString(), save_to=path)
            except Exception:  # onnxruntime's errors share no narrower base
                return False
            return _quantisers(onnx.load(path).graph) == _quantisers(self._model.graph)


def _quantisers(graph: onnx.GraphProto) -> Counter[str]:
    found = Counter(node.name + node.op_type for node in graph.node if node.op_type in _QUANTISATION)
    branches = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return sum(map(_quantisers, branches), found)
