"""The batch targets: all of ACAS Xu, and many easy instances on one model. Exits 1 if one is missed."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

from acasxu.benchmark import INSTANCES
from acasxu.data import add_data_argument, data_folder, exit_with, network_file, property_file

ACASXU_SECONDS = 20
EASY_PER_SECOND = 100
MEMORY_GROWTH = 1.1  # of the largest process, from 1,000 instances to 10,000


def measure(rows: list[tuple[str, int]], data: Path, flags: list[str]) -> tuple[float, float]:
    """The seconds, and the megabytes of the largest process, of one batch from a cold start and cache."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "instances.csv")
        table.write_text(
            "".join(f"{data / network_file(n)},{data / property_file(p)},116\n" for n, p in rows)
        )
        words = [sys.executable, "-m", "boxrl", "batch", str(table), "--out", f"{folder}/out", "-q", *flags]
        started = time.perf_counter()
        with subprocess.Popen(words, env=os.environ | {"BOXRL_CACHE_DIR": f"{folder}/cache"}) as process:
            usage = os.wait4(process.pid, 0)[2]
        seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss / 1024
    print(
        f"  {seconds:.2f} s, {usage.ru_utime + usage.ru_stime:.2f} s of CPU, {megabytes:.0f} MB", flush=True
    )
    return seconds, megabytes


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.batch_speed", description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--only", choices=["acasxu", "easy"])
    arguments, flags = parser.parse_known_args()
    data, met = data_folder(arguments.data).resolve(), []
    if arguments.only != "easy":
        met.append(measure(INSTANCES, data, flags)[0] < ACASXU_SECONDS)
    if arguments.only != "acasxu":
        few, many = (measure([("2_1", 2)] * count, data, flags) for count in (1_000, 10_000))
        met += [1_000 / few[0] >= EASY_PER_SECOND, many[1] <= MEMORY_GROWTH * few[1]]
    return 0 if all(met) else 1


if __name__ == "__main__":
    exit_with(main)
