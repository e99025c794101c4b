"""VNN-LIB 2.0 queries bound to their models."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import boxrl
from boxrl.deadline import Deadline
from boxrl.sources import open_property, pose
from tests.models import build, layered, mlp, node


def network(name, inputs="[1,2]", outputs="[1,2]", more="", kind="float32"):
    return (
        f"(declare-network {name} {more} (declare-input {name}x {kind} {inputs})"
        f" (declare-output {name}y {kind} {outputs}))"
    )


def query(declarations, *asserts):
    return f"(vnnlib-version <2.0>) {declarations} {' '.join(f'(assert {a})' for a in asserts)}".encode()


def unit(*elements):
    return "(and " + " ".join(f"(>= {e} 0.0) (<= {e} 1.0)" for e in elements) + ")"


def check(models, prop):
    return boxrl.check(models, prop, cache=False, jobs=1, timeout=20)


def run(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


BOX = unit("fx[0,0]", "fx[0,1]")
TIED = "(and (== fx[0,0] gx[0,0]) (== gx[0,1] fx[0,1]))"
PAIR = network("f") + network("g")
PLAIN, SHIFTED = layered([(np.eye(2), [0, 0])]), layered([(np.eye(2), [0.25, 0])])


@pytest.mark.parametrize(("gap", "verdict"), [("0.2", "violated"), ("0.3", "holds")])
def test_two_models_on_tied_inputs(gap, verdict):
    result = check({"f": PLAIN, "g": SHIFTED}, query(PAIR, BOX, TIED, f"(> (- gy[0,0] fy[0,0]) {gap})"))
    assert result.verdict == verdict
    if point := result.counterexample:
        assert list(point.inputs) == ["fx", "gx"]
        assert np.array_equal(point.inputs["fx"], point.inputs["gx"])
        assert np.array_equal(point.outputs["gy"], run(SHIFTED, point.inputs["gx"]))


def test_chains_of_ties_leave_one_variable_and_every_form_agrees():
    models = {name: mlp([2, 6, 2], seed=seed) for seed, name in enumerate("fgh")}
    ties = "(and (== hx[0,1] gx[0,0]) (<= gx[0,0] fx[0,1]) (>= gx[0,0] fx[0,1]) (== hx[0,0] hx[0,1]))"
    text = query(PAIR + network("h"), BOX, ties, "(> hy[0,0] gy[0,0])")
    problem = pose(models, open_property(text), Deadline())
    assert problem.stated.picks.tolist() == [0, 1, 1, 2, 1, 1]
    points = np.random.default_rng(0).random((5, 3), np.float32)
    parts = np.split(points[:, problem.stated.picks], 3, axis=1)
    wanted = np.hstack([[run(m, x[None])[0] for x in p] for m, p in zip(models.values(), parts, strict=True)])
    graph = problem.model.graph
    assert np.array_equal([problem.model.replay(x) for x in points], wanted)
    assert np.allclose(problem.model.evaluate(points), wanted, atol=1e-6)
    assert np.allclose(graph.trace(points)[graph.outputs[0]], wanted, atol=1e-6)


def test_a_tie_inside_a_disjunction_is_not_shared():
    either = "(or (== fx[0,0] gx[0,0]) (> gx[0,0] 0.5))"
    text = query(PAIR, BOX, unit("gx[0,0]", "gx[0,1]"), either, "(> (- gy[0,0] fy[0,0]) 0.5)")
    assert check({"f": PLAIN, "g": PLAIN}, text).verdict == "violated"


def test_equal_to_needs_no_model_but_refuses_another():
    text = query(network("f") + network("g", more="(equal-to f)"), BOX, TIED, "(!= gy[0,0] fy[0,0])")
    model = mlp([2, 6, 2])
    assert check(model, text).verdict == check({"f": model, "g": model}, text).verdict == "holds"
    with pytest.raises(boxrl.BoxRLError, match="different models"):
        check({"f": model, "g": PLAIN}, text)


def test_hidden_tensors_come_before_the_outputs():
    model = layered([(np.eye(2), [-0.5, 0]), (np.eye(2), [1, 1])])
    declared = network("f").replace(" (declare-out", ' (declare-hidden h float32 [2] "h0") (declare-out')
    point = check(model, query(declared, BOX, "(> h[0] 0.4)")).counterexample
    assert list(point.outputs) == ["h", "fy"] and point.inputs["fx"][0, 0] > 0.9
    assert check(model, query(declared, BOX, "(> h[0] 0.6)")).verdict == "holds"


def test_dynamic_axes_take_the_declared_sizes():
    model = build([node("MatMul", ["x", "w"], ["y"])], {"x": ("n", "m")}, weights={"w": np.ones((2, 1), "f")})
    box = unit("fx[0,0]", "fx[0,1]", "fx[1,0]", "fx[1,1]")
    point = check(model, query(network("f", "[2,2]", "[2]"), box, "(> fy[1] 1.5)")).counterexample
    assert point.inputs["x"][1].sum() > 1.5


def test_an_input_with_an_initializer_may_be_declared():
    model = build([node("Add", ["x", "b"], ["y"])], {"x": (1, 2)}, weights={"b": np.zeros(1, "f")})
    model.graph.input.append(helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [1]))
    assert check(model, query(network("f"), BOX, "(> fy[0,0] 1.5)")).verdict == "holds"
    declared = network("f").replace(" (declare-out", " (declare-input b float32 [1]) (declare-out")
    assert check(model, query(declared, BOX, unit("b[0]"), "(> fy[0,0] 1.5)")).verdict == "violated"


@pytest.mark.parametrize(
    ("models", "declared", "message"),
    [
        (PLAIN, network("f", "[1,3]"), r"size.*fx float32 \[1, 3\].*'x' float32 \[1, 2\]"),
        (PLAIN, network("f", kind="float64"), r"type.*fx float64.*'x' float32"),
        (PLAIN, network("f", more="(declare-input z real [1])"), r"number.*z real"),
        (PLAIN, PAIR, "--network f=MODEL --network g=MODEL"),
        ({"f": PLAIN, "h": PLAIN}, PAIR, "network 'g'.*'f', 'h'"),
        ({"f": PLAIN, "h": PLAIN}, network("f"), "given for 'h'"),
    ],
)
def test_disagreements_show_both_sides(models, declared, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        check(models, query(declared, BOX))


def test_both_spellings_on_the_command_line(tmp_path):
    onnx.save(PLAIN, f := tmp_path / "f=.onnx")
    onnx.save(SHIFTED, g := tmp_path / "g.onnx")
    (prop := tmp_path / "q.vnnlib").write_bytes(query(PAIR, BOX, TIED, "(> gy[0,0] fy[0,0])"))
    words = ["check", "-N", "f", f, prop, f"--network=g={g}", "--json", "--no-cache"]
    done = subprocess.run([sys.executable, "-m", "boxrl", *words], capture_output=True, check=False)
    assert list(json.loads(done.stdout)["counterexample"]["outputs"]) == ["fy", "gy"]


def test_tied_inputs_beside_limits_on_many_outputs():
    query = b"""(vnnlib-version <2.0>)
    (declare-network f (declare-input X real [1,1]) (declare-output Y real [1,4]))
    (declare-network g (equal-to f) (declare-input U real [1,1]) (declare-output V real [1,4]))
    (assert (== X[0,0] U[0,0])) (assert (>= X[0,0] 0.0)) (assert (<= X[0,0] 1.0)) (assert (>= V[0,3] 2.0))"""
    assert check(layered([([[1, -1, 2, 3]], [0, 0, 0, 0])]), query).verdict == "violated"
