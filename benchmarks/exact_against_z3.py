"""Real arithmetic against a plain z3 encoding, where relaxations alone fail.

python -m benchmarks.exact_against_z3 [Z3_SECONDS]    (0 leaves z3 out)
Times are CPU seconds in a warm process. The search is on, as it is for a user.
"""

import sys
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

import boxrl
from tests.exact import plain
from tests.models import layered

SHAPES = [(3, 10, 10, 2), (4, 20, 20, 2), (3, 20, 20, 20, 2), (5, 40, 40, 2), (3, 25, 25, 25, 25, 2)]


def questions(layers: Any, rng: np.random.Generator) -> Iterator[tuple[str, bytes]]:
    inputs, top = len(layers[0][0]), plain.literal(plain.peak(layers))
    y = plain.exact_outputs(layers, [Fraction(int(n), 7) for n in rng.integers(-6, 7, inputs)])
    equations = [f"(= Y_{i} {plain.literal(value)})" for i, value in enumerate(y)]
    for name, assertions in {
        "above": [f"(> Y_0 {top})"],
        "at": [f"(>= Y_0 {top})"],
        "equal": equations,
    }.items():
        yield name, plain.vnnlib(inputs, 2, *plain.box(inputs), *assertions)


def timed(ask: Callable[[], str]) -> tuple[str, float]:
    started = time.process_time()
    return ask(), time.process_time() - started


def real_verdict(layers: Any, prop: bytes) -> str:
    return boxrl.check(layered(layers), prop, arithmetic="real", jobs=1, cache=False).verdict


def main(z3_seconds: float) -> None:
    real_verdict([(np.array([[3]]), [0])], plain.vnnlib(1, 1, "(= Y_0 1)"))  # loads the libraries
    print("ReLUs question verdict     boxrl  z3")
    for seed, shape in enumerate(SHAPES):
        rng = np.random.default_rng(seed)
        layers = plain.random_layers(shape, rng)
        for name, prop in questions(layers, rng):
            verdict, seconds = timed(partial(real_verdict, layers, prop))
            line = f"{sum(shape[1:-1]):5} {name:8} {verdict:9} {seconds:7.2f}"
            if z3_seconds:
                other, slow = timed(partial(plain.verdict, layers, prop, seconds=z3_seconds))
                assert "unknown" in (verdict, other) or verdict == other
                line += f"  {'>' * (other == 'unknown')}{slow:.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60.0)
