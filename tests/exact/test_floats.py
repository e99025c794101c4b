"""The exact engine in the default arithmetic, where a proof must also cover the running model."""

from fractions import Fraction

import numpy as np
import pytest

import boxrl
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.problem import Problem
from boxrl.prove.exact.engine import Engine
from boxrl.prove.prover import Prover
from boxrl.prove.workers import Workers
from boxrl.sources import open_model, open_property, pose
from boxrl.witness import judge
from tests.exact import plain
from tests.exact.plain import box, literal, vnnlib
from tests.exact.test_real import TRIPLE, unary, with_constants
from tests.models import build, layered, node


def prove(model, prop):
    return boxrl.check(model, prop, search=False, jobs=1, cache=False, timeout=30)


def posed(model, prop, semantics="both"):
    problem = pose(open_model(model), open_property(prop), Deadline())
    return Problem(problem.model, problem.prop._replace(semantics=semantics))


def closes(problem, cases, left):
    try:
        with np.errstate(all="ignore"):
            list(Engine(problem, cases, Deadline(30), covers_model=True).close(left, left))
    except Unsupported:
        return False
    return True


def engine_proves(model, prop):
    """For the floats alone, with nothing else to hide a mistake."""
    problem = posed(model, prop)
    return all(closes(problem, c, np.ones((len(c.lower), len(c.members)), bool)) for c in problem.cases())


def provers_together_prove(problem):
    """The engine takes what the float prover leaves, and no hint reaches the gate."""
    [cases] = problem.cases()
    prover = Prover(problem.model, cases, Deadline(30), Workers(1))
    while not prover.finished:
        prover.step()
    assert "failed" not in prover.reason
    return closes(problem, cases, prover.open)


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


def typed(*assertions):
    head = "(vnnlib-version <2.0>) (declare-network f (declare-input X float32 [1,1])"
    head += " (declare-output Y float32 [1,1]))"
    return " ".join([head, *(f"(assert {a})" for a in assertions)]).encode()


def test_typed_comparisons_count():
    bounds = "(>= X[0,0] 0.25)", "(<= X[0,0] 0.5)"
    assert engine_proves(unary("Relu"), typed(*bounds, "(> Y[0,0] 0.5)"))
    assert not engine_proves(unary("Relu"), typed(*bounds, "(<= (+ Y[0,0] 16777216.0) 16777216.0)"))


def test_an_overflow_guard_stands_for_every_conjunction():
    """Each product is below the next until both overflow. The sooner to do so is in an empty case."""
    sooner, later = (f"(>= (* Y[0,0] {10**n}.0) (* Y[0,0] {10 ** (n + 1)}.0))" for n in (34, 29))
    prop = typed("(>= X[0,0] 1.0)", f"(<= X[0,0] {10**12}.0)", f"(or (and (< Y[0,0] 0.0) {sooner}) {later})")
    problem = posed(unary("Relu"), prop, "typed")
    [cases], witness = problem.cases(), judge(problem, np.array([1e11]))
    guards = (cases.rows @ witness.y <= cases.limits)[:, cases.members].all(axis=2)
    assert guards.sum() == 1
    assert not closes(problem, cases, guards)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_bound_is_read_as_the_gate_reads_it(sign):
    model = build([node("Cast", ["x"], ["y"], to=1)], {"x": (1, 1)}, dtype={"x": np.int32})
    almost = "2." + "9" * 20
    prop = vnnlib(1, 1, f"(>= X_0 -{almost})", f"(<= X_0 {almost})", f"(= Y_0 {3 * sign})")
    assert judge(posed(model, prop), np.array([3.0 * sign]))
    assert not engine_proves(model, prop)


@pytest.mark.parametrize("reader", [("Ceil", ["h"]), ("Mul", ["h", "b"])])
def test_the_readers_of_a_float16_tensor_may_see_different_values(reader):
    """Concat gets h rounded, and its other reader may get it in float32."""
    nodes = [
        node("Mul", ["x", "a"], ["z"]),
        node("Abs", ["z"], ["h"]),
        node(*reader, ["g"]),
        node("Concat", ["h", "g"], ["y"], axis=0),
    ]
    weights = {"a": np.float16([3.003]), "b": np.float16([1.1015625])}
    model = build(nodes, {"x": (1,)}, weights=weights, dtype=np.float16)
    replay, low, high = open_model(model).replay, 0.3330078125, 0.375
    excess = max(replay(x) @ [-1.1015625, 1] for x in np.linspace(low, high, 200)[:, None])
    prop = vnnlib(1, 2, *box(1, low, high), f"(>= (- Y_1 (* 1.1015625 Y_0)) {literal(excess)})")
    assert not provers_together_prove(posed(model, prop))
    assert not engine_proves(model, prop)
