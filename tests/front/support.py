"""Small models and properties, and ways to run the command."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BRAKE = ROOT / "examples" / "brake.onnx"
HOLDING = ROOT / "examples" / "town.vnnlib"
VIOLATED = ROOT / "examples" / "motorway.vnnlib"


def model(nodes, inputs, outputs, constants=None, dtype=np.float32):
    """Nodes are (operator, inputs, output); inputs and outputs map names to shapes."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node(op, sources, [target]) for op, sources, target in nodes],
        "test",
        [helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, element, shape) for name, shape in outputs.items()],
        [
            numpy_helper.from_array(np.asarray(value, dtype), name)
            for name, value in (constants or {}).items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def scaled(factor, dtype=np.float32):
    """y = factor * x."""
    return model([("Mul", ["x", "k"], "y")], {"x": [1, 1]}, {"y": [1, 1]}, {"k": [[factor]]}, dtype)


def vnnlib(*conditions, box=((0, 1),), outputs=1):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, ends in enumerate(box):
        lines += [f"(assert ({op} X_{i} {end}))" for op, end in zip((">=", "<="), ends, strict=False)]
    return "\n".join(lines + [f"(assert {condition})" for condition in conditions]).encode()


def run_model(source, inputs):
    source = source.SerializeToString() if hasattr(source, "SerializeToString") else str(source)
    return onnxruntime.InferenceSession(source).run(None, inputs)


def command(*words, before=""):
    """The words that start boxrl, after running some code in its process."""
    start = ["-c", f"{before}\nfrom boxrl.cli.main import run\nrun()"] if before else ["-m", "boxrl"]
    return [sys.executable, *start, *map(str, words)]


def boxrl_cli(*words, before="", **keywords):
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords
    return subprocess.run(command(*words, before=before), cwd=ROOT, text=True, timeout=60, **keywords)


def instead_of_checking(statement):
    """Code for `before`, which makes the main job run one statement."""
    return (
        "import ctypes, os, sys, types\n"
        f"def check(*_, **__): {statement}\n"
        "sys.modules['boxrl.checking'] = types.SimpleNamespace(check=check)"
    )


# Native code that keeps the interpreter's lock, and that no signal ends.
STUCK = instead_of_checking("print(os.getpid(), file=sys.stderr, flush=True); sum(range(10**15))")


def assert_breaks_motorway(distance, speed):
    ((coast, brake),) = run_model(BRAKE, {"situation": np.array([[distance, speed]], np.float32)})[0]
    assert 90 <= distance <= 150
    assert 20 <= speed <= 30
    assert brake >= coast
    return [coast, brake]


def assert_motorway_result_file(path):
    word, witness = path.read_text().split("\n", 1)
    assert word == "sat"
    assert re.fullmatch(r"\((\([XY]_\d \S+\)\s*)+\)\n", witness)
    names, values = zip(*re.findall(r"\((\w+) ([^)]+)\)", witness), strict=True)
    assert names == ("X_0", "X_1", "Y_0", "Y_1")
    assert assert_breaks_motorway(*map(float, values[:2])) == list(map(float, values[2:]))
