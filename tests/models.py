"""Small ONNX models for tests."""

from itertools import pairwise

import numpy as np
from onnx import helper, numpy_helper

node = helper.make_node


def build(nodes, inputs, outputs=("y",), weights=None, *, dtype=np.float32, opset=18, functions=()):
    """A model. `inputs` maps names to shapes; `dtype` is one type, or a dict of the ports that differ."""

    def port(name, shape):
        chosen = dtype.get(name, np.float32) if isinstance(dtype, dict) else dtype
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(chosen)), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, shape) for name, shape in inputs.items()],
        [port(name, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()],
    )
    domains = sorted({n.domain for n in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def layered(layers, activation="Relu", dtype=np.float32):
    """From x of shape (1, n) to y by (weight, bias) pairs, as x @ weight + bias, with `activation`."""
    nodes, weights, name = [], {}, "x"
    for i, (weight, bias) in enumerate(layers):
        weights |= {f"w{i}": np.asarray(weight, dtype), f"b{i}": np.asarray(bias, dtype)}
        last = i == len(layers) - 1
        nodes.append(node("Gemm", [name, f"w{i}", f"b{i}"], ["y" if last else f"z{i}"], name=f"fc{i}"))
        if not last:
            nodes.append(node(activation, [f"z{i}"], [name := f"h{i}"]))
    return build(nodes, {"x": (1, len(weights["w0"]))}, weights=weights, dtype=dtype)


def mlp(sizes, activation="Relu", seed=0, dtype=np.float32):
    """A random dense network with these layer sizes."""
    rng = np.random.default_rng(seed)
    layers = [(rng.normal(size=(n, m)) / np.sqrt(n), rng.normal(size=m) / 4) for n, m in pairwise(sizes)]
    return layered(layers, activation, dtype)


def cnn(size=8, channels=3, classes=4, seed=0):
    """A random Conv, Relu, MaxPool, Gemm network on an image of shape (1, channels, size, size)."""
    rng = np.random.default_rng(seed)
    shapes = {"k": (4, channels, 3, 3), "b": (4,), "w": (4 * (size // 2) ** 2, classes)}
    nodes = [
        node("Conv", ["x", "k", "b"], ["c"], pads=[1, 1, 1, 1]),
        node("Relu", ["c"], ["r"]),
        node("MaxPool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["p"], ["f"]),
        node("Gemm", ["f", "w"], ["y"]),
    ]
    weights = {name: (rng.normal(size=shape) / 4).astype(np.float32) for name, shape in shapes.items()}
    return build(nodes, {"x": (1, channels, size, size)}, weights=weights)
