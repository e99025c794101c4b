import base64
import os
import re
import shutil
import subprocess
import zlib
from html.parser import HTMLParser

import numpy as np
import pytest

import boxrl
from boxrl.batching.summary import Batch, BatchRow
from boxrl.report import batch as batch_report
from boxrl.report.charts import Strip, Threshold, strip_chart
from boxrl.report.images import as_image
from tests.front.support import BRAKE, HOLDING, STUCK, VIOLATED, boxrl_cli, model, scaled, vnnlib

MARKUP = """<img src=x onerror="document.title='hit'">&amp;'"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.rows, self._open = [], "", [], []
        self.feed(text if isinstance(text, str) else text.read_text("utf-8"))
        assert not self._open

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))
        self._open += [name] * (name not in ("meta", "img"))
        self.rows += [[]] * (name == "tr")
        if name in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, name):
        assert self._open.pop() == name

    def handle_data(self, text):
        self.text += text * (not {"style", "script"} & set(self._open))
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += text

    def all(self, name, kind=None):
        return [found for tag, found in self.tags if tag == name and kind in (None, found.get("class"))]

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)


def report(folder, network, prop, **keywords):
    return boxrl.check(network, prop, report=folder / "r.html", **keywords), Page(folder / "r.html")


def test_a_page_shows_the_point_in_its_box_and_the_ranges(tmp_path):
    prop = vnnlib("(or (and (<= X_0 1) (>= Y_0 9)) (and (>= X_0 2) (>= Y_0 7)))", box=[(0, 4)])
    result, page = report(tmp_path, scaled(2), prop)
    x = result.counterexample.inputs["x"].item()
    assert page.row("X_0") == ["X_0", "", f"{x:.7g}", "[2, 4]"]
    assert "several boxes" in page.text
    _, _, value, attained, certified, threshold = page.row("Y_0")
    assert (value, attained, threshold) == (f"{2 * x:.7g}", "[4, 8]", "≥ 7")
    low, high = map(float, certified.strip("[]").split(","))
    assert 3.9 < low <= 4 and 8 <= high < 8.1
    box, dot = page.all("rect", "outer")[0], page.all("circle")[0]
    assert (float(dot["cx"]) - float(box["x"])) / float(box["width"]) == pytest.approx((x - 2) / 2, abs=0.01)


def test_an_undecided_page_shows_the_closest_point_and_the_proved_share(tmp_path):
    _, page = report(tmp_path, scaled(2), vnnlib("(>= Y_0 3)"), proof=False, timeout=1)
    assert "The closest point in its box" in page.text and "0.0% of the region is proved" in page.text
    assert page.row("X_0")[2] == "1"


@pytest.mark.parametrize(
    ("prop", "keywords", "text"),
    [
        (vnnlib("(>= Y_0 3)"), {}, "this is proved"),
        (vnnlib("(>= Y_0 3)", box=[()]), {}, "[-inf, inf]"),
        (vnnlib("(>= Y_0 3)", box=[(1, 0)]), {}, "no input"),
        (vnnlib("(>= Y_0 1)", box=[(1, 1)]), {}, "[1, 1]"),
        (vnnlib("(= (* 3 Y_0) 1)"), {"arithmetic": "real"}, "0.1666667"),
        (vnnlib("(>= Y_0 3)"), {"timeout": 1e-9}, "Time ran out"),
    ],
    ids=["holds", "unbounded", "empty", "pinned", "real", "no time"],
)
def test_every_kind_of_answer_has_a_page(tmp_path, prop, keywords, text):
    result, page = report(tmp_path, scaled(2), prop, **keywords)
    assert text in page.text and result.verdict in page.text
    assert result.verdict in Page(result._repr_html_()).text


def pixels(image):
    data = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
    width, height = int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
    rows = np.frombuffer(zlib.decompress(data[41:-16]), np.uint8).reshape(height, -1)
    return rows[:, 1:].reshape(height, width, -1)


def test_an_image_is_shown_beside_the_centre_and_their_difference(tmp_path):
    weights = np.eye(80, 1, -23)
    nodes = [("Flatten", ["x"], "flat"), ("MatMul", ["flat", "w"], "y")]
    network = model(nodes, {"x": [1, 1, 8, 10]}, {"y": [1, 1]}, {"w": weights})
    result, page = report(tmp_path, network, vnnlib("(>= Y_0 1)", box=[(0, int(w)) for w in weights[:, 0]]))
    witness, centre, change = map(pixels, page.all("img"))
    assert witness.shape == (8, 10, 1)
    assert (witness[2, 3, 0], witness.sum(), centre[2, 3, 0]) == (255, 255, 128)
    assert np.argwhere((change != 255).any(axis=2)).tolist() == [[2, 3]]
    assert page.row("X_23")[2:] == ["1", "[0, 1]"]
    assert len(Page(result._repr_html_()).all("img")) == 1


@pytest.mark.parametrize(
    ("shape", "shown"),
    [
        ((1, 3, 8, 9), (8, 9, 3)),
        ((1, 8, 9, 3), (8, 9, 3)),
        ((1, 784, 1), (28, 28, 1)),
        ((3072,), (32, 32, 3)),
        ((1, 100), None),
        ((1, 1), None),
        ((5, 8, 8), None),
        ((2, 3, 8, 8), None),
    ],
)
def test_which_inputs_are_images(shape, shown):
    assert getattr(as_image(np.zeros(shape)), "shape", None) == shown


@pytest.mark.parametrize("ends", [(-1.7e308, 1.7e308), (0.0, 0.0), (0.0, 5e-324), (-np.inf, 1.0)])
def test_extreme_numbers_stay_on_the_line(ends):
    chart = strip_chart(Strip((-np.inf, ends[1]), ends, ends[1], [Threshold(ends[1], True)]))
    assert all(-3 <= float(value) <= 330 for value in re.findall(r' (?:c?x\d?|width)="([^"]+)"', chart))


def test_file_names_with_markup_stay_text_and_the_page_loads_nothing(tmp_path):
    network = shutil.copy(BRAKE, tmp_path / f"{MARKUP}.onnx")
    prop = shutil.copy(VIOLATED, tmp_path / os.fsdecode(b"<script>\xff.vnnlib"))
    assert boxrl_cli("check", network, prop, "--report", tmp_path / "r.html").returncode == 1
    page = Page(tmp_path / "r.html")
    assert MARKUP in page.text and "<script>" in page.text
    assert not page.all("script") and not any({"src", "href"} & set(found) for _, found in page.tags)


def test_a_run_that_is_stopped_still_has_a_page(tmp_path):
    before = STUCK.replace("boxrl.checking", "boxrl.report.checked").replace("(check=", "(check_and_report=")
    done = boxrl_cli(
        "check", BRAKE, HOLDING, "--timeout", 0.1, "--report", tmp_path / "r.html", before=before
    )
    assert done.returncode == 3
    assert "Time ran out" in Page(tmp_path / "r.html").text


def test_a_report_never_replaces_an_input(tmp_path):
    prop = shutil.copy(HOLDING, tmp_path)
    assert boxrl_cli("check", BRAKE, prop, "--report", prop).returncode == 2


def test_bounds_and_estimates_display_in_a_notebook():
    network = boxrl.load(scaled(2))
    assert Page(network.bounds(lower=0, upper=1)._repr_html_()).row("Y_0")[2] == "[0, 2]"
    page = Page(network.estimate(vnnlib("(>= Y_0 3)"))._repr_html_())
    assert "This is no proof" in page.text and page.row("Y_0")[1] == "[0, 2]"


def batch_of(*rows):
    made = (
        BatchRow(line, name, "p", verdict, "", "", seconds, False, f"{name}.counterexample", False, False)
        for line, (name, verdict, seconds) in enumerate(rows, 1)
    )
    return Batch("t.csv", "out", tuple(made), 1.0)


MIXED = batch_of(
    ("n10", "holds", 10.0), ("n9", "violated", 0.25), (MARKUP, "unknown", 9.0), ("n2", "holds", 0.5)
)


def test_a_batchs_plot_counts_the_solved_instances():
    page = Page(batch_report.batch_page(MIXED).decode())
    assert [curve["d"].count("V") for curve in page.all("path", "curve")] == [3, 2, 1]
    assert "3 solved" in page.text and "1 unknown" in page.text


def test_a_long_batch_lists_its_trouble_first(monkeypatch):
    monkeypatch.setattr(batch_report, "MOST_PAGE_ROWS", 2)
    page = Page(batch_report.batch_page(MIXED).decode())
    assert [row[0] for row in page.rows[1:]] == ["2", "3"] and "2 of 4 rows" in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_sorts_the_table(tmp_path, monkeypatch):
    clicks = """
    const lines = () => [...body.rows].map(r => r.cells[0].textContent).join("");
    const order = column => { headings[column].click(); return lines(); };
    document.title = [order(4), order(4), order(1)].join(" ");"""
    monkeypatch.setattr(batch_report, "_SORTING", batch_report._SORTING + clicks)
    (tmp_path / "r.html").write_bytes(batch_report.batch_page(MIXED))
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync dump-dom"
    )
    flags += " disable-component-update" + " no-sandbox" * (os.geteuid() == 0)
    words = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*words, (tmp_path / "r.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<title>2431 1342 3421</title>" in done.stdout
