"""Small properties as nested tuples, and an evaluator for them that shares nothing with boxrl."""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from boxrl.network.ports import Port
from boxrl.spec.read import read_property

RELATIONS = {
    "<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt,
    "=": operator.eq, "==": operator.eq, "distinct": operator.ne, "!=": operator.ne,
}  # fmt: skip
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def ports(size, dtype="float32"):
    return [Port("tensor", (size,), np.dtype(dtype))]


def spell(tree):
    return tree if isinstance(tree, str) else "(" + " ".join(map(spell, tree)) + ")"


def text1(body, inputs=2, outputs=2):
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    return "".join(f"(declare-const {name} Real)\n" for name in names) + body


def text2(body, dtype="float32"):
    network = f"(declare-network f (declare-input X {dtype} [2]) (declare-output Y {dtype} [2]))"
    return f"(vnnlib-version <2.0>)\n{network}\n{body}"


def read(text):
    return read_property(text.encode() if isinstance(text, str) else text, "p.vnnlib")


def read1(body, inputs=2, outputs=2):
    return read(text1(body, inputs, outputs))


def is_bound(tree):
    words = all(isinstance(part, str) for part in tree)
    return words and len(tree) == 3 and tree[0] in RELATIONS and tree[1][0] == "X" and tree[2][0] not in "XY"


def evaluate(tree, values, number=Fraction, bound=None):
    """`number` reads literals, and `bound`, if given, those of (op input literal)."""
    if isinstance(tree, str):
        return values[tree] if tree in values else number(tree)
    if bound and is_bound(tree):
        return RELATIONS[tree[0]](values[tree[1]], bound(tree[2]))
    head, parts = tree[0], [evaluate(part, values, number, bound) for part in tree[1:]]
    if head in RELATIONS:
        return all(RELATIONS[head](a, b) for a, b in itertools.pairwise(parts))
    if head in ARITHMETIC:
        return -parts[0] if head == "-" and len(parts) == 1 else functools.reduce(ARITHMETIC[head], parts)
    return {
        "and": all,
        "or": any,
        "not": lambda p: not p[0],
        "=>": lambda p: p[1] or not p[0],
        "xor": lambda p: p[0] != p[1],
        "ite": lambda p: p[1] if p[0] else p[2],
        "abs": lambda p: abs(p[0]),
    }[head](parts)


def in_some_case(chunks, x, y, surely):
    """Whether the point is in what a proof refutes or, if `surely`, in what a search may trust."""
    for cases in chunks:
        terms = [math.prod(Fraction((y if v.is_output else x)[v.position]) for v in m) for m in cases.terms]
        lower, upper = (cases.inner_lower, cases.inner_upper) if surely else (cases.lower, cases.upper)
        for box in range(len(lower)):
            if not all(
                a <= b <= c for a, b, c in zip(lower[box].tolist(), x, upper[box].tolist(), strict=True)
            ):
                continue
            met = []
            for row, strict in enumerate(cases.strict):
                value = sum(Fraction(c) * t for c, t in zip(cases.rows[row], terms, strict=True))
                slack = sum(Fraction(s) * abs(t) for s, t in zip(cases.row_slack[row], terms, strict=True))
                slack += Fraction(cases.limit_slack[box, row])
                limit = Fraction(cases.limits[box, row]) + (-slack if surely else slack)
                met.append(value < limit if strict else value <= limit)
            if np.array(met)[cases.members].all(axis=1).any():
                return True
    return False
