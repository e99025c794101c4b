"""Splitting a staircase at its steps, which bisection never reaches."""

import numpy as np
import pytest

from boxrl.network.model import load_model
from boxrl.network.ops.steps import Ceil, Floor, Positive, Round, Sign, Trunc
from boxrl.prove.parts import curved_part
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic
from boxrl.witness import judge
from tests.models import build, node
from tests.prove.planting import is_proved, pose

INPUTS = 50  # too many for input splitting


def gap_problem(kind, step, between, limit):
    """How near the staircase comes to a value between two of its levels. Only X_0 can reach the step."""
    weights = {"w": np.full((INPUTS, 1), 1 / 512, np.float32), "between": np.float32([between])}
    weights["w"][0] = 1
    nodes = [
        node("MatMul", ["x", "w"], ["s"]),
        node(kind, ["s"], ["level"]),
        node("Sub", ["level", "between"], ["d"]),
        node("Mul", ["d", "d"], ["y"]),
    ]
    lower, upper = np.zeros(INPUTS), np.ones(INPUTS)
    lower[0], upper[0] = step - 0.25, step + 0.125
    return pose(
        load_model(build(nodes, {"x": (1, INPUTS)}, weights=weights)), lower, upper, [f"(<= Y_0 {limit})"]
    )


@pytest.mark.parametrize(
    ("kind", "step", "between"),
    [("Floor", 0, -0.5), ("Floor", 3, 2.5), ("Ceil", 0, 0.5), ("Round", 1.5, 1.5), ("Sign", 0, 0.5)],
)
def test_no_value_lies_between_two_levels(kind, step, between):
    assert is_proved(gap_problem(kind, step, between, 0.2), 300_000)


def test_the_level_that_only_the_step_itself_takes_is_kept():
    problem = gap_problem("Sign", 0, 0, 0.2)
    assert judge(problem, np.zeros(INPUTS))
    assert not is_proved(problem, 300_000)


@pytest.mark.parametrize("work", [SINGLE, DOUBLE])
@pytest.mark.parametrize("stair", [Sign(), Positive(), Floor(), Ceil(), Round(), Trunc()])
def test_the_halves_lose_no_float_and_no_value(stair, work):
    ends = np.r_[np.arange(-12, 13) / 4, 2.0**23 + np.arange(3)].astype(work)
    lower, upper = (ends[index][None] for index in np.triu_indices(len(ends), 1))
    top, bottom = curved_part(stair, lower.size, work, Arithmetic.of(work, True, 1, 1)).halves(lower, upper)
    assert ((lower <= top) & (top <= bottom) & (bottom <= upper)).all()
    assert (bottom <= np.nextafter(top, np.inf)).all()
    between = stair.forward(top.astype(np.longdouble) / 2 + bottom.astype(np.longdouble) / 2)
    assert ((between == stair.forward(top)) | (between == stair.forward(bottom))).all()
