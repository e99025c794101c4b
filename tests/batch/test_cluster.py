"""A real scheduler and real workers, each a process of its own on 127.0.0.1."""

import json
import socket
import subprocess
import sys

import pytest

import boxrl
from boxrl.batching import cluster as module
from tests.batch.support import WITH_FAULTS, acasxu, assert_witness, benchmark, has_ended, wait_until, words
from tests.front.support import ROOT, boxrl_cli

LOCAL = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
SERVE = """
import asyncio, sys, distributed
sys.path.insert(0, {root!r})
{before}
async def serve():
    async with distributed.{node} as node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(serve())
"""


class Cluster:
    def __init__(self, folder):
        self.processes, self._folder = [], folder

    def start(self):
        self.scheduler = self._start(f"Scheduler(port=0, **{LOCAL})")
        self.address = self.scheduler.stdout.readline().strip()

    def add_worker(self, before=WITH_FAULTS):
        worker = self._start(f"Worker({self.address!r}, nthreads=1, **{LOCAL})", before)
        assert worker.stdout.readline()
        return worker

    def _start(self, node, before=""):
        code = SERVE.format(root=str(ROOT), node=node, before=before)
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.processes.append(
            subprocess.Popen([sys.executable, "-c", code], cwd=self._folder, text=True, **streams)
        )
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(folder))
    made = Cluster(folder)
    try:
        made.start()
        yield made
    finally:
        for process in made.processes:
            process.kill()
            process.communicate()


def test_a_lost_workers_instances_are_run_again(cluster, tmp_path, monkeypatch):
    table = benchmark(tmp_path, "bad", "stuck", "safe", "crash", *(f"more{n}" for n in range(8)))
    stuck, workers, statuses, sent = tmp_path / "stuck.vnnlib.pid", [], [], []
    send = module._Sender._send
    monkeypatch.setattr(module._Sender, "_send", lambda self, data: sent.append(data) or send(self, data))

    def meddle(status):
        statuses.append(status)
        if not workers:
            (tmp_path / "brake.onnx").unlink()  # no worker can see it
            workers.append(cluster.add_worker())
        elif len(workers) == 1 and stuck.exists():
            workers[0].kill()
            workers.append(cluster.add_worker())

    batch = boxrl.batch(table, tmp_path / "out", scheduler=cluster.address, progress=meddle, cache=False)
    assert words(tmp_path / "out") == ["sat", "sat", "unsat", "error", *["sat"] * 8]
    assert "crashed" in batch.rows[3].reason
    assert_witness(tmp_path / "out" / batch.rows[1].witness)
    assert statuses[0] == "0 of 12 done; waiting for a Dask worker"
    assert len(sent) == 1
    assert workers[1].poll() is None
    wait_until(lambda: has_ended(int(stuck.read_text())))


def test_a_lost_scheduler_is_explained_and_the_batch_resumes(cluster, tmp_path):
    table = benchmark(tmp_path, "bad", "stuck", "safe")
    cluster.add_worker()

    def meddle(status):
        if status.startswith("1 of"):
            cluster.scheduler.kill()

    with pytest.raises(boxrl.BoxRLError, match="lost the Dask scheduler"):
        boxrl.batch(table, tmp_path / "out", scheduler=cluster.address, progress=meddle, jobs=1)
    done = boxrl_cli("batch", table, "--out", tmp_path / "out", "--json")
    assert [row["resumed"] for row in json.loads(done.stdout)["rows"]] == [True, False, False]


def test_all_of_acasxu_comes_out_right_on_a_cluster_that_loses_a_worker(benchmarks, cluster, tmp_path):
    table, expected = acasxu(benchmarks, tmp_path)
    doomed = [cluster.add_worker() for _ in range(3)][:1]

    def meddle(status):
        if doomed and int(status.split()[0]) >= 30:
            doomed.pop().kill()

    boxrl.batch(table, tmp_path / "out", scheduler=cluster.address, progress=meddle, cache=False)
    assert words(tmp_path / "out") == expected
    assert not doomed


def test_a_worker_without_boxrl_is_named(cluster, tmp_path):
    cluster.add_worker("sys.modules['boxrl'] = None")
    with pytest.raises(boxrl.BoxRLError, match=r"whole cluster needs boxrl .* on tcp://127"):
        boxrl.batch(benchmark(tmp_path, "bad"), tmp_path / "out", scheduler=cluster.address)


def test_a_bad_address_is_explained(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "", "nonsense://127.0.0.1:x"):
            with pytest.raises(boxrl.BoxRLError, match="scheduler"):
                boxrl.batch(benchmark(tmp_path, "bad"), tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_only_a_scheduler_needs_the_extra_or_a_socket(tmp_path):
    before = (
        "import sys; sys.modules['distributed'] = None\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and 1 / 0)"
    )
    arguments = ["batch", benchmark(tmp_path, "safe"), "--out", tmp_path / "out"]
    assert boxrl_cli(*arguments, before=before).returncode == 0
    done = boxrl_cli(*arguments, "--scheduler", "tcp://127.0.0.1:0", before=before)
    assert done.returncode == 2
    assert done.stderr.endswith('pip install ".[dask]"\n')
