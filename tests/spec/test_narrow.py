from fractions import Fraction

import numpy as np
import pytest

from boxrl.network.ports import Port
from boxrl.spec.evaluate import satisfies
from boxrl.spec.read import read_property
from boxrl.spec.split import split_cases
from tests.spec.helpers import in_some_case, ports, read, text2


def boxes(count, asserts):
    names = [*(f"X_{i}" for i in range(count)), "Y_0"]
    text = "".join(f"(declare-const {name} Real)" for name in names)
    text += "".join(f"(assert {line})" for line in [*asserts, "(>= Y_0 0)"])
    return list(split_cases(read_property(text.encode(), "p"), [Port("x", (count,), np.dtype("f"))]))


def test_a_bound_is_carried_along_a_chain():
    steps = [f"(<= (- X_{i + 1} X_{i}) 0.125)" for i in range(20)]
    (cases,) = boxes(21, [*steps, "(<= X_0 0)", *(f"(and (>= X_{i} 0) (<= X_{i} 2))" for i in range(21))])
    assert np.array_equal(cases.inner_upper[0], np.minimum(np.arange(21) / 8, 2))


@pytest.mark.parametrize("seed", range(40))
def test_a_point_on_every_row_stays_in_the_box(seed):
    rng = np.random.default_rng(seed)
    point = [Fraction(int(n), 1000) for n in rng.integers(-999, 999, 4)]
    sides = [(f"{float(v) - rng.integers(2):.3f}", f"{float(v) + rng.integers(2):.3f}") for v in point]
    lines = [f"(and (>= X_{i} {low}) (<= X_{i} {high}))" for i, (low, high) in enumerate(sides)]
    for row in rng.integers(-99, 99, (6, 4)).tolist():
        limit = sum(Fraction(a, 10) * v for a, v in zip(row, point, strict=True))
        terms = " ".join(f"(* {a / 10} X_{i})" for i, a in enumerate(row))
        lines.append(f"(<= (+ {terms}) {float(limit):.4f})")
    (cases,) = boxes(4, lines)
    ends = zip(cases.lower[0].tolist(), point, cases.upper[0].tolist(), strict=True)
    assert all(low <= value <= high for low, value, high in ends)


def test_a_tie_that_may_overflow_does_not_narrow():
    """In float16, 4 * 20000 is infinite, so this point meets a tie that it misses over the reals."""
    text = text2("(assert (and (>= X[0] 0) (<= X[0] 20000) (>= X[1] 0) (<= X[1] 40000)))", "float16")
    prop = read(text + "(assert (>= (- (* 4 X[0]) 60000) (+ X[1] 1)))")._replace(semantics="typed")
    both, x = ports(2, "float16"), np.array([20000.0, 40000.0])
    assert satisfies(prop, both, x, np.zeros(2), outputs=both)
    assert in_some_case(list(split_cases(prop, both, outputs=both)), x.tolist(), [0.0, 0.0], surely=False)
