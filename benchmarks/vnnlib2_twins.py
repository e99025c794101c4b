"""Check the 186 ACAS Xu instances with their VNN-LIB 1.0 properties and with the 2.0 twins.

Target: the same verdicts, witnesses in the 2.0 format, and at most 1.1 times the time.
"""

import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import onnxruntime

import boxrl
from acasxu.benchmark import INSTANCES
from acasxu.data import add_data_argument, data_folder, exit_with, network_file, property_file
from boxrl.interop.vnncomp import result_file

MAX_RATIO = 1.1


def replays(network: Path, text: bytes) -> bool:
    """Whether a result file lists X and Y in the 2.0 form, with Y as onnxruntime computes it from X."""
    word, x_header, *lines = text.decode().splitlines()
    x, y_header, y = np.array(lines[:5], np.float32), lines[5], np.array(lines[6:], np.float32)
    session = onnxruntime.InferenceSession(network)
    (port,) = session.get_inputs()
    computed = session.run(None, {port.name: x.reshape(port.shape)})[0].ravel()
    names = [header.split()[0] for header in (x_header, y_header)]
    return word == "sat" and names == ["X", "Y"] and np.array_equal(computed, y)


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.vnnlib2_twins", description=__doc__)
    parser.add_argument("twins", type=Path, metavar="DIR", help="prop_1.vnnlib to prop_10.vnnlib, in 2.0")
    add_data_argument(parser)
    parser.add_argument("--timeout", type=float, default=116, help="seconds for each instance (default 116)")
    arguments = parser.parse_args()
    folder = data_folder(arguments.data)
    seconds, agreed = np.zeros((len(INSTANCES), 2)), 0
    for row, (name, number) in enumerate(INSTANCES):
        network, original = folder / network_file(name), folder / property_file(number)
        results = {}
        for version in (row % 2, 1 - row % 2):  # whichever runs second finds warmer caches
            prop, started = (original, arguments.twins / original.name)[version], time.process_time()
            results[version] = boxrl.check(network, prop, timeout=arguments.timeout, jobs=1, cache=False)
            seconds[row, version] = time.process_time() - started
        verdicts = results[0].verdict, results[1].verdict
        is_sound = verdicts[1] != "violated" or replays(network, result_file(results[1]))
        if is_sound and verdicts[0] == verdicts[1] != "unknown":
            agreed += 1
        else:
            print(f"{name}, property {number}: {' and '.join(verdicts)}" + ", bad witness" * (not is_sound))
    (first, second), median = seconds.sum(axis=0), np.median(seconds[:, 1] / seconds[:, 0])
    print(f"{agreed} of {len(INSTANCES)} are decided alike")
    print(f"CPU time: 1.0 {first:.2f} s, 2.0 {second:.2f} s; {second / first:.2f}x, median {median:.2f}x")
    return 0 if agreed == len(INSTANCES) and max(second / first, median) <= MAX_RATIO else 1


if __name__ == "__main__":
    exit_with(main)
