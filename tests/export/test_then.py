"""`--then`, with small scripts in the place of verifiers."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import boxrl
from tests.export.support import vnnlib
from tests.models import build, layered, node

NET = layered([([[1.0], [1.0]], [0.0])])
HOLDS, VIOLATED = vnnlib(2, 1, "(>= Y_0 3)"), vnnlib(2, 1, "(>= Y_0 1.5)")
# The second child leaves the process group, and the third the session too.
LINGER = 'sleep 60 & echo $! >"$0.pids"; timeout 60 sleep 60 & echo $! >>"$0.pids"\n'
LINGER += 'setsid sleep 60 & echo $! $$ >>"$0.pids"; touch "$0.ready"\n'

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts use Linux's tools")
needs_marabou = pytest.mark.skipif(not shutil.which("Marabou"), reason="Marabou is not on the PATH")


@pytest.fixture
def script(tmp_path):
    def write(body, name="solver"):
        path = tmp_path / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    return write


@pytest.fixture
def undecided(monkeypatch):
    """boxrl's own turn has no time."""
    monkeypatch.setattr("boxrl.handover.OWN_SHARE", 0.0)


def living(path):
    with open(f"{path}.pids") as file:
        return [pid for pid in file.read().split() if os.path.exists(f"/proc/{pid}")]


def test_unsat_is_theirs_and_is_never_reused(script, undecided):
    result = boxrl.check(NET, VIOLATED, then=script("echo unsat"))
    assert (result.verdict, result.method) == ("holds", "solver")
    assert "its arithmetic" in result.reason
    assert boxrl.check(NET, VIOLATED).verdict == "violated"


def test_what_boxrl_decides_is_not_handed_over(script):
    assert boxrl.check(NET, VIOLATED, then=script("echo unsat")).verdict == "violated"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("solver", r"printf 'sat\nX real [1,2]\n1.0\n0.75\nY real [1,1]\n9\n'"),
        ("run_instance.sh", r'''printf 'sat\n((X_0 1.0)\n (X_1 7.5e-1)\n (Y_0 9))' >"$5"'''),
        ("Marabou", r"printf 'log\nsat\nInput assignment:\n\tx0 = 1.000001\n\tx1 = 0.750000\n'"),
    ],
)
def test_witnesses_go_through_the_gate(name, body, script, undecided):
    result = boxrl.check(NET, VIOLATED, then=script(body, name))
    assert result.verdict == "violated"
    assert result.counterexample.outputs["y"].item() == 1.75


def test_a_witness_just_short_of_the_edge_is_repaired(script, undecided):
    result = boxrl.check(NET, VIOLATED, then=script(r"printf 'sat\nX real [1,2]\n0.75\n0.749999\n'"))
    assert result.verdict == "violated"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (r"printf 'sat\nX real [1,2]\n0\n0\n'", "false witness"),
        (r"printf 'sat\nX real [1,2]\n5\n5\n'", "false witness"),
        (r"printf 'sat\nX real [1,2]\nnan\n1\n'", "no witness"),
        ("echo sat", "no witness"),
        ("echo unknown", "answered unknown"),
        ("echo broken >&2; exit 7", "code 7: broken"),
        ("echo unsat; kill -SEGV $$", "code 139"),
        ("echo not unsat", "no verdict"),
        ("echo unsat; echo sat", "no verdict"),
    ],
)
def test_failures_give_unknown_with_the_cause(body, cause, script, undecided):
    result = boxrl.check(NET, VIOLATED, then=script(body))
    assert result.verdict == "unknown"
    assert cause in result.reason


def test_every_box_needs_its_own_answer(script, undecided):
    prop = vnnlib(2, 1, "(>= Y_0 3)", "(or (<= X_0 0) (>= X_0 0.5))")
    once = script('[ -e "$0.used" ] || echo unsat >"$5"; touch "$0.used"', "run_instance.sh")
    assert boxrl.check(NET, prop, then=once).verdict == "unknown"


def test_proved_cases_are_left_out(script):
    # The second case is nearer to the greatest output than the model's rounding can be bounded.
    prop = vnnlib(2, 1, "(or (<= Y_0 -7) (>= Y_0 2.0000001))")
    model = layered([([[1.0], [1.0]], [0.0]), ([[1.0]], [0.0])], "LeakyRelu")
    path = script('cat "$2" >"$0.query"; echo unknown')
    boxrl.check(model, prop, then=path, search=False, timeout=5)
    with open(f"{path}.query") as file:
        query = file.read()
    assert "2.0000001" in query
    assert "-7" not in query


def test_options_are_words_and_meet_no_shell(script, undecided):
    path = script('printf "%s\\n" "$@" >"$0.words"; echo unsat')
    boxrl.check(NET, HOLDS, then=f"{shlex.quote(path)} --flag 'a b' $HOME;", timeout=30)
    with open(f"{path}.words") as file:
        words = file.read().splitlines()
    assert words[:4] == ["--flag", "a b", "$HOME;", "verify"]
    assert (words[5], words[6][:2], words[7]) == ("--network", "N=", "--timeout")
    assert 0 < int(words[8]) <= 30
    assert not os.path.exists(words[4])


@pytest.mark.parametrize(("ending", "verdict"), [("echo unsat", "holds"), ("wait", "unknown")])
def test_no_process_is_left(ending, verdict, script, undecided):
    path = script(LINGER + ending)
    result = boxrl.check(NET, HOLDS, then=path, timeout=2)
    assert (result.verdict, result.timed_out) == (verdict, ending == "wait")
    assert "solver" in result.reason
    eventually(lambda: not living(path))


def eventually(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def test_no_process_outlives_a_killed_boxrl(script, tmp_path):
    path, scratch = script(LINGER + "wait"), tmp_path / "scratch"
    scratch.mkdir()
    (tmp_path / "net.onnx").write_bytes(NET.SerializeToString())
    (tmp_path / "p.vnnlib").write_bytes(HOLDS)
    files = [tmp_path / "net.onnx", tmp_path / "p.vnnlib"]
    words = [sys.executable, "-m", "boxrl", "check", *files, "--no-proof", "--timeout", "12", "--then", path]
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        eventually(lambda: os.path.exists(f"{path}.ready"))
        process.send_signal(signal.SIGKILL)
    eventually(lambda: not living(path) and not list(scratch.glob("boxrl-*")))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "needs a verifier"),
        ("'open", "quotation"),
        ("./absent", "not a program"),
        ("sh prepare_instance.sh", "never"),
    ],
)
def test_bad_commands_are_refused_first(command, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.check(NET, VIOLATED, then=command)


def test_a_missing_marabou_comes_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(boxrl.BoxRLError, match=r"install .* maraboupy"):
        boxrl.check(NET, VIOLATED, then="marabou")


@needs_marabou
@pytest.mark.parametrize(("limit", "verdict"), [(2.1, "holds"), (1.9, "violated")])
def test_the_real_marabou(limit, verdict, undecided):
    model = layered([([[1, 1], [1, -1]], [0, 0]), ([[1, 0], [0, 1]], [0, 0])])
    prop = vnnlib(2, 2, f"(or (>= (+ Y_0 Y_1 X_1) {limit + 1}) (and (>= Y_0 5) (<= Y_1 Y_0)))")
    result = boxrl.check(model, prop, then="marabou")
    assert (result.verdict, result.method) == (verdict, "marabou")


@needs_marabou
@pytest.mark.parametrize(("limit", "verdict"), [(1.1, "holds"), (0.9, "violated")])
def test_marabou_gets_a_nnet_file_where_it_cannot_read_the_onnx(limit, verdict, undecided):
    clamped = b"1,2,1,2\n2,1\n0\n-0.5,-0.5\n0.5,0.5\n0,0,0\n1,1,1\n1,1\n0\n"
    assert boxrl.check(clamped, vnnlib(2, 1, f"(>= Y_0 {limit})"), then="marabou").verdict == verdict


@needs_marabou
@pytest.mark.parametrize(("limit", "verdict"), [(12, "holds"), (9, "violated")])
def test_marabou_is_not_believed_on_a_model_that_it_misreads(limit, verdict, undecided, monkeypatch):
    model = build([node("Add", ["x", "c"], ["y"])], {"x": (3,)}, weights={"c": np.float32([[0], [10]])})
    prop = vnnlib(3, 6, *(f"(>= Y_{j} {limit})" for j in (3, 4, 5)))
    assert boxrl.check(model, prop, then="marabou").verdict == verdict
    monkeypatch.setattr("boxrl.interop.neuron_files.MAX_CONNECTIONS", 0)
    assert boxrl.check(model, prop, then="marabou").verdict != "holds" or verdict == "holds"
