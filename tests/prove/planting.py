"""Random small graphs, and properties that a known point violates."""

from decimal import Decimal

import numpy as np

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.prove.prover import Prover
from boxrl.prove.workers import Workers
from boxrl.spec.read import read_property
from tests.models import build, node

CURVES = ["Relu", "LeakyRelu", "Abs", "Sigmoid", "Tanh", "Sin", "Cos", "Softplus", "Elu", "Sign", "Floor"]
PAIRS = ["Add", "Sub", "Mul", "Min", "Max"]
OTHERS = ["Clip", "Softmax", "LayerNormalization", "BatchNormalization", "Exp", "Square", "Quotient"]
PIECEWISE = ["Relu", "LeakyRelu", "Abs", "Clip", "Add", "Sub", "Min", "Max", "BatchNormalization"]
EVERYTHING = CURVES + PAIRS + OTHERS


def random_graph(rng, inputs, kinds, depth=3, width=5, dtype=np.float32):
    """Dense layers, each followed by one of `kinds`; a second operand is any earlier tensor."""
    nodes, weights, tensors = [], {}, []

    def constant(value):
        weights[name := f"c{len(weights)}"] = np.asarray(value, dtype)
        return name

    def add(kind, *operands, **attributes):
        nodes.append(node(kind, list(operands), [name := f"t{len(nodes)}"], **attributes))
        return name

    def dense(source, rows, columns):
        weight = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.8) / rows**0.5
        return add("Gemm", source, constant(2 * weight), constant(rng.normal(size=columns) / 2))

    current, size = "x", inputs
    for kind in rng.choice(kinds, depth).tolist():
        z, size = dense(current, size, width), width
        tensors.append(z)
        other = tensors[rng.integers(len(tensors))]
        if kind in PAIRS:
            current = add(kind, z, other)
        elif kind == "Clip":
            current = add(kind, z, constant(-0.3), constant(0.6))
        elif kind == "LayerNormalization":
            current = add(kind, z, constant(rng.normal(size=width)), epsilon=0.01)
        elif kind == "BatchNormalization":
            statistics = [*rng.normal(size=(3, width)), rng.random(width) + 0.1]
            current = add("Relu", add(kind, z, *map(constant, statistics)))
        elif kind == "Exp":
            current = add(kind, add("Tanh", z))
        elif kind == "Square":
            current = add("Pow", z, constant(2))
        elif kind == "Quotient":
            current = add("Div", z, add("Add", add("Sigmoid", other), constant(0.5)))
        else:
            current = add(kind, z)
        tensors.append(current)
    nodes.append(node("Identity", [dense(current, size, 3)], ["y"]))
    return build(nodes, {"x": (1, inputs)}, weights=weights, dtype=dtype)


def number(value):
    return format(Decimal(float(value)), "f")


def pose(model, lower, upper, conditions):
    lines = [f"(declare-const X_{i} Real)" for i in range(model.input_count)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(model.output_count)]
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines.append(f"(assert (>= X_{i} {number(low)})) (assert (<= X_{i} {number(high)}))")
    lines += [f"(assert {condition})" for condition in conditions]
    return Problem(model, read_property("\n".join(lines).encode(), "planted"))


def random_box(rng, model, radius):
    dtype = model.inputs[0].dtype
    centre = rng.normal(size=model.input_count)
    radii = radius * rng.random(model.input_count) * (rng.random(model.input_count) < 0.9)
    return tuple(end.astype(dtype).astype(float) for end in (centre - radii, centre + radii))


def highest_point(rng, model, lower, upper):
    """A point of the box, in the model's type, where the first output is about as large as it gets."""
    best = (lower + upper) / 2
    for reach in 0.5 ** np.arange(10):
        points = np.clip(best + reach * (upper - lower) * rng.normal(size=(200, len(best))), lower, upper)
        points = np.vstack([best, points]).astype(model.inputs[0].dtype).astype(float)
        best = points[model.evaluate(points)[:, 0].argmax()]
    return best


def planted(rng, proto, radius):
    """A problem that its highest point only just violates, alone, in a conjunction or in a disjunction."""
    model = load_model(proto)
    lower, upper = random_box(rng, model, radius)
    x = highest_point(rng, model, lower, upper)
    y = model.replay(x)
    high, tied = f"(>= Y_0 {number(y[0])})", f"(<= Y_1 {number(y[1])})"
    shapes = [
        [high],
        [high, tied],
        [f"(or (>= Y_2 1000000) (and {high} {tied}) (<= Y_0 -1000000))"],
        [high, f"(<= (+ X_0 Y_1) (+ {number(x[0])} {number(y[1])}))"],
    ]
    return pose(model, lower, upper, shapes[rng.integers(len(shapes))]), x


def run_provers(problem, work, jobs=1):
    """The provers of each chunk of cases, after `work`. No candidate is judged, so no witness ends them."""
    provers, workers = [], Workers(jobs)
    for cases in problem.cases():
        provers.append(prover := Prover(problem.model, cases, Deadline(), workers))
        spent = 0
        while not prover.finished and spent < work:
            spent += prover.step().work + 2000
        assert "failed with" not in prover.reason
    workers.close()
    return provers


def is_proved(problem, work, jobs=1):
    return not any(prover.open.any() for prover in run_provers(problem, work, jobs))
