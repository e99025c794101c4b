"""What rules need to know of the whole model."""

from functools import cached_property

import onnx

from boxrl.network.replay import open_session
from boxrl.network.scopes import all_nodes


class Context:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.opsets[""] = self.opsets["ai.onnx"] = self.opsets.get("", self.opsets.get("ai.onnx", 0))

    @cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(_makers(self._model.graph).values())

    def feeds(self, tensor: str, operator: str) -> bool:
        return any(node.op_type == operator and tensor in node.input for node in all_nodes(self._model.graph))

    def keeps(self, operator: str, tensor: str) -> bool:
        """Whether `operator` still computes `tensor` once onnxruntime has optimised the model."""
        return self._optimised.get(tensor) == operator

    @cached_property
    def quantises_as_written(self) -> bool:
        """Whether onnxruntime keeps every quantisation node. Its integer kernels compute something else."""
        makers = _makers(self._model.graph).items()
        return all(self.keeps(op, tensor) for tensor, op in makers if op.lower().endswith("quantizelinear"))

    @cached_property
    def _optimised(self) -> dict[str, str]:
        import tempfile

        try:
            with tempfile.TemporaryDirectory() as folder:
                open_session(self._model.SerializeToString(), save_to=f"{folder}/optimised.onnx")
                return _makers(onnx.load(f"{folder}/optimised.onnx").graph)
        except Exception:  # onnxruntime's errors share no narrower base
            return {}


def _makers(graph: onnx.GraphProto) -> dict[str, str]:
    """The operator that computes each tensor, in branches too."""
    return {name: node.op_type for node in all_nodes(graph) for name in node.output}
