"""The work here never ends by itself, so each test that returns has seen it stopped."""

import json
import os
import signal
import subprocess

import pytest

from tests.front.support import BRAKE, HOLDING, ROOT, STUCK, boxrl_cli, command, instead_of_checking


def test_stuck_work_ends_as_a_timeout(tmp_path):
    done = boxrl_cli(
        "check", BRAKE, HOLDING, "--timeout", 0.1, "--json", "--result", tmp_path / "r", before=STUCK
    )
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verdict"], answer["timed_out"]) == (3, "unknown", True)
    assert (tmp_path / "r").read_text() == "timeout\n"


def test_a_stuck_competition_run_still_writes_its_file(tmp_path):
    done = boxrl_cli("run-instance", "v1", "any", BRAKE, HOLDING, tmp_path / "r", 0.3, before=STUCK)
    assert (done.returncode, (tmp_path / "r").read_text()) == (0, "timeout\n")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_signal_leaves_no_worker_and_no_file(tmp_path, sent):
    words = command("check", BRAKE, HOLDING, "--timeout", 600, "--result", tmp_path / "r", before=STUCK)
    with subprocess.Popen(words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        worker = int(process.stderr.readline())
        process.send_signal(sent)
        try:
            assert process.communicate(timeout=30) == (b"", b"")  # the worker holds these pipes too
        except subprocess.TimeoutExpired:
            os.kill(worker, signal.SIGKILL)
            raise
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("quiet", [[], ["-q"]])
def test_progress_is_drawn_on_a_terminal_and_erased(quiet):
    before = instead_of_checking("_[2].progress and _[2].progress('halfway'); os.read(os.pipe()[0], 1)")
    screen, terminal = os.openpty()
    done = boxrl_cli("check", BRAKE, HOLDING, "--timeout", 1, *quiet, before=before, stderr=terminal)
    os.write(terminal, b"$")
    drawn = b""
    while not drawn.endswith(b"$"):
        drawn += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert done.stdout.startswith("unknown")
    assert drawn == b"$" if quiet else b" of 1 s  " in drawn and drawn.endswith(b"  \r$")
