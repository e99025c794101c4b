"""Run vnnlib-satisfactory, the VNN-LIB standard's test suite, on `boxrl verify`.

Target: every case passes, with none skipped. Install the suite apart from boxrl, as in
`pipx install vnnlib-satisfactory==1.0.1`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from acasxu.data import exit_with
from boxrl.errors import BoxRLError

COMPLIANCE_CHECKS = ("opset", "vnnlib", "serialise-assignments")


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.standard_suite", description=__doc__)
    parser.add_argument("--suite", default="vnnlib-satisfactory", help="the suite's program")
    parser.add_argument("--solver", type=Path, default=Path(sys.executable).with_name("boxrl"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a folder for the cases and the report")
    arguments = parser.parse_args()
    if not (found := shutil.which(arguments.suite)):
        raise BoxRLError(f"{arguments.suite} is not installed; see --help")
    suite, solver = Path(found).absolute(), ["--solver", arguments.solver.absolute()]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([suite, "run", *solver], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        report = json.loads((folder / ".vnnlib-satisfactory" / "report.json").read_text())
        checks = [subprocess.run([suite, "compliance", c, *solver], cwd=folder) for c in COMPLIANCE_CHECKS]
    left = [case for case in report["results"] if case["outcome"] != "pass"]
    for case in left:
        print(f"{case['outcome']:<9}{case['test_id']}: expected {case['expected']}, got {case['actual']}")
        print(f"{'':<9}{(case.get('stderr') or case['error'] or '').strip()}")
    print(", ".join(f"{count} {word}" for word, count in report["summary"].items()))
    return 1 if left or any(check.returncode for check in checks) else 0


if __name__ == "__main__":
    exit_with(main)
