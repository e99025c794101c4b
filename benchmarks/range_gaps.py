"""How much wider certified ranges are than attained ones, on ACAS Xu's properties 3, 4 and 9.

Target: at most 5% for every output, within 10 s.
"""

import math
from argparse import ArgumentParser

import boxrl
from acasxu.benchmark import INSTANCES
from acasxu.data import add_data_argument, data_folder, exit_with, network_file, property_file

MAX_EXCESS = 0.05


def excess(output: boxrl.OutputRange) -> float:
    if not (output.attained and output.certified):
        return math.inf
    attained, certified = (high - low for low, high in (output.attained, output.certified))
    return certified / attained - 1 if attained else math.inf


def main() -> int:
    parser = ArgumentParser("python -m benchmarks.range_gaps", description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--timeout", type=float, default=10)
    parser.add_argument("--every", type=int, default=1, help="take every Nth instance")
    arguments = parser.parse_args()
    folder, met = data_folder(arguments.data), []
    for name, number in [pair for pair in INSTANCES if pair[1] in (3, 4, 9)][:: arguments.every]:
        files = folder / network_file(name), folder / property_file(number)
        answer = boxrl.bounds(*files, timeout=arguments.timeout, cache=False)
        worst = max(map(excess, answer.outputs))
        print(f"{name}, property {number}: {worst:.1%} wider, in {answer.seconds:.1f} s", flush=True)
        met.append(worst <= MAX_EXCESS)
    print(f"{sum(met)} of {len(met)} are within {MAX_EXCESS:.0%}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    exit_with(main)
