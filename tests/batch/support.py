"""A small benchmark folder, and workers that misbehave on request."""

import csv
import re
import shutil
import time

import pytest

from boxrl.batching import solver
from tests.front.support import BRAKE, HOLDING, VIOLATED, assert_breaks_motorway

# A property's name says how its worker fails. "stuck" keeps the interpreter's lock until it is killed.
FAULTY = """
import os, signal, boxrl.checking as checking
real = checking.check
def check(models, prop, *more, **keywords):
    name = os.path.basename(prop.source)
    if "crash" in name: os.abort()
    if "killed" in name: os.kill(os.getpid(), signal.SIGKILL)
    if "bug" in name: print("noise"); 1 / 0
    if "stuck" in name and not os.path.exists(prop.source + ".pid"):
        with open(prop.source + ".new", "w") as file: file.write(str(os.getpid()))
        os.rename(prop.source + ".new", prop.source + ".pid")
        sum(range(10**15))
    return real(models, prop, *more, **keywords)
checking.check = check
import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""
WITH_FAULTS = f"from boxrl.batching import solver\nsolver.PROGRAM = {FAULTY!r} + solver.PROGRAM"


def benchmark(folder, *properties, timeout=60):
    """A table with a row for each property on the example model. Those with "safe" in their name hold."""
    folder.mkdir(exist_ok=True)
    shutil.copy(BRAKE, folder / "brake.onnx")
    for name in properties:
        shutil.copy(HOLDING if "safe" in name else VIOLATED, folder / f"{name}.vnnlib")
    with (folder / "instances.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(("brake.onnx", f"{name}.vnnlib", timeout) for name in properties)
    return folder / "instances.csv"


def results(out):
    return list(csv.reader((out / "results.csv").read_text("utf-8").splitlines()))


def words(out):
    return [row[4] for row in results(out)]


def assert_witness(path):
    values = [float(value) for value in re.findall(r"\([XY]_\d ([^)]+)\)", path.read_text())]
    assert assert_breaks_motorway(*values[:2]) == values[2:]


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] == "Z"
    except FileNotFoundError, ProcessLookupError:
        return True


def make_faulty(monkeypatch):
    monkeypatch.setattr(solver, "PROGRAM", FAULTY + solver.PROGRAM)


def acasxu(benchmarks, folder):
    """A table for the whole family, and the known result of each row."""
    rows = list(csv.DictReader((benchmarks / "acasxu/expected.csv").read_text().splitlines()))
    lines = [
        f"{benchmarks / 'acasxu' / row['onnx']},{benchmarks / 'acasxu' / row['vnnlib']},600" for row in rows
    ]
    (folder / "instances.csv").write_text("\n".join(lines))
    return folder / "instances.csv", [row["expected"] for row in rows]
