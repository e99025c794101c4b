"""Time `describe`, `simplify` and `convert` from a cold process, once for each model of some families.

Target: under 2 s each. A family is a folder with an expected.csv that has the columns onnx and vnnlib.
"""

import csv
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

MAX_SECONDS = 2


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.rewriting_speed", description=__doc__)
    parser.add_argument("families", nargs="+", type=Path)
    pairs: dict[Path, Path] = {}
    for family in parser.parse_args().families:
        with open(family / "expected.csv", newline="") as table:
            pairs |= {family / row["onnx"]: family / row["vnnlib"] for row in csv.DictReader(table)}
    quick: Counter[str] = Counter()
    for model, prop in pairs.items():
        with tempfile.TemporaryDirectory() as scratch:
            jobs = {
                "describe": [prop],
                "simplify": [Path(scratch, "simple.onnx")],
                "convert": [prop, "--to", "vnnlib", "--out", Path(scratch, "parts")],
            }
            for job, words in jobs.items():
                started = time.perf_counter()
                done = subprocess.run(
                    [sys.executable, "-m", "boxrl", job, model, *words], capture_output=True
                )
                seconds = time.perf_counter() - started
                if done.returncode or seconds >= MAX_SECONDS:
                    print(f"{job} {model.name}: {seconds:.1f} s {done.stderr.decode().strip()}", flush=True)
                else:
                    quick[job] += 1
    print(f"of {len(pairs)} models, done in under {MAX_SECONDS} s: {dict(quick)}")
    return 0 if quick.total() == 3 * len(pairs) else 1


if __name__ == "__main__":
    sys.exit(main())
