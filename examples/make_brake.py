"""Train brake.onnx, a toy emergency brake: python examples/make_brake.py

Inputs: the distance to an obstacle (m) and the speed (m/s). Outputs: scores for coasting and for braking.
It learns to brake within 5 m of the stopping distance, but only ever sees speeds up to 20 m/s.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DECELERATION = 7.0  # m/s²
MARGIN = 5.0  # m
NEURONS = 24


def train() -> dict[str, np.ndarray]:
    """A random hidden layer, and an output layer fitted by ridge regression."""
    rng = np.random.default_rng(0)
    largest = np.array([100.0, 20.0])
    situations = rng.random((4000, 2)) * largest
    distance, speed = situations.T
    urgency = (speed**2 / (2 * DECELERATION) + MARGIN - distance) / 10
    w1 = rng.normal(size=(2, NEURONS)) * [[0.2], [1.0]] / largest[:, None]
    b1 = -(rng.random((NEURONS, 2)) * largest * w1.T).sum(axis=1)
    features = np.column_stack([np.maximum(situations @ w1 + b1, 0), np.ones(len(situations))])
    scores = np.column_stack([-urgency, urgency])
    fit = np.linalg.solve(features.T @ features + 1e-3 * np.eye(NEURONS + 1), features.T @ scores)
    return {"w1": w1, "b1": b1, "w2": fit[:-1], "b2": fit[-1]}


def build() -> onnx.ModelProto:
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["situation", "w1", "b1"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "w2", "b2"], ["scores"]),
        ],
        "brake",
        [helper.make_tensor_value_info("situation", TensorProto.FLOAT, [1, 2])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in train().items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(build(), Path(__file__).with_name("brake.onnx"))
