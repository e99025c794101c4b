"""Every interface on generated inputs far larger than usual: seconds, peak memory and the answer."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[1]
VGG_BLOCKS = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]
IMAGE = (1, 3, 224, 224)
PIXELS = 3 * 224 * 224
DISJUNCTS, DISJUNCT_INPUTS = 11_000, 308


def save_chain(path: Path, shape: tuple[int, ...], steps: list) -> None:
    """Each step is an operator, the shape of its weight or None, and its attributes."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for i, (kind, weight, attributes) in enumerate(steps):
        if weight:
            values = rng.standard_normal(weight, np.float32) * np.float32((2 / np.prod(weight[1:])) ** 0.5)
            weights.append(numpy_helper.from_array(values, f"w{i}"))
        nodes.append(
            helper.make_node(kind, [f"t{i}"] + [f"w{i}"] * bool(weight), [f"t{i + 1}"], **attributes)
        )
    ports = [("t0", shape), (f"t{len(steps)}", (1, steps[-1][1][0]))]
    first, last = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims) for name, dims in ports)
    graph = helper.make_graph(nodes, path.stem, [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def dense_steps(sizes: list[int]) -> list:
    pairs = ([("Relu", None, {}), ("Gemm", (m, n), {"transB": 1})] for n, m in pairwise(sizes))
    return [step for pair in pairs for step in pair][1:]


def vgg_steps() -> list:
    steps, channels = [], 3
    for width, count in VGG_BLOCKS:
        for _ in range(count):
            steps += [("Conv", (width, channels, 3, 3), {"pads": [1] * 4}), ("Relu", None, {})]
            channels = width
        steps.append(("MaxPool", None, {"kernel_shape": [2, 2], "strides": [2, 2]}))
    return [*steps, ("Flatten", None, {}), *dense_steps([25088, 4096, 4096, 1000])]


def declarations(inputs: int, outputs: int) -> str:
    names = [*(f"X_{i}" for i in range(inputs)), *(f"Y_{i}" for i in range(outputs))]
    return "".join(f"(declare-const {name} Real)\n" for name in names)


def save_image_property(path: Path, condition: str) -> None:
    centre = np.random.default_rng(1).random(PIXELS).tolist()
    bounds = (
        f"(assert (>= X_{i} {c - 1e-3}))\n(assert (<= X_{i} {c + 1e-3}))\n" for i, c in enumerate(centre)
    )
    path.write_text(declarations(PIXELS, 1000) + "".join(bounds) + f"(assert {condition})\n")


def save_disjuncts(path: Path) -> None:
    """Each disjunct pins all inputs but one, and only the last can be met."""
    rng = np.random.default_rng(2)
    with path.open("w") as out:
        out.write(declarations(DISJUNCT_INPUTS, 1) + "(assert (or\n")
        for number in range(DISJUNCTS):
            lows = (rng.random(DISJUNCT_INPUTS) < 0.1).astype(float).tolist()
            highs = [low + (i == number % DISJUNCT_INPUTS) for i, low in enumerate(lows)]
            atoms = (f"(>= X_{i} {low}) (<= X_{i} {highs[i]})" for i, low in enumerate(lows))
            out.write(f"(and {' '.join(atoms)} (>= Y_0 {-99 if number == DISJUNCTS - 1 else 99}))\n")
        out.write("))\n")


def measure(label: str, words: list[str], folder: str) -> None:
    started = time.perf_counter()
    environment = os.environ | {"BOXRL_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=folder, env=environment) as process:
        answer = process.stdout.read().partition("\n")[0]
        usage = os.wait4(process.pid, 0)[2]
    print(
        f"{label:42}{time.perf_counter() - started:6.1f} s{usage.ru_maxrss / 1024:7.0f} MB  {answer[:50]}",
        flush=True,
    )


def generate(folder: Path) -> None:
    save_chain(folder / "vgg.onnx", IMAGE, vgg_steps())
    save_chain(folder / "wide.onnx", (1, DISJUNCT_INPUTS), dense_steps([DISJUNCT_INPUTS, 128, 128, 1]))
    save_image_property(folder / "image_met.vnnlib", "(or (>= Y_1 Y_0) (>= Y_0 Y_1))")
    save_image_property(folder / "image_far.vnnlib", "(>= Y_0 1000)")
    save_disjuncts(folder / "disjuncts.vnnlib")


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.large_inputs", description=__doc__)
    parser.add_argument("--timeout", default="15")
    parser.add_argument("--generate", type=Path, help="only write the files, into this folder")
    arguments = parser.parse_args()
    if arguments.generate:
        return generate(arguments.generate)
    boxrl, limit = [sys.executable, "-m", "boxrl"], ["--timeout", arguments.timeout]
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, or its memory would count as each command's.
        subprocess.run([sys.executable, "-m", "benchmarks.large_inputs", "--generate", folder], check=True)
        for pair in (["vgg.onnx", "image_met.vnnlib"], ["wide.onnx", "disjuncts.vnnlib"]):
            Path(folder, "one.csv").write_text(",".join([*pair, arguments.timeout]))
            api = f"import boxrl; print(boxrl.check(*{pair}, timeout={arguments.timeout}).verdict)"
            commands = {
                "check": [*boxrl, "check", *pair, *limit],
                "run_instance.sh": [str(ROOT / "run_instance.sh"), "v1", "large", *pair, "out.txt", limit[1]],
                "API": [sys.executable, "-c", api],
                "batch": [*boxrl, "batch", "one.csv", "--out", pair[0] + ".out"],
                "describe": [*boxrl, "describe", *pair],
            }
            for name, words in commands.items():
                measure(f"{name} {pair[1]}", words, folder)
        for name in ("check", "bounds"):
            measure(
                f"{name} image_far.vnnlib", [*boxrl, name, "vgg.onnx", "image_far.vnnlib", *limit], folder
            )
    return None


if __name__ == "__main__":
    main()
