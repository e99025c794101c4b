"""The exact engine in the default arithmetic, where a proof must also cover the running model."""

from fractions import Fraction

import numpy as np
import pytest

import boxrl
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.prove.exact.engine import Engine
from boxrl.sources import open_model, open_property, pose
from tests.exact import plain
from tests.exact.plain import box, literal, vnnlib
from tests.exact.test_real import TRIPLE, unary, with_constants
from tests.models import build, layered, node


def prove(model, prop):
    return boxrl.check(model, prop, search=False, jobs=1, cache=False, timeout=30)


def engine_proves(model, prop):
    """For the floats alone, with nothing else to hide a mistake."""
    deadline = Deadline(30)
    problem = pose(open_model(model), open_property(prop), deadline)
    for cases in problem.cases():
        left = np.ones((len(cases.lower), len(cases.members)), bool)
        try:
            with np.errstate(all="ignore"):
                list(Engine(problem, cases, deadline, covers_model=True).close(left, left))
        except Unsupported:
            return False
    return True


def chain(*steps):
    nodes, weights, name = [], {}, "x"
    for i, (operator, *constants) in enumerate(steps):
        own = {f"c{i}_{k}": np.float32(value) for k, value in enumerate(constants)}
        nodes.append(node(operator, [name, *own], [name := "y" if i == len(steps) - 1 else f"t{i}"]))
        weights |= own
    return build(nodes, {"x": (1, 1)}, weights=weights)


@pytest.mark.parametrize(
    ("model", "assertions"),
    [
        (unary("Relu"), ["(< Y_0 0)"]),
        (unary("Abs"), [*box(1), "(> Y_0 1)"]),
        (unary("Neg"), [*box(1), "(distinct (+ X_0 Y_0) 0)"]),
        (with_constants("Clip", -1, 2), ["(or (> Y_0 2) (< Y_0 -1))"]),
        (with_constants("Max", 0.5), ["(< Y_0 X_0)"]),
        (layered([([[1, -1]], [0, 0]), ([[1], [0]], [0])]), [*box(1), "(> Y_0 1)"]),
        (chain(("Mul", 3), ("Add", 1), ("Relu",)), ["(< Y_0 0)"]),
        (unary("Relu"), ["(<= X_0 0.7)", "(> Y_0 0.7)"]),
    ],
)
def test_exact_operations_need_no_allowance(model, assertions):
    assert prove(model, vnnlib(1, 1, *assertions)).verdict == "holds"


@pytest.mark.parametrize(
    ("model", "assertions", "x"),
    [
        (chain(("Add", 2**24), ("Sub", 2**24)), [*box(1, 0.25, 0.5), "(<= Y_0 0)"], 0.25),
        (unary("Relu"), ["(<= X_0 0.1)", "(> Y_0 0.1)"], 0.1),
        (
            chain(("Mul", 2.0**-100), ("Relu",), ("Mul", 2.0**100)),
            [*box(1, 2.0**-80, 1), "(<= Y_0 0)"],
            2.0**-80,
        ),
        (
            chain(("Mul", 2.0**100), ("Relu",), ("Mul", 2.0**-100), ("Min", 2.0**50)),
            ["(>= X_0 0)", "(> Y_0 X_0)"],
            2.0**40,
        ),
        (unary("LeakyRelu", alpha=0.5), [*box(1), "(< X_0 0)", "(>= Y_0 0)"], -(2.0**-149)),
        (TRIPLE, [*box(1), "(> X_0 0.33333334)", "(<= Y_0 1.0000002)"], 0.33333337),
    ],
)
def test_what_only_floats_break_is_never_proved(model, assertions, x):
    pinned = vnnlib(1, 1, *assertions, f"(= X_0 {literal(float(np.float32(x)))})")
    assert boxrl.check(model, pinned, proof=False, cache=False).verdict == "violated"
    assert not engine_proves(model, vnnlib(1, 1, *assertions))


@pytest.mark.parametrize("seed", range(15))
def test_a_value_that_the_model_attains_is_never_excluded(seed):
    rng = np.random.default_rng(seed)
    model = layered(
        plain.random_layers((2, 4, 3, 1), rng, [0, 1, 0.5][seed % 3]), ["Relu", "LeakyRelu"][seed % 2]
    )
    x = rng.normal(size=2).astype(np.float32).astype(float)
    [y] = open_model(model).replay(x)
    pins = [f"(= X_{i} {literal(value)})" for i, value in enumerate(x)]
    assert not engine_proves(model, vnnlib(2, 1, *pins, f"(= Y_0 {literal(float(y))})"))
    assert engine_proves(model, vnnlib(2, 1, *pins, f"(= Y_0 {literal(y + 1e-4)})"))


def test_a_proof_over_the_reals_alone_is_reported():
    result = prove(TRIPLE, vnnlib(1, 1, *box(1), "(> Y_0 3)"))
    assert result.verdict == "unknown"
    assert "holds over the reals, as --arithmetic real proves" in result.reason


def test_a_witness_over_the_reals_alone_is_reported():
    result = prove(unary("Relu"), vnnlib(1, 1, *box(1), f"(= Y_0 {literal(Fraction(1, 3))})"))
    assert result.verdict == "unknown"
    assert "violated over the reals" in result.reason


def test_a_rational_witness_is_a_candidate():
    result = prove(TRIPLE, vnnlib(1, 1, "(= Y_0 3000000)"))
    assert result.counterexample.inputs["x"] == 1e6


def test_typed_comparisons_count():
    def prop(assertion):
        head = "(vnnlib-version <2.0>) (declare-network f (declare-input X float32 [1,1])"
        head += " (declare-output Y float32 [1,1]))"
        return f"{head} (assert (>= X[0,0] 0.25)) (assert (<= X[0,0] 0.5)) (assert {assertion})".encode()

    assert engine_proves(unary("Relu"), prop("(> Y[0,0] 0.5)"))
    assert not engine_proves(unary("Relu"), prop("(<= (+ Y[0,0] 16777216.0) 16777216.0)"))
