"""An independent oracle: a dense network and a formula, handed to z3 with no thought."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import z3

LEAK = float(np.float32(0.01))
ACTIVATIONS = {
    "Relu": lambda z: z3.If(z <= 0, 0, z),
    "LeakyRelu": lambda z: z3.If(z <= 0, constant(LEAK) * z, z),
    "Abs": lambda z: z3.If(z <= 0, -z, z),
    "Sign": lambda z: z3.If(z < 0, z3.RealVal(-1), z3.If(z > 0, z3.RealVal(1), z3.RealVal(0))),
}


def constant(number):
    return z3.RealVal(str(Fraction(number if isinstance(number, Fraction) else float(number))))


def literal(number):
    number = Fraction(number)
    text = f"(/ {abs(number.numerator)}.0 {number.denominator}.0)"
    return f"(- {text})" if number < 0 else text


def vnnlib(inputs, outputs, *assertions):
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    lines = [f"(declare-const {name} Real)" for name in names] + [f"(assert {a})" for a in assertions]
    return "\n".join(lines).encode()


def box(inputs, low=-1, high=1):
    return [f"({op} X_{i} {literal(end)})" for i in range(inputs) for op, end in ((">=", low), ("<=", high))]


def random_layers(sizes, rng, grid=None):
    """With a grid, weights are its multiples, so that ties and plateaus are common."""
    layers = [(rng.normal(size=(n, m)) * np.sqrt(2 / n), rng.normal(size=m) / 4) for n, m in pairwise(sizes)]
    snap = (lambda values: np.round(values / grid) * grid) if grid else (lambda values: values)
    return [(snap(w).astype(np.float32), snap(b).astype(np.float32)) for w, b in layers]


def exact_outputs(layers, x):
    """A ReLU network in fractions."""
    fractions = np.vectorize(lambda value: Fraction(float(value)), [object])
    values = np.array(x, object)
    for number, (weight, bias) in enumerate(layers):
        values = (np.maximum(values, 0) if number else values) @ fractions(weight) + fractions(bias)
    return values.tolist()


def network(layers, activate):
    """The constraints between X_i and Y_i. `activate` gives a result's definition from its neuron."""
    facts, values = [], [z3.Real(f"X_{i}") for i in range(len(layers[0][0]))]
    for number, (weight, bias) in enumerate(layers, 1):
        sums = [
            z3.Sum([constant(w) * value for w, value in zip(column, values, strict=True)]) + constant(b)
            for column, b in zip(weight.T, bias, strict=True)
        ]
        is_last = number == len(layers)
        values = [z3.Real(f"Y_{i}" if is_last else f"h_{number}_{i}") for i in range(len(sums))]
        facts += [v == (z if is_last else activate(z)) for v, z in zip(values, sums, strict=True)]
    return facts


def verdict(layers, prop, activation="Relu", seconds=60, at=()):
    """`at` pins the inputs, to check a counterexample."""
    solver = z3.Solver()
    solver.set("timeout", int(seconds * 1000))
    solver.add(z3.parse_smt2_string(prop.decode()), *network(layers, ACTIVATIONS[activation]))
    solver.add([z3.Real(f"X_{i}") == constant(value) for i, value in enumerate(at)])
    return {"sat": "violated", "unsat": "holds", "unknown": "unknown"}[str(solver.check())]


def peak(layers):
    """The exact top of a ReLU network's Y_0 on the linear piece where a search of the unit box ends."""
    inputs, rng = len(layers[0][0]), np.random.default_rng(0)
    best, spread = np.zeros(inputs), np.eye(inputs)
    for size in [100_000] + [2000] * 60:
        points = values = np.clip([best, *best + rng.normal(size=(size, inputs)) @ spread], -1, 1)
        neurons = []
        for weight, bias in layers:
            neurons.append(values @ weight + bias)
            values = np.maximum(neurons[-1], 0)
        order = np.argsort(-neurons[-1][:, 0])[:30]
        best = points[order[0]]
        spread = np.linalg.qr(points[order] - best)[1] / 3
    phases, optimiser = iter(np.concatenate([z[order[0]] > 0 for z in neurons])), z3.Optimize()
    fractions = np.vectorize(lambda value: Fraction(float(value)), [object])
    forms, names = (
        np.eye(inputs + 1, inputs, dtype=int).astype(object),
        [*map(z3.Real, map("X_{}".format, range(inputs))), 1],
    )
    for number, (weight, bias) in enumerate(layers, 1):
        forms = forms @ fractions(weight)
        forms[-1] += fractions(bias)
        sums = [
            z3.Sum([constant(Fraction(c)) * name for c, name in zip(form, names, strict=True)])
            for form in forms.T
        ]
        if number < len(layers):
            is_on = np.array([next(phases) for _ in sums])
            optimiser.add([z >= 0 if on else z <= 0 for z, on in zip(sums, is_on, strict=True)])
            forms[:, ~is_on] = 0
    optimiser.add(z3.parse_smt2_string(vnnlib(inputs, 0, *box(inputs)).decode()))
    goal = optimiser.maximize(sums[0])
    assert optimiser.check() == z3.sat
    return Fraction(goal.value().as_string())
