"""Real arithmetic from end to end."""

import json
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import boxrl
from boxrl.real_answers import as_decimal, as_text
from tests.exact import plain
from tests.exact.plain import box, literal, vnnlib
from tests.models import build, cnn, layered, node

ROOT = Path(__file__).parents[2]
EXAMPLES, MANUAL = ROOT / "examples/exact", (ROOT / "docs/exact.md").read_text()
TRIPLE = layered([([[3]], [0])])
TINY = Fraction(1, 10**30)


def real(model, prop, **keywords):
    return boxrl.check(
        model, prop, **{"arithmetic": "real", "jobs": 1, "cache": False, "timeout": 30} | keywords
    )


def unary(operator, **attributes):
    return build([node(operator, ["x"], ["y"], name="only", **attributes)], {"x": (1, 1)})


def inputs_of(result):
    return result.counterexample.inputs["x"].ravel().tolist()


@pytest.mark.parametrize("search", [True, False])
def test_a_third(search, tmp_path):
    files = {"result": tmp_path / "result", "save_violation": tmp_path / "x.npy"}
    result = real(TRIPLE, vnnlib(1, 1, *box(1), "(= Y_0 1)"), search=search, **files)
    assert inputs_of(result) == [Fraction(1, 3)]
    assert result.floats_agree  # 3 * float32(1/3) rounds to 1
    printed = json.loads(json.dumps(result.to_dict()))["counterexample"]
    assert printed == {"inputs": {"x": [["1/3"]]}, "outputs": {"y": [["1"]]}}
    assert files["result"].read_text() == f"sat\n((X_0 0.{'3' * 20})\n (Y_0 1.0))\n"
    assert np.load(files["save_violation"]) == 1 / 3


@pytest.mark.parametrize(
    ("assertions", "x"),
    [
        (["(> X_0 1)", f"(< X_0 {literal(1 + TINY)})", f"(= Y_0 {literal(3 + TINY)})"], 1 + TINY / 3),
        (["(= X_0 0.1)", "(<= Y_0 0.3)"], Fraction(1, 10)),
        (["(= Y_0 1e300)"], Fraction(10**300, 3)),
        (["(= (* 1e-100 Y_0) 3e300)"], Fraction(10**400)),
        (["(= X_0 1e-400)", "(> Y_0 0)"], Fraction(1, 10**400)),
    ],
)
def test_witnesses_that_no_float_reaches(assertions, x):
    result = real(TRIPLE, vnnlib(1, 1, *assertions))
    assert inputs_of(result) == [x]
    assert not result.floats_agree
    assert "do not break" in result.reason


@pytest.mark.parametrize("shape", [(2, 6, 6, 1), (3, 15, 15, 1), (10, 7, 1)])
def test_limits_at_the_maximum(shape):
    layers = plain.random_layers(shape, np.random.default_rng(1))
    top = plain.peak(layers)

    def ask(relation, limit):
        prop = vnnlib(shape[0], 1, *box(shape[0]), f"({relation} Y_0 {literal(limit)})")
        return real(layered(layers), prop, search=False)

    assert plain.exact_outputs(layers, inputs_of(ask(">=", top))) == [top]
    assert ask(">", top).verdict == ask(">=", top + TINY).verdict == "holds"
    assert ask(">", top - TINY).verdict == "violated"


def random_question(seed):
    """Limits are values that the network attains on a lattice, so that they often just touch."""
    rng = np.random.default_rng(seed)
    inputs = int(rng.choice([1, 2, 2, 3, 9]))
    shape = inputs, *rng.integers(2, 5, rng.integers(1, 3)), 2
    layers = plain.random_layers(shape, rng, rng.choice([0.5, 0.25, 0]))
    activation = rng.choice(["Relu", "Relu", "Relu", "LeakyRelu", "Abs", "Sign"])
    points = rng.integers(-2, 3, (40, inputs)) / 2
    values = np.sort([plain.exact_outputs(layers, list(map(Fraction, x))) for x in points], axis=0)

    def atom():
        output, relation = rng.integers(2), rng.choice(["<", "<=", ">", ">=", "=", "distinct"])
        if rng.random() < 0.25:
            return f"({relation} (+ X_0 (* 3 X_{inputs - 1})) {rng.choice(['Y_0', '1', '4', 'Y_1'])})"
        return f"({relation} Y_{output} {literal(values[-1 if '>' in relation else 0, output])})"

    bounds = [b.replace("=", "") if rng.random() < 0.2 else b for b in box(inputs) if rng.random() < 0.9]
    goals = [atom() if rng.random() < 0.7 else f"(or {atom()} {atom()})" for _ in range(rng.integers(1, 4))]
    return layers, activation, vnnlib(inputs, 2, *bounds, *goals)


@pytest.mark.parametrize("seed", [*range(40), 170])
def test_agrees_with_plain_z3(seed):
    layers, activation, prop = random_question(seed)
    result = real(layered(layers, activation), prop, search=False)
    assert result.verdict == plain.verdict(layers, prop, activation), result.reason
    if result.counterexample:
        assert plain.verdict(layers, prop, activation, at=inputs_of(result)) == "violated"


def with_constants(operator, *constants):
    weights = {f"c{i}": np.float32(value) for i, value in enumerate(constants)}
    return build([node(operator, ["x", *weights], ["y"])], {"x": (1, 1)}, weights=weights)


@pytest.mark.parametrize(
    ("model", "least", "greatest"),
    [
        (with_constants("Clip", -0.5, 0.25), "-0.5", "0.25"),
        (with_constants("Max", 0.5), "0.5", "0.7"),
        (with_constants("Min", 0.5), "-0.9", "0.5"),
        (with_constants("Div", 3), "-0.3", "(/ 7 30)"),
        (with_constants("Pow", 2), "0", "0.81"),
        (unary("LeakyRelu", alpha=0.5), "-0.45", "0.7"),
        (unary("Abs"), "0", "0.9"),
        (unary("Floor"), "-1", "0"),
        (unary("Round"), "-1", "1"),
        (build([node("MaxPool", ["x"], ["y"], kernel_shape=[3])], {"x": (1, 1, 3)}), "-0.9", "0.7"),
    ],
)
def test_each_operator_has_its_exact_range(model, least, greatest):
    inputs = boxrl.load(model).inputs[0].size
    bounds = box(inputs, Fraction(-9, 10), Fraction(7, 10))
    for relation, limit in (("<", least), (">", greatest)):
        for suffix, verdict in (("", "holds"), ("=", "violated")):
            prop = vnnlib(inputs, 1, *bounds, f"({relation}{suffix} Y_0 {limit})")
            assert real(model, prop, search=False).verdict == verdict


def test_a_plateau_needs_no_enumeration():
    layers = [*plain.random_layers((20, 60, 30), np.random.default_rng(0)), (np.ones((30, 1)), [0])]
    assert real(layered(layers), vnnlib(20, 1, "(< Y_0 0)"), search=False).verdict == "holds"


def test_integer_inputs_stay_integers():
    nodes = [node("Cast", ["x"], ["f"], to=1), node("Add", ["f", "f"], ["y"])]
    model = build(nodes, {"x": (1, 1)}, dtype={"x": np.int8})
    assert inputs_of(real(model, vnnlib(1, 1, *box(1, -9, 9), "(= Y_0 4)"))) == [2]
    assert real(model, vnnlib(1, 1, *box(1, -9, 9), "(= Y_0 3)"), search=False).verdict == "holds"


def test_smooth_curves_are_refined_or_named():
    def ask(*assertions):
        return real(unary("Sigmoid"), vnnlib(1, 1, *assertions), search=False)

    # sigmoid(1) = 0.731058578630004879...
    assert ask(*box(1), "(>= Y_0 0.731058578631)").verdict == "holds"
    assert ask("(<= X_0 1)", "(>= Y_0 0.731058578631)").verdict == "holds"
    assert ask("(> Y_0 1)").verdict == "holds"
    found = ask(*box(1), "(>= Y_0 0.731058578629)")
    assert (found.verdict, found.replayer) == ("violated", "rigorous enclosures")
    undecided = ask(*box(1), "(>= Y_0 0.731058578630004879)")
    assert undecided.verdict == "unknown"
    assert "Sigmoid 'only'" in undecided.reason


def test_an_irrational_solution_is_not_a_witness():
    result = real(with_constants("Pow", 2), vnnlib(1, 1, *box(1, 0, 2), "(= Y_0 2)"), search=False)
    assert result.verdict == "unknown"


def test_a_large_network_is_judged_by_enclosure():
    result = real(cnn(size=48), vnnlib(3 * 48 * 48, 4, "(>= Y_0 Y_1)"))
    assert (result.verdict, result.replayer) == ("violated", "rigorous enclosures")


def test_several_witnesses():
    result = real(TRIPLE, vnnlib(1, 1, *box(1), "(> Y_0 1)"), count=3)
    values = {point.inputs["x"].item() for point in result.counterexamples}
    assert len(values) == 3
    assert all(Fraction(1, 3) < value <= 1 for value in values)


def test_the_cache_keeps_the_arithmetics_apart():
    files = EXAMPLES / "absorb.onnx", EXAMPLES / "absorbed.vnnlib"
    for is_cached in (False, True):
        over_reals, in_floats = real(*files, cache=True), boxrl.check(*files)
        assert (over_reals.verdict, in_floats.verdict) == ("holds", "violated")
        assert over_reals.cached == in_floats.cached == is_cached
        assert "in floats does break" in over_reals.reason


def test_an_unknown_arithmetic_is_refused():
    with pytest.raises(boxrl.BoxRLError, match="arithmetic must be one of float, real"):
        boxrl.check(TRIPLE, vnnlib(1, 1), arithmetic="exact")


@pytest.mark.parametrize(
    "number", [Fraction(-1, 8), Fraction(1, 2**200), Fraction(10**5000 + 1, 5), Fraction(0)]
)
def test_decimals_that_end_are_exact(number):
    from decimal import Decimal

    assert Fraction(Decimal(as_decimal(number))) == number
    assert Fraction(*(int(Decimal(part)) for part in as_text(number).split("/"))) == number


@pytest.mark.parametrize(
    ("command", "verdict"),
    re.findall(r"`boxrl (check .*?)` \| `(\w+)`", MANUAL),
)
def test_the_manual_s_examples(command, verdict):
    _, model, prop, *flags = command.split()
    keywords = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    assert boxrl.check(EXAMPLES / model, EXAMPLES / prop, jobs=1, **keywords).verdict == verdict


def test_the_manual_s_console_run():
    command, shown = re.search(r"\$ boxrl (.*?)\n(.*?)```", MANUAL, re.DOTALL).groups()
    arguments = [sys.executable, "-m", "boxrl", *command.split()]
    run = subprocess.run(arguments, cwd=EXAMPLES, capture_output=True, text=True, check=False)
    assert run.stdout.split()[0] == shown.split()[0]
    assert set(shown.splitlines()[1:]) <= set(run.stdout.splitlines())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [("Div", 0), ("Mul", np.inf), ("Add", np.inf)])
def test_a_network_with_no_real_value_is_undecided(step):
    nodes = [node(step[0], ["x", "c"], ["z"]), node("Min", ["z", "one"], ["y"])]
    model = build(nodes, {"x": (1, 1)}, weights={"c": np.float32(step[1]), "one": np.float32(1)})
    result = real(model, vnnlib(1, 1, *box(1, 1, 2), "(>= Y_0 1)"), timeout=0.3)
    assert result.verdict == "unknown"
    assert "Error" not in result.reason


def test_edge_cases(benchmarks):
    folder = benchmarks / "edge_cases"
    for line in (folder / "expected.csv").read_text().splitlines()[1:]:
        model, prop, expected, *_ = line.split(",")
        if expected == "unsat":
            assert real(folder / model, folder / prop).verdict == "holds", prop
            assert boxrl.check(folder / model, folder / prop, jobs=1).verdict == "holds", prop
