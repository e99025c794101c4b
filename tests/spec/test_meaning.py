"""Random properties against an independent evaluator, at points on and beside their thresholds."""

import random
import sys
from fractions import Fraction

import numpy as np
import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl.spec.evaluate import satisfies, satisfies_exactly
from boxrl.spec.explain import explain
from boxrl.spec.split import split_cases
from boxrl.spec.to_z3 import rational, to_z3
from tests.spec.helpers import evaluate, in_some_case, ports, read, read1, spell, text2

NAMES_1, NAMES_2 = ["X_0", "X_1", "Y_0", "Y_1"], ["X[0]", "X[1]", "Y[0]", "Y[1]"]
NUMBERS = ["0", "1", "-1.0", "0.1", "-0.1", "0.5", "0.7", "2e-1", "0.30000000000000001", "3"]
quick = settings(derandomize=True, deadline=None, max_examples=70, database=None)
numbers = st.sampled_from(NUMBERS)
seeds = st.integers(0, 10**6)


def applied(heads, parts, least, most):
    return st.builds(
        lambda head, rest: (head, *rest),
        st.sampled_from(heads),
        st.lists(parts, min_size=least, max_size=most),
    )


def junctions(atoms):
    return st.recursive(atoms, lambda parts: applied(["and", "or"], parts, 1, 3), max_leaves=7)


def comparisons(names, terms, symbols):
    symbols = ["<=", ">=", "<", ">", "<=", ">=", *symbols]
    return st.tuples(st.sampled_from(symbols), st.sampled_from(names), numbers) | applied(
        symbols, terms, 2, 2
    )


def arithmetic(names):
    return st.recursive(
        st.sampled_from(names) | numbers, lambda parts: applied(["+", "-", "*"], parts, 1, 3), max_leaves=3
    )


plain = junctions(comparisons(NAMES_1, st.sampled_from(NAMES_1) | numbers, ["=", "distinct"]))
simple = comparisons(NAMES_1, arithmetic(NAMES_1), ["=", "distinct"])
branching = st.one_of(
    applied(["abs"], arithmetic(NAMES_1), 1, 1),
    st.tuples(st.just("ite"), simple, arithmetic(NAMES_1), numbers),
    st.tuples(st.just("/"), arithmetic(NAMES_1), st.just("3")),
    arithmetic(NAMES_1),
)
general = st.recursive(
    simple | applied(["<=", ">", "="], branching, 2, 3),
    lambda parts: (
        applied(["and", "or"], parts, 1, 3)
        | applied(["not"], parts, 1, 1)
        | applied(["=>", "xor", "="], parts, 2, 2)
        | applied(["ite"], parts, 3, 3)
    ),
    max_leaves=4,
)
typed = junctions(comparisons(NAMES_2, arithmetic(NAMES_2), ["==", "!="]))
types = st.sampled_from(["float32", "float16", "float64", "int32"])


def points(dtype, seed, extremes=()):
    if dtype == "int32":
        pool = [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, *extremes]
    else:
        centres = np.array([*map(float, NUMBERS), 0.6, 0.01, 1.1, 0.9], dtype)
        pool = [
            *centres.tolist() * 2,
            *np.nextafter(centres, 9).tolist(),
            *np.nextafter(centres, -9).tolist(),
            *extremes,
        ]
    generator = random.Random(seed)
    return [generator.choices(pool, k=4) for _ in range(20)]


def exact_points(seed):
    generator = random.Random(seed)
    return [[Fraction(generator.choice(NUMBERS)) for _ in range(4)] for _ in range(8)]


def gate(prop, dtype, point):
    both = ports(2, dtype)
    return satisfies(prop, both, np.array(point[:2]), np.array(point[2:]), outputs=both)


def rounder(dtype):
    return lambda word: Fraction(
        float(word) if dtype == "int32" else float(np.dtype(dtype).type(float(word)))
    )


def check_version_1(tree, text, dtype, seed):
    prop = read1(f"(assert {text})")
    chunks = list(split_cases(prop, ports(2, dtype)))
    for point in points(dtype, seed):
        values = dict(zip(NAMES_1, map(Fraction, point), strict=True))
        accepted, exact = evaluate(tree, values, bound=rounder(dtype)), evaluate(tree, values)
        assert gate(prop, dtype, point) == accepted
        if accepted or exact:
            assert in_some_case(chunks, point[:2], point[2:], surely=False)
        if not accepted:
            assert not in_some_case(chunks, point[:2], point[2:], surely=True)
    lines = explain(prop, ports(2, dtype), np.array(point[:2]), np.array(point[2:]))
    assert all(("missed" in line) != accepted for line in lines if not line.endswith("more"))
    for point in exact_points(seed):
        exact = evaluate(tree, dict(zip(NAMES_1, point, strict=True)))
        assert satisfies_exactly(prop, point[:2], point[2:]) == exact
        if dtype != "int32":
            assert not exact or in_some_case(chunks, point[:2], point[2:], surely=False)
            behind = [
                c.exact(box, case) for c in chunks for box, case in np.ndindex(len(c.lower), len(c.members))
            ]
            assert exact == any(
                satisfies_exactly(prop._replace(formula=f), point[:2], point[2:]) for f in behind
            )


@quick
@given(plain, types, seeds)
def test_plain_properties_mean_the_same_with_and_without_z3(tree, dtype, seed):
    check_version_1(tree, spell(tree), dtype, seed)
    check_version_1(tree, f"(not (not {spell(tree)}))", dtype, seed)


@quick
@given(general, types, seeds)
def test_general_properties(tree, dtype, seed):
    check_version_1(tree, spell(tree), dtype, seed)


@settings(quick, max_examples=40)
@given(general, seeds)
def test_to_z3_is_the_exact_reading(tree, seed):
    formula, context = read1(f"(assert {spell(tree)})").formula, z3.Context()
    for point in exact_points(seed):
        expression = to_z3(
            formula, lambda v, at=point: rational(at[2 * v.is_output + v.position], context), context
        )
        assert z3.is_true(z3.simplify(expression)) == evaluate(tree, dict(zip(NAMES_1, point, strict=True)))


def evaluate_version_2(tree, point, dtype, semantics):
    """Both readings must hold of each comparison, except that a bound on an input is only rounded."""
    if tree[0] in ("and", "or"):
        return (all if tree[0] == "and" else any)(
            evaluate_version_2(t, point, dtype, semantics) for t in tree[1:]
        )
    exact = evaluate(tree, dict(zip(NAMES_2, map(Fraction, point), strict=True)))
    if not any(name in spell(tree) for name in NAMES_2):
        return exact
    scalar = np.dtype(dtype).type
    with np.errstate(all="ignore"):
        in_type = evaluate(
            tree, dict(zip(NAMES_2, map(scalar, point), strict=True)), lambda w: scalar(float(w))
        )
    is_bound = any(side in NAMES_2[:2] for side in tree[1:]) and any(map(is_signed_number, tree[1:]))
    return bool(in_type and (exact or is_bound or semantics == "typed"))


def is_signed_number(tree):
    return tree in NUMBERS or (isinstance(tree, tuple) and len(tree) == 2 and is_signed_number(tree[1]))


@settings(quick, max_examples=120)
@given(typed, st.sampled_from(["float32", "float16", "float64"]), st.sampled_from(["both", "typed"]), seeds)
def test_version_2_is_evaluated_in_its_type_and_proofs_cover_that(tree, dtype, semantics, seed):
    prop = read(text2(f"(assert {spell(tree)})", dtype))._replace(semantics=semantics)
    chunks = list(split_cases(prop, ports(2, dtype), outputs=ports(2, dtype)))
    largest = float(np.finfo(dtype).max)
    for point in points(dtype, seed, [largest, -largest, largest / 2, 2048.0]):
        assert gate(prop, dtype, point) == evaluate_version_2(tree, point, dtype, semantics)
        exact = semantics == "both" and satisfies_exactly(
            prop, *([*map(Fraction, p)] for p in (point[:2], point[2:]))
        )
        if exact or evaluate_version_2(tree, point, dtype, "typed"):
            assert in_some_case(chunks, point[:2], point[2:], surely=False)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("symbol", ["<=", ">=", "<", ">", "=", "=="])
@pytest.mark.parametrize("number", ["0.1", "0.5", "1", "0.10000000149011612", "0.50000000000000000001"])
def test_every_spelling_of_a_bound_is_read_without_z3_and_keeps_its_meaning(
    number, symbol, dtype, monkeypatch
):
    monkeypatch.setitem(sys.modules, "boxrl.spec.smtlib", None)
    for atom in [(symbol, "X_0", number), (symbol, number, "X_0"), (symbol, "X_0", ("-", number))]:
        prop, typed = (
            read1(f"(assert {spell(atom)})"),
            read(text2(f"(assert {spell(atom)})".replace("_0", "[0]"))),
        )
        chunks = list(split_cases(prop, ports(2, dtype)))
        nearest = np.array([float(number), -float(number)]).astype(dtype)
        beside = (
            [nearest + 1, nearest - 1] if dtype == "int32" else [np.nextafter(nearest, e) for e in (9, -9)]
        )
        for x in np.concatenate([nearest, *beside]).tolist():
            values, point = {"X_0": Fraction(x)}, [float(x), 0.0, 0.0, 0.0]
            accepted = evaluate(atom, values, bound=rounder(dtype))
            assert gate(prop, dtype, point) == accepted
            assert gate(typed, dtype, point) == evaluate(atom, values, rounder(dtype))
            assert in_some_case(chunks, point[:2], point[2:], surely=False) or not accepted
            assert not in_some_case(chunks, point[:2], point[2:], surely=True) or accepted
