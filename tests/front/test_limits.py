"""Each row of docs/limits.md, tried at its real size under a cap on memory."""

import gzip
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import boxrl
from tests.front.support import BRAKE, HOLDING, ROOT, model, scaled, vnnlib

resource = pytest.importorskip("resource")
SPARE_BYTES = 2**30
TABLE = re.findall(
    r"^\| (.+) \| (.+) \| (.+) \|$", (ROOT / "docs/limits.md").read_text().split("\n## ")[0], re.M
)[1:]


@pytest.fixture
def capped(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("needs Linux's cap on address space")
    monkeypatch.chdir(tmp_path)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def file(content=b"", size=None):
    with open("file", "wb") as written:
        written.write(content)
        written.truncate(size)
    return "file"


def identity(size):
    return model([("Relu", ["x"], "y")], {"x": [size]}, {"y": [size]})


def computing(count):
    made = model([("Expand", ["x", "n"], "wide"), ("ReduceSum", ["wide"], "y")], {"x": [1]}, {"y": [1]})
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.array([count]), "n"))
    return made


def rectifying(count):
    made = computing(count)
    made.graph.node[1].input[0] = "rectified"
    made.graph.node.insert(1, onnx.helper.make_node("Relu", ["wide"], ["rectified"]))
    return made


def with_weights_outside():
    onnx.save(scaled(2), "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    made = onnx.load("m.onnx", load_external_data=False)
    made.graph.initializer[0].external_data[0].value = "../w"
    Path("inner").mkdir()
    Path("inner/m.onnx").write_bytes(made.SerializeToString())
    return "inner/m.onnx"


def ask(*conditions, inputs=1, before=""):
    return boxrl.check(
        identity(inputs), before.encode() + vnnlib(*conditions, box=[(0, 1)] * inputs, outputs=inputs)
    )


def dnnp(text, inputs=1):
    start = "from dnnv.properties import *\nimport numpy as np\nN = Network('N')\n"
    end = "" if "Forall" in text else "\nForall(x, N(x) < 1)"
    return boxrl.check(identity(inputs), (start + text + end).encode())


def spread(form, count):
    return " ".join(form.format(n=n, m=n + 1) for n in range(count))


def batch(table):
    return boxrl.batch(table, "out").rows[0]


DOUBLING = "(define-fun f0 ((a Real)) Real (+ a a))" + spread(
    "(define-fun f{m} ((a Real)) Real (f{n} (f{n} a)))", 40
)
HUGE_TENSOR = (
    b"(vnnlib-version <2.0>) "
    + b"(declare-network f (declare-input X real [9999,9999]) (declare-output Y real [1]))"
)
TRIALS = {
    "Size, unpacked; for a model, with its external weights": lambda: boxrl.load(file(size=2**31 + 1)),
    "Gzip expansion": lambda: boxrl.load(file(gzip.compress(bytes(2**20)) * 100)),
    "External weights": lambda: boxrl.load(with_weights_outside()),
    "Inputs, or outputs": lambda: boxrl.load(identity(2**24 + 1)),
    "A tensor that it computes": lambda: boxrl.load(computing(2**27 + 1)),
    "Neurons, for a proof": lambda: boxrl.check(
        rectifying(8_000_001), vnnlib("(>= Y_0 0)", box=[(0, 1)], outputs=1), search=False
    ),
    "Nesting": lambda: ask("(not " * 10_001 + "(>= Y_0 0)" + ")" * 10_001),
    "A number's length": lambda: ask(f"(>= Y_0 0.{'1' * 1201})"),
    "A number's exponent": lambda: ask("(>= Y_0 1e-999999999)"),
    "A product's degree": lambda: ask(f"(>= (* {'Y_0 ' * 33}) 2)"),
    "A product's terms": lambda: ask(
        f"(>= (* (+ {spread('X_{n}', 501)}) (+ {spread('Y_{n}', 501)})) 2)", inputs=501
    ),
    "A product of numbers": lambda: ask(f"(>= Y_0 (* {'1e-300 ' * 20}))"),
    "`ite` and `abs` in one term": lambda: ask(f"(>= (+ {spread('(abs Y_{n})', 13)}) 99)", inputs=13),
    "Calls of `define-fun`": lambda: ask("(>= (f40 Y_0) 2)", before=DOUBLING),
    "Declared tensors, in 2.0": lambda: boxrl.check(BRAKE, HUGE_TENSOR),
    "One conjunction": lambda: ask(f"(and {spread('(>= Y_{n} 2)', 11_600)})", inputs=11_600),
    "File size": lambda: dnnp("#" * 2**24),
    "Calls and turns of comprehensions": lambda: dnnp(
        "a = [0 for i in range(2000) for j in range(2000) if 0]"
    ),
    "A list, range or string": lambda: dnnp("a = [0] * 10**12"),
    "One array": lambda: dnnp("a = np.zeros((10**6, 10**6))"),
    "All arrays": lambda: dnnp("a = [np.zeros(2**25).size for i in range(9)]"),
    "Parts of a sum or product of arrays": lambda: dnnp(
        "Forall(x, sum(x[i] for i in range(150)) * sum(N(x)[i] for i in range(150)) < 1)", 150
    ),
    "Terms in all comparisons": lambda: dnnp("Forall(x, np.sum(N(x)) < np.arange(2100))", 2100),
    "Piecewise terms in one comparison": lambda: dnnp(
        "Forall(x, sum(abs(N(x)[i]) for i in range(13)) > 1)", 13
    ),
    "Table size": lambda: batch(file(size=2**28 + 1)),
    "Lines in the table": lambda: batch(file(b"a,b\n" * 1_000_001)),
    "A list of models": lambda: batch(file(b'"[' + b"(" * 100_000 + b']",p.vnnlib')),
    "Twice the outputs times the inputs": lambda: boxrl.bounds(identity(11_600), lower=0, upper=1),
    "`--jobs`": lambda: boxrl.check(BRAKE, HOLDING, jobs=1025),
    "`--count`": lambda: boxrl.check(BRAKE, HOLDING, count=100_001),
    "`--samples`": lambda: boxrl.estimate(BRAKE, HOLDING, samples=10**9 + 1),
}


@pytest.mark.parametrize(("what", "limit"), [row[1:] for row in TABLE], ids=[row[1] for row in TABLE])
def test_past_a_limit_the_message_names_it(capped, what, limit):
    try:
        message = TRIALS[what]().reason
    except boxrl.BoxRLError as error:
        message = str(error)
    figures = re.findall(r"(?<!\w)\d[\d,]*\d", limit) or ["outside the model's folder"]
    assert any(re.search(rf"(limit of|than|to|lies) {figure}(?![\d,]\d)", message) for figure in figures), (
        message
    )


def test_each_trial_is_in_the_manual():
    assert sorted(TRIALS) == sorted(row[1] for row in TABLE)
