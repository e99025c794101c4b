import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import boxrl
from boxrl.network import rewrites
from boxrl.network.model import load_model
from boxrl.network.quicker import quicker
from boxrl.network.rewrites import layers
from tests.export.support import run, session, weights
from tests.models import build, layered, mlp, node

IMAGE = (1, 2, 6, 6)


def chain(shape, *steps, seed=0, opset=13):
    """Each step is an operator, its constants (a tuple is the shape of random ones), and its attributes."""
    nodes, constants = [], {}
    for i, (kind, *rest) in enumerate(steps):
        attributes = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        names = [f"c{i}_{j}" for j in range(len(rest))]
        for j, (name, value) in enumerate(zip(names, rest, strict=True)):
            constants[name] = weights(seed + 9 * i + j, w=value)["w"] if isinstance(value, tuple) else value
        if kind == "BatchNormalization":
            constants[names[3]] = np.abs(constants[names[3]]) + 0.5
        result = "y" if i == len(steps) - 1 else f"t{i}"
        nodes.append(node(kind, [f"t{i - 1}" if i else "x", *names], [result], **attributes))
    return build(nodes, {"x": shape}, weights=constants, opset=opset)


def norm(channels):
    return ("BatchNormalization", *[(channels,)] * 4)


def simplified(model):
    """The operators of the simplified model, which must be valid and compute the same."""
    result = boxrl.simplify(model)
    onnx.checker.check_model(result.model, full_check=True)
    old, new = session(model), session(result.model)
    assert [(p.name, p.type) for p in old.get_outputs()] == [(p.name, p.type) for p in new.get_outputs()]
    assert [(p.name, p.type) for p in old.get_inputs()] == [(p.name, p.type) for p in new.get_inputs()]
    for x in np.random.default_rng(1).normal(size=(3, 200)):
        wanted = run(old, x)
        np.testing.assert_allclose(run(new, x), wanted, atol=1e-4 * (1 + np.abs(wanted).max()))
    assert not any("merged" in note for note in result.notes)
    return " ".join(n.op_type for n in onnx.load_from_string(result.model).graph.node)


PAD = ("Pad", np.array([0, 0, 1, 0, 0, 0, 0, 1]))
POOL = ("MaxPool", {"kernel_shape": [2, 2]})
PADDED = {"pads": [1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("shape", "steps", "expected"),
    [
        (IMAGE, [("Conv", (4, 1, 3, 3), (4,), {"group": 2}), norm(4)], "Conv"),
        (IMAGE, [("ConvTranspose", (2, 3, 2, 2), {"group": 2}), norm(6)], "ConvTranspose"),
        ((1, 3), [("Gemm", (3, 4), (4,)), norm(4)], "Gemm"),
        ((1, 3), [("Gemm", (3, 8)), ("Reshape", np.array([1, 2, 2, 2])), norm(2)], "Gemm Reshape"),
        (IMAGE, [("Relu",), norm(2), ("Relu",)], "Relu Conv Relu"),
        (IMAGE, [norm(2), ("Conv", (4, 1, 3, 3), {"group": 2})], "Conv"),
        (IMAGE, [norm(2), ("Conv", (3, 2, 3, 3), PADDED)], "Conv Conv"),
        (IMAGE, [("Sub", (2, 1, 1)), ("Div", (2, 1, 1)), ("Flatten",), ("Gemm", (72, 2))], "Flatten Gemm"),
        ((1, 3), [("Identity",), ("Concat", {"axis": 1}), ("Flatten",), ("Dropout",), ("Relu",)], "Relu"),
        ((1, 3), [("Identity",)], "Identity"),
        ((1, 3), [("MatMul", (3, 4)), ("Add", (4,))], "Gemm"),
        ((3,), [("MatMul", (3, 4)), ("Add", (4,)), ("Relu",)], "Reshape Gemm Relu Reshape"),
        ((1, 2, 3), [("MatMul", (3, 4)), ("Add", (4,))], "MatMul Add"),
        ((1, 3), [("Gemm", (3, 2), (2,), {"alpha": 2.0}), ("Gemm", (5, 2), (5,), {"transB": 1})], "Gemm"),
        (IMAGE, [("Conv", (3, 2, 1, 1), (3,)), ("Conv", (4, 3, 3, 3), (4,), {"strides": [2, 2]})], "Conv"),
        (IMAGE, [("Conv", (3, 2, 3, 3), (3,), PADDED), ("Conv", (4, 3, 1, 1), (4,))], "Conv"),
        (IMAGE, [("Conv", (3, 2, 1, 1), (3,)), ("Conv", (4, 3, 3, 3), PADDED)], "Conv Conv"),
        (IMAGE, [PAD, ("Conv", (3, 2, 3, 3), PADDED)], "Conv"),
        (IMAGE, [("Relu",), PAD, POOL], "Relu MaxPool"),
        (IMAGE, [(*PAD, np.float32(2)), ("Conv", (3, 2, 3, 3))], "Pad Conv"),
        (IMAGE, [(*PAD, {"mode": "edge"}), ("Conv", (3, 2, 3, 3))], "Pad Conv"),
        (IMAGE, [("Transpose", {"perm": [0, 2, 3, 1]}), ("Flatten",), ("Gemm", (72, 3))], "Flatten Gemm"),
        (
            IMAGE,
            [("Conv", (1, 2, 3, 3)), ("Transpose",), ("Flatten",), ("Elu",)],
            "Conv Elu Transpose Reshape",
        ),
        (IMAGE, [("Flatten",), ("Clip", np.float32(0), np.float32(1))], "Clip Flatten"),
        (IMAGE, [("Flatten",), ("Softmax",)], "Flatten Softmax"),
        ((1, 4), [("MatMul", (4, 4)), ("Add", (4,)), ("Hardmax",), ("MatMul", (4, 2))], "Gemm Hardmax Gemm"),
    ],
)
def test_each_rewrite(shape, steps, expected):
    assert simplified(chain(shape, *steps)) == expected


STEPS = [
    ("Conv", (2, 2, 1, 1), (2,)),
    ("Conv", (2, 2, 3, 3), (2,), PADDED),
    ("Conv", (2, 1, 1, 1), {"group": 2}),
    ("ConvTranspose", (2, 2, 1, 1), (2,)),
    ("MatMul", (2, 2)),
    ("Transpose", {"perm": [0, 2, 3, 1]}),
    ("Transpose", {"perm": [0, 1, 3, 2]}),
    ("Add", (2,)),
    ("Sub", (2, 1, 1)),
    ("Mul", (2, 1, 1)),
    ("Mul", (2, 2, 2)),
    ("Neg",),
    ("Tanh",),
    norm(2),
]


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6), st.booleans(), st.integers(0, 9))
def test_random_chains_with_a_second_reader(steps, dense, tapped):
    model = chain((1, 2, 2, 2), *steps, *([("Flatten",), ("Gemm", (8, 3), (3,))] if dense else []))
    if tapped < len(model.graph.node) - 1:
        model.graph.output.append(helper.make_tensor_value_info(f"t{tapped}", 1, None))
    simplified(model)
    graph = load_model(model).graph
    x = np.random.default_rng(0).normal(size=(2, 8))
    for changed in (rewrites.simplified(graph)[0], *(rewrite(graph) for rewrite in rewrites.ALL)):
        wanted = graph.trace(x)[graph.outputs[0]]
        np.testing.assert_allclose(changed.trace(x)[changed.outputs[0]], wanted, atol=1e-9)


def test_a_pool_keeps_a_pad_whose_zeros_can_win():
    graph = load_model(chain(IMAGE, ("Relu",), PAD, POOL)).graph
    assert layers.bundle_pads(graph) is not graph
    wide = ("Pad", np.array([0, 0, 2, 0, 0, 0, 0, 0]))
    graph = load_model(chain(IMAGE, ("Relu",), wide, POOL)).graph
    assert layers.bundle_pads(graph) is graph


def test_a_computed_reshape_becomes_flatten_and_the_batch_stays_free():
    nodes = [
        node("Shape", ["x"], ["s"]),
        node("Gather", ["s", "zero"], ["n"]),
        node("Unsqueeze", ["n", "axes"], ["u"]),
        node("Concat", ["u", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["y"]),
    ]
    model = build(nodes, {"x": ("N", 2, 3)}, weights={"zero": 0, "axes": [0], "rest": [-1]})
    assert simplified(model) == "Flatten"
    assert session(boxrl.simplify(model).model).get_inputs()[0].shape == ["N", 2, 3]


def test_a_batch_that_the_model_mixes_is_fixed():
    model = build(
        [node("ReduceMean", ["x"], ["m"], axes=[0]), node("Sub", ["x", "m"], ["y"])],
        {"x": ("N", 2)},
        opset=13,
    )
    result = boxrl.simplify(model)
    assert session(result.model).get_inputs()[0].shape == [1, 2]
    assert "fixed" in result.notes[0]


def test_branches_and_odd_ports_are_carried_over():
    def branch(kind, name):
        value = helper.make_tensor_value_info(name, 1, [1, 2])
        return helper.make_graph([node(kind, ["h", "b"], [name])], name, [], [value])

    nodes = [
        node("MatMul", ["x", "w"], ["p"]),
        node("Add", ["p", "b"], ["h"]),
        node("Greater", ["Relu_1", "zero"], ["c"]),
        node("If", ["c"], ["y"], then_branch=branch("Add", "Gemm_1"), else_branch=branch("Mul", "weight_1")),
        node("Identity", ["h"], ["copy"]),
        node("Neg", ["b"], ["fixed"]),
        node("ArgMax", ["h"], ["label"], axis=1),
    ]
    constants = weights(w=(2, 2), b=(2,)) | {"zero": np.float32(0)}
    outputs = ["y", "h", "copy", "fixed", "label", "x"]
    model = build(nodes, {"x": (1, 2), "Relu_1": (1,)}, outputs, constants, dtype={"label": np.int64})
    assert {"Gemm", "If", "ArgMax"} <= set(simplified(model).split())


def test_merging_is_dropped_where_rounding_decides():
    big = np.float32(1e8)
    model = layered([([[1.0]], [big]), ([[1.0]], [-big]), ([[1.0]], [0.0])], "Identity")
    result = boxrl.simplify(model)
    assert result.after == {"Gemm": 3}
    assert "rounding" in result.notes[0]


def test_a_wrong_rewrite_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "argsort", lambda places: places)
    model = chain(IMAGE, ("Transpose", {"perm": [0, 2, 3, 1]}), ("Flatten",), ("Gemm", (72, 3)))
    with pytest.raises(boxrl.BoxRLError, match="gives other outputs"):
        boxrl.simplify(model, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_searches_get_merged_layers_only_where_they_pay():
    plain, linear = load_model(mlp([4, 50, 50, 2])).graph, load_model(mlp([4, 50, 50, 2], "Identity")).graph
    assert quicker(plain) is plain
    assert len(quicker(linear).nodes) < len(linear.nodes)


def test_shared_models_keep_their_function_on_their_properties(benchmarks):
    from boxrl.deadline import Deadline
    from boxrl.sources import open_property, pose

    for table in sorted(benchmarks.glob("*/expected.csv")):
        rows = [line.split(",") for line in table.read_text().splitlines() if ".onnx" in line]
        if table.parent.name == "edge_cases":
            continue
        network, prop = min(rows, key=lambda row: row[0].replace("M=8", "M=0"))[:2]
        problem = pose(table.parent / network, open_property(table.parent / prop), Deadline())
        cases, result = next(problem.cases()), load_model(boxrl.simplify(table.parent / network).model)
        for x in np.random.default_rng(0).uniform(cases.lower[0], cases.upper[0], (5, result.input_count)):
            wanted = problem.model.replay(x)
            np.testing.assert_allclose(result.replay(x), wanted, atol=1e-4 * (1 + np.abs(wanted).max()))
