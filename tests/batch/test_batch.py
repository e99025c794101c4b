import json
import os
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest

import boxrl
from boxrl.batching import solver
from tests.batch.support import (
    WITH_FAULTS,
    acasxu,
    assert_witness,
    benchmark,
    has_ended,
    make_faulty,
    results,
    wait_until,
    words,
)
from tests.front.support import BRAKE, HOLDING, ROOT, VIOLATED, boxrl_cli, command, scaled, vnnlib


def run(table, **keywords):
    return boxrl.batch(table, out=table.parent / "out", **{"jobs": 1, "cache": False} | keywords)


def test_results_are_in_the_competitions_format(tmp_path):
    (tmp_path / "cars").mkdir()
    table = benchmark(tmp_path / "cars/1.0", "safe", "bad", "bad")
    batch, out = run(table, jobs=2), table.parent / "out"
    assert batch.counts == {"violated": 2, "holds": 1, "unknown": 0, "error": 0}
    assert [(*row[:3], row[4]) for row in results(out)] == [
        ("cars", "brake.onnx", f"{name}.vnnlib", word)
        for name, word in [("safe", "unsat"), *[("bad", "sat")] * 2]
    ]
    assert all(len(row) == 6 and float(row[3]) >= 0 and 0 < float(row[5]) < 60 for row in results(out))
    assert [row.witness for row in batch.rows] == [
        None,
        "brake_bad.counterexample",
        "brake_bad-2.counterexample",
    ]
    for row in batch.rows[1:]:
        assert_witness(out / row.witness)
    assert callable(boxrl.batch)
    with pytest.raises(TypeError):
        bool(batch)


def test_a_failure_costs_one_instance(tmp_path, monkeypatch):
    make_faulty(monkeypatch)
    table = benchmark(tmp_path, "crash", "bad", "killed", "bug", "safe", "cut", "stuck")
    (tmp_path / "cut.vnnlib").write_text("(declare-const X_0")
    (tmp_path / "junk.onnx").write_text("junk")
    os.mkfifo(tmp_path / "pipe.onnx")
    rows = table.read_text().replace("stuck.vnnlib,60", "stuck.vnnlib,0.1").splitlines()
    rows += [
        "gone.onnx,bad.vnnlib",
        "junk.onnx,bad.vnnlib",
        "junk.onnx,safe.vnnlib",
        "pipe.onnx,bad.vnnlib",
        "oops",
    ]
    table.write_text("\n".join([*rows, "brake.onnx,bad.vnnlib"]))
    expected = [
        ("error", "crashed"),
        ("violated", ""),
        ("error", "lack of memory"),
        ("error", "ZeroDivisionError"),
        ("holds", ""),
        ("error", "cut.vnnlib"),
        ("unknown", "time ran out inside"),
        ("error", "gone.onnx: cannot read"),
        *[("error", "junk.onnx: this is not an ONNX model")] * 2,
        ("error", "a pipe"),
        ("error", "needs a model and a property"),
        ("violated", ""),
    ]
    for row, (verdict, reason) in zip(run(table).rows, expected, strict=True):
        assert row.verdict == verdict and reason in row.reason, row
    assert words(tmp_path / "out")[6] == "timeout"
    assert results(tmp_path / "out")[7][4:] == ["error", "-1"]


def test_a_worker_opens_each_model_once(tmp_path, monkeypatch):
    log = tmp_path / "opened"
    spy = (
        "import boxrl.batching.worker as w; real = w.Model\n"
        f"w.Model = lambda saved: print(1, file=open({str(log)!r}, 'a'), flush=True) or real(saved)\n"
    )
    monkeypatch.setattr(solver, "PROGRAM", spy + solver.PROGRAM)
    table = benchmark(tmp_path, "bad")
    shutil.copy(BRAKE, tmp_path / "twin.onnx")
    table.write_text("brake.onnx,bad.vnnlib\ntwin.onnx,bad.vnnlib\n" * 3)
    assert run(table).counts["violated"] == 6
    assert len(log.read_text().splitlines()) == 2


def test_only_what_changed_is_run_again(tmp_path):
    names = ["same", "edited", "witness-lost", "witness-changed", "weights", "safe", "dropped"]
    table, out = benchmark(tmp_path, *names), tmp_path / "out"
    (tmp_path / "weights.vnnlib").write_bytes(vnnlib("(>= Y_0 2)"))
    (tmp_path / "model").mkdir()

    def save(factor):
        (tmp_path / "model/w").unlink(missing_ok=True)
        onnx.save(
            scaled(factor),
            tmp_path / "model/m.onnx",
            save_as_external_data=True,
            location="w",
            size_threshold=0,
        )

    save(1)
    whole = table.read_text().replace("brake.onnx,weights", "model\\m.onnx,weights")
    table.write_text(whole)
    assert [row.verdict for row in run(table).rows][3:6] == ["violated", "holds", "holds"]

    shutil.copy(HOLDING, tmp_path / "edited.vnnlib")
    (out / "brake_witness-lost.counterexample").unlink()
    (out / "brake_witness-changed.counterexample").write_text("((X_0 0))")
    save(3)
    table.write_text("\n".join(whole.splitlines()[-2::-1]))
    rows = run(table).rows[::-1]
    assert [row.resumed for row in rows] == [True, False, False, False, False, True]
    assert words(out)[::-1] == ["sat", "unsat", "sat", "sat", "sat", "unsat"]
    assert not (out / "brake_edited.counterexample").exists()
    assert_witness(out / "brake_witness-changed.counterexample")

    table.write_text(whole)
    assert all(row.resumed for row in run(table, timeout=30).rows)
    assert not any(row.resumed for row in run(table, seed=1).rows)


def test_a_timeout_is_run_again_only_with_more_time(tmp_path):
    table = benchmark(tmp_path, "safe", timeout=1e-9)
    assert run(table).rows[0].timed_out
    assert run(table).rows[0].resumed
    assert run(table, timeout=float("inf")).rows[0].verdict == "holds"
    assert run(table, timeout=50).rows[0].resumed
    assert run(table).rows[0].timed_out  # the proof took longer than the table allows


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_killed_batch_leaves_no_worker_and_resumes(tmp_path, sent):
    table, out = benchmark(tmp_path, "bad", "safe", "stuck", "last"), tmp_path / "out"
    arguments = ["batch", table, "--out", out, "--jobs", 1, "--json"]
    with subprocess.Popen(
        command(*arguments, before=WITH_FAULTS), cwd=ROOT, start_new_session=True
    ) as process:
        try:
            wait_until((tmp_path / "stuck.vnnlib.pid").exists)
            assert words(out) == ["sat", "unsat"]
            with pytest.raises(boxrl.BoxRLError, match="another batch"):
                run(table)
        finally:
            os.killpg(process.pid, sent)
    assert process.returncode == (130 if sent == signal.SIGINT else -sent)
    wait_until(lambda: has_ended(int((tmp_path / "stuck.vnnlib.pid").read_text())))
    assert words(out) == ["sat", "unsat"]
    done = boxrl_cli(*arguments)
    assert (done.returncode, done.stderr) == (1, "")
    assert [row["resumed"] for row in json.loads(done.stdout)["rows"]] == [True, True, False, False]
    assert words(out) == ["sat", "unsat", "sat", "sat"]


def test_the_command_sums_up_and_exits_by_the_worst_row(tmp_path):
    table = benchmark(tmp_path, "safe", "bad")
    rows = {
        0: "brake.onnx,safe.vnnlib",
        3: "brake.onnx,safe.vnnlib,1e-9",
        1: "brake.onnx,bad.vnnlib",
        2: "gone.onnx,bad.vnnlib",
    }
    for count, code in enumerate(rows, 1):
        table.write_text("\n".join(list(rows.values())[:count]))
        done = boxrl_cli("batch", table, "--out", tmp_path / "out")
        assert done.returncode == code
    assert done.stdout.startswith("1 violated, 1 holds, 1 unknown, 1 error (3 from earlier runs, ")
    assert done.stderr.startswith(f"boxrl: {table}: line 4: {tmp_path}/gone.onnx: cannot read")


PAIR = b"""(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1,1]) (declare-output B float32 [1,1]))
(declare-network g (declare-input C float32 [1,1]) (declare-output D float32 [1,1]))
(assert (and (>= A[0,0] 0.0) (<= A[0,0] 1.0) (== A[0,0] C[0,0])))
(assert (>= D[0,0] (+ B[0,0] 0.5)))
"""


def test_a_list_of_models_serves_a_row_and_a_competition_run(tmp_path):
    onnx.save(scaled(1), tmp_path / "a.onnx")
    onnx.save(scaled(2), tmp_path / "b.onnx")
    (tmp_path / "pair.vnnlib").write_bytes(PAIR)
    cells = [str([("f", f"{f}.onnx"), ("g", f"{g}.onnx")]) for f, g in ("ab", "ba")]
    (tmp_path / "t.csv").write_text("".join(f'"{cell}",./pair.vnnlib,60\n' for cell in cells))
    run(tmp_path / "t.csv")
    assert [(row[1], row[4]) for row in results(tmp_path / "out")] == [(cells[0], "sat"), (cells[1], "unsat")]
    listed = [("f", str(tmp_path / "a.onnx")), ("g", str(tmp_path / "b.onnx"))]
    boxrl_cli("run-instance", "v1", "any", listed, tmp_path / "pair.vnnlib", tmp_path / "r", 60)
    word, _, witness = (tmp_path / "r").read_text().partition("\n")
    assert word == "sat"
    for lines in (witness.splitlines(), (tmp_path / "out/f_g_pair.counterexample").read_text().splitlines()):
        assert lines[::2] == [f"{name} float32 [1,1]" for name in "ABCD"]
        a, b, c, d = map(float, lines[1::2])
        assert 0.5 <= a == b == c == d / 2 <= 1


def test_a_property_that_loads_files_is_never_kept(tmp_path):
    onnx.save(scaled(1), tmp_path / "a.onnx")
    (tmp_path / "p.py").write_text(
        "from dnnv.properties import *\nimport numpy as np\nN = Network('N')\n"
        f"top = np.load({str(tmp_path / 'top.npy')!r}) + Parameter('more', float, default=0.0)\n"
        "Forall(x, Implies(0 <= x <= 1, N(x) < top))"
    )
    (tmp_path / "t.csv").write_text("network,property,parameters\na.onnx,p.py\na.onnx,p.py,--prop.more=1")
    for top, expected in ((2.0, ["unsat", "unsat"]), (0.5, ["sat", "unsat"])):
        np.save(tmp_path / "top.npy", top)
        run(tmp_path / "t.csv", cache=True)
        assert words(tmp_path / "out") == expected


def test_names_stay_text(tmp_path):
    names = ["=1+1", "@SUM(1)", '<img src=x onerror="alert(1)">', "a,b 'é'", "L" * 240, "Case", "case"]
    table = benchmark(tmp_path / "-2+3", *names)
    out = table.parent / "out"
    batch = run(table)
    assert not any(cell[0] in "=+-@" for row in results(out) for cell in row)
    assert all((table.parent / row[2]).read_bytes() == VIOLATED.read_bytes() for row in results(out))
    assert (
        len({row.witness.lower() for row in batch.rows})
        == len(list(out.glob("*.counterexample")))
        == len(names)
    )
    for page in ((out / "report.html").read_text("utf-8"), batch._repr_html_()):
        assert "<img" not in page and "&lt;img src=x onerror=&quot;alert(1)&quot;&gt;" in page


def test_all_of_acasxu_comes_out_right_through_kills(benchmarks, tmp_path):
    (table, expected), out = acasxu(benchmarks, tmp_path), tmp_path / "out"
    for rows in (10, 40, 70):
        with subprocess.Popen(command("batch", table, "--out", out, "--no-cache"), cwd=ROOT) as process:
            try:
                wait_until(lambda rows=rows: (out / "results.csv").exists() and len(results(out)) >= rows)
            finally:
                process.kill()
    batch = run(table, jobs=None)
    assert 70 <= sum(row.resumed for row in batch.rows) < 186
    assert words(out) == expected
    assert len((out / "journal.jsonl").read_text().splitlines()) == 186
    assert len(list(out.glob("*.counterexample"))) == 47


def test_a_worker_that_cannot_start_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "PROGRAM", "import missing")
    assert all("did not start" in row.reason for row in run(benchmark(tmp_path, "bad", "safe")).rows)
