import os
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import diskcache
import numpy as np
import onnx
import pytest

import boxrl
from boxrl import cache, checking, prove
from boxrl.cache import Store
from tests.front.support import BRAKE, HOLDING, VIOLATED, assert_breaks_motorway, boxrl_cli, scaled, vnnlib

BOTH = pytest.mark.parametrize(("prop", "verdict"), [(HOLDING, "holds"), (VIOLATED, "violated")])


def database():
    return Path(Store().folder, "cache.db")


def sql(statement, *values):
    with closing(sqlite3.connect(database(), isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def ask(network, prop, **keywords):
    result = boxrl.check(network, prop, **keywords)
    return result.verdict, result.cached


@BOTH
def test_a_verdict_is_found_again_by_content(prop, verdict):
    first = boxrl.check(BRAKE, prop)
    again = boxrl.check(BRAKE.read_bytes(), prop.read_bytes(), timeout=9, jobs=1)
    assert (first.verdict, first.cached, again.cached) == (verdict, False, True)
    assert again._replace(seconds=0, cached=False).to_dict() == first._replace(seconds=0).to_dict()
    assert ask(BRAKE, prop, no_cache=True) == (verdict, False)


def test_without_the_cache_nothing_is_written(cache_folder):
    for command in (boxrl.check, boxrl.estimate, boxrl.bounds):
        command(BRAKE, VIOLATED, cache=False)
    assert not list(cache_folder.iterdir())


def test_unknown_is_never_cached():
    for _ in range(2):
        assert ask(BRAKE, HOLDING, proof=False, timeout=0.2) == ("unknown", False)


def test_the_options_that_matter_are_in_the_key(monkeypatch):
    ask(BRAKE, VIOLATED), ask(BRAKE, HOLDING)
    assert ask(BRAKE, VIOLATED, seed=1) == ask(BRAKE, VIOLATED, count=2) == ("violated", False)
    assert ask(BRAKE, HOLDING, seed=1) == ("holds", True)
    assert ask(BRAKE, HOLDING, proof=False, timeout=0.2) == ("unknown", False)
    monkeypatch.setattr(prove, "VERSION", "another")
    assert ask(BRAKE, HOLDING) == ("holds", False)


@BOTH
def test_one_arithmetic_never_answers_for_the_other(prop, verdict):
    assert ask(BRAKE, prop, arithmetic="real") == ask(BRAKE, prop) == (verdict, False)


def test_external_weights_are_in_the_key(tmp_path):
    path, prop = tmp_path / "net.onnx", vnnlib("(>= Y_0 2)")
    onnx.save(scaled(1), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert ask(path, prop) == ("holds", False)
    (tmp_path / "weights").write_bytes(np.float32(3).tobytes())
    assert ask(path, prop) == ("violated", False)


def test_a_second_property_on_the_same_box_starts_warm(monkeypatch):
    starts, decide = [], checking.decide

    def spy(problem, options, deadline, warm, progress):
        starts.append(warm)
        return decide(problem, options, deadline, warm, progress)

    monkeypatch.setattr(checking, "decide", spy)
    boxrl.bounds(scaled(2), lower=0, upper=1)
    boxrl.check(scaled(2), vnnlib("(>= Y_0 1)", box=[(0, 2)]))
    boxrl.check(scaled(2), vnnlib("(>= Y_0 1)"))
    assert starts[0] is None
    assert {0, 1} <= set(starts[1].ravel())


@pytest.mark.parametrize("points", [[[90, 0]], [[1e999, 25]], [[1, 2, 3]], "text", None])
def test_a_stored_witness_goes_through_the_gate(points):
    boxrl.check(BRAKE, VIOLATED)
    Store().save({key: {"verdict": "violated", "points": points} for (key,) in sql("SELECT key FROM Cache")})
    result = boxrl.check(BRAKE, VIOLATED)
    assert not result.cached
    assert_breaks_motorway(*result.counterexample.inputs["situation"][0])


def test_a_row_under_another_key_is_a_miss():
    Store().save({"a": 1, "b": 2})
    sql("UPDATE Cache SET value = (SELECT value FROM Cache WHERE key = 'a')")
    assert Store().fetch(["a", "b"]) == [1, None]


def test_any_changed_byte_is_a_miss():
    Store().save({"a": {"verdict": "holds"}})
    ((row,),) = sql("SELECT value FROM Cache")
    for at in range(0, len(row), 7):
        sql("UPDATE Cache SET value = ?", row[:at] + bytes([row[at] ^ 1]) + row[at + 1 :])
        assert Store().fetch(["a"]) == [None]


def test_no_pickle_is_read(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    ask(BRAKE, HOLDING)
    sql("UPDATE Cache SET mode = ?, value = ?", diskcache.core.MODE_PICKLE, pickle.dumps(Marker()))
    assert ask(BRAKE, HOLDING) == ("holds", False)
    assert not (tmp_path / "unpickled").exists()


def test_a_file_that_a_row_names_is_left_alone(tmp_path):
    (bystander := tmp_path / "mine").write_text("kept")
    Store().save({"a": 1})
    sql("UPDATE Cache SET filename = ?", str(bystander))
    Store().save({"a": 2})
    assert bystander.read_text() == "kept"


@BOTH
@pytest.mark.parametrize(
    "damage", [lambda data: b"noise" * 999, lambda data: data[:5000]], ids=["noise", "cut"]
)
def test_a_damaged_store_changes_no_answer_and_heals(prop, verdict, damage):
    ask(BRAKE, prop)
    database().write_bytes(damage(database().read_bytes()))
    assert [ask(BRAKE, prop), ask(BRAKE, prop)] == [(verdict, False), (verdict, True)]


@BOTH
def test_a_store_that_cannot_be_made_changes_no_answer(prop, verdict, monkeypatch):
    monkeypatch.setenv("BOXRL_CACHE_DIR", str(BRAKE / "below a file"))
    assert ask(BRAKE, prop) == (verdict, False)


def test_a_locked_store_is_not_waited_for(monkeypatch):
    ask(BRAKE, HOLDING)
    monkeypatch.setattr(cache, "MAX_WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(database(), isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert ask(BRAKE, HOLDING) == ("holds", False)


def test_a_shared_store_changes_no_answer():
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda prop: ask(BRAKE, prop)[0], [HOLDING, VIOLATED] * 4)
    assert list(verdicts) == ["holds", "violated"] * 4


def test_the_size_is_limited(monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2**19)
    monkeypatch.setattr(cache, "MAX_ENTRY_BYTES", 2**16)
    Store().save({str(number): "x" * 2**15 for number in range(64)} | {"huge": "x" * 2**16})
    assert Store().usage().size < 2**19 + 2**17
    assert Store().fetch(["0", "huge"]) == [None, None]


def test_the_folder_may_name_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXRL_CACHE_DIR", str(tmp_path / "$PLACE"))
    monkeypatch.setenv("PLACE", "here")
    assert [ask(BRAKE, HOLDING), ask(BRAKE, HOLDING)] == [("holds", False), ("holds", True)]
    assert [path.name for path in tmp_path.iterdir()] == ["here"]


def test_info_and_clear(cache_folder):
    (cache_folder / "cache.db").write_text("another program's")
    Store().save({"a": 1, "b": 2})
    assert "entries  2\n" in boxrl_cli("cache", "info").stdout
    assert boxrl_cli("cache", "clear").returncode == 0
    assert "entries  0\n" in boxrl_cli("cache", "info").stdout
    assert (cache_folder / "cache.db").exists()
