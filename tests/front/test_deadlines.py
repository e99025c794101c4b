"""The work here would take for ever, so each test that returns has seen its deadline hold."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import boxrl
from boxrl import checking
from boxrl.search.ranges import RangeSearch
from tests.front.support import BRAKE, HOLDING, ROOT, VIOLATED, boxrl_cli, model, scaled, vnnlib

# One call of onnxruntime, which at any x above 1 does not return.
ENDLESS = """<ir_version: 8, opset_import: ["": 17]>
endless (float[1] x) => (float[1] y) <float[1] one = {1}, float[1] many = {1e18}, bool go = {1}> {
    excess = Sub(x, one)
    turns = Mul(excess, many)
    count = Cast<to = 7>(turns)
    y = Loop(count, go, x) <body = turn (int64 i, bool on, float[1] a) => (bool still, float[1] b) {
        still = Identity(on)
        b = Neg(a)
    }>
}"""


@pytest.fixture
def endless(tmp_path):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "m.onnx")
    (tmp_path / "p.vnnlib").write_bytes(vnnlib("(>= Y_0 9)", box=[(2, 3)]))
    return str(tmp_path / "m.onnx"), str(tmp_path / "p.vnnlib")


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "boxrl work"]


def assert_the_work_ends():
    for thread in workers():
        thread.join(60)
    assert not workers()


def test_one_endless_call_of_onnxruntime_holds_up_no_interface(endless, tmp_path):
    code = f"""
import os, boxrl
network = boxrl.load({endless[0]!r})
for ask in (network.check, network.estimate, network.bounds):
    print(ask({endless[1]!r}, timeout=0.1).reason, flush=True)
os._exit(0)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert [line.startswith("time ran out") for line in done.stdout.splitlines()] == [True] * 3, done.stderr
    assert json.loads(boxrl_cli("check", *endless, "--timeout", 1, "--json").stdout)["timed_out"]
    (tmp_path / "t.csv").write_text("m.onnx,p.vnnlib,0.1")
    assert boxrl.batch(tmp_path / "t.csv", tmp_path / "out").rows[0].timed_out


@pytest.mark.parametrize("ask", [boxrl.check, boxrl.estimate, boxrl.bounds])
@pytest.mark.parametrize("slow", [0, 1], ids=["model", "property"])
def test_a_file_that_never_arrives_is_a_timeout(tmp_path, ask, slow):
    os.mkfifo(pipe := tmp_path / "pipe")
    try:
        assert ask(*[(pipe, HOLDING), (BRAKE, pipe)][slow], timeout=0.01).reason.startswith("time ran out")
    finally:
        for thread in workers():
            while thread.is_alive():  # it may open the pipe late, or never
                os.close(os.open(pipe, os.O_RDWR))
                thread.join(0.01)


def pigeons(count=16):
    """Conditions on outputs that no values meet, which takes a solver exponential time to see."""
    holes = [f"(or {' '.join(f'(= Y_{p} {h})' for h in range(count - 1))})" for p in range(count)]
    network = model([("Identity", ["x"], "y")], {"x": [count]}, {"y": [count]})
    apart = f"(distinct {' '.join(f'Y_{p}' for p in range(count))})"
    return network, vnnlib(*holes, apart, box=[(-1, count)] * count, outputs=count)


def test_z3_ends_with_the_deadline():
    answer = boxrl.estimate(*pigeons(), timeout=1, samples=2)
    assert answer.verdict == "unknown"
    assert_the_work_ends()


def test_highs_is_told_the_time_that_is_left(monkeypatch):
    import highspy

    left, run = [], highspy.Highs.run

    def spy(solver):
        left.append(solver.getOptions().time_limit - solver.getRunTime())
        return run(solver)

    monkeypatch.setattr(highspy.Highs, "run", spy)
    weights = np.random.default_rng(0).normal(size=(12, 12))
    nodes = [("MatMul", ["x", "w"], "h"), ("Relu", ["h"], "r"), ("MatMul", ["r", "w"], "y")]
    network = model(nodes, {"x": [1, 12]}, {"y": [1, 12]}, {"w": weights})
    prop = vnnlib("(= Y_0 0.3)", "(= Y_1 0.7)", "(= Y_2 0.1)", box=[(-1, 1)] * 12, outputs=12)
    boxrl.check(network, prop, arithmetic="real", timeout=30)
    assert left and max(left) <= 30


def test_stuck_bounds_keep_their_best_so_far(monkeypatch):
    step, release, steps = RangeSearch.step, threading.Event(), []

    def stick(search, *arguments):
        if steps:
            release.wait()
        steps.append(search)
        return step(search, *arguments)

    boxrl.bounds(scaled(2), lower=0, upper=1, cache=False)  # the imports
    monkeypatch.setattr(RangeSearch, "step", stick)
    try:
        answer = boxrl.bounds(scaled(2), lower=0, upper=1, timeout=0.5, cache=False)
        assert workers()
    finally:
        release.set()
    low, high = answer.outputs[0].attained
    assert 0 <= low < high <= 2 and answer.reason.startswith("time ran out")
    assert_the_work_ends()


@pytest.mark.parametrize("ask", ["check", "estimate"])
def test_ctrl_c_raises_at_once_and_cancels_the_work(tmp_path, ask):
    network, prop = pigeons()
    onnx.save(network, tmp_path / "m.onnx")
    (tmp_path / "p").write_bytes(prop)
    code = f"""
import os, signal, threading, boxrl
import boxrl.estimating, boxrl.checking
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
boxrl.{ask}({str(tmp_path / "m.onnx")!r}, {str(tmp_path / "p")!r}, timeout=float("inf"))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.stderr.splitlines()[-1] == "KeyboardInterrupt"


def test_threads_that_share_a_fresh_network_get_a_lone_callers_answers(tmp_path):
    def answers(network, mapping):
        questions = [
            lambda: network.check(HOLDING, jobs=1),
            lambda: network.check(VIOLATED, jobs=1, count=3),
            lambda: network.check(VIOLATED, jobs=1, arithmetic="real"),
            lambda: network.estimate(HOLDING, jobs=1, cache=False),
            lambda: network.bounds(HOLDING, jobs=1, cache=False),
        ]
        found = mapping(lambda ask: ask().to_dict(), questions * 3)
        return [
            (answer.get("verdict"), answer.get("outputs"), answer.get("refined_extrema")) for answer in found
        ]

    with ThreadPoolExecutor(15) as threads:
        together = answers(boxrl.load(BRAKE), threads.map)
    assert together == answers(boxrl.load(BRAKE), map)


def test_blas_has_one_thread_until_the_last_call_ends(monkeypatch):
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    def decide(*arguments, **keywords):
        inside.append(counts())
        if len(inside) == 1:
            boxrl.check(BRAKE, VIOLATED, cache=False)
            inside.append(counts())
        return real(*arguments, **keywords)

    inside, real = [], checking.decide
    monkeypatch.setattr(checking, "decide", decide)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        before = counts()
        boxrl.check(BRAKE, VIOLATED, cache=False)
        assert (inside, counts()) == ([{1}] * 3, before)
