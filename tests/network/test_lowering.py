"""What the reader refuses, what it marks as uncertain, and the patterns that exporters write."""

import math
import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper

from boxrl.errors import Unsupported
from boxrl.network.lowering import tensor
from boxrl.network.lowering.integers import Within
from boxrl.network.lowering.reductions import MAX_PRODUCT_TERMS
from boxrl.network.model import load_model
from boxrl.network.ops.affine import Scale
from boxrl.network.ops.smooth import Erf
from tests.models import build, node
from tests.network.cases import ML, f32, ints, positive, w


def chain(*steps):
    """Nodes from x to y. Each step is (operator, further inputs..., attributes), and step i makes t{i}."""
    nodes, name = [], "x"
    for i, (op, *rest) in enumerate(steps):
        attributes = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        result = "y" if i == len(steps) - 1 else f"t{i}"
        nodes.append(node(op, [name, *rest], [result], **attributes))
        name = result
    return nodes


def assert_reads(proto):
    model = load_model(proto)
    points = np.random.default_rng(0).uniform(-1, 1, (8, model.input_count))
    expected = [model.replay(x) for x in points]
    graph = model.graph
    np.testing.assert_allclose(graph.trace(points)[graph.outputs[0]], expected, rtol=1e-4, atol=1e-5)
    model.check_graph(points)
    return model


def uncertainty(model):
    return max(getattr(n.op, "uncertainty", 0) for n in model.graph.nodes)


def test_float64_constants_that_onnxruntime_takes_for_neutral_are_uncertain():
    for op, near, neutral in (
        ("Mul", 1 + 1e-8, 1),
        ("Div", 1 - 1e-8, 1),
        ("Add", 1e-50, 0),
        ("Sub", 1e-50, 0),
    ):
        steps = chain(("Neg",), (op, "c"), ("Neg",))
        model = load_model(build(steps, {"x": (1,)}, weights={"c": np.float64(near)}, dtype=np.float64))
        assert uncertainty(model) * near >= abs(near - neutral)


def test_a_power_that_onnxruntime_takes_for_a_square_is_not_misread():
    nodes = [
        node("ReduceMean", ["x"], ["m"], axes=[-1]),
        node("Sub", ["x", "m"], ["d"]),
        node("Pow", ["d", "four"], ["p"]),
        node("ReduceMean", ["p"], ["v"], axes=[-1]),
        node("Add", ["v", "epsilon"], ["e"]),
        node("Sqrt", ["e"], ["s"]),
        node("Div", ["d", "s"], ["n"]),
        node("Mul", ["n", "a"], ["g"]),
        node("Add", ["g", "a"], ["y"]),
    ]
    weights = {"four": f32(4), "epsilon": f32(0.1), "a": w(4)}
    with suppress(Unsupported):
        assert_reads(build(nodes, {"x": (1, 4)}, weights=weights, opset=17))


def test_the_allowance_for_erf_covers_its_float64_replay():
    model = load_model(build(chain(("Erf",)), {"x": (50,)}, dtype=np.float64))
    x, erf = np.linspace(-2, 2, 50), Erf()
    assert (np.abs(model.replay(x) - erf.forward(x)) <= erf.error(x, x, x.dtype)).all()


IMAGE = {"x": (1, 1, 4, 4)}
INT = {"to": TensorProto.INT64}


@pytest.mark.parametrize(
    ("nodes", "weights", "message"),
    [
        (chain(("Sinh", {"name": "n"})), {}, "Sinh 'n': this operator"),
        (chain(("Gelu", {"domain": "com.microsoft"})), {}, "Gelu 'y': .*com.microsoft"),
        (chain(("Resize", "", "s", {"mode": "cubic"})), {"s": f32([1, 1, 2, 2])}, "mode = 'cubic'"),
        (chain(("Resize", "", "s", {"mode": "linear"})), {"s": f32([1, 1, 1.1, 1.1])}, "differ"),
        (chain(("Dropout", "r", "t")), {"r": f32(0.5), "t": True}, "random"),
        (
            chain(("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 2], "auto_pad": "SAME_UPPER"})),
            {},
            "differ",
        ),
        (chain(("MaxPool", {"kernel_shape": [5, 5], "strides": [2, 2]})), {}, "larger than its input"),
        (chain(("Pow", "x")), {}, "constant exponent"),
        (chain(("Conv", "x")), {}, "Conv 'y': .*depends on the input"),
        (
            [node("Cast", ["x"], ["i"], **INT), node("Gather", ["t", "i"], ["y"])],
            {"t": w(3)},
            "depends on the input",
        ),
        (chain(("Cast", INT), ("Div", "c"), ("Cast", {"to": 1})), {"c": ints(2)}, "integers can be divided"),
        (chain(("Cast", {"to": TensorProto.BFLOAT16}), ("Cast", {"to": 1})), {}, "bfloat16"),
        ([node("RandomNormal", [], ["r"], shape=[4]), node("Add", ["x", "r"], ["y"])], {}, "RandomNormal"),
        (
            [node("ScatterND", ["t", "i", "x"], ["y"])],
            {"t": w(2), "i": np.zeros((1, 1, 4, 4, 1), int)},
            "twice",
        ),
        (
            [node("MaxPool", ["x"], ["m", "i"], kernel_shape=[2, 2]), node("Cast", ["i"], ["y"], to=1)],
            {},
            "output 'i' is not supported",
        ),
        (
            [node("Mul", ["a", "b"], ["c"]), node("Cast", ["c"], ["n"], **INT), *chain(("Tile", "n"))],
            {"a": f32([0.1] * 4), "b": f32(10)},
            "depends on rounding",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_node_and_the_cause(nodes, weights, message):
    with pytest.raises(Unsupported, match=message):
        _ = load_model(build(nodes, IMAGE, weights=weights)).graph


def test_an_unknown_attribute_is_never_ignored():
    with pytest.raises(Unsupported, match="'__gain'"):  # onnxruntime lets such names through
        _ = load_model(build(chain(("Relu", {"__gain": 2.0})), IMAGE)).graph


def test_an_opset_that_is_too_old():
    with pytest.raises(Unsupported, match="opset 6"):
        _ = load_model(build(chain(("Relu",)), IMAGE, opset=6)).graph


def test_limits_on_what_is_lowered(monkeypatch):
    with pytest.raises(Unsupported, match="terms"):
        _ = load_model(build(chain(("ReduceProd",)), {"x": (MAX_PRODUCT_TERMS + 1,)})).graph
    monkeypatch.setattr(tensor, "MAX_TENSOR_ELEMENTS", 100)
    with pytest.raises(Unsupported, match=r"Add 'y': .*256 elements"):
        _ = load_model(build(chain(("Add", "c")), IMAGE, weights={"c": w(16, 1, 1)})).graph


def test_unused_nodes_and_the_order_of_nodes_do_not_matter():
    assert_reads(build([node("Sinh", ["x"], ["unused"]), *chain(("Tanh",), ("Neg",))[::-1]], IMAGE))


def test_a_long_chain():
    assert_reads(build(chain(*[("Neg",)] * 1500), {"x": (1,)}))


def test_functions_are_inlined():
    body = node("LeakyRelu", ["a"], ["b"])
    body.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="leak"))
    leaky = helper.make_function(
        "mine", "Leaky", ["a"], ["b"], [body], [helper.make_opsetid("", 18)], ["leak"]
    )
    steps = [("Leaky", {"domain": "mine", "leak": leak}) for leak in (0.5, 0.25)]
    assert_reads(build(chain(*steps), IMAGE, functions=[leaky]))


def test_a_branch_sees_the_tensors_around_it():
    branches = {
        f"{name}_branch": helper.make_graph([node(op, ["h"], [name])], name, [], [ValueInfoProto(name=name)])
        for name, op in (("then", "Neg"), ("else", "Sinh"))
    }
    nodes = [node("Tanh", ["x"], ["h"]), node("Size", ["x"], ["n"]), node("Equal", ["n", "sixteen"], ["c"])]
    assert_reads(build([*nodes, node("If", ["c"], ["y"], **branches)], IMAGE, weights={"sixteen": 16}))


@pytest.mark.parametrize(
    ("op", "a", "b", "exact"),
    [
        ("Mul", 3, 0.25, True),
        ("Add", 3, 0.25, True),
        ("Div", 3, 4, True),
        ("Max", 0.1, 0.3, True),
        ("Mul", 0.1, 0.3, False),
        ("Div", 1, 3, False),
        ("Add", 1e30, 1, False),
        ("Sub", 1, 1e-9, False),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_folded_constant_covers_the_real_value_and_the_models(op, a, b, exact, dtype):
    weights = {"a": dtype(a), "b": dtype(b)}
    model = load_model(
        build([node(op, ["a", "b"], ["c"]), *chain(("Mul", "c"))], {"x": (1,)}, weights=weights, dtype=dtype)
    )
    [scale] = [n.op for n in model.graph.nodes if isinstance(n.op, Scale)]
    a, b, held = (Fraction(float(value)) for value in (*weights.values(), scale.factor))
    real = {"Mul": a * b, "Add": a + b, "Sub": a - b, "Div": a / b, "Max": max(a, b)}[op]
    assert (scale.uncertainty == 0) == exact
    for value in (real, Fraction(model.replay([1])[0])):
        assert abs(value - held) <= Fraction(scale.uncertainty) * abs(held)


def test_a_constant_that_cancels_or_leaves_the_types_range_has_no_bound():
    cancelling = [node("Div", ["a", "b"], ["q"]), node("Sub", ["q", "q"], ["c"])]
    for nodes in (cancelling, [node("Mul", ["a", "a"], ["c"])], [node("Mul", ["tiny", "tiny"], ["c"])]):
        weights = {"a": f32(1e30), "b": f32(1.1), "tiny": f32(1e-30)}
        assert (
            uncertainty(load_model(build([*nodes, *chain(("Add", "c"))], IMAGE, weights=weights))) == math.inf
        )


@pytest.mark.parametrize("root", [1.41421, 1.414225])
def test_a_spelt_out_gelu_allows_for_the_fused_kernels_constant(root):
    nodes = chain(("Div", "root"), ("Erf",), ("Add", "one"), ("Mul", "x"), ("Mul", "half"))
    model = assert_reads(build(nodes, IMAGE, weights={"root": f32(root), "one": f32(1), "half": f32(0.5)}))
    assert abs(float(f32(root)) / math.sqrt(2) - 1) < uncertainty(model) < 2e-5
    assert uncertainty(load_model(build(chain(("Div", "root")), IMAGE, weights={"root": f32(root)}))) == 0


def test_binarised_weights_stay_exact():
    nodes = [node("Sign", ["w"], ["s"]), node("Transpose", ["s"], ["k"]), *chain(("MatMul", "k"))]
    assert uncertainty(assert_reads(build(nodes, IMAGE, weights={"w": w(3, 4)}))) == 0


def test_integers_that_may_wrap_around_are_undefined_for_provers():
    model = load_model(build(chain(("Add", "c")), {"x": (1,)}, weights={"c": np.int32(10)}, dtype=np.int32))
    [guard] = [n.op for n in model.graph.nodes if isinstance(n.op, Within)]
    assert model.replay([2**31 - 1]) < 0
    lower, upper = np.array([0.0, 0.0]), np.array([2.0**31 - 1, 2.0**31])
    for bound in (*guard.image(lower, upper), guard.relax(lower, upper).upper_offset):
        assert np.isnan(bound).tolist() == [False, True]


def test_quantisation_is_certain_only_where_onnxruntime_runs_it_as_written():
    weights = {"s": f32(0.25), "zero": np.uint8(128), "q": np.ones((4, 4), np.int8)}
    pair = [("QuantizeLinear", "s", "zero"), ("DequantizeLinear", "s", "zero")]
    assert uncertainty(assert_reads(build(chain(*pair, ("Tanh",)), IMAGE, weights=weights))) == 0
    nodes = [node("DequantizeLinear", ["q", "s"], ["k"]), *chain(*pair, ("MatMul", "k"), *pair)]
    assert uncertainty(load_model(build(nodes, IMAGE, weights=weights))) == math.inf


def test_zeros_padded_before_a_max_pool_are_read_as_onnxruntime_runs_them():
    nodes = chain(("Pad", "p"), ("MaxPool", {"kernel_shape": [2, 2]}))
    proto = build(nodes, IMAGE, weights={"p": ints(0, 0, 1, 1, 0, 0, 1, 1)})
    if load_model(proto).replay(-np.ones(16)).max() == 0:
        assert_reads(proto)
    else:
        with pytest.raises(Unsupported, match="ignores the zeros"):
            _ = load_model(proto).graph


def test_pytorch_script_export():
    """view(x.size(0), -1), a float scale from a size, expand(-1, ...) and a causal mask."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "zero"], ["n"]),
        node("Unsqueeze", ["n", "first"], ["batch"]),
        node("Concat", ["batch", "last"], ["flat"], axis=0),
        node("Mod", ["last", "three"], ["axis"]),
        node("Gather", ["shape", "axis"], ["width"]),
        node("Cast", ["width"], ["real"], to=1),
        node("Sqrt", ["real"], ["root"]),
        node("Equal", ["wanted", "last"], ["kept"]),
        node("Where", ["kept", "three", "wanted"], ["square"]),
        node("Expand", ["one", "square"], ["ones"]),
        node("Trilu", ["ones"], ["past"], upper=0),
        node("Equal", ["past", "one"], ["seen"]),
        node("Where", ["seen", "one", "never"], ["mask"]),
        node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        *chain(("MatMul", "keys"), ("Div", "root"), ("Add", "mask"), ("Softmax",), ("Reshape", "flat")),
    ]
    weights = {"zero": 0, "first": [0], "last": [-1], "three": [3], "wanted": [-1, 3]}
    assert_reads(build(nodes, {"x": ("N", 3, 5)}, weights=weights | {"one": f32(1), "never": f32(-np.inf)}))


def test_pytorch_dynamo_export():
    """GroupNorm through InstanceNormalization, SiLU, and interpolation."""
    nodes = [
        node("Shape", ["x"], ["shape"], start=0),
        *chain(
            ("Reshape", "groups", {"allowzero": 0}),
            ("InstanceNormalization", "ones", "zeros"),
            ("Reshape", "shape", {"allowzero": 1}),
            ("Sigmoid",),
            ("Mul", "t2"),
            ("Resize", "", "scales", {"mode": "linear", "cubic_coeff_a": -0.75, "nearest_mode": "floor"}),
            ("ReduceMean", "space", {"keepdims": 0, "noop_with_empty_axes": 0}),
        ),
    ]
    weights = {"groups": [0, 2, -1], "ones": f32([1, 1]), "zeros": f32([0, 0]), "space": [-1, -2]}
    model = assert_reads(
        build(nodes, {"x": ("N", 4, 2, 2)}, weights=weights | {"scales": f32([1, 1, 2, 2])}, opset=20)
    )
    assert uncertainty(model) < 1e-6


def test_keras_export():
    """Channels last, upsampling by Tile, and a Flatten whose shape passes through int32."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["narrow"], to=TensorProto.INT32),
        node("Slice", ["narrow", "zero", "one", "zero"], ["batch"]),
        node("Concat", ["batch", "rest"], ["pair"], axis=0),
        node("Cast", ["pair"], ["flat"], **INT),
        *chain(
            ("Transpose", {"perm": [0, 3, 1, 2]}),
            ("Conv", "k", {"pads": [0, 0, 1, 1], "strides": [2, 2]}),
            ("BatchNormalization", "v", "v", "v", "variance"),
            ("Transpose", {"perm": [0, 2, 3, 1]}),
            ("Unsqueeze", "three"),
            ("Tile", "twice"),
            ("Reshape", "flat"),
            ("MatMul", "w"),
            ("Softmax",),
        ),
    ]
    weights = {"zero": [0], "one": [1], "three": [3], "rest": np.int32([16]), "twice": [1, 1, 1, 2, 1]}
    weights |= {"k": w(2, 3, 3, 3), "v": w(2), "variance": positive(2), "w": w(16, 3)}
    assert_reads(build(nodes, {"x": ("unk__1", 4, 4, 3)}, weights=weights, opset=15))


def with_zip_map(proto):
    scores = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    proto.graph.output[-1].type.CopyFrom(helper.make_sequence_type_proto(scores))
    return proto


def test_scikit_learn_classifier():
    scaler = ("Scaler", {"offset": [0.1, 0.2], "scale": [2.0, 3.0], "domain": ML})
    nodes = [
        *chain(scaler, ("Cast", {"to": 1}), ("MatMul", "w"), ("Relu",), ("MatMul", "v"), ("Softmax",)),
        node("ArgMax", ["y"], ["best"], axis=1),
        node("ArrayFeatureExtractor", ["classes", "best"], ["picked"], domain=ML),
        node("Reshape", ["picked", "flat"], ["row"]),
        node("Cast", ["row"], ["label"], **INT),
        node("ZipMap", ["y"], ["scores"], classlabels_int64s=[2, 5, 7], domain=ML),
    ]
    weights = {"w": w(2, 8), "v": w(8, 3), "classes": np.int32([2, 5, 7]), "flat": [-1]}
    proto = build(nodes, {"x": (None, 2)}, ["label", "scores"], weights, dtype={"label": np.int64})
    model = assert_reads(with_zip_map(proto))
    assert [port.shape for port in model.outputs] == [(1,), (1, 3)]
    assert {n.dtype for n in model.graph.nodes} == {np.dtype(np.float32)}


def test_scikit_learn_tree_ensemble():
    tree = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [1, 0, 0]}
    tree |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0]}
    tree |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "classlabels_int64s": [0, 1, 2]}
    tree |= {
        "class_treeids": [0, 0],
        "class_nodeids": [1, 2],
        "class_ids": [0, 2],
        "class_weights": [1.0, 1.0],
    }
    nodes = [
        node("TreeEnsembleClassifier", ["x"], ["label", "p"], domain=ML, **tree),
        node("ZipMap", ["p"], ["scores"], classlabels_int64s=[0, 1, 2], domain=ML),
    ]
    model = load_model(
        with_zip_map(build(nodes, {"x": (None, 2)}, ["label", "scores"], dtype={"label": np.int64}))
    )
    assert model.evaluate(np.array([[9.0, 0], [0, 1]])).tolist() == [[0, 1, 0, 0], [2, 0, 0, 1]]
    with pytest.raises(Unsupported, match="TreeEnsembleClassifier"):
        _ = model.graph


BENCHMARKS = os.environ.get("BOXRL_BENCHMARKS")
SHARED = sorted(Path(BENCHMARKS).glob("*/onnx/**/*.onnx*")) if BENCHMARKS else []


@pytest.mark.parametrize("path", SHARED, ids=lambda path: path.name)
def test_benchmark_models(path):
    model = load_model(path)
    points = np.random.default_rng(0).random((3, model.input_count))
    expected = np.array([model.replay(x) for x in points])
    np.testing.assert_allclose(
        model.evaluate(points), expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max()
    )
    try:
        model.check_graph(points)
    except Unsupported as error:
        assert "must be constant depends on the input" in str(error)
