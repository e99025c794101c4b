"""Slices, compositions, concrete inference and several inputs."""

import numpy as np
import pytest

import boxrl
from tests.dnnp.support import check, problem_of
from tests.front.support import ROOT
from tests.models import build, layered, mlp, node

X = np.array([[0.5, -0.25]], np.float32)
CHAIN = build(
    [
        node("Constant", [], ["two"], value_float=2.0),
        node("Mul", ["x", "two"], ["a"]),
        node("Add", ["a", "one"], ["b"]),
        node("Neg", ["b"], ["c"]),
        node("Mul", ["c", "c"], ["y"]),
    ],
    {"x": ("batch", 2)},
    weights={"one": np.ones(2, np.float32)},
)
HEADS = [
    node("Neg", ["x"], ["t"]),
    node("Add", ["t", "x"], ["zero"]),
    node("Sub", ["zero", "t"], ["trunk"]),
    node("Abs", ["trunk"], ["left"]),
    node("Add", ["trunk", "trunk"], ["logit"]),
    node("Sigmoid", ["logit"], ["right"]),
]
JOINED_HEADS = build([*HEADS, node("Concat", ["left", "right"], ["y"], axis=1)], {"x": (1, 2)})
TWO_HEADS = build(HEADS, {"x": (1, 2)}, ("left", "right"))


@pytest.mark.parametrize(
    ("model", "network", "wanted"),
    [
        (CHAIN, "N[:-1]", -(2 * X + 1)),
        (CHAIN, "N[:3]", 2 * X + 1),
        (CHAIN, "N[:1]", X),
        (CHAIN, "N[1:99]", (2 * X + 1) ** 2),
        (CHAIN, "N[2:]", (X + 1) ** 2),
        (CHAIN, "N[2:-2]", X + 1),
        (CHAIN, "N[-2:]", X**2),
        (CHAIN, "N[3:].compose(N[:3])", (2 * X + 1) ** 2),
        (CHAIN, "N[:2].compose(N[:3]).compose(N[3:4])", 2 * (1 - 2 * X)),
        (JOINED_HEADS, "N[:-1, 0]", abs(X)),
        (JOINED_HEADS, "N[4:-2, 1]", 2 * X),
        (TWO_HEADS, "N[0]", abs(X)),
        (TWO_HEADS, "N[:-1, 1]", 2 * X),
    ],
)
def test_slices_and_compositions(model, network, wanted):
    problem = problem_of(f"y = {network}({X.tolist()})\nForall(x, {network}(x) != y)", model)
    graph = problem.model.graph
    assert np.array_equal(problem.model.replay(X[0]), wanted[0])
    assert np.array_equal(graph.trace(X)[graph.outputs[0]], wanted)
    assert boxrl.witness.judge(problem, X[0])


def test_several_outputs_are_a_tuple():
    result = check(TWO_HEADS, "Forall(x, Implies(0 <= x <= 1, N(x)[0] < N(x)[1]))")
    left, right = result.counterexample.outputs.values()
    assert (left >= right).any()


def test_two_networks_on_one_input():
    models = {"N": layered([(np.eye(2), [0, 0])]), "M": layered([(np.eye(2), [0.25, 0])])}
    text = 'M = Network("M")\nForall(x, Implies(0 <= x <= 1, abs(N(x) - M(x)) <= {}))'
    assert check(models, text.format(0.3)).verdict == "holds"
    point = check(models, text.format(0.2)).counterexample
    assert (list(point.inputs), list(point.outputs)) == (["x"], ["N(x)", "M(x)"])
    with pytest.raises(boxrl.BoxRLError, match="line 3: it has the networks 'N', 'M'"):
        check(models["N"], text.format(0.2))
    with pytest.raises(boxrl.BoxRLError, match="is float64, but is given float32"):
        check(models | {"M": mlp([2, 2], dtype=np.float64)}, text.format(0.2))


@pytest.mark.parametrize(("weight", "verdict"), [(1, "holds"), (-1, "violated")])
def test_monotonicity_over_two_inputs(weight, verdict):
    model = layered([([[weight], [3]], [0])])
    premise = "And(0 <= a <= 1, 0 <= b <= 1, a[0, 1] == b[0, 1], b[0, 0] >= a[0, 0] + 0.25)"
    result = check(model, f"Forall(a, Forall(b, Implies({premise}, N(b) >= N(a))))")
    assert result.verdict == verdict
    if point := result.counterexample:
        assert point.inputs["a"][0, 1] == point.inputs["b"][0, 1]


def test_a_concrete_argument_beside_a_quantified_one():
    model = build([node("Sub", ["a", "b"], ["y"])], {"a": (2,), "b": (2,)})
    text = "Forall(x, Implies(0 <= x <= 1, N([0.1, 2], x) <= {}))"
    assert check(model, text.format("[0.2, 2.1]")).verdict == "holds"
    assert check(model, text.format("[0.2, 1.9]")).counterexample.inputs["x"][1] < 0.1


def test_a_model_with_no_graph_is_still_searched():
    model = build([node("Det", ["x"], ["y"])], {"x": (1, 2, 2)})
    result = check(model, "Forall([a, b], Implies(And(0 <= a <= 1, 0 <= b <= 1), N(a) - N(b) < 1))")
    assert np.subtract(*map(np.linalg.det, result.counterexample.inputs.values())) > 0.99


def test_either_of_two_classes_is_proved_across_their_border():
    model = layered([([[1, -1, 0]], [0, 0, -1])])
    text = "Forall(x, Implies(abs(x) <= 1, Or(argmax(N(x)) == 0, argmax(N(x)) == 1)))"
    assert check(model, text).verdict == "holds"


@pytest.mark.parametrize(
    ("number", "network"),
    [(1, "1_1"), (2, "2_1"), (3, "1_7"), (4, "3_4"), (5, "1_1"), (8, "2_9"), (9, "3_3"), (10, "4_5")],
)
def test_acas_xu_gets_the_verdicts_of_its_vnnlib_twins(number, network, benchmarks):
    model = benchmarks / f"acasxu/onnx/ACASXU_run2a_{network}_batch_2000.onnx"
    ours = check(model, ROOT / "examples/dnnp/acasxu.py", parameters={"number": number})
    assert (
        ours.verdict == check(model, benchmarks / f"acasxu/vnnlib/prop_{number}.vnnlib").verdict != "unknown"
    )


def test_a_symbol_sizes_dynamic_axes():
    result = check(CHAIN, "x = Symbol('x', (3, 2))\nForall(x, Implies(0 <= x <= 1, N(x)[2, 1] < 8))")
    assert result.counterexample.inputs["x"][2, 1] > 0.9
