"""Exposing a hidden tensor stops onnxruntime from fusing nodes, which changes the last bits."""

import numpy as np

from boxrl.deadline import Deadline
from boxrl.network.replay import open_session
from boxrl.sources import open_property, pose
from boxrl.witness import judge
from tests.models import build, node

WEIGHTS = {
    name: np.full(shape, value, np.float32)
    for name, shape, value in [
        ("w", (1, 1, 1), 0.7),
        ("s", 1, 1.3),
        ("b", 1, 0.1),
        ("m", 1, 0.3),
        ("v", 1, 0.9),
    ]
}
POINTS = np.linspace(1, 2, 50, dtype=np.float32).reshape(-1, 1, 1, 1)
NODES = [
    node("Conv", ["x", "w"], ["c"]),
    node("BatchNormalization", ["c", "s", "b", "m", "v"], ["h"]),
    node("Neg", ["h"], ["y"]),
]


def model(*outputs):
    return build(NODES, {"x": (1, 1, 1)}, outputs, WEIGHTS)


def query(condition):
    return f"""(vnnlib-version <2.0>)
(declare-network N (declare-input X float32 [1]) (declare-hidden C float32 [1] "c")
    (declare-hidden H float32 [1] "h") (declare-output Y float32 [1]))
(assert (and (>= X[0] 1.0) (<= X[0] 2.0) {condition}))""".encode()


def accepted(condition):
    problem = pose(model("y"), open_property(query(condition)), Deadline(10))
    return [judge(problem, x) is not None for x in POINTS.reshape(-1, 1)]


def test_the_two_runs_do_differ():
    sessions = [open_session(m.SerializeToString()) for m in (model("y"), model("c", "h", "y"))]
    fused, apart = ([session.run(["y"], {"x": x})[0] for x in POINTS] for session in sessions)
    assert not np.array_equal(fused, apart)


def test_that_difference_is_no_counterexample():
    assert not any(accepted("(!= (- Y[0]) H[0])"))


def test_a_true_counterexample_still_passes():
    assert all(accepted("(< Y[0] H[0])"))
