import json
import subprocess
import sys

import pytest

import boxrl
from tests.export.support import vnnlib, weights
from tests.models import build, cnn, mlp, node


def command(*words):
    done = subprocess.run([sys.executable, "-m", "boxrl", *map(str, words)], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def files(tmp_path):
    (tmp_path / "net.onnx").write_bytes(mlp([3, 4, 2], "Identity").SerializeToString())
    (tmp_path / "p.vnnlib").write_bytes(vnnlib(3, 2, "(<= X_0 -1)", "(or (> Y_0 1) (>= Y_1 Y_0))"))
    return tmp_path / "net.onnx", tmp_path / "p.vnnlib"


def test_describe(files):
    found = json.loads(command("describe", *files, "--json")[1])
    (network,), prop = found["networks"], found["property"]
    assert (network["parameters"], network["multiplications"]) == (26, 20)
    assert [step["shape"] for step in network["operations"]] == [[1, 4], [1, 4], [1, 2]]
    assert (prop["free_inputs"], prop["boxes"], prop["cases"]) == (2, 1, 2)
    code, text = command("describe", "-N", "N", *files)
    assert code == 0
    assert "2 of 3" in text


def test_describe_names_what_stops_a_method():
    def reasons(model, prop):
        return {method["name"]: method["reason"] for method in boxrl.describe(model, prop).methods}

    found = reasons(build([node("Hardmax", ["x"], ["h"]), node("Det", ["h"], ["y"])], {"x": (2, 2)}), None)
    assert not found["search"]
    assert "not supported" in found["gradients"]
    assert "no bound" in reasons(mlp([2, 2]), vnnlib(2, 2, "(>= Y_0 1)", box=None))["bound propagation"]
    found = reasons(cnn(), vnnlib(192, 4, "(>= Y_0 1)"))
    stopped = {name for name, reason in found.items() if reason} - {"exact engine"}
    assert stopped == {"input splitting", "constraint propagation", "finite domains"}
    assert not reasons(mlp([2, 2, 2]), None)["exact engine"]
    assert "too large" in reasons(cnn(size=256), None)["exact engine"]
    lookup = [node("Cast", ["x"], ["i"], to=7), node("Gather", ["t", "i"], ["y"])]
    assert not reasons(build(lookup, {"x": (1,)}, weights=weights(t=(2,))), None)["finite domains"]


def test_describe_stops_counting(monkeypatch):
    monkeypatch.setattr("boxrl.describing.COUNTING_SECONDS", 0.05)
    choices = [f"(or (>= Y_0 {i}) (>= Y_1 {i}))" for i in range(60)]
    assert not boxrl.describe(mlp([2, 2]), vnnlib(2, 2, *choices)).property["counted_all"]


def test_simplify(files, tmp_path):
    code, text = command("simplify", files[0], tmp_path / "out.onnx")
    assert code == 0
    assert "3 operations became 1" in text
    assert boxrl.load(tmp_path / "out.onnx").inputs == boxrl.load(files[0]).inputs
    assert command("simplify", files[0], files[0])[0] == 2


def test_convert(files, tmp_path):
    code, text = command("convert", *files, "--to", "nnet", "--out", tmp_path / "a" / "b")
    assert code == 0
    assert "2 parts" in text
    assert "closed" in text
    assert (tmp_path / "a/b/instances.csv").read_text().startswith("model_1.nnet,part_1.vnnlib,")
    assert command("convert", *files, "--to", "rlv", "--out", files[0])[0] == 2
