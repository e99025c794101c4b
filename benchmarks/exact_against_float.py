"""CPU seconds of both arithmetics on a benchmark folder that has an expected.csv.

python -m benchmarks.exact_against_float FOLDER [SECONDS_EACH]
"""

import csv
import sys
import time
from collections import Counter
from pathlib import Path
from typing import get_args

import boxrl
from boxrl.options import Arithmetic

VERDICTS = {"sat": "violated", "unsat": "holds"}


def main(folder: Path, timeout: float) -> None:
    seconds = dict.fromkeys(get_args(Arithmetic), 0.0)
    agreed: Counter[str] = Counter()
    rows = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    for row in rows:
        for arithmetic in seconds:
            files, started = (folder / row["onnx"], folder / row["vnnlib"]), time.process_time()
            result = boxrl.check(*files, arithmetic=arithmetic, timeout=timeout, jobs=1, cache=False)
            seconds[arithmetic] += time.process_time() - started
            if result.verdict == VERDICTS.get(row["expected"]):
                agreed[arithmetic] += 1
            else:
                print(row["onnx"], row["vnnlib"], arithmetic, result.verdict, result.reason, flush=True)
    for arithmetic, total in seconds.items():
        print(f"{arithmetic}: {agreed[arithmetic]} of {len(rows)} as expected, {total:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 116.0)
