import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.front.support import ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """The blocks that use the files in examples/."""
    found = [
        (page.stem, block)
        for page in PAGES
        for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    return [pytest.param(block, id=name) for name, block in found if "examples/" in block]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_python_example(capsys):
    runpy.run_path(str(ROOT / "examples/use_from_python.py"))
    assert capsys.readouterr().out.startswith("town: holds\nmotorway: violated\n")


@pytest.mark.parametrize("block", blocks("python"))
def test_the_manuals_python_runs(block, clone):
    names = {}
    exec(block, names)
    for name, function in names.items():
        if name.startswith("test_"):
            function()


@pytest.mark.parametrize("block", blocks("console"))
def test_the_manuals_commands_answer_as_shown(block, clone, monkeypatch):
    if moved := re.match(r"\$ cd (\S+)", block):
        monkeypatch.chdir(moved[1])
    for line, shown in re.findall(r"^\$ boxrl (.*)\n((?!\$)\S*)", block.replace("\\\n", ""), re.M):
        done = subprocess.run(
            command(*shlex.split(line, comments=True)), capture_output=True, text=True, timeout=120
        )
        assert (done.stdout + done.stderr).startswith(shown) and done.returncode != 4, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manuals_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = Path(page.parent, target or page)
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
