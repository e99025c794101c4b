"""Install outside the checkout and run the main job. Dependencies come from the tests' own environment."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.front.support import BRAKE, HOLDING, ROOT, VIOLATED

OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]


def run(*words, **keywords):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **keywords)


def pip(action, *words):
    done = run(sys.executable, "-m", "pip", action, *OFFLINE, *words)
    assert done.returncode == 0, done.stderr


def as_wheel(source):
    pip("wheel", "--wheel-dir", source.parent, source)
    return next(source.parent.glob("boxrl-*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = [
        "git",
        "-C",
        source,
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.org",
        "-c",
        "commit.gpgsign=no",
    ]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "all"]):
        run(*git, *words, check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_runs_the_main_job(tmp_path, package):
    source, target = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "boxrl", source / "boxrl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip("install", "--target", target, package(source))
    shutil.rmtree(source)

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert run(sys.executable, "-c", "import boxrl; print(boxrl.__file__)", **elsewhere).stdout.startswith(
        str(target)
    )
    assert (target / "boxrl/py.typed").exists()
    for prop, answer in ((VIOLATED, (1, "violated\n")), (HOLDING, (0, "holds\n"))):
        done = run(target / "bin/boxrl", "check", BRAKE, prop, "-q", **elsewhere)
        assert (done.returncode, done.stdout) == answer, done.stderr
