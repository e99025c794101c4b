import contextlib
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, OutOfTime
from boxrl.files import read_file
from boxrl.spec import script
from boxrl.spec.evaluate import satisfies, satisfies_exactly
from boxrl.spec.explain import explain
from boxrl.spec.formula import Variable
from boxrl.spec.read import read_property
from boxrl.spec.script import MAX_NESTING
from boxrl.spec.split import split_cases
from tests.spec.helpers import ports, read, read1, text1, text2

BODY = (
    "; a note\n(assert (>= X_0 -0.5))\n(assert (<= X_0 1))\n(assert (or (and (>= Y_0 Y_1)) (<= Y_1 0.25)))\n"
)
CLEAN = text1(BODY)
CLEAN_2 = text2(BODY.replace("_0", "[0]").replace("_1", "[1]"))
PAIR = """(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1, 2, 3]) (declare-input B int64 [])
    (declare-hidden H float32 [4] "/act (1); out") (declare-output P float32 [2]))
(declare-network g (equal-to f)
    (declare-input C float32 [1,2,3] initialized) (declare-input D int64 []) (declare-output Q float32[2]))
(assert (== A[0, 1, 2] C[ 0 ,1,2 ])) (assert (<= B 3))
(assert (> (- Q[1] P [1]) (* 2.0 H[3] A[0,0,1])))
"""


def summary(text):
    prop = read(text)
    return [
        [array.tolist() for array in (*c[:4], *c[5:9])] for c in split_cases(prop, ports(prop.input_count))
    ]


@pytest.mark.parametrize("clean", [CLEAN, CLEAN_2], ids=["1.0", "2.0"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"), ("\n", "\r"), (" ", "\t"), ("(", "( "), (")", " )\n"), (") (", ")("),
        ("a note", '\0\xe9 ( " | (assert'), ("(assert (<=", "(assert ; why\n(<="),
        ("-0.5", "-5E-1"), ("-0.5", "-.5"), ("-0.5", "(- 0.5)"), (" 1)", " +1.)"), (" 1)", " 1.0e+000)"),
        ("0.25", "00.25" + "0" * 200),
    ],
)  # fmt: skip
def test_files_as_people_save_them(clean, old, new):
    assert old in clean
    assert summary(b"\xef\xbb\xbf" + clean.replace(old, new).encode("latin-1")) == summary(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        f'(set-logic LRA)(set-info :y |a ) ; b|)(set-info :x "(")\n{CLEAN}(check-sat)(get-model)(exit)',
        CLEAN.replace("declare-const X_1 Real", "declare-fun X_1 () Real"),
        CLEAN.replace("X_0", "|X_0|"),
        CLEAN.replace("(<= X_0 1)", "(! (<= X_0 1) :named top)"),
        CLEAN.replace("(<= X_0 1)", "(let ((a X_0) (X_0 1)) (<= a X_0))"),
        CLEAN.replace(
            "(assert (<= X_0 1))",
            "(define-const pi Real 1)(define-fun f ((v Real)) Bool (<= v pi))(assert (f X_0))",
        ),
    ],
)
def test_smtlib_spellings(text):
    assert summary(text) == summary(CLEAN)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(asert (<= X_0 1))", "line 5: unknown or unsupported command 'asert'"),
        ("(assert (or (<= X_0 1)\r\n(<= X_2 1)))", "line 6: 'X_2' is not declared"),
        ("\r\r(assert (<= X_0 0,5))", "line 7: '0,5' has a decimal comma"),
        ("(assert (<= X_0 \u22121))", "not ASCII"),
        ("(assert (<= X_0 -1-2))", "'-1-2' is neither"),
        ("(assert (<= X_0 nan))", "'nan' is neither"),
        ("(assert (<= X_0 1_0))", "'1_0' is neither"),
        ("(assert (<= X_0 1)", "line 5: this statement is never closed"),
        ("(assert (<= X_0 1)))", "has no '\\(' to close"),
        ("(assert (<= X_0 1))\n\0(assert (<= X_1 1))", "line 6: .* is outside any statement"),
        ("(assert (<= X_0 1) (<= X_1 1))", "takes one formula"),
        ("(assert (and))", "too few operands"),
        ("(assert (<= X_0))", "too few operands"),
        ("(assert (<= (<= X_0 1) 1))", "a number is needed"),
        ("(assert (= (<= X_0 1) 1))", "line 5: .*number"),
        ("(assert (let ((b (<= X_0 1))) (<= b 1)))", "line 5: .*number"),
        ("(assert (<= X_0 1))\n(assert X_0)", "line 6: .*Bool"),
        ("(assert (<= (0.5 X_0) 1))", "not a supported term"),
        ("(assert (forall ((a Real)) (<= a X_0)))", "not a supported term"),
        ("(assert (<= (/ 1 X_0) 1))", "division by a variable"),
        ("(assert (<= (/ X_0 0) 1))", "division by zero"),
        ("(exit)(assert (<= X_0 1))", "may only be the last"),
        ("(declare-const X_0 Real)", "line 5: 'X_0' is declared twice"),
        ("(declare-const X_3 Real)", "'X_3' is declared, but 'X_2' is not"),
        ("(declare-const eps Real)", "'eps' is neither an input"),
        ("(declare-const X_2 Int)", "must read"),
        ("", "has no assert"),
        ('(include "other.vnnlib")', "unsupported command 'include'"),
        ('(set-option :regular-output-channel "made")', "unsupported command 'set-option'"),
        ("(assert (<= X_0 1e400))", "too large for a float64"),
        ("(assert (<= X_0 1e-99999999999))", "past the limit"),
        ("(assert (<= X_0 0." + "1" * 2000 + "))", "longer than the limit"),
        ("(assert (<= (* 1e200 1e200 X_0) 1))", "too large for a float64"),
        ("(assert (<= (*" + " 1e-1000" * 9 + ") X_0))", "longer than the limit"),
        ("(assert (<= (*" + " X_0" * 40 + ") 1))", "degree is past the limit"),
        ("(assert (<= (+" + "".join(f" (abs (- X_0 {i}))" for i in range(13)) + ") 1))", "4,096 branches"),
        ("(assert " + "(not " * MAX_NESTING + "true" + ")" * MAX_NESTING + ")", "nesting is deeper"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_bad_version_1(body, message):
    with pytest.raises(BoxRLError, match=f"^p.vnnlib.*{message}"):
        read1(body)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"; nothing", "no statement"), (b"\x08\x07onnx(", "not VNN-LIB"), (CLEAN.encode("utf-16"), "UTF-16")],
)
def test_other_kinds_of_file(data, message):
    with pytest.raises(BoxRLError, match=message):
        read(data)


def test_a_product_with_too_many_terms():
    total = "(+ " + " ".join(f"X_{i}" for i in range(501)) + ")"
    with pytest.raises(BoxRLError, match="250,000 terms"):
        read1(f"(assert (<= (* {total} {total}) 1))", inputs=501)


def test_definitions_that_expand_without_end():
    steps = "".join(f"(define-fun f{i + 1} ((v Real)) Real (f{i} (f{i} v)))" for i in range(40))
    with pytest.raises(BoxRLError, match="expands"):
        read1(f"(define-fun f0 ((v Real)) Real (+ v 1)){steps}(assert (<= (f40 X_0) 1))")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<2.0>", "<3.0>", "line 1: version"),
        ("(vnnlib-version <2.0>)", "", "must start with"),
        ("B int64", "B int46", "line 2: 'int46' is not an element type"),
        ("B int64", "A int64", "'A' is declared twice"),
        ("[4]", "[0]", "size 0"),
        ("[4]", "[100000, 100000]", "limit of"),
        (' "/act (1); out"', "", "ONNX NAME"),
        ("equal-to f", "equal-to h", "declared earlier"),
        ("float32[2]", "float32 [3]", r"line 4: .*\[3\] against .*\[2\]"),
        ("(declare-output P float32 [2])", "", "must declare an input and an output"),
        ("H[3]", "H[4]", r"line 7: 'H\[4\]' is not an element of 'H', whose shape is \[4\]"),
        ("H[3]", "H[0 1]", "not an element"),
        ("H[3]", "H", "not an element"),
        ("H[3]", "G[3]", "'G' is not declared"),
        ("2.0 H", "2,0 H", "decimal comma"),
        ("(<= B 3)", "(<= B 3 4)", "takes two terms"),
        ("(<= B 3)", "(not (<= B 3))", "expected and, or"),
        ("(* 2.0", "(/ 2.0", "is not a term"),
        ("(assert (<= B", "(asert (<= B", "line 6: unknown or misplaced command"),
    ],
)
def test_bad_version_2(old, new, message):
    assert old in PAIR
    with pytest.raises(BoxRLError, match=message):
        read(PAIR.replace(old, new))


def test_version_2_numbers_and_names_its_variables():
    prop = read(PAIR)
    f, g = prop.networks
    assert (prop.input_count, prop.output_count, g.equal_to, f.hidden[0].onnx_name) == (
        14,
        8,
        "f",
        "/act (1); out",
    )
    assert [prop.name_of(Variable(False, i)) for i in (5, 6, 12)] == ["A[0,1,2]", "B", "C[0,1,2]"]
    x, y = np.zeros(14), np.zeros(8)
    x[[1, 5, 12]], y[[3, 5, 7]] = (2, 7, 7), (1, 1, 6)
    assert explain(prop, ports(14), x, y) == ["Q[1] > P[1] + 2*A[0,0,1]*H[3] by 1"]
    x[6] = 4
    assert explain(prop, ports(14), x, y) == ["B <= 3 is missed by 1"]


def test_explanations_name_the_best_disjunct():
    prop = read1("(assert (or (and (<= X_0 0) (>= Y_0 -9)) (>= Y_0 Y_1) (and (>= Y_0 2) (< Y_1 5))))")
    x = np.ones(2)
    assert explain(prop, ports(2), x, np.array([0.5042, 0.5])) == ["Y_0 >= Y_1 by 0.0042"]
    assert explain(prop, ports(2), x, np.array([1.5, 4])) == ["Y_0 >= 2 is missed by 0.5"]
    assert explain(prop, ports(2), x, np.array([3.0, 4])) == ["Y_0 >= 2 by 1", "Y_1 < 5 by 1"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_point_that_is_not_finite_is_no_witness(bad):
    assert not satisfies(read1("(assert (>= Y_0 0))"), ports(2), np.zeros(2), np.array([1, bad]))


@pytest.mark.parametrize("innermost", ["(>= Y_0 1)", "(>= (+ Y_0 0) 1)"])
@pytest.mark.parametrize("version", [1, 2])
def test_deep_nesting(innermost, version):
    body = "(assert " + "(and (<= X_0 1) (or (>= Y_1 1) " * 600 + innermost + "))" * 600 + ")"
    prop = read1(body) if version == 1 else read(text2(body.replace("_0", "[0]").replace("_1", "[1]")))
    assert explain(prop, ports(2), np.zeros(2), np.array([2.0, 0]))[0].endswith(">= 1 by 1")
    assert not satisfies(prop, ports(2), np.zeros(2), np.zeros(2))
    assert next(split_cases(prop, ports(2))).upper[0, 0] == 1


def test_shared_subterms_are_read_once():
    lets = "".join(
        f"(let ((t (+ t t)) (b (and (or b (< Y_1 {-i})) (or b (< Y_1 {-i - 0.5})))))" for i in range(1, 200)
    )
    prop = read1(f"(assert (let ((t Y_0) (b (<= X_0 1))) {lets} (and b (= t {2**199})){')' * 199}))")
    assert satisfies_exactly(prop, [Fraction(0)] * 2, [Fraction(1)] * 2)
    assert not satisfies(prop, ports(2), np.full(2, 2.0), np.ones(2))


def test_reading_obeys_the_deadline():
    with pytest.raises(OutOfTime):
        read_property(CLEAN.encode(), "p", Deadline(0))


def test_plain_files_do_not_import_z3():
    code = f"""import sys
from boxrl.spec import explain, read, split
for text in {CLEAN.encode(), CLEAN_2.encode()}:
    list(split.split_cases(read.read_property(text, "p"), ()))
assert "z3" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


RICH = text1(
    "(define-fun f ((v Real)) Real (* 2 v))\n(assert (let ((a (f X_1))) (=> (< a 1) (= Y_0 (ite true a 1)))))"
    + BODY
)
SNIPPETS = [
    "",
    "(",
    ")",
    "()",
    " ",
    ";",
    '"',
    "|",
    "-",
    "1e999",
    "[",
    "]",
    ",",
    "X_0",
    "and ",
    "let ",
    "\0",
    "\xff",
    " true ",
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    st.sampled_from([CLEAN, CLEAN_2, PAIR, RICH]),
    st.lists(
        st.tuples(st.integers(0, 400), st.integers(0, 6), st.sampled_from(SNIPPETS)), min_size=1, max_size=3
    ),
)
def test_damaged_files_are_read_or_refused_cleanly(text, edits):
    for start, length, snippet in edits:
        start %= len(text)
        text = text[:start] + snippet + text[start + length :]
    with contextlib.suppress(BoxRLError):
        summary(text.encode("latin-1"))


@pytest.mark.skipif("BOXRL_BENCHMARKS" not in os.environ, reason="needs the benchmarks")
def test_acas_xu_reads_the_same_in_both_versions():
    twins = list(Path(os.environ["BOXRL_BENCHMARKS"], "acasxu", "vnnlib2").glob("*.vnnlib"))
    assert twins
    for path in twins:
        assert summary(read_file(path)) == summary(read_file(path.parents[1] / "vnnlib" / path.name))


def test_block_sizes_change_nothing(monkeypatch):
    boxes = [f"(and (>= X_0 {i % 7}.1) (<= X_0 9) (<= X_1 {i % 3}) (>= Y_0 {i}))" for i in range(60)]
    text = text1(f"(assert (or {' '.join(boxes)}))")
    expected = summary(text)
    for name, size in {"_BLOCK_BYTES": 30, "_BLOCK_PIECES": 3, "_MOST_REMEMBERED": 4}.items():
        monkeypatch.setattr(script, name, size)
    assert summary(text) == expected
    assert satisfies_exactly(read(text), [Fraction("6.1"), 2], [2, 0])
    assert not satisfies_exactly(read(text), [Fraction("2.09"), 2], [2, 0])
