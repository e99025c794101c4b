import csv
import re

import numpy as np
import pytest

import boxrl
from boxrl.network.model import load_model
from tests.export.support import run, session, vnnlib, weights
from tests.models import build, cnn, layered, mlp, node

# y0 = relu(x0 + x1) and y1 = relu(x0 - x1), so on the square each reaches 2, and so does their sum.
NET = layered([([[1, 1], [1, -1]], [0, 0]), (np.eye(2), [0, 0])])
PLAIN_LINE = re.compile(
    r"\(declare-const [XY]_\d+ Real\)|\(assert \([<>]= ([XY]_\d+ -?\d+\.\d+|Y_\d+ Y_\d+)\)\)|"
)
QUESTIONS = [
    (["(>= Y_0 1.9)"], "violated"),
    (["(>= (* 2 Y_0) 4.2)"], "holds"),
    (["(>= Y_0 Y_1)", "(>= Y_1 1.1)"], "holds"),
    (["(>= (+ Y_0 Y_1) 1.9)", "(>= Y_1 0.5)"], "violated"),
    (["(>= (+ Y_0 Y_1) 2.1)"], "holds"),
    (["(<= (+ X_0 X_1) 0.5)", "(> Y_0 0.6)"], "holds"),
    (["(>= (- Y_1 X_0) 0.9)", "(>= X_0 0)"], "violated"),
    (["(or (and (<= X_0 0) (>= Y_0 1.1)) (and (>= X_0 0.5) (>= Y_1 1.5)))"], "violated"),
    (["(or (and (<= X_0 0) (>= Y_0 1.1)) (>= Y_1 2.5))"], "holds"),
    (["(>= X_0 0.5)"], "violated"),
    (["(>= X_0 2)"], "holds"),
]


def parts(folder):
    with open(folder / "instances.csv") as file:
        return [(folder / model, folder / prop) for model, prop, _ in csv.reader(file)]


def verdict(folder):
    verdicts = {boxrl.check(*part, timeout=20, jobs=1, cache=False).verdict for part in parts(folder)}
    return next((word for word in ("violated", "unknown") if word in verdicts), "holds")


@pytest.mark.parametrize(("assertions", "expected"), QUESTIONS)
@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("vnnlib", {}),
        ("vnnlib", {"extended": True}),
        ("vnnlib", {"form": "robustness"}),
        ("vnnlib2", {}),
        ("nnet", {}),
        ("nnet", {"form": "robustness"}),
    ],
)
def test_parts_keep_the_verdict(assertions, expected, to, options, tmp_path):
    boxrl.convert(NET, vnnlib(2, 2, *assertions), to=to, out=tmp_path, **options)
    assert verdict(tmp_path) == expected
    if to != "vnnlib2" and "extended" not in options:
        for _, prop in parts(tmp_path):
            assert all(map(PLAIN_LINE.fullmatch, prop.read_text().splitlines()))


def test_strict_comparisons_are_closed_and_said_to_be(tmp_path):
    prop = vnnlib(2, 2, "(< Y_0 -1e-20)")
    assert "closed" in boxrl.convert(NET, prop, to="vnnlib", out=tmp_path).notes[0]
    assert "(<= Y_0 -0.00000000000000000001)" in parts(tmp_path)[0][1].read_text()
    assert not boxrl.convert(NET, prop, to="vnnlib2", out=tmp_path).notes
    assert "(< Y[0,0] " in parts(tmp_path)[0][1].read_text()


@pytest.mark.parametrize("to", ["vnnlib", "vnnlib2", "nnet"])
@pytest.mark.parametrize(("gap", "expected"), [(0.4, "violated"), (0.6, "holds")])
def test_two_networks_of_different_opsets_become_one(to, gap, expected, tmp_path):
    nodes = [node("Mul", ["x", "half"], ["h"]), node("Relu", ["h"], ["y"])]
    halved = build(nodes, {"x": (1, 1)}, weights={"half": np.float32(0.5)}, opset=11)
    halved.graph.output[0].type.CopyFrom(halved.graph.input[0].type)
    whole = build([node("Relu", ["x"], ["y"])], {"x": (1, 1)})
    query = f"""(vnnlib-version <2.0>)
        (declare-network f (declare-input A real [1,1]) (declare-output B real [1,1]))
        (declare-network g (declare-input C real [1,1]) (declare-output D real [1,1]))
        (assert (>= A[0,0] -1.0)) (assert (<= A[0,0] 1.0)) (assert (== A[0,0] C[0,0]))
        (assert (>= (- B[0,0] D[0,0]) {gap}))"""
    boxrl.convert({"f": whole, "g": halved}, query.encode(), to=to, out=tmp_path)
    assert verdict(tmp_path) == expected


def test_several_ports_are_joined_in_order(tmp_path):
    nodes = [node("Cast", ["b"], ["c"], to=1), node("Sub", ["a", "c"], ["d"]), node("Relu", ["a"], ["r"])]
    model = build(nodes, {"a": (2,), "b": (1,)}, ["d", "r"], dtype={"b": np.int64})
    boxrl.convert(model, vnnlib(3, 4, "(>= Y_0 1)"), to="vnnlib", out=tmp_path)
    joined = session(parts(tmp_path)[0][0].read_bytes())
    assert len(joined.get_inputs()) == len(joined.get_outputs()) == 1
    np.testing.assert_array_equal(run(joined, np.array([0.5, -2, 1])), [-0.5, -3, 0.5, 0])


def rlv_at(text, x):
    """The outputs of an .rlv file, and whether its asserts hold."""
    values, holds = {}, True
    for kind, first, *rest in map(str.split, text.splitlines()):
        total = sum(float(w) * values[name] for w, name in zip(rest[1::2], rest[2::2], strict=True))
        if kind == "Assert":
            holds &= float(rest[0]) <= total if first == "<=" else float(rest[0]) >= total
        else:
            value = x[len(values)] if kind == "Input" else float(rest[0]) + total
            values[first] = max(value, 0) if kind == "ReLU" else value
    return np.array([value for name, value in values.items() if name.startswith("Y")]), holds


RESIDUAL = build(
    [
        node("MatMul", ["x", "a"], ["p"]),
        node("LeakyRelu", ["p"], ["h"], alpha=0.25),
        node("MatMul", ["h", "b"], ["q"]),
        node("Clip", ["q", "low", "high"], ["k"]),
        node("Max", ["k", "h"], ["m"]),
        node("Sub", ["m", "x"], ["s"]),
        node("ReduceMean", ["s"], ["t"]),
        node("Concat", ["s", "t"], ["y"], axis=1),
    ],
    {"x": (1, 3)},
    weights=weights(a=(3, 3), b=(3, 3)) | {"low": np.float32(-0.5), "high": np.float32(0.75)},
)
TRANSPOSED = build(
    [
        node("ConvTranspose", ["x", "a"], ["t"], strides=[2, 2], group=2),
        node("Abs", ["t"], ["h"]),
        node("Conv", ["h", "b"], ["y"], group=2, dilations=[2, 1], pads=[1, 0, 0, 1]),
    ],
    {"x": (2, 2, 2, 2)},
    weights=weights(a=(2, 2, 2, 2), b=(6, 2, 2, 2)),
)


@pytest.mark.parametrize(
    ("to", "model"),
    [
        *[(to, model) for to in ("rlv", "nnet") for model in (mlp([3, 5, 4, 2]), mlp([3, 2]), RESIDUAL)],
        ("rlv", cnn(size=4)),
        ("rlv", TRANSPOSED),
    ],
    ids=lambda value: value if isinstance(value, str) else str(len(value.graph.node)),
)
def test_neuron_files_evaluate_as_the_network(to, model, tmp_path):
    loaded = load_model(model)
    prop = vnnlib(loaded.input_count, loaded.output_count, "(>= Y_0 Y_1)", "(<= X_0 0.5)")
    boxrl.convert(model, prop, to=to, out=tmp_path)
    path = parts(tmp_path)[0][0]
    for x in np.random.default_rng(0).uniform(-1, 1 if to == "rlv" else 0.5, (8, loaded.input_count)):
        wanted = run(session(model), x)
        if to == "rlv":
            y, holds = rlv_at(path.read_text(), x)
            assert holds == (wanted[0] >= wanted[1] and x[0] <= 0.5)
        else:
            y = load_model(path).replay(x)
        np.testing.assert_allclose(y, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "prop", "to", "message"),
    [
        (mlp([2, 3, 2], "Sigmoid"), vnnlib(2, 2, "(>= Y_0 1)"), "rlv", "Sigmoid"),
        (cnn(size=2, channels=1), vnnlib(4, 4, "(>= Y_0 1)"), "nnet", "Conv"),
        (NET, vnnlib(2, 2, "(>= (* Y_0 X_1) 1)"), "vnnlib", r"X_1 \* Y_0 is not linear"),
        (NET, vnnlib(2, 2, "(>= Y_0 1)", box=None), "vnnlib", "X_0 has no bound"),
        (NET, vnnlib(2, 2, "(>= Y_0 1)"), "smt", "one of vnnlib"),
        (NET, vnnlib(2, 2, "(<= (* 1e-50 (+ Y_0 Y_1)) -1e-50)"), "vnnlib", "1e-50 does not fit"),
        (NET, vnnlib(2, 2, "(<= (+ (* 1e39 Y_0) Y_1) 1)"), "vnnlib", r"1e\+39 does not fit"),
    ],
    ids=range(7),
)
def test_what_a_format_cannot_express_is_named(model, prop, to, message, tmp_path):
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.convert(model, prop, to=to, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("limit", "to"),
    [
        ("converting.MAX_PARTS", "vnnlib"),
        ("converting.MAX_TOTAL_BYTES", "vnnlib"),
        ("interop.wrapping.MAX_SUFFIX_WEIGHTS", "vnnlib"),
        ("interop.vnnlib.MAX_QUERY_CHARACTERS", "vnnlib2"),
        ("interop.neurons.MAX_CONNECTIONS", "rlv"),
    ],
)
def test_limits(limit, to, tmp_path, monkeypatch):
    monkeypatch.setattr(f"boxrl.{limit}", 1)
    with pytest.raises(boxrl.BoxRLError, match="the limit of 1"):
        boxrl.convert(NET, vnnlib(2, 2, "(or (>= (+ Y_0 Y_1) 1) (>= Y_1 1))"), to=to, out=tmp_path)


def test_inputs_are_not_overwritten(tmp_path):
    (prop := tmp_path / "part_1.vnnlib").write_bytes(vnnlib(2, 2, "(>= Y_0 1)"))
    with pytest.raises(boxrl.BoxRLError, match="also reads it"):
        boxrl.convert(NET, prop, to="vnnlib", out=tmp_path)


NNET = (
    "// a note\n2,2,1,2,\n2,2,1,\n0,\n-1,-2,\n1,2,\n0.5,0,10,\n2,4,3,\n1,2,\n-1,1e0\n0.5,\n0\n1,-2,\n0.25,\n"
)


@pytest.mark.parametrize(
    "text",
    [NNET, NNET.replace("\n", "\r"), "\ufeff" + NNET.replace("\n", " \r\n"), NNET[10:].replace(",", ",\t")],
)
def test_nnet_is_clamped_and_scaled(text):
    model = load_model(text.encode())
    for x in np.array([[0.3, 1.0], [5.0, -7.0], [-3.0, 0.5]]):
        scaled = (np.clip(x, [-1, -2], [1, 2]) - [0.5, 0]) / [2, 4]
        hidden = np.maximum(np.array([[1, 2], [-1, 1]]) @ scaled + [0.5, 0], 0)
        np.testing.assert_allclose(model.replay(x), (hidden @ [1, -2] + 0.25) * 3 + 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NNET[:-6], "ends before a bias in layer 2"),
        (NNET + "1,\n", ":15: the last layer has ended"),
        (NNET.replace("-1,1e0", "-1"), ":10: .* should be 2 numbers, not 1"),
        (NNET.replace("1e0", "one"), ":10: .*'one'"),
        (NNET.replace("1e0", "nan"), "finite"),
        (NNET.replace("\n2,2,1,\n", "\n2,999999999999,1,\n"), ":11: "),
        (NNET.replace("\n2,2,1,\n", "\n3,2,1,\n"), "should start with 2"),
        (NNET.replace("2,4,3", "0,4,3"), "range is 0"),
    ],
)
def test_a_damaged_nnet_names_its_line(text, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.load(text.encode())


def test_weights_are_not_merged_where_that_would_blur_the_property_s_region(tmp_path):
    nodes = [node("Sub", ["x", "centre"], ["d"]), node("MatMul", ["d", "w"], ["y"])]
    model = build(nodes, {"x": (1, 1)}, weights={"centre": np.float32(1e7), "w": np.float32([[0.3]])})
    boxrl.convert(model, vnnlib(1, 1, "(>= Y_0 1)", box=(1e7, 1e7 + 4)), to="vnnlib", out=tmp_path)
    x = np.array([1e7 + 1])
    np.testing.assert_allclose(run(session(parts(tmp_path)[0][0].read_bytes()), x), 0.3, rtol=1e-6)


@pytest.mark.parametrize("to", ["vnnlib", "vnnlib2"])
def test_limits_on_more_outputs_than_there_are_inputs(to, tmp_path):
    boxrl.convert(mlp([1, 4]), vnnlib(1, 4, "(>= Y_3 -100)"), to=to, out=tmp_path)
    assert verdict(tmp_path) == "violated"


@pytest.mark.parametrize("to", ["vnnlib", "vnnlib2"])
def test_a_limit_that_a_tiny_factor_would_make_infinite(to, tmp_path):
    boxrl.convert(NET, vnnlib(2, 2, "(<= (* 1e-320 Y_0) 1)"), to=to, out=tmp_path)
    assert verdict(tmp_path) == "violated"
