"""Property files: what they load, their parameters, and what they are refused."""

import json
import pickle
import runpy

import numpy as np
import PIL.Image
import pytest

import boxrl
from boxrl.properties import Forall, Image, Implies, Network, Parameter, Symbol, argmax, local_robustness
from tests.dnnp.support import HEAD, LINEAR, breaks, check, problem_of
from tests.front.support import ROOT, boxrl_cli
from tests.models import cnn, layered

END = "\nForall(x, N(x) > 0)"


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "from os import system",
        "from . import x",
        "import numpy.ctypeslib",
        "from numpy import save",
        "f = open('f', 'w')",
        "f = lambda: eval('1')",
        "f = __import__",
        "c = ().__class__",
        "c = N.model",
        "c = N(x).function",
        "c = np.save",
        "c = np.lib",
        "c = np.zeros(1).tofile",
        "c = __path__.write_text",
        "c = '{0.real}'.format",
        "c = np.array([None])",
        "c = np.zeros(1, 'U999999999')",
        "c = np.ones(1, (float, 10**9))",
        "c = '%999999999d' % 1",
        "c = f'{1:a>999999999}'",
        "c = 1 << 10**10",
        "def f(): pass",
        "for i in (1,): pass",
        "N.label = 1",
    ],
)
def test_what_is_not_listed_is_refused_with_its_line(line):
    with pytest.raises(boxrl.BoxRLError, match=r"line 3: .* is not allowed .* --allow-python"):
        problem_of(line + END)


@pytest.mark.parametrize(
    "value",
    [
        "9 ** 9 ** 9",
        "round(1, -10**9)",
        "'a' * 10**10",
        "[0] * 10**10",
        "[[0] * 10**4] * 10**4",
        "list(range(10**10))",
        "np.ones((10**5, 10**5))",
        "np.ones_like(np.zeros(1)).repeat(10**10)",
        "np.arange(1e10)",
        "max([10**10], key=np.ones)",
        "np.linspace(0, 1, 10**10)",
        "np.eye(10**5)",
        "np.tile([1], (10**5, 10**5))",
        "np.zeros((10**5, 1)) + np.zeros(10**5)",
        "np.zeros((10**5, 1)) @ np.zeros((1, 10**5))",
        "np.zeros((1, 10**5))[np.zeros(10**5, int)]",
        "np.concatenate([np.zeros(10**6)] * 10**4)",
        "[np.zeros(2**25, bool).size for i in range(9)]",
        "np.zeros((x.size * 10**5, 10**5)) + x",
        "x[0, 0] * np.zeros((10**5, 1)) * np.zeros(10**5)",
        "np.sum(abs(x.T - np.arange(5)))",
    ],
)
def test_huge_values_meet_a_limit(value):
    with pytest.raises(boxrl.BoxRLError, match=r"line \d: .*limit of"):
        problem_of(f"v = {value}\nForall(x, N(x)[0, 0] > v)")


def test_endless_work_meets_a_limit(monkeypatch):
    monkeypatch.setattr("boxrl.spec.dnnp.interpreter.MAX_STEPS", 1000)
    with pytest.raises(boxrl.BoxRLError, match="1,000 steps"):
        problem_of("v = [0 for i in range(99) for j in range(99)]" + END)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Exists(x, N(x) > 0)", r"line 3: .*Forall\(x, Not\(p\)\)"),
        ("Forall(x,\n N(x) > epsilom)", "line 4: the name 'epsilom' has no value"),
        ("Forall(x,\n\n N(x)[0, 3] > 0)", "line 5: IndexError: index 3 is out of bounds"),
        ("Forall(x, N(x) > [1, 2])", r"\[1, 3\] and \[2\] do not broadcast"),
        ("Forall(x, np.exp(N(x)) > 0)", "exp cannot be applied"),
        ("Forall(x, N(2 * x) > 0)", "quantify another input"),
        ("Forall(x, N(x) > np.nan_to_num(1))", "numpy.nan_to_num is not allowed"),
        ("Forall(x, N(x) > np.log(-1))", "NaN"),
        ("Forall(x, N(x) / x > 0)", "division by a variable"),
        ("Forall(x, N(x))", "expected a condition"),
        ("Forall(x, argmax(N(x)) != 3)", "gives 0 to 2"),
        ("Forall(x, Not(Forall(y, N(x) > N(y))))", "no Forall quantifies|outermost"),
        ("Forall([x, d], N(x) > d)", "shape is unknown"),
        ("Forall(x, x > 0)", "applies no network"),
        ("Forall(x, Nett(x) > 0)", "'Nett' is not defined"),
        ("N(x) > 0", "must be Forall"),
        ("x = np.zeros(3)" + END, "line 4: Forall takes a Symbol"),
        ("Forall(x, N(x) < 0)" + END, "line 3: only the last expression"),
        ("p = Forall(x, N(x) > 0)", "line 3: a DNNP file must end"),
        ("Forall(x, N(x) > 0", "line 3: this is not DNNP"),
        ("f = lambda v: f(v)\nv = f(1)" + END, "nested too deeply"),
        ("v = " + "-" * 10**4 + "1" + END, "nested too deeply"),
        ("v = N(np.zeros((3, 3)))" + END, r"has shape \[1, 3\], not \[3, 3\]"),
        ("v = N[:0]" + END, "slice is empty"),
        ("v = np.add(1, 1, np.zeros(1))" + END, "read-only"),
        ("v = np.loadtxt('ftp:table')" + END, "cannot read the file"),
        ("v = Parameter('p', int)" + END, "give --prop.p VALUE"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        problem_of(text)


def test_a_refused_file_has_done_nothing_and_allow_python_runs_it(tmp_path):
    mark, prop = tmp_path / "mark", tmp_path / "prop.txt"
    prop.write_text(
        f"{HEAD}with open({str(mark)!r}, 'w'): pass\nimport os.path\n"
        "def near(v):\n    return abs(v) <= len(os.sep)\nForall(x, Implies(near(x), N(x) < -99))"
    )
    done = boxrl_cli("check", ROOT / "examples/brake.onnx", prop)
    assert (done.returncode, mark.exists()) == (2, False)
    done = boxrl_cli("check", ROOT / "examples/brake.onnx", prop, "--allow-python")
    assert (done.returncode, mark.exists()) == (1, True)


@pytest.mark.parametrize("kind", ["npy", "npz", "png", "csv"])
def test_arrays_and_images_are_loaded_as_stored(kind, tmp_path):
    values, path = np.array([[1, 200, 3]], np.uint8), tmp_path / f"v.{kind}"
    loads = {"npz": "np.load(p)['arr_0']", "csv": "np.loadtxt(p, delimiter=',')"}
    {
        "npy": np.save,
        "npz": np.savez,
        "png": lambda path, values: PIL.Image.fromarray(values).save(path),
        "csv": lambda path, values: np.savetxt(path, values, delimiter=","),
    }[kind](path, values)
    text = f"p = Parameter('p', str)\nForall(x, Implies(x == {loads.get(kind, 'Image(p)')}, N(x) > 999))"
    problem = problem_of(text, parameters={"p": str(path)})
    assert breaks(problem, values) and not breaks(problem, values + 1)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "plain.npy").write_bytes(pickle.dumps([1]))
    for name, message in (("objects", "pickles are never"), ("plain", "not a NumPy array file")):
        with pytest.raises(boxrl.BoxRLError, match=message):
            problem_of(f"v = np.load('{tmp_path}/{name}.npy', allow_pickle=True)" + END)


@pytest.mark.parametrize("spell", [str.encode, lambda t: t.replace("\n", "\r").encode("utf-8-sig")])
def test_a_file_as_dnnv_users_write_it(spell, tmp_path, recwarn):
    np.save(tmp_path / "image0.npy", np.random.default_rng(0).random((3, 8, 8), np.float32))
    text = '''"""With $\\phi \\le 1$."""
from dnnv.properties import *
from pathlib import Path
import numpy as np
net = Network("net")
index = Parameter("index", type=int, default=0)
image = np.load(Parameter("path", Path, default=__path__.parent / f"image{index}.npy"))[None]
step = Parameter("step", float) / 255
floor = np.full(net.input_shape[0], 0, dtype=net.input_details[0].dtype)
scaled = lambda v, by=0.5: v * by + 0.25
edge = np.tan(max(-np.pi / 2, net[0:](image)[:, :1] / 99))
rows = lambda v: v[:, :, 1:] - v[:, :, :-1]
Forall(z, Implies(
    (scaled(image) - step < scaled(z) < scaled(image) + step) & (floor <= z <= 1)
    & (rows(image) - step <= rows(z) <= rows(image) + step),
    And(np.argmax(net(z)) == np.argmax(net(image)), (net[:-1](z) > edge - 9) if index == 0 else False)))
'''
    (prop := tmp_path / "prop.py").write_bytes(spell(text))
    assert check(cnn(), prop, parameters={"step": "0.01"}).verdict == "holds"
    assert not recwarn


def test_the_cache_follows_parameters_and_loaded_files(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXRL_CACHE_DIR", str(tmp_path / "cache"))
    path, model = tmp_path / "top.npy", layered([([[1]], [0])])
    text = f"Forall(x, Implies(0 <= 3 * x <= np.load('{path}'), N(x) < Parameter('limit', np.float32)))"
    answers = []
    for top, limit in ((1, 1), (1, 1), (9, 1), (1, 0.25)):
        np.save(path, top)
        result = check(model, text, cache=True, parameters={"limit": str(limit)})
        answers.append((result.verdict, result.cached))
    assert answers == [("holds", False), ("holds", True), ("violated", False), ("violated", False)]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 0, "holds"),
        (["--prop.distance", "30"], 1, "violated"),
        (["--prop.distance=30"], 1, "violated"),
        (["--prop.distance", "-1e-3"], 0, "holds"),
        (["--prop.distance", "far"], 2, "'far', which is no float"),
        (["--prop.distanse", "30"], 2, "no parameter 'distanse'; it has 'distance'"),
        (["--prop.distance"], 2, "needs a value"),
    ],
)
def test_parameters_on_the_command_line(words, code, message):
    done = boxrl_cli(
        "check", ROOT / "examples/dnnp/stopping.py", "-N", "N", ROOT / "examples/brake.onnx", *words
    )
    assert done.returncode == code and message in done.stdout + done.stderr


def test_the_other_examples(capsys):
    done = boxrl_cli("check", ROOT / "examples/brake.onnx", ROOT / "examples/dnnp/monotonic.py", "--json")
    assert json.loads(done.stdout)["verdict"] == "holds"
    runpy.run_path(str(ROOT / "examples/dnnp/in_code.py"))
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == [
        "holds",
        "violated",
        "holds",
    ]


def test_a_property_built_in_code(tmp_path):
    np.save(tmp_path / "centre.npy", np.array([[1.0, 0, 1]]))
    x, net, radius = Symbol("x"), Network(), Parameter("radius", float, default=0.1)
    centre, low = Image(Parameter("centre", str)), np.zeros(3)
    prop = Forall(x, Implies((low <= x) & (abs(x - centre) <= radius), argmax(net(x)) == argmax(net(centre))))
    low += 5  # after the property was built
    given = {"centre": str(tmp_path / "centre.npy")}
    assert check(LINEAR, prop, parameters=given).verdict == "holds"
    assert check(LINEAR, prop, parameters=given | {"radius": 1}).verdict == "violated"
    with pytest.raises(boxrl.BoxRLError, match=r"\(a <= x\) & \(x <= b\)"):
        Forall(x, 0 <= x <= 1)


def test_local_robustness():
    centre = np.array([1, 0, 1], np.uint8)
    assert check(LINEAR, local_robustness(centre, 0.1)).verdict == "holds"
    assert check(LINEAR, local_robustness(centre, 0.1, label=1)).verdict == "violated"
    x = check(LINEAR, local_robustness(centre, 1, lower=0, upper=1)).counterexample.inputs["x"]
    assert ((x >= 0) & (x <= 1)).all() and LINEAR.replay(x[0]).argmax() != 0
    with pytest.raises(boxrl.BoxRLError, match="no input is both"):
        check(LINEAR, local_robustness(centre * 255, 1, lower=0, upper=1))
