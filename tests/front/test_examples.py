import re
import runpy
import shlex

import pytest

from tests.front.support import ROOT, boxrl_cli

PAGES = [ROOT / "README.md", ROOT / "docs/usage.md", ROOT / "docs/answers.md"]


def blocks(language):
    return [
        block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def test_the_python_example(capsys):
    runpy.run_path(str(ROOT / "examples/use_from_python.py"))
    assert capsys.readouterr().out.startswith("town: holds\nmotorway: violated\n")


@pytest.mark.parametrize("block", blocks("python"), ids=lambda block: "block")
def test_the_manuals_python_runs(block, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(block, {})


@pytest.mark.parametrize(
    ("line", "first_word"),
    [found for block in blocks("console") for found in re.findall(r"\$ boxrl (.*)\n(\S+)", block)],
)
def test_the_manuals_commands_answer_as_shown(line, first_word):
    assert boxrl_cli(*shlex.split(line)).stdout.split()[0] == first_word
