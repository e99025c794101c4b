"""Refusing a small file that describes an enormous tensor, before onnxruntime allocates it."""

import math
import re
from collections.abc import Mapping

from boxrl.arrays import Shape
from boxrl.errors import BoxRLError
from boxrl.network.saved import Saved

MAX_PORT_ELEMENTS = 2**24  # in all inputs together, and in all outputs
MAX_TENSOR_ELEMENTS = 2**27  # in one tensor that the model computes

# These take their result's size from a few numbers. Models without them are spared the import of onnx.
_GROWERS = (b"ConstantOfShape", b"Expand", b"OneHot", b"Pad", b"Range", b"Resize", b"Tile", b"Upsample")
# In protobuf, the byte 0x22 and a length come before a node's operator.
_GROWING_NODE = rb"\x22(?:%s)" % b"|".join(rb"\x%02x%s" % (len(name), name) for name in _GROWERS)
_SHAPE_NUMBERS = 1024  # a larger initializer is no shape, so inference needs only its size


def require_modest_tensors(saved: Saved, input_shapes: Mapping[str, Shape]) -> None:
    if not re.search(_GROWING_NODE, saved.data):
        return
    from onnx.shape_inference import InferenceError, infer_shapes

    proto = saved.parse()
    for value in proto.graph.input:
        wanted = input_shapes.get(value.name, ())
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                dim.dim_value = wanted[axis] if axis < len(wanted) else 1
    for tensor in proto.graph.initializer:
        if math.prod(tensor.dims) > _SHAPE_NUMBERS:
            tensor.ClearField("raw_data")
    try:
        graph = infer_shapes(proto).graph
    except InferenceError, ValueError:
        return  # onnxruntime will say what is wrong with it
    weights = {tensor.name for tensor in graph.initializer}
    for value in (*graph.value_info, *graph.output):
        count = math.prod(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        if count > MAX_TENSOR_ELEMENTS and value.name not in weights:
            raise BoxRLError(
                f"{saved.name}: tensor {value.name!r} has {count:,} elements, "
                f"more than the limit of {MAX_TENSOR_ELEMENTS:,}"
            )
