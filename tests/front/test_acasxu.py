import csv
import gzip
import hashlib
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import boxrl
from acasxu import benchmark, data, paper_table

CONTENT = b"(declare-const X_0 Real)"
EXPECTED = {"vnnlib/p.vnnlib": hashlib.sha256(CONTENT).hexdigest()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A local server's address, and the one file that it may serve."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served/vnnlib").mkdir(parents=True)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}", tmp_path / "served/vnnlib/p.vnnlib.gz"
        http.shutdown()


def test_a_file_is_downloaded_once_and_again_when_damaged(server, tmp_path):
    (url, served), kept = server, tmp_path / "data/vnnlib/p.vnnlib"
    served.write_bytes(gzip.compress(CONTENT))
    data.download(url, EXPECTED, tmp_path / "data")
    kept.write_bytes(b"damaged")
    data.download(url, EXPECTED, tmp_path / "data")
    served.unlink()
    data.download(url, EXPECTED, tmp_path / "data")
    assert kept.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (gzip.compress(b"other"), "checksum"),
        (gzip.compress(CONTENT)[:-9], "--data"),
        (b"<html>", "--data"),
        (None, "404"),
    ],
    ids=["changed", "cut", "not gzip", "missing"],
)
def test_a_bad_download_is_not_kept(server, tmp_path, body, message):
    url, served = server
    if body:
        served.write_bytes(body)
    with pytest.raises(boxrl.BoxRLError, match=message):
        data.download(url, EXPECTED, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_the_papers_rows_add_up_to_its_totals():
    cells = paper_table.paper_results().values()
    assert Counter(cell.verdict for cell in cells) == {"holds": 20, "violated": 15, "unknown": 15}
    assert sum(cell.seconds for cell in cells) == pytest.approx(318.65)


def test_instances_and_checksums_match_the_public_benchmark(benchmarks):
    folder = benchmarks / "acasxu"
    rows = csv.DictReader((folder / "expected.csv").read_text().splitlines())
    assert {(row["onnx"], row["vnnlib"]): row["expected"] == "sat" for row in rows} == {
        (data.network_file(network), data.property_file(number)): (network, number) in benchmark.VIOLATED
        for network, number in benchmark.INSTANCES
    }
    for name, checksum in data.checksums().items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == checksum


@pytest.mark.parametrize("seed", range(5))
def test_all_47_counterexamples_are_found(benchmarks, capsys, seed):
    assert (
        benchmark.main(["--data", str(benchmarks / "acasxu"), "--only", "violated", "--seed", str(seed)]) == 0
    )
    assert "47 violated, 0 holds, 0 unknown, 0 wrong" in capsys.readouterr().out


def test_the_table_shows_where_the_paper_is_wrong(benchmarks, capsys, monkeypatch):
    rows = {key: cell for key, cell in paper_table.paper_results().items() if key[1] == 2}
    monkeypatch.setattr(paper_table, "paper_results", lambda: rows)
    paper_table.main(["--data", str(benchmarks / "acasxu")])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if "the paper is wrong" in line] == ["4_1", "5_1"]
