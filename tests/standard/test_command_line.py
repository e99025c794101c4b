import re
import subprocess
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import boxrl
from boxrl.cli.supports import CAPABILITIES
from boxrl.interop.vnncomp import result_file
from tests.front.support import BRAKE, ROOT, VIOLATED, boxrl_cli, run_model, scaled
from tests.models import build, mlp, node

EXAMPLES = ROOT / "examples" / "vnnlib2"
MODELS = {
    "equivalence": {"original": BRAKE, "copy": EXAMPLES / "brake_8bit.onnx"},
    "monotonicity": {"first": BRAKE},
}


def flags(models):
    return [word for name, path in models.items() for word in ("--network", f"{name}={path}")]


def assignment(text):
    """The headers, and each tensor's lines."""
    word, *lines = text.splitlines()
    assert word == "sat"
    tensors = {}
    for line in lines:
        if " " in line:
            tensors[line] = values = []
        else:
            values.append(line)
    return tensors


def scalar_query(element_type, *conditions):
    network = f"(declare-network N (declare-input X {element_type} []) (declare-output Y {element_type} []))"
    return f"(vnnlib-version <2.0>) {network} {''.join(f'(assert {c})' for c in conditions)}"


@pytest.fixture
def verify(tmp_path):
    def run(model, query, *more):
        onnx.save(model, tmp_path / "net.onnx")
        (tmp_path / "query").write_text(query)
        return boxrl_cli("verify", tmp_path / "query", "--network", f"N={tmp_path / 'net.onnx'}", *more)

    return run


def assert_replays(tensors, models):
    assert list(tensors) == [f"{name} float32 [1,2]" for name in "XYUV"]
    x, y, u, v = (np.array([values], float) for values in tensors.values())
    first, second = [*models.values(), BRAKE][:2]
    assert (run_model(first, {"situation": x.astype(np.float32)})[0] == y).all()
    assert (run_model(second, {"situation": u.astype(np.float32)})[0] == v).all()
    return x[0], y[0], u[0], v[0]


@pytest.mark.parametrize("kind", MODELS)
def test_the_holding_examples(kind):
    assert boxrl.check(MODELS[kind], EXAMPLES / f"{kind}_holds.vnnlib", cache=False).verdict == "holds"


def test_the_copy_differs_where_verify_says():
    models = MODELS["equivalence"]
    done = boxrl_cli("verify", EXAMPLES / "equivalence_violated.vnnlib", *flags(models), "--timeout", "30.0")
    x, y, u, v = assert_replays(assignment(done.stdout), models)
    assert (done.returncode, done.stderr) == (0, "")
    assert (x == u).all() and abs(y[1] - v[1]) > 0.25


def test_the_competition_lists_a_model_for_each_network(tmp_path):
    pairs, result = repr([("first", str(BRAKE)), ("second", str(BRAKE))]), tmp_path / "out.txt"
    words = ["v1", "any", pairs, EXAMPLES / "monotonicity_violated.vnnlib", result, "30"]
    subprocess.run([ROOT / "run_instance.sh", *words], check=True, stdout=subprocess.DEVNULL)
    x, y, u, v = assert_replays(assignment(result.read_text()), MODELS["monotonicity"])
    assert x[0] == u[0] and u[1] >= x[1] + 1 and v[1] < y[1]


def test_real_means_rationals_and_float32_the_model_as_it_runs(verify):
    conditions = "(== X 0.1)", "(> Y 0.1)"
    assert verify(scaled(1), scalar_query("float32", *conditions)).stdout == "unsat\n"
    conditions = "(== X 0.1)", "(<= Y 0.1)"
    nearest = repr(float(np.float32(0.1)))
    floats, reals = (
        verify(scaled(1), scalar_query(word, *conditions)).stdout for word in ("float32", "Real")
    )
    assert assignment(floats) == {"X float32 []": [nearest], "Y float32 []": [nearest]}
    assert assignment(reals) == {"X real []": ["0.1"], "Y real []": ["0.1"]}


def test_an_assertion_is_computed_in_its_type(verify):
    conditions = "(== X 16777216.0)", "(== (+ Y 1.0) Y)"
    assert verify(scaled(1), scalar_query("float32", *conditions)).stdout.startswith("sat\n")
    assert verify(scaled(1), scalar_query("real", *conditions)).stdout == "unsat\n"


MIXED = build(
    [node("Cast", ["n"], ["h"], to=1), node("Mul", ["h", "x"], ["y"]), node("Greater", ["y", "x"], ["b"])],
    {"x": (), "n": (2,)},
    ("y", "b"),
    dtype={"n": np.int64, "b": np.bool_},
)
MIXED_QUERY = """(vnnlib-version <2.0>)
(declare-network N (declare-input X float32 []) (declare-input K int64 [2,1])
    (declare-hidden H float32 [2] "h") (declare-output Y float32 [2]) (declare-output B bool [2]))
(assert (and (== X 0.00000095367431640625) (== K[0,0] 3) (== K[1,0] -2) (> Y[0] 0.0)))"""


def test_each_type_has_its_spelling_and_no_number_an_exponent(verify):
    tensors = assignment(verify(MIXED, MIXED_QUERY).stdout)
    assert list(tensors.items())[:3] == [
        ("X float32 []", ["0.00000095367431640625"]),
        ("K int64 [2,1]", ["3", "-2"]),
        ("H float32 [2]", ["3.0", "-2.0"]),
    ]
    assert list(map(Fraction, tensors["Y float32 [2]"])) == [Fraction(n, 2**20) for n in (3, -2)]
    assert tensors["B bool [2]"] == ["true", "false"]


def test_serialised_assignments(verify, tmp_path):
    assert verify(MIXED, MIXED_QUERY, "--serialise-assignments", tmp_path / "new").stdout == "sat\n"
    saved = {path.stem: numpy_helper.to_array(onnx.load_tensor(path)) for path in tmp_path.glob("new/*.pb")}
    assert saved.keys() == set("XKHYB")
    assert (saved["K"].tolist(), saved["K"].dtype, saved["X"].shape) == ([[3], [-2]], np.int64, ())
    assert saved["B"].tolist() == [True, False]


def test_running_out_of_time_is_an_answer(verify):
    done = verify(mlp([1, 1]), scalar_query("float32", "(> Y 0.0)"), "--timeout", "0.001")
    assert (done.returncode, done.stdout) == (0, "timed-out\n")


@pytest.mark.parametrize(
    ("query", "more", "cause"),
    [
        (scalar_query("float16", "(> Y 0.0)"), (), "differ in type"),
        (scalar_query("real", "(> Y 0.0)").replace("real", "float32", 1), (), "must use it throughout"),
        (scalar_query("real", "(> Y 0.0)"), ("--network", f"M={BRAKE}"), "a model is given for 'M'"),
        (scalar_query("real", "(> Y 0.0)"), ("--serialise-assignments", BRAKE), "cannot make the folder"),
    ],
)
def test_a_query_that_does_not_fit_is_an_error(verify, query, more, cause):
    done = verify(scaled(1), query, *more)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([VIOLATED, "-N", "N", BRAKE], "use 'boxrl check'"),
        ([VIOLATED], "give --network"),
        ([EXAMPLES / "monotonicity_holds.vnnlib", *flags({"first": BRAKE, "second": BRAKE})], "no --network"),
    ],
)
def test_usage_errors(words, cause):
    done = boxrl_cli("verify", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_check_and_estimate_write_the_declared_form_and_keep_it_out_of_json():
    query = scalar_query("real", "(>= X 0.0)", "(<= X 1.0)", "(> Y 0.5)").encode()
    for result in (boxrl.check(scaled(2), query, cache=False), boxrl.estimate(scaled(2), query, cache=False)):
        (x,), (y,) = assignment(result_file(result).decode()).values()
        assert float(y) == 2 * float(x) > 0.5
        assert "declared" not in result.to_dict()


def test_supports_names_real_operators_and_wants_one_capability():
    operators = boxrl_cli("supports", "--onnx-operators").stdout.splitlines()
    assert {"Gemm", "Relu", "Conv"} <= set(operators) <= {s.name for s in onnx.defs.get_all_schemas()}
    assert all(list(answer()) for answer in CAPABILITIES.values())
    assert boxrl_cli("supports").returncode == 2


@pytest.mark.parametrize(
    ("line", "verdict"), re.findall(r"\$ boxrl (.*)\n(\S+)", (ROOT / "docs/vnnlib2.md").read_text())
)
def test_the_manuals_commands_answer_as_shown(line, verdict):
    assert boxrl_cli(*line.split()).stdout.split()[0] == verdict
