import gzip
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import boxrl
from tests.front.support import (
    BRAKE,
    HOLDING,
    ROOT,
    VIOLATED,
    assert_breaks_motorway,
    assert_motorway_result_file,
    model,
    run_model,
    scaled,
    vnnlib,
)

DIFFERENCE = model([("Sub", ["a", "file"], "y")], {"a": [1, 2], "file": [1, 1]}, {"y": [1, 2]})


def test_a_counterexample_is_named_shaped_and_typed_as_in_the_model(capfd):
    result = boxrl.check(BRAKE, VIOLATED, seed=7)
    assert (result.verdict, result.seed, result.cached, result.closest) == ("violated", 7, False, None)
    situation = result.counterexample.inputs["situation"]
    assert (situation.shape, situation.dtype) == ((1, 2), np.float32)
    assert [assert_breaks_motorway(*situation[0])] == result.counterexample.outputs["scores"].tolist()
    assert capfd.readouterr() == ("", "")


def test_only_a_proof_holds():
    assert boxrl.check(BRAKE, HOLDING).verdict == "holds"
    result = boxrl.check(BRAKE, HOLDING, no_proof=True, timeout=0.5)
    assert (result.verdict, result.counterexample, result.counterexamples) == ("unknown", None, ())
    assert result.reason


def test_an_undecided_answer_has_the_nearest_miss():
    result = boxrl.check(scaled(2), vnnlib("(>= Y_0 2.5)"), proof=False, timeout=1)
    assert result.closest.outputs["y"].item() == 2
    assert result.explanation == ("Y_0 >= 2.5 is missed by 0.5",)


def test_running_out_of_time_is_an_answer(tmp_path):
    result = boxrl.check(BRAKE, HOLDING, timeout=1e-9, result=tmp_path / "r")
    assert (result.verdict, result.timed_out) == ("unknown", True)
    assert (tmp_path / "r").read_text() == "timeout\n"


def test_count_gives_distinct_counterexamples():
    points = [tuple(p.inputs["situation"][0]) for p in boxrl.check(BRAKE, VIOLATED, count=6).counterexamples]
    assert len(set(points)) == len(points) == 6
    for point in points:
        assert_breaks_motorway(*point)


@pytest.mark.parametrize("ask", [boxrl.check, boxrl.estimate])
def test_an_answer_is_plain_data_with_no_truth_value(ask):
    answer = ask(BRAKE, VIOLATED)
    with pytest.raises(TypeError, match="verdict"):
        bool(answer)
    assert pickle.loads(pickle.dumps(answer)).to_dict() == json.loads(json.dumps(answer.to_dict()))


def test_json_has_no_infinities():
    point = boxrl.Point({"x": np.zeros(1)}, {"y": np.array([np.inf, np.nan, 1])})
    assert boxrl.Result(boxrl.Verdict.UNKNOWN, closest=point).to_dict()["closest"]["outputs"] == {
        "y": [None, None, 1]
    }


def test_every_kind_of_source_and_every_thread_gives_the_same_witness(tmp_path):
    packed = tmp_path / "n é.onnx.gz"
    packed.write_bytes(gzip.compress(BRAKE.read_bytes()))
    loaded = boxrl.load(BRAKE)
    sources = [BRAKE, str(BRAKE), BRAKE.read_bytes(), onnx.load(BRAKE), packed, *[loaded] * 4]

    def witness(source):
        return boxrl.check(source, VIOLATED.read_bytes(), jobs=1, no_cache=True).to_dict()["counterexample"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(witness, sources)) == [witness(BRAKE)] * len(sources)


@pytest.mark.parametrize(
    "keywords",
    [
        *({"timeout": value} for value in (0, -1, float("nan"), "3", True)),
        *({"seed": value} for value in (-1, 1.5, 2**64)),
        *({"jobs": value} for value in (0, 1025)),
        *({"count": value} for value in (0, 100_001)),
        {"sampler": "halton"},
        {"search": False, "no_proof": True},
    ],
    ids=str,
)
def test_bad_options_are_named(keywords):
    with pytest.raises(boxrl.BoxRLError, match=next(iter(keywords))):
        boxrl.check(BRAKE, VIOLATED, **keywords)


def test_numpy_numbers_and_an_endless_timeout_are_options():
    assert boxrl.check(BRAKE, VIOLATED, seed=np.int64(3), timeout=np.inf).verdict == "violated"


@pytest.mark.parametrize(
    ("prop", "message"), [(3, "not int"), (VIOLATED.read_text(), "as bytes")], ids=["int", "str"]
)
def test_a_property_of_the_wrong_type_is_explained(prop, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.check(BRAKE, prop)


def test_files_are_written_on_request(tmp_path):
    result = boxrl.check(BRAKE, VIOLATED, result=tmp_path / "r", save_violation=tmp_path / "v.npy")
    assert_motorway_result_file(tmp_path / "r")
    assert np.array_equal(np.load(tmp_path / "v.npy"), result.counterexample.inputs["situation"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r", "v.npy"]


def test_several_inputs_are_saved_flat_or_by_name(tmp_path):
    prop = vnnlib("(>= Y_1 0.9)", box=[(0, 1)] * 3, outputs=2)
    inputs = boxrl.check(DIFFERENCE, prop, save_violation=tmp_path / "v.npz").counterexample.inputs
    assert run_model(DIFFERENCE, dict(np.load(tmp_path / "v.npz")))[0][0, 1] >= 0.9
    boxrl.check(DIFFERENCE, prop, save_violation=tmp_path / "v.npy")
    assert np.load(tmp_path / "v.npy").tolist() == [*inputs["a"][0], *inputs["file"][0]]


@pytest.mark.parametrize(
    "region",
    [
        {"lower": 0, "upper": [1, 2, 4]},
        {"lower": {"a": 0, "file": [[0]]}, "upper": {"a": [1, 2], "file": 4}},
        {"prop": vnnlib("(>= Y_0 100)", box=[(0, 1), (0, 2), (0, 4)], outputs=2)},
    ],
    ids=["arrays", "names", "property"],
)
def test_bounds_are_attained_inside_and_certified_outside(region):
    outputs = boxrl.load(DIFFERENCE).bounds(**region).outputs
    assert [(output.name, output.attained) for output in outputs] == [("Y_0", (-4, 1)), ("Y_1", (-4, 2))]
    for position, (_, attained, inputs, certified) in enumerate(outputs):
        assert tuple(run_model(DIFFERENCE, feed)[0][0, position] for feed in inputs) == attained
        assert certified[0] <= attained[0] and attained[1] <= certified[1]
        assert certified == pytest.approx(attained, abs=0.06)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({}, "either"),
        ({"lower": 0}, "either"),
        ({"prop": HOLDING, "lower": 0, "upper": 1}, "either"),
        ({"lower": [0, 2], "upper": 1}, "X_1 runs from 2.0 to 1.0"),
        ({"lower": [0, 0, 0], "upper": 1}, r"lower has the shape \[3\]"),
        ({"lower": 0, "upper": np.nan}, "upper holds NaN"),
        ({"lower": "low", "upper": 1}, "not an array of numbers"),
        ({"lower": {"x": 0}, "upper": 1}, "situation"),
        ({"lower": 0, "upper": 1, "tolerance": -1}, "tolerance"),
    ],
)
def test_a_bad_box_is_explained(region, message):
    with pytest.raises(boxrl.BoxRLError, match=message):
        boxrl.bounds(BRAKE, **region)


def test_the_library_loads_late_and_leaves_the_process_as_it_was():
    code = f"""
import gc, os, sys, boxrl
assert "numpy" not in sys.modules
import numpy as np
def state():
    return dict(os.environ), gc.get_threshold(), np.geterr(), np.random.get_state()[1].tolist()
before = state()
assert boxrl.check({str(BRAKE)!r}, {str(VIOLATED)!r}, cache=False).verdict == "violated"
assert state() == before
assert not {{"scipy", "highspy", "diskcache"}} & set(sys.modules)
assert all(getattr(boxrl, name) is not None for name in boxrl.__all__)
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=ROOT, check=True)


def test_bounds_name_outputs_as_the_query_declares_them():
    query = b"""(vnnlib-version <2.0>)
    (declare-network f (declare-input A float32 [1,1]) (declare-output B float32 [1,1]))
    (assert (and (>= A[0,0] 0.0) (<= A[0,0] 1.0)))"""
    assert [output[:2] for output in boxrl.bounds(scaled(2), query).outputs] == [("B[0,0]", (0, 2))]
