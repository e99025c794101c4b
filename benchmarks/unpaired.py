"""ACAS Xu's properties 5 to 10 on the networks that the benchmark does not pair them with.

Target: 90% decided within 10 s.
"""

import statistics
from argparse import ArgumentParser

import boxrl
from acasxu.benchmark import INSTANCES, NETWORKS
from acasxu.data import add_data_argument, data_folder, exit_with, network_file, property_file

LEAST_SHARE = 0.9


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.unpaired", description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--timeout", type=float, default=10)
    arguments = parser.parse_args()
    folder, decided = data_folder(arguments.data), []
    for number in range(5, 11):
        prop = folder / property_file(number)
        results = [
            boxrl.check(folder / network_file(name), prop, timeout=arguments.timeout, cache=False)
            for name in NETWORKS
            if (name, number) not in INSTANCES
        ]
        verdicts = [result.verdict for result in results]
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
        print(f"property {number}: {counts}; median {statistics.median(r.seconds for r in results):.2f} s")
        decided += [verdict != "unknown" for verdict in verdicts]
    print(f"{sum(decided)} of {len(decided)} are decided")
    return 0 if statistics.mean(decided) >= LEAST_SHARE else 1


if __name__ == "__main__":
    exit_with(main)
