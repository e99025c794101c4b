"""Make brake_8bit.onnx, the brake with 8-bit weights: python examples/vnnlib2/quantise.py"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

HERE = Path(__file__).parent


def build() -> onnx.ModelProto:
    """Each matrix is rounded to 255 even steps. The arithmetic stays in float32."""
    model = onnx.load(HERE.parent / "brake.onnx")
    for tensor in model.graph.initializer:
        if (weights := numpy_helper.to_array(tensor)).ndim == 2:
            step = np.abs(weights).max() / 127
            tensor.CopyFrom(numpy_helper.from_array(np.rint(weights / step) * step, tensor.name))
    return model


if __name__ == "__main__":
    onnx.save(build(), HERE / "brake_8bit.onnx")
