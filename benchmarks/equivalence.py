"""Prove ACAS Xu networks equivalent to their float16-rounded copies, with difference bounds and without.

Target: at least 5 times faster with them. A run that times out counts as its limit, so the ratio is a floor.
"""

import time
from argparse import ArgumentParser
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

import boxrl
from acasxu.data import add_data_argument, data_folder, exit_with, network_file, property_file
from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.prove import differences
from boxrl.sources import open_property, pose

MIN_SPEED_UP = 5
INSTANCES = [("1_1", 3), ("2_1", 4), ("3_3", 4), ("4_5", 3), ("1_9", 1), ("5_1", 3), ("1_1", 5), ("2_9", 1)]
SAMPLES = 20_000


def rounded_copy(path: Path) -> bytes:
    """The model with each weight rounded to float16, and still computed in float32."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if (values := to_array(tensor)).dtype == np.float32:
            tensor.CopyFrom(from_array(values.astype(np.float16).astype(np.float32), tensor.name))
    return bytes(model.SerializeToString())


def query(lower: Array, upper: Array, outputs: int, tolerance: float) -> bytes:
    """Some output of g is further than `tolerance` from that of f, on one input in the box."""
    tensors = f"(declare-input X{{0}} float32 [{len(lower)}]) (declare-output Y{{0}} float32 [{outputs}])"
    lines = [
        "(vnnlib-version <2.0>)",
        f"(declare-network f {tensors.format('f')})",
        f"(declare-network g (isomorphic-to f) {tensors.format('g')})",
    ]
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines.append(f"(assert (and (>= Xf[{i}] {low:.9f}) (<= Xf[{i}] {high:.9f}) (== Xg[{i}] Xf[{i}])))")
    apart = (f"(> (- Y{a}[{j}] Y{b}[{j}]) {tolerance:.9f})" for j in range(outputs) for a, b in ("fg", "gf"))
    return "\n".join([*lines, f"(assert (or {' '.join(apart)}))"]).encode()


def instance(network: Path, prop: Path, margin: float) -> tuple[dict[str, bytes], bytes, float]:
    """The two models, and a query on the property's box at `margin` times the largest sampled difference."""
    models = {"f": network.read_bytes(), "g": rounded_copy(network)}
    cases = next(pose(network, open_property(prop), Deadline()).cases())
    lower, upper = cases.inner_lower[0], cases.inner_upper[0]
    points = np.random.default_rng(0).uniform(lower, upper, (SAMPLES, len(lower)))
    first, second = (load_model(model).evaluate(points) for model in models.values())
    tolerance = margin * float(np.abs(first - second).max())
    return models, query(lower, upper, first.shape[1], tolerance), tolerance


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.equivalence", description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each run (default 60)")
    parser.add_argument(
        "--margin", type=float, default=10, help="the tolerance, in largest sampled differences"
    )
    arguments = parser.parse_args()
    folder = data_folder(arguments.data)
    totals, all_proved = np.zeros(2), True
    print(f"{'network':<9}{'box':<5}{'tolerance':<11}{'difference bounds':<21}each alone (CPU seconds)")
    for network, number in INSTANCES:
        files = folder / network_file(network), folder / property_file(number)
        models, text, tolerance = instance(*files, arguments.margin)
        cells = []
        for column, closeness in enumerate([differences.CLOSE, 0]):
            started = time.process_time()
            with patch.object(differences, "CLOSE", closeness):
                result = boxrl.check(
                    models, text, timeout=arguments.timeout, jobs=1, search=False, cache=False
                )
            totals[column] += (seconds := time.process_time() - started)
            all_proved &= column == 1 or result.verdict == "holds"
            cells.append(f"{result.verdict:<9}{seconds:7.2f}")
        print(f"{network:<9}{number:<5}{tolerance:<11.2g}{cells[0]:<21}{cells[1]}", flush=True)
    print(f"{totals[0]:.2f} s against {totals[1]:.2f} s: {totals[1] / totals[0]:.1f} times faster")
    return 0 if all_proved and totals[1] >= MIN_SPEED_UP * totals[0] else 1


if __name__ == "__main__":
    exit_with(main)
