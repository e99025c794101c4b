import json
import os
import re
import shutil

import numpy as np
import pytest

from boxrl import __version__
from boxrl.cli.commands import COMMANDS
from boxrl.wording import interval, tensor_lines
from tests.front.support import (
    BRAKE,
    HOLDING,
    VIOLATED,
    assert_breaks_motorway,
    assert_motorway_result_file,
    boxrl_cli,
    instead_of_checking,
    scaled,
    vnnlib,
)


def test_violated_says_which_input_breaks_which_condition(tmp_path):
    done = boxrl_cli(
        "check", BRAKE, VIOLATED, "--result", tmp_path / "r", "--save-violation", tmp_path / "v.npy"
    )
    assert (done.returncode, done.stdout.split()[0], done.stderr) == (1, "violated", "")
    printed = np.float32(re.search("X_0..X_1 = (.*)", done.stdout)[1].split(", "))
    coast, brake = assert_breaks_motorway(*printed)
    assert f"by {brake - coast:.3g}" in done.stdout
    assert np.array_equal(np.load(tmp_path / "v.npy"), [printed])
    assert_motorway_result_file(tmp_path / "r")


def test_holds_and_then_is_cached(tmp_path):
    done = boxrl_cli(
        "check", BRAKE, HOLDING, "-q", "--result", tmp_path / "r", "--save-violation", tmp_path / "v"
    )
    assert (done.returncode, done.stdout) == (0, "holds\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r": "unsat\n"}
    assert "cached" in boxrl_cli("check", BRAKE, HOLDING).stdout


def test_unknown_says_what_to_try():
    done = boxrl_cli("check", BRAKE, HOLDING, "--no-proof", "--timeout", 1)
    assert (done.returncode, done.stdout.split()[0], done.stderr) == (3, "unknown", "")
    assert "try: dropping --no-proof" in done.stdout


def test_json_is_one_object():
    done = boxrl_cli("check", BRAKE, VIOLATED, "--json", "--count", 2, "--seed", 4, "-v")
    answer = json.loads(done.stdout)
    assert (answer["verdict"], answer["seed"], len(answer["counterexamples"])) == ("violated", 4, 2)
    assert_breaks_motorway(*answer["counterexample"]["inputs"]["situation"][0])


def test_bounds():
    done = boxrl_cli("bounds", BRAKE, HOLDING, "--json")
    output = json.loads(done.stdout)["outputs"][1]
    assert (done.returncode, output["name"]) == (0, "Y_1")
    assert output["certified"][0] <= output["attained"][0] < output["attained"][1] <= output["certified"][1]
    assert np.shape(output["attained_at"][0]["situation"]) == (1, 2)
    assert "Y_1 is greatest at X_0..X_1 = " in boxrl_cli("bounds", BRAKE, HOLDING, "-v").stdout


def test_estimate_never_exits_0():
    done = boxrl_cli("estimate", BRAKE, HOLDING, "--samples", 30)
    assert (done.returncode, done.stdout.split()[0]) == (3, "likely-holds")
    assert "30 samples" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chek"], "did you mean 'check'"),
        (["check", BRAKE], "PROP"),
        (["check", BRAKE, HOLDING, "--time", "3"], "--time"),
        (["check", BRAKE, HOLDING, "--timeout", "nan"], "timeout must be"),
        (["check", "missing.onnx", HOLDING], "missing.onnx"),
        (["check", HOLDING, BRAKE], "town.vnnlib"),
        (["check", BRAKE, HOLDING, "--result", "no/such/folder"], "folder does not exist"),
        (["check", BRAKE, HOLDING, "--result", ""], "it is a folder"),
        (["estimate", BRAKE, os.devnull], "empty"),
        (["bounds", BRAKE, "\udcff"], "cannot read"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(words, message):
    done = boxrl_cli(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    "words", [["missing.vnnlib"], [HOLDING, "--seed", -1], [HOLDING, "--save-violation", "no/v"]]
)
def test_bad_input_replaces_an_old_result(tmp_path, words):
    (tmp_path / "r").write_text("unsat\n")
    assert boxrl_cli("check", BRAKE, *words, "--result", tmp_path / "r").returncode == 2
    assert (tmp_path / "r").read_text() == "error\n"


def test_an_answer_never_overwrites_the_question(tmp_path):
    prop = shutil.copy(HOLDING, tmp_path / "p")
    assert boxrl_cli("check", BRAKE, prop, "--result", prop).returncode == 2
    assert prop.read_text() == HOLDING.read_text()


def test_a_result_is_written_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    boxrl_cli("check", BRAKE, VIOLATED, "--result", tmp_path / "link")
    assert_motorway_result_file(tmp_path / "real")


@pytest.mark.parametrize(
    "fault",
    [
        instead_of_checking("1 / 0"),
        instead_of_checking("sys.exit(1)"),
        instead_of_checking("raise MemoryError"),
        instead_of_checking("os.kill(os.getpid(), 9)"),
        "import sys; sys.modules['numpy'] = None",
    ],
    ids=["exception", "exit", "memory", "killed", "import"],
)
def test_our_own_failure_is_exit_4(tmp_path, fault):
    done = boxrl_cli("check", BRAKE, VIOLATED, "--result", tmp_path / "r", before=fault)
    assert (done.returncode, done.stdout, (tmp_path / "r").read_text()) == (4, "", "error\n")
    assert "boxrl: " in done.stderr


def test_the_exit_code_survives_a_closed_stdout():
    reader, writer = os.pipe()
    os.close(reader)
    done = boxrl_cli("check", BRAKE, HOLDING, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")
    assert boxrl_cli("check", BRAKE, HOLDING, preexec_fn=lambda: os.closerange(0, 3)).returncode == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_lost_answer_is_an_error():
    with open("/dev/full", "w") as full:
        done = boxrl_cli("--version", stdout=full)
    assert (done.returncode, done.stderr) == (2, "boxrl: cannot write the answer: No space left on device\n")


def test_help_needs_no_numpy():
    before = "import sys; sys.modules['numpy'] = None"
    assert boxrl_cli("--version", before=before).stdout == __version__ + "\n"
    for name in COMMANDS:
        assert name in boxrl_cli("--help", before=before).stdout
        assert boxrl_cli(name, "--help", before=before).stdout.startswith(f"usage: boxrl {name}")


def test_a_certified_range_is_printed_outwards():
    assert interval((0.12345678, 0.12345671), outward=True) == "[0.1234567, 0.1234568]"


def test_long_tensors_are_cut_unless_verbose():
    tensors = {"a": np.arange(12), "b": np.ones((1, 1))}
    assert tensor_lines("X", tensors, False) == [
        "X_0..X_11 (a) = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ... 2 more",
        "X_12 (b) = 1.0",
    ]
    assert tensor_lines("X", tensors, True)[0].endswith("10, 11")


def test_onnxruntimes_telemetry_is_turned_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    before = instead_of_checking("raise ValueError('set to ' + os.environ['ORT_DISABLE_TELEMETRY'])")
    assert "set to 1\n" in boxrl_cli("check", BRAKE, HOLDING, before=before).stderr


def test_real_arithmetic_answers_in_fractions(tmp_path):
    network, prop = tmp_path / "n", tmp_path / "p"
    network.write_bytes(scaled(3).SerializeToString())
    prop.write_bytes(vnnlib("(>= Y_0 1)", box=[(0.5, 0.5)]))
    words = ["check", network, prop, "--arithmetic", "real", "--timeout", 20]
    done = boxrl_cli(*words, "--json", "--result", tmp_path / "r", "--save-violation", tmp_path / "v.npy")
    assert json.loads(done.stdout)["counterexample"] == {
        "inputs": {"x": [["1/2"]]},
        "outputs": {"y": [["3/2"]]},
    }
    assert (tmp_path / "r").read_text() == "sat\n((X_0 0.5)\n (Y_0 1.5))\n"
    assert np.load(tmp_path / "v.npy").tolist() == [[0.5]]
    assert "X_0 = 1/2" in boxrl_cli(*words).stdout
