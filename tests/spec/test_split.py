import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime, Unsupported
from boxrl.network.ports import Port
from boxrl.spec import split
from boxrl.spec.evaluate import satisfies
from boxrl.spec.split import split_cases
from tests.spec.helpers import in_some_case, ports, read, read1, text2

TENTH = float(np.float32(0.1))
BELOW_TENTH = float(np.nextafter(np.float32(0.1), np.float32(0)))


def cases_of(body, dtype="float32", inputs=2):
    return list(split_cases(read1(body, inputs), ports(inputs, dtype)))


def ranges(conditions, dtype="float32"):
    (cases,) = cases_of(f"(assert (and {conditions}))", dtype)
    return tuple(float(side[0, 0]) for side in cases[:4])


@pytest.mark.parametrize("number", ["0.0", "1", "0.5", "-3.250000000000000000000", "25e-2", "255"])
def test_an_input_pinned_to_a_float_stays_a_point(number):
    assert set(ranges(f"(<= X_0 {number}) (>= X_0 {number})")) == {float(number)}


@pytest.mark.parametrize("number", ["0.1", "0.50000000000000000001", "1e-400"])
@pytest.mark.parametrize("spelling", ["(<= X_0 N) (>= X_0 N)", "(= X_0 N)", "(not (distinct X_0 N))"])
def test_an_input_pinned_to_a_decimal_means_its_rounding_and_the_box_holds_both(number, spelling):
    lower, upper, inner_lower, inner_upper = ranges(spelling.replace("N", number))
    rounded = float(np.float32(number))
    assert inner_lower == inner_upper == rounded
    assert lower <= min(Fraction(number), rounded) and max(Fraction(number), rounded) <= upper


def test_the_inner_box_prefers_the_exact_bounds():
    assert ranges("(>= X_0 0) (<= X_0 0.1)") == (0, TENTH, 0, BELOW_TENTH)


@pytest.mark.parametrize("conditions", ["(>= 0.1 X_0) (<= 0.1 X_0)", "(<= 0.1 X_0 0.1)", "(= (* 10 X_0) 1)"])
def test_other_spellings_are_exact_for_the_gate_and_rounded_too_for_proofs(conditions):
    lower, upper, inner_lower, inner_upper = ranges(conditions)
    assert lower <= Fraction("0.1") and upper >= TENTH
    assert inner_lower > inner_upper


@pytest.mark.parametrize(
    "conditions",
    ["(>= X_0 1) (<= X_0 0.5)", "(< X_0 0.1) (>= X_0 0.1)", "(> X_0 1) (<= X_0 1)", "false", "(< 1 0)",
     "(<= X_0 X_1) (<= (+ X_1 1) X_0)"],
)  # fmt: skip
def test_empty_cases_are_dropped(conditions):
    assert not cases_of(f"(assert (and {conditions}))")


@pytest.mark.parametrize(
    "conditions",
    ["(> X_0 1) (< X_0 1.00000000000000000001)", "(>= X_0 0.100000001) (<= X_0 0.1)", "(>= X_0 1e300)"],
)
def test_a_case_that_one_reading_allows_is_kept(conditions):
    (cases,) = cases_of(f"(assert (and {conditions}))")
    is_accepted = "0.100000001" in conditions
    assert (cases.inner_lower <= cases.inner_upper).all() == is_accepted


def test_integer_and_bool_inputs():
    assert ranges("(> X_0 0) (<= X_0 2.5)", "int64") == (1, 2, 1, 2)
    assert ranges("(< X_0 1000)", "uint8") == (0, 255, 0, 255)
    assert ranges("(> X_0 0.5)", "bool") == (1, 1, 1, 1)
    assert not cases_of("(assert (and (>= X_0 0.25) (<= X_0 0.75)))", "int32")


def test_each_input_is_rounded_to_its_own_type():
    mixed = [Port("a", (1,), np.dtype("float16")), Port("b", (1,), np.dtype("float64"))]
    prop = read1("(assert (= X_0 0.1)) (assert (= X_1 0.1))")
    (cases,) = split_cases(prop, mixed)
    assert cases.inner_lower.tolist() == [[float(np.float16(0.1)), 0.1]]
    assert satisfies(prop, mixed, cases.inner_lower[0], np.zeros(2))


def test_disjuncts_share_boxes_and_stack():
    disjuncts = [
        f"(and (>= X_0 {i}) (<= X_0 {i + 1}{zeros}) ({symbol} Y_0 {i}))"
        for i in range(3000)
        for symbol, zeros in (("<=", ""), (">=", ".0" * (i % 2)))
    ]
    (cases,) = cases_of(f"(assert (or {' '.join(disjuncts)}))")
    assert cases.lower[:, 0].tolist() == list(range(3000))
    assert cases.rows.tolist() == [[1], [-1]] and cases.members.tolist() == [[0], [1]]
    assert cases.limits.tolist() == [[i, -i] for i in range(3000)]
    assert not cases.row_slack.any() and not cases.limit_slack.any()


def test_rows_are_stored_once():
    (cases,) = cases_of("(assert (<= Y_0 Y_1)) (assert (or (and (= Y_0 1) (>= Y_1 Y_0)) (distinct Y_1 2)))")
    assert len(cases.rows) == 5 and cases.strict.sum() == 2 and cases.members.shape == (3, 3)


def test_a_case_with_no_condition_always_holds():
    (cases,) = cases_of("(assert (<= X_0 1))")
    assert cases.rows.shape == (1, 0) and cases.limits.tolist() == [[0]] and not cases.strict[0]


def exponential(count):
    return read1("".join(f"(assert (or (<= Y_{i} 0) (>= Y_{i} 1)))" for i in range(count)), outputs=count)


def test_an_exponential_form_comes_in_chunks_and_obeys_the_deadline():
    deadline = Deadline()
    chunks = split_cases(exponential(40), ports(2), deadline)
    assert 100 < len(next(chunks).members) < 10_000
    deadline.cancel()
    with pytest.raises(OutOfTime):
        next(chunks)


def test_chunks_lose_no_case(monkeypatch):
    monkeypatch.setattr(split, "_CHUNK_WORK", 50)
    chunks = list(split_cases(exponential(6), ports(2)))
    assert len(chunks) > 5 and sum(len(cases.members) for cases in chunks) == 64
    assert all(in_some_case(chunks, [0, 0], y, surely=True) for y in itertools.product([0, 1], repeat=6))


def test_one_huge_case_is_declined(monkeypatch):
    monkeypatch.setattr(split, "MAX_ROW_CELLS", 3)
    with pytest.raises(Unsupported, match="past the limit"):
        cases_of("(assert (<= Y_0 0)) (assert (<= Y_1 0))")


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ("(<= 0 X_1 1) (= X_0 (+ X_1 2))", (2, 3)),
        ("(>= X_0 0) (>= X_1 0) (<= (+ (* 0.1 X_0) X_1) 1)", (0, 10)),
        ("(<= -1 (+ X_0 X_1) 1) (<= -1 (- X_0 X_1) 3)", (-1, 2)),
        ("(<= -1 (+ (* 0.1 X_0) X_1) 1) (<= -1 (- (* 0.1 X_0) X_1) 1)", (-10, 10)),
        ("(<= X_0 X_1) (<= X_1 1)", (-math.inf, 1)),
        ("(<= (+ (* 0.1 (- X_0 3) (- X_0 3)) (* X_1 X_1)) 0.4)", (1, 5)),
        ("(<= (- (* X_0 X_0) (* X_1 X_1)) 1)", (-math.inf, math.inf)),
        ("(<= (+ (* X_0 X_0) (* X_1 X_1) (* 3 X_0 X_1)) 1)", (-math.inf, math.inf)),
    ],
)
def test_tied_inputs_get_an_enclosing_box(conditions, expected):
    lower, upper, inner_lower, inner_upper = ranges(conditions)
    assert lower <= expected[0] and upper >= expected[1]
    assert (lower, upper) == pytest.approx(expected) == (inner_lower, inner_upper)


def test_typed_semantics_alone_needs_no_slack_for_a_threshold():
    prop = read(text2("(assert (<= X[0] 0.1)) (assert (<= Y[0] 0.1))"))
    (both,) = split_cases(prop, ports(2))
    (typed,) = split_cases(prop._replace(semantics="typed"), ports(2))
    assert both.limits + both.limit_slack >= TENTH
    assert (
        typed.limits == typed.upper[0, 0] == typed.inner_upper[0, 0] == TENTH and not typed.limit_slack.any()
    )


def test_cases_cover_integers_that_wrap_around():
    prop = read(text2("(assert (< (+ Y[0] 100) Y[0]))", "int8"))._replace(semantics="typed")
    both = ports(2, "int8")
    assert satisfies(prop, both, np.zeros(2), np.array([100.0, 0]), outputs=both)
    assert in_some_case(split_cases(prop, both, outputs=both), [0, 0], [100, 0], surely=False)


def test_cases_that_share_many_ties_stay_together(monkeypatch):
    monkeypatch.setattr(split, "_CHUNK_CELLS", 100)
    ties = "".join(f"(assert (<= X_{i} X_{i + 1}))" for i in range(30))
    (cases,) = cases_of(
        f"(assert (<= 0 X_0)) (assert (<= X_30 1)) {ties} (assert (or (<= Y_0 0) (<= Y_1 0)))", inputs=31
    )
    assert cases.members.shape == (2, 31)
    assert (cases.lower == 0).all() and (cases.upper == 1).all()
