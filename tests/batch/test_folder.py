"""`format_1` is a folder as the first release wrote it. Never make it again: users have folders like it."""

import shutil
from pathlib import Path

import pytest

import boxrl
from boxrl.batching import plan, running
from boxrl.batching.tasks import Answer
from tests.batch.support import benchmark, results, words

STORED = Path(__file__).with_name("format_1")
WITNESS = "out/double_reach.counterexample"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the stored batch. In place of workers, whatever is run again ends as `unknown`."""

    def give_up(plan, *_):
        while job := plan.next_job(0):
            plan.finish(job, Answer("unknown"))

    monkeypatch.setattr(running, "run_locally", give_up)
    return shutil.copytree(STORED, tmp_path / "format_1")


def resume(folder):
    return boxrl.batch(folder / "instances.csv", folder / "out")


def test_a_folder_of_format_1_opens(stored):
    rows = resume(stored).rows
    assert [(row.verdict, row.resumed) for row in rows] == [
        ("violated", True),
        ("holds", True),
        ("unknown", True),
        ("error", False),
    ]
    assert f"out/{rows[0].witness}" == WITNESS
    assert results(stored / "out") == results(STORED / "out")


def test_a_journal_cut_at_any_byte_loses_only_its_last_line(stored):
    journal = (STORED / "out/journal.jsonl").read_bytes()
    known = words(STORED / "out")
    for size in [*range(0, len(journal), 61), journal.index(b"\n"), journal.index(b"\n") - 1]:
        (stored / "out/journal.jsonl").write_bytes(journal[:size])
        (stored / "out/results.csv").write_text("half a r")
        (stored / "out/.boxrl-draft").touch()
        shutil.copy(STORED / WITNESS, stored / WITNESS)
        whole = min(journal[: size + 1].count(b"\n"), 3)
        resume(stored)
        assert words(stored / "out") == [*known[:whole], *["unknown"] * (3 - whole), "error"]
        assert (stored / WITNESS).exists() == (whole > 0)
        assert not (stored / "out/.boxrl-draft").exists()
        assert [row.resumed for row in resume(stored).rows] == [True, True, True, False]


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ('"result": "sat"', '"result": "sat", "from a later release": [1]', True),
        ('"result": "sat"', '"result": "maybe"', False),
        ('"repeat": 0', '"repeat": []', False),
        ('"witness": "double_reach', '"witness": "../double_reach', False),
    ],
)
def test_a_line_is_believed_only_if_it_is_sound(stored, old, new, is_kept):
    journal = stored / "out/journal.jsonl"
    journal.write_text(journal.read_text().replace(old, new, 1))
    outside = shutil.copy(stored / WITNESS, stored)
    assert resume(stored).rows[0].resumed == is_kept
    assert Path(outside).exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("batch.json", '{"kind": "boxrl batch", "format": 2}', "format 2.*upgrade"),
        ("batch.json", "[]", "not from boxrl"),
        ("results.csv", "another tool's", "choose another folder"),
        ("a.counterexample", "another tool's", "choose another folder"),
    ],
)
def test_a_strange_folder_is_left_alone(tmp_path, name, content, message):
    table = benchmark(tmp_path, "bad")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(content)
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.batch(table, tmp_path / "out")
    assert [(path.name, path.read_text()) for path in (tmp_path / "out").iterdir()] == [(name, content)]


def test_a_hopeless_folder_is_explained(stored):
    with pytest.raises(boxrl.BoxRLError, match="it is a file"):
        boxrl.batch(stored / "instances.csv", stored / "instances.csv")
    with pytest.raises(boxrl.BoxRLError, match="its own table"):
        boxrl.batch(stored / "out/results.csv", stored / "out")


def test_a_fault_in_reading_costs_one_instance(stored, monkeypatch):
    read = plan.read_prop
    monkeypatch.setattr(plan, "read_prop", lambda table, row: 1 / 0 if row.line == 1 else read(table, row))
    first, second, *_ = resume(stored).rows
    assert first.verdict == "error" and "ZeroDivisionError" in first.reason
    assert second.resumed and not (stored / WITNESS).exists()
