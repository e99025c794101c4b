"""A condition's formula, against NumPy evaluating the same condition at each point of a grid."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl import BoxRLError
from boxrl.spec.dnnp.exact import Exact
from boxrl.spec.evaluate import satisfies_exactly
from boxrl.spec.formula import And, Bounds
from tests.dnnp.support import BIAS, LINEAR, WEIGHTS, breaks, problem_of

GRID = [np.array([point], float) for point in itertools.product((-1, 0, 0.5, 1), repeat=3)]
ORACLE = {
    "np": np,
    "N": lambda x: x @ WEIGHTS + BIAS,
    "And": lambda *parts: all(map(np.all, parts)),
    "Or": lambda *parts: any(map(np.all, parts)),
    "Not": lambda part: not np.all(part),
    "Implies": lambda a, b: not np.all(a) or np.all(b),
    "IfThenElse": lambda c, a, b: a if np.all(c) else b,
    "top": lambda y: set(np.flatnonzero(y == y.max())),
}
SAME = [
    "x <= [0.5, 0, 1]",
    "x != 0",
    "x == [[0, 0.5, 1]]",
    "[2, -4, 1] * x + 0.5 < 1.5",
    "[1, 0, -1] * x >= 0",
    "(x - [1, 0, 0.5]) / [2, -4, 8] <= 0.125",
    "x <= [np.inf, 0, np.inf]",
    "Or([-np.inf, 0, 0] < x, x > [np.inf, 0, 0])",
    "x[:, :-1] - x[:, 1:] <= 0.5",
    "x.T <= N(x) + 1",
    "N(x)[0, ::-1] > x[..., [0, 0, 2]] - 1",
    "N(x[:, ::-1])[0][1] >= N(x)[(0, 1)]",
    "N(N(x)) >= -1",
    "N(np.concatenate([x[:, 1:], x[:, :1]], axis=1)) >= -1",
    "abs(x - 0.5) <= 0.5",
    "abs(N(x)) > 0.5",
    "abs(N(x)) > -1",
    "abs(N(x)[0, 0] - N(x)[0, 1]) < abs(N(x)[0, 0] - N(x)[0, 2])",
    "np.max(abs(x - [0, 0.5, 1])) <= 0.5",
    "np.min(N(x)) + np.max(x) == 0",
    "np.max(x.T - x, axis=0) != 1",
    "np.sum(abs(x)) <= 1.5",
    "np.sum(x.T * [1, 2] + 1, axis=0, keepdims=True) >= [3, 4]",
    "np.mean(N(x)[:, :2] + 0.5) > 0.75",
    "abs(x) * x >= -0.5",
    "np.sum((x - 0.5) ** 2) <= 0.5",
    "np.sum(x) * np.sum(N(x) * [1, 2, 3]) > 1",
    "x @ np.array([[1, 2], [0, 1], [-1, 0]]) >= 0",
    "np.array([1, 2]) @ np.vstack([x, N(x)]) @ [1, 0, 1] > 0",
    "np.clip(N(x), 0, 1) < np.maximum(x, 0.5)",
    "max(x[0, 0], N(x)[0, 1], 0.5) > min([x[0, 1], 1]) + 0.5",
    "sum(x[0, i] * i for i in range(3)) > 0",
    "np.array([x[0, 0], 0.5]).sum() > x.reshape(3).max()",
    "np.any(N(x) > 1)",
    "x[:, :0] > 5",
    "np.argmax(N(x)) < 1",
    "np.argmin(N(x)) + x[0, 0] >= 1.5",
    "IfThenElse(x[0, 0] > 0, N(x), -x) <= 1",
    "IfThenElse(x > -1, N(x)[0, 0] > 0, False)",
    "Implies(And(x > -1, Not(x > 0)), Or(N(x) > 0, N(x) < 1))",
    "x > np.zeros(x.shape) - len(x[0]) / 4",
]
DIFFERENT = [
    ("0 <= x < 1", "And(0 <= x, x < 1)"),
    ("(x > -1) & ~(x > 0) | (N(x) > 0)", "Or(And(x > -1, Not(x > 0)), N(x) > 0)"),
    ("x > -1 and not x > 0 or 1 > 2", "And(x > -1, Not(x > 0))"),
    ("(x > 0) if x[0, 0] > 0 else ~(1 > 2)", "IfThenElse(x[0, 0] > 0, x > 0, True)"),
    ("sum(N(x)) > max(x)", "np.sum(N(x)) > np.max(x)"),
    ("np.argmax(N(x)) == 1", "1 in top(N(x))"),
    ("2 != argmin(N(x))", "2 not in top(-N(x))"),
    ("N(x).argmax(axis=1) in (0, 2)", "bool({0, 2} & top(N(x)))"),
    (
        "(argmax(x) == 0) | (argmin(x) == 1) | (argmax(x[0]) == 2) | (argmax(N(x)) == 1)",
        "bool({0, 2} & top(x)) or 1 in top(-x) | top(N(x))",
    ),
    ("argmax(N(x)) == argmax(x)", "top(N(x)) <= top(x)"),
    ("argmax(N(x)) != argmin(x)", "not top(N(x)) <= top(-x)"),
    ("LessThan(Add(x, 1, Negation(x)), Multiply(Constant(4), x))", "1 < 4 * x"),
]


@pytest.mark.parametrize(("text", "oracle"), [(text, text) for text in SAME] + DIFFERENT)
def test_a_condition_and_its_negation_mean_what_numpy_computes(text, oracle):
    truths = [bool(np.all(eval(oracle, ORACLE | {"x": x}))) for x in GRID]
    for wrapper, wanted in (("Not", truths), ("And", [not truth for truth in truths])):
        problem = problem_of(f"Forall(x, And({wrapper}({text}), N(x) < 99))")
        assert [breaks(problem, x) for x in GRID] == wanted


numbers = st.lists(st.floats(-1e30, 1e30).filter(bool), min_size=3, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(numbers, numbers, numbers)
def test_arithmetic_on_arrays_is_exact(a, b, c):
    x, y, z = map(Exact.column, (a, b, c))
    result = (x + y) * z.reciprocal() + -x
    wanted = [
        (Fraction(p) + Fraction(q)) / Fraction(r) - Fraction(p) for p, q, r in zip(a, b, c, strict=True)
    ]
    assert result.fractions((3, 1)).ravel().tolist() == wanted
    assert result.moved((3, 1), np.transpose).row_sums((1, 3)).fractions((1, 1)).item() == sum(wanted)
    if max(map(abs, wanted)) < 1e300:
        values, is_exact = (part.ravel().tolist() for part in result.nearest())
        assert values == list(map(float, wanted))
        assert is_exact == [value == number for value, number in zip(values, wanted, strict=True)]


def test_affine_bounds_stay_arrays_and_keep_their_exact_numbers():
    prop = problem_of("Forall(x, Implies(abs(x * 0.3 + 0.1) <= 0.7, N(x)[0, 0] > 99))").prop
    assert isinstance(prop.formula, And)
    assert [len(part.entries) for part in prop.formula.parts if isinstance(part, Bounds)] == [3, 3]
    edge = (Fraction(0.7) - Fraction(0.1)) / Fraction(0.3)
    assert satisfies_exactly(prop, [edge] * 3, [Fraction(0)] * 3)
    assert not satisfies_exactly(prop, [edge + Fraction(1, 10**40)] * 3, [Fraction(0)] * 3)


def test_one_network_on_one_input_is_the_model_itself():
    assert problem_of("Forall(x, N(x)[0, 0] > N[0:](x)[0, 1])").model is LINEAR


@pytest.mark.parametrize(
    "condition",
    [
        "np.all(~(N(x) > 0))",
        "all((N(x) > 1) | (N(x) < -1))",
        "np.all([~(N(x) > 0) & (x < 1)])",
        "np.all((N(x) > 1) | np.array([True, False, False]))",
        "np.all(~(N(x) < np.array([np.inf, 0, 0])))",
        "np.logical_not(N(x) > 0)",
        "np.logical_or(N(x) > 1, N(x) < -1)",
        "np.any([N(x) > 1, x > 1])",
    ],
)
def test_logic_that_numpy_reads_by_element_is_never_read_whole(condition):
    with pytest.raises(BoxRLError, match=r"line 3: .*element by element"):
        problem_of(f"Forall(x, {condition})")


@pytest.mark.parametrize(
    ("condition", "is_broken"),
    [
        ("np.all(N(x) > 0) | np.all(N(x) < 0)", True),
        ("np.logical_not(np.all(N(x) > 0))", False),
        ("np.all(np.logical_or(N(x)[0, 0] > 0, N(x)[0, 1] > 0))", False),
        ("~(N(x) > 0) & ~(x.size == 5)", False),
        ("np.argmax(N(x), axis=1)[0] == 1", False),
        ("np.argmax(N(x), axis=1)[0] == 0", True),
        ("(N(x) > 0).all()", True),
        ("(N(x) > 0).any()", False),
        ("N(x) < np.array([1, 1, 1], np.uint8)", False),
        ("N(x) < np.array([1, 0, 1], dtype=np.float32).astype(np.float64)", True),
        ("N(x) < (0 if 'ab' in 'abc' else 9)", True),
        ("N(x) < (9 if Parameter('wide', bool, 'false') else 0)", True),
    ],
)
def test_conditions_mean_what_python_would(condition, is_broken):
    assert breaks(problem_of(f"Forall(x, {condition})"), [0, 0, 0]) == is_broken
