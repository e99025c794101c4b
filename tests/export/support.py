"""Small problems, and onnxruntime as the judge of what a model computes."""

import numpy as np
import onnx
import onnxruntime


def session(model):
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(data, options)


def run(opened, x):
    """The flat outputs at a flat point."""
    feed, start = {}, 0
    for port in opened.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        dtype = port.type[7:-1].replace("double", "float64")
        end = start + int(np.prod(shape))
        feed[port.name] = np.reshape(x[start:end], shape).astype("float32" if dtype == "float" else dtype)
        start = end
    return np.concatenate([np.ravel(y) for y in opened.run(None, feed)])


def weights(seed=0, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def vnnlib(inputs, outputs, *assertions, box=(-1, 1)):
    lines = [f"(declare-const X_{i} Real)" for i in range(inputs)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    if box:
        lines += [f"(assert (>= X_{i} {box[0]}))(assert (<= X_{i} {box[1]}))" for i in range(inputs)]
    return "\n".join([*lines, *(f"(assert {text})" for text in assertions)]).encode()
