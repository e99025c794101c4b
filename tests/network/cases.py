"""One or more small models for each ONNX operator that the reader knows."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from tests.models import build, node

ML = "ai.onnx.ml"
rng = np.random.default_rng(0)


class X(NamedTuple):
    """An operand that is an input of the model."""

    shape: tuple
    dtype: type = np.float32


class Case(NamedTuple):
    op: str
    operands: tuple
    attributes: dict
    opset: int
    outputs: int
    low: float  # inputs are drawn from [low, 2]
    smooth: bool  # whether finite differences show its gradient

    def model(self, fixed=None):
        """With `fixed`, a dict of arrays, those inputs become constants, and an unused input stands in."""
        names = [f"a{i}" if operand is not None else "" for i, operand in enumerate(self.operands)]
        given = dict(zip(names, self.operands, strict=True))
        inputs = {name: x for name, x in given.items() if isinstance(x, X)}
        weights = {name: value for name, value in given.items() if name and name not in inputs}
        if fixed is not None or not inputs:
            inputs, weights = {"unused": X((1,))}, weights | (fixed or {})
        outputs = [f"y{i}" for i in range(self.outputs)]
        shapes, dtypes = ({name: x[field] for name, x in inputs.items()} for field in (0, 1))
        nodes = [node(self.op, names, outputs, **self.attributes)]
        model = build(nodes, shapes, outputs, weights, dtype=dtypes, opset=self.opset)
        for value in model.graph.output:
            value.ClearField("type")
        return model


CASES = []


def case(op, *operands, opset=18, outputs=1, low=-2, smooth=True, **attributes):
    CASES.append(Case(op, operands, attributes, opset, outputs, low, smooth))


def x(*shape):
    return X(shape)


def w(*shape):
    return rng.normal(size=shape).astype(np.float32)


def positive(*shape):
    return np.asarray(np.abs(w(*shape)) + 0.5, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def f32(value):
    return np.array(value, np.float32)


M, T, IMAGE = x(2, 3), x(2, 3, 4), x(2, 4, 5, 6)
BOOLS, INTS = X((2, 3), bool), X((2, 3), np.int64)

# Functions of one number.
for op in (
    "Abs",
    "Atan",
    "Celu",
    "Cos",
    "Elu",
    "Erf",
    "Exp",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mish",
):
    case(op, M)
for op in ("Neg", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"):
    case(op, M)
for op in ("Ceil", "Floor", "Round", "Sign"):
    case(op, M, smooth=False)
for op in ("Log", "Reciprocal", "Sqrt"):
    case(op, M, low=0.2)
for op in ("Celu", "Elu", "LeakyRelu", "Selu", "ThresholdedRelu", "HardSigmoid"):
    case(op, M, alpha=0.7)
case("HardSwish", X((2, 3), np.float64))
case("Tan", M, low=1.7)
case("Gelu", M, opset=20)
case("Gelu", M, opset=20, approximate="tanh")
case("Swish", M, opset=24, alpha=1.5)
case("Clip", M, f32(-1), f32(0.5))
case("Clip", M, None, f32(0.5))
case("Clip", M, f32(1), f32(-1))
case("Clip", M, x(), x())
case("Clip", M, opset=7, min=-0.5)
case("Clip", INTS, np.array(-1), np.array(1))
case("PRelu", T, w(3, 1))
case("PRelu", T, f32([0.25]))
case("PRelu", M, x(3))

# Arithmetic and logic.
for op in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
    low = 0.3 if op == "Div" else -2
    case(op, M, M, low=low)
    case(op, x(2, 1), x(4, 1, 3), low=low)
    case(op, x(3), w(2, 1), low=low)
    case(op, w(3), M, low=low)
    case(op, f32([[[1]]]), M, low=low)
    case(op, x(), f32(0.5), low=low)
    if op != "Div":
        case(op, INTS, INTS)
        case(op, ints(1, -2, 3), INTS)
case("Div", ints(7, -7, 7, -6), ints(2, 2, -2, 3))
case("Sub", X((3,), np.uint32), np.zeros(3, np.uint32), low=0)
for op in ("Sum", "Mean", "Max", "Min"):
    case(op, M)
    case(op, M, w(3), x(1, 3))
for exponent in (1, 2, 3, -1, 0.5, 1.7, 0):
    case("Pow", M, f32(exponent), low=0.2)
case("Pow", M, np.array(3))
case("Pow", positive(3), M)
case("Pow", ints(2, 3), ints(3, 2))
for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
    case(op, M, x(3), smooth=False)
    case(op, M, f32(1), smooth=False)
    case(op, INTS, INTS)
    case(op, ints(0, 1, -1), INTS)
for op in ("And", "Or", "Xor"):
    case(op, BOOLS, BOOLS)
    case(op, BOOLS, np.array([True, False, True]))
case("Not", BOOLS)
case("Where", BOOLS, M, x(3))
case("Where", BOOLS, w(3), w(2, 1))
case("Where", BOOLS, INTS, ints(4))
case("Where", np.array([True, False, True]), M, w(2, 1))
for to in (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT32, TensorProto.BOOL, TensorProto.INT8):
    for source in (M, INTS, BOOLS):
        case("Cast", source, to=to, smooth=to in (TensorProto.DOUBLE, TensorProto.FLOAT))
case("CastLike", M, np.zeros(1))

# Constants.
case("Constant", value=numpy_helper.from_array(w(2, 2)))
case("Constant", value_floats=[0.1, 2.0])
case("Constant", value_int=3)
case("ConstantOfShape", ints(2, 3))
case("ConstantOfShape", ints(2), value=numpy_helper.from_array(ints(7)))
case("Shape", T)
case("Shape", T, start=1, end=-1)
case("Size", T)
case("Range", *map(np.array, (10, 1, -4)))
case("Range", *map(f32, (1, 5, 1)))
case("Range", *map(f32, (0.1, 1.05, 0.3)))
for condition in (True, False):
    branches = {
        f"{name}_branch": helper.make_graph(
            [node(op, ["a0"], [name], **more)], name, [], [ValueInfoProto(name=name)]
        )
        for name, op, more in (("then", "Identity", {}), ("else", "Not", {}))
    }
    case("If", np.array(condition), **branches)

# Layout.
case("Identity", M)
case("Dropout", M, f32(0.5))
case("Dropout", M, opset=7, ratio=0.3)
case("Reshape", T, ints(0, -1))
case("Reshape", x(1, 1), ints())
for axis in (0, 1, -1, 3):
    case("Flatten", T, axis=axis)
case("Squeeze", x(1, 3, 1))
case("Squeeze", x(1, 3, 1), ints(-1))
case("Squeeze", x(1, 3, 1), opset=11, axes=[0])
case("Unsqueeze", M, ints(-1, 0))
case("Unsqueeze", M, opset=9, axes=[1])
case("Transpose", T)
case("Transpose", T, perm=[1, 2, 0])
case("Concat", M, w(2, 1), w(2, 0), x(2, 2), axis=-1)
case("Concat", INTS, ints([1, 2, 3]), axis=0)
case("Slice", T, ints(1, -3), ints(2**63 - 1, -1), ints(0, -1))
case("Slice", T, ints(-1), ints(-(2**63)), ints(2), ints(-2))
case("Slice", T, ints(-9), ints(-99), ints(2), ints(-1))
case("Slice", T, opset=9, starts=[0, 1], ends=[1, 9])
case("Split", T, outputs=2, axis=-1, opset=13)
case("Split", T, outputs=2, axis=1, num_outputs=2)
case("Split", T, ints(1, 3), outputs=2, axis=2)
case("Split", T, outputs=2, axis=1, split=[2, 1], opset=11)
case("Gather", T, ints([0, -1], [2, 2]), axis=1)
case("Gather", x(3), np.array(1))
case("GatherElements", M, ints([0, 0], [2, 1]), axis=1)
case("GatherND", T, ints([0, 1], [1, 2]))
case("ScatterND", M, ints([0, 1], [1, 2]), x(2))
case("ScatterND", w(2, 3), ints([1]), x(1, 3))
case("ScatterElements", M, ints([0], [2]), w(2, 1), axis=1)
case("Expand", x(3, 1), ints(2, 1, 4))
case("Tile", M, ints(2, 3))
case("Trilu", x(3, 3), np.array(1), upper=0)
case("DepthToSpace", x(1, 8, 2, 1), blocksize=2)
case("DepthToSpace", x(1, 8, 2, 1), blocksize=2, mode="CRD")
case("SpaceToDepth", x(1, 2, 2, 4), blocksize=2)
for mode in ("constant", "reflect", "edge", "wrap"):
    case("Pad", T, ints(0, 1, 2, 1, 2, 0), mode=mode, opset=19)
    case("Pad", T, ints(-1, 1), None, ints(-1), mode=mode, opset=19)
case("Pad", M, ints(1, -1, 0, 2), f32(1.5))
case("Pad", M, ints(1, 0, 0, 2), x())
case("Pad", M, opset=7, pads=[0, 1, 0, 1], value=2.0)

# Matrices.
for left, right in [
    ((2, 3), (3, 4)),
    ((3,), (3, 4)),
    ((2, 3), (3,)),
    ((3,), (3,)),
    ((3,), (2, 3, 4)),
    ((2, 2, 3), (3,)),
    ((2, 2, 3), (1, 1, 3, 4)),
    ((2, 1, 2, 3), (3, 3, 2)),
    ((2, 3), (2, 3, 4)),
]:
    for operands in ((x(*left), w(*right)), (w(*left), x(*right)), (x(*left), x(*right))):
        case("MatMul", *operands)
case("Gemm", M, w(3, 4))
case("Gemm", M, w(4, 3), w(4), transB=1, alpha=0.3, beta=-1.7)
case("Gemm", w(3, 2), x(3, 4), x(2, 1), transA=1)
case("Gemm", M, x(3, 2), w(), beta=0.0)
case("Einsum", T, w(4, 5), equation="abc,cd->abd")
case("Einsum", w(5, 3), T, equation="ij,...jk->...ki")
case("Einsum", T, T, equation="bij, bkj -> bik")
case("Einsum", M, w(3, 2), equation="ij,jk")
case("Einsum", T, w(3), equation="abc,b->c")
case("Einsum", T, equation="abc->ca")

# Convolutions and pools.
case("Conv", IMAGE, w(3, 4, 3, 2), w(3))
case("Conv", IMAGE, w(4, 2, 2, 2), group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1])
case("Conv", x(1, 2, 7), w(3, 2, 3), x(3), kernel_shape=[3])
case("Conv", x(1, 1, 3, 3, 3), w(2, 1, 2, 2, 2))
case("Conv", IMAGE, w(2, 4, 1, 1), auto_pad="SAME_UPPER", strides=[2, 2])
case("Conv", IMAGE, w(2, 4, 1, 1), auto_pad="SAME_LOWER", strides=[2, 2])
case("ConvTranspose", x(1, 4, 3, 2), w(4, 3, 2, 3), w(6), group=2, strides=[2, 2], pads=[1, 0, 0, 1])
case("ConvTranspose", x(1, 2, 3), w(2, 2, 3), strides=[3], output_padding=[1], dilations=[2])
case("ConvTranspose", x(1, 2, 3), w(2, 2, 3), strides=[2], output_shape=[6])
for mode in ("VALID", "SAME_UPPER", "SAME_LOWER"):
    case("Conv", IMAGE, w(2, 4, 2, 3), auto_pad=mode, strides=[1, 2])
    case("ConvTranspose", x(1, 2, 3, 2), w(2, 1, 3, 4), auto_pad=mode, strides=[2, 2])
    for op in ("MaxPool", "AveragePool"):
        case(op, IMAGE, kernel_shape=[2, 3], auto_pad=mode, strides=[1, 2])
for op in ("MaxPool", "AveragePool"):
    case(op, IMAGE, kernel_shape=[2, 2], strides=[2, 2], opset=7)
    case(op, IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1)
    case(op, x(1, 1, 5), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1, opset=22)
    case(op, IMAGE, kernel_shape=[2, 2], dilations=[2, 1], pads=[1, 1, 0, 0], opset=19)
for opset in (11, 19):
    for ceil in (0, 1):
        options = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": ceil}
        case("AveragePool", IMAGE, count_include_pad=1, opset=opset, **options)
case("GlobalAveragePool", IMAGE)
case("GlobalMaxPool", IMAGE)

# Resizing.
SMALL = x(1, 2, 3, 4)
case("Upsample", SMALL, opset=7, scales=[1.0, 1.0, 2.0, 3.0])
for mode in ("nearest", "linear"):
    case("Upsample", SMALL, f32([1, 1, 2, 2]), opset=9, mode=mode)
    case("Resize", SMALL, f32([1, 1, 0.7, 1.5]), opset=10, mode=mode)
    case("Resize", SMALL, None, None, ints(5, 3), axes=[3, 2], mode=mode)
    for placing in (
        "half_pixel",
        "pytorch_half_pixel",
        "half_pixel_symmetric",
        "align_corners",
        "asymmetric",
    ):
        options = {"mode": mode, "coordinate_transformation_mode": placing, "opset": 19}
        case("Resize", SMALL, None, f32([1, 1, 3, 1.7]), **options)
        case("Resize", SMALL, None, f32([1, 1, 1.2, 2]), **options)
        case("Resize", SMALL, None, None, ints(1, 2, 1, 7), **options)
case("Resize", SMALL, f32([]), f32([1, 1, 1.5, 2]), nearest_mode="ceil", opset=11)

# Reductions.
for op in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    low = 0.2 if op == "LogSum" else -2
    case(f"Reduce{op}", M, low=low)
    case(f"Reduce{op}", T, ints(-1, 0), keepdims=0, low=low)
    case(f"Reduce{op}", T, axes=[1], opset=11, low=low)
    case(f"Reduce{op}", M, noop_with_empty_axes=1, low=low)
    if op in ("Max", "Min", "Prod", "Sum"):
        case(f"Reduce{op}", INTS, ints(1))
for op in ("ArgMax", "ArgMin"):
    case(op, T, axis=1, smooth=False)
    case(op, x(2, 1), axis=1, smooth=False)
    for last in (0, 1):
        case(op, X((4, 3), np.int32), axis=-1, keepdims=0, select_last_index=last)
for exclusive in (0, 1):
    for reverse in (0, 1):
        case("CumSum", T, np.array(1), exclusive=exclusive, reverse=reverse)

# Normalisations.
for op in ("Softmax", "LogSoftmax"):
    case(op, T)
    case(op, T, axis=1)
    case(op, T, opset=11)
case("BatchNormalization", IMAGE, w(4), w(4), w(4), positive(4), epsilon=0.01)
case("BatchNormalization", M, w(3), w(3), w(3), positive(3), opset=9, momentum=0.5)
case("BatchNormalization", T, w(3, 4), w(3, 4), w(3, 4), positive(3, 4), opset=7, spatial=0)
case("LayerNormalization", T, w(4), w(4))
case("LayerNormalization", T, w(3, 4), axis=1, epsilon=0.1)
case("RMSNormalization", T, w(4), opset=23)
case("InstanceNormalization", IMAGE, w(4), w(4))
case("GroupNormalization", IMAGE, w(4), w(4), num_groups=2, opset=21)
case("LpNormalization", T, p=1, axis=1)
case("LpNormalization", T)

# Quantisation.
case("QuantizeLinear", M, f32(0.013), np.int8(3), smooth=False)
case("QuantizeLinear", M, positive(3), smooth=False)
case("DequantizeLinear", X((2, 3), np.int8), f32(0.1), np.int8(-3))
case("DequantizeLinear", np.array([[1, 200], [7, 0]], np.uint8), positive(2), np.uint8([5, 128]), axis=0)
case("DequantizeLinear", np.int8([[1, -5, 9, 4]]), positive(1, 2), block_size=2, opset=21)

# scikit-learn's.
case("Scaler", M, offset=[1.0, 0.1, -2.0], scale=[0.3, 2.0, 1.0], domain=ML)
case("Scaler", INTS, offset=[0.5], scale=[0.3], domain=ML)
case("Binarizer", M, threshold=0.3, smooth=False, domain=ML)
for norm in ("MAX", "L1", "L2"):
    case("Normalizer", M, norm=norm, domain=ML)
case("LinearRegressor", M, coefficients=w(6).tolist(), intercepts=[1.0, -1.0], targets=2, domain=ML)
for transform in ("NONE", "SOFTMAX", "LOGISTIC"):
    for labels in ([4, -1, 9], [0, 1]):
        numbers = {"coefficients": w(3 * len(labels)).tolist(), "intercepts": w(len(labels)).tolist()}
        options = {"classlabels_ints": labels, "post_transform": transform, "domain": ML}
        case("LinearClassifier", M, outputs=2, smooth=False, **numbers, **options)
case("ArrayFeatureExtractor", M, ints(2, 0), domain=ML)
case("ArrayFeatureExtractor", ints(5, -3, 8), X((2, 1), np.int64), low=0, domain=ML)
case("ZipMap", M, classlabels_int64s=[3, 1, 2], domain=ML)
case("ZipMap", M, classlabels_strings=["cat", "ant", "bee"], domain=ML)
