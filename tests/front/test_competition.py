import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.front.support import BRAKE, HOLDING, ROOT, VIOLATED, assert_motorway_result_file, boxrl_cli


def executable(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def run_instance(tmp_path, monkeypatch):
    """A copy of the script with a `.venv` beside it, run from another folder with relative paths."""
    tool, work = tmp_path / "the tool", tmp_path / "work"
    executable(tool / ".venv/bin/python", f'exec "{sys.executable}" "$@"')
    shutil.copy(ROOT / "run_instance.sh", tool)
    work.mkdir()
    for source in (BRAKE, HOLDING, VIOLATED):
        shutil.copy(source, work)
    (work / "numpy.py").write_text("raise SystemExit('the working directory is on the import path')")
    (work / "out.txt").write_text("no_result_in_file")
    monkeypatch.chdir(work)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(prop, timeout="60.0", script="../the tool/run_instance.sh", version="v1"):
        words = [script, version, "any", BRAKE.name, prop, "out.txt", timeout]
        done = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=90)
        return done.returncode, Path("out.txt").read_text().split()[0]

    return run


def test_verdicts(run_instance):
    assert run_instance(HOLDING.name) == (0, "unsat")
    assert run_instance(VIOLATED.name) == (0, "sat")
    assert_motorway_result_file(Path("out.txt"))


@pytest.mark.parametrize(
    ("prop", "timeout"), [("missing", "60"), (HOLDING.name, "soon"), (HOLDING.name, "0")]
)
def test_an_error_is_written_for_the_judge_to_read(run_instance, prop, timeout):
    assert run_instance(prop, timeout) == (0, "error")


def test_another_interface_version_is_refused(run_instance):
    assert run_instance(HOLDING.name, version="v2") == (2, "no_result_in_file")


def test_a_link_to_the_script_finds_its_environment(run_instance):
    Path("link").symlink_to("../the tool/run_instance.sh")
    assert run_instance(VIOLATED.name, script="./link") == (0, "sat")


def test_without_a_venv_it_uses_the_command_on_the_path(run_instance, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "the tool/.venv")
    executable(tmp_path / "bin/boxrl", f'exec "{sys.executable}" -P -m boxrl "$@"')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert run_instance(VIOLATED.name) == (0, "sat")


@pytest.mark.parametrize("chosen", [True, False])
def test_it_caches_only_where_it_is_told_to(tmp_path, cache_folder, monkeypatch, chosen):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_folder))
    if not chosen:
        monkeypatch.delenv("BOXRL_CACHE_DIR")
    before = "from boxrl.cli import run_instance; run_instance.WORTH_STORING_SECONDS = 0"
    boxrl_cli("run-instance", "v1", "any", BRAKE, VIOLATED, tmp_path / "r", 60, before=before)
    assert_motorway_result_file(tmp_path / "r")
    assert bool(list(cache_folder.iterdir())) == chosen


def test_prepare_accepts_any_category():
    assert subprocess.run([ROOT / "prepare_instance.sh", "v1", "new", BRAKE, HOLDING]).returncode == 0
