"""Small problems whose counterexamples are known, and a search that is stepped by work, not by the clock."""

from decimal import Decimal

import numpy as np
from onnx import helper

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.search.portfolio import Search
from boxrl.spec.read import read_property
from boxrl.witness import judge
from tests.models import layered, node


def number(value):
    return f"{Decimal(float(value)):f}"


def total(positions):
    return f"(+ {' '.join(f'X_{i}' for i in positions)})"


def vnnlib(proto, lower, upper, *assertions):
    model = load_model(proto)
    lines = [f"(declare-const X_{i} Real)" for i in range(model.input_count)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(model.output_count)]
    for relation, side in ((">=", lower), ("<=", upper)):
        if side is not None:
            limits = np.broadcast_to(side, model.input_count)
            lines += [f"(assert ({relation} X_{i} {number(limit)}))" for i, limit in enumerate(limits)]
    return "\n".join(lines + [f"(assert {assertion})" for assertion in assertions]).encode()


def pose(proto, lower, upper, *assertions):
    return Problem(load_model(proto), read_property(vnnlib(proto, lower, upper, *assertions), "test"))


def begin(problem, seed=0, **options):
    (cases,) = problem.cases()
    return Search(problem.model, cases, np.random.default_rng(seed), Deadline(), **options)


def hunt(problem, work=2e6, seed=0, search=None):
    """The first witness within this much work, or None."""
    search = search or begin(problem, seed)
    while work > 0 and not search.exhausted:
        step = search.step()
        work -= step.work
        for point in () if step.candidates is None else step.candidates:
            if witness := judge(problem, point):
                return witness
    return None


def linear(weights):
    return layered([(np.reshape(weights, (-1, 1)), [0])])


def distance_to(target, dtype=np.float32):
    """The sum of the inputs' distances from a target."""
    eye = np.eye(len(target))
    first = np.hstack([eye, -eye]), np.hstack([np.negative(target), target])
    return layered([first, (np.ones((2 * len(target), 1)), [0])], dtype=dtype)


def followed_by(proto, kind, **attributes):
    proto.graph.node[-1].output[0] = "inner"
    proto.graph.node.append(node(kind, ["inner"], ["y"], **attributes))
    return proto


def opaque(proto, outputs=1):
    """The same function, behind an operator that has no gradient."""
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return followed_by(proto, "FeatureVectorizer", domain="ai.onnx.ml", inputdimensions=[outputs])


def with_input_type(proto, dtype):
    """The same function of inputs of another type."""
    port = proto.graph.input[0].type.tensor_type
    proto.graph.node[0].input[0] = "cast"
    proto.graph.node.insert(0, node("Cast", ["x"], ["cast"], to=port.elem_type))
    port.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return proto


def clause_counter(variables, clauses, rng):
    """Y_0 counts the broken clauses of a satisfiable 3-SAT formula, and Y_1 is 0 only at corners."""
    solution = rng.integers(2, size=variables)
    columns = []
    while len(columns) < clauses:
        chosen, wanted = rng.choice(variables, 3, replace=False), rng.integers(2, size=3)
        met = np.count_nonzero(solution[chosen] == wanted)
        if met and rng.random() < 0.62 ** (met - 1):  # so that no majority gives the solution away
            column = np.zeros(variables + 1)
            column[chosen], column[-1] = 1 - 2 * wanted, wanted.sum() - 2
            columns.append(column)
    table, eye = np.array(columns).T, np.eye(variables)
    first = np.hstack([table[:-1], eye, 2 * eye]), np.concatenate([table[-1], 0 * eye[0], 0 * eye[0] - 1])
    second = np.repeat([[1, 0], [0, 1], [0, -1]], [clauses, variables, variables], axis=0)
    return layered([first, (second, [0, 0])])
