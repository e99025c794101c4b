"""Asking another verifier one question. No shell is involved."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.interop.vnnlib import NETWORK

MAX_OUTPUT_BYTES = 2**28
CATEGORY = "boxrl"
# maraboupy has no build for the Python that boxrl needs, so it gets an environment of its own.
INSTALL_MARABOU = "uv tool install --python 3.11 maraboupy"
_SCRIPT = "run_instance.sh"
_POLL_SECONDS = 0.05
_SHOWN_CHARACTERS = 200
_WORDS = {"sat": "sat", "violated": "sat", "unsat": "unsat", "holds": "unsat"} | {
    "unknown": "unknown",
    "timeout": "timeout",
    "timed-out": "timeout",
    "error": "error",
}


class Answer(NamedTuple):
    word: str  # sat, unsat, unknown, timeout or error
    text: str = ""  # what follows `sat`, or the cause of an error

    def witness(self, count: int) -> Array | None:
        """The inputs, from the competition's form, from Marabou's, or from the standard's."""
        pairs = re.findall(r"\(\s*X_(\d+)\s+([^\s()]+)\s*\)", self.text)
        pairs = pairs or re.findall(r"^\s*x(\d+) = (\S+)", self.text, re.MULTILINE)
        if header := re.search(r"^\s*X\s+\w+\s*\[[\d,\s]*\]", self.text, re.MULTILINE):
            pairs = list(enumerate(self.text[header.end() :].split(None, count)[:count]))
        try:
            values = {int(position): float(value) for position, value in pairs}
            point = np.array([values[position] for position in range(count)])
        except KeyError, ValueError:
            return None
        return point if np.isfinite(point).all() else None


class Verifier:
    """A command: `marabou`, a competition tool's `run_instance.sh`, or one with the standard command line."""

    def __init__(self, command: str) -> None:
        if not isinstance(command, str):
            raise BoxRLError(f"--then takes a command as one string, not {type(command).__name__}")
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise BoxRLError(f"--then {command!r}: {str(error).lower()}") from None
        if not words:
            raise BoxRLError("--then needs a verifier")
        if os.name != "posix":
            raise BoxRLError("--then needs Linux or macOS")
        words[0] = os.path.expanduser(words[0])
        names = [os.path.basename(word) for word in words]
        if "prepare_instance.sh" in names:
            raise BoxRLError(
                f"--then never runs prepare_instance.sh, as some end other programs; use {_SCRIPT}"
            )
        self.is_marabou = names[0].lower() == "marabou"
        self._is_script = _SCRIPT in names
        self.name = (
            "marabou" if self.is_marabou else words[names.index(_SCRIPT)] if self._is_script else names[0]
        )
        self.vnnlib_version = 1 if self.is_marabou or self._is_script else 2
        self._words = [_program(words[0]), *words[1:]]

    def ask(self, folder: str, model: str, query: str, deadline: Deadline) -> Answer:
        """`folder` is a temporary one. If this process is killed meanwhile, it is removed."""
        out, err, result = (os.path.join(folder, name) for name in ("stdout", "stderr", "result"))
        with suppress(FileNotFoundError):
            os.unlink(result)
        words = self._command(model, query, result, deadline.remaining)
        keeper = [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "keeper.py"), folder]
        with open(out, "wb") as stdout, open(err, "wb") as stderr:
            process = subprocess.Popen(
                keeper + words,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        try:
            while process.poll() is None:
                if deadline.expired:
                    return Answer("timeout")
                if os.path.getsize(out) + os.path.getsize(err) > MAX_OUTPUT_BYTES:
                    return Answer("error", f"it printed more than the limit of {MAX_OUTPUT_BYTES:,} bytes")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(min(deadline.remaining, _POLL_SECONDS))
        finally:
            process.communicate(b"stop")
        answer = _answer(_text(result if self._is_script else out))
        # A witness is checked, however its finder ended. `unsat` cannot be.
        if answer and answer.word != "error" and (process.returncode == 0 or answer.word == "sat"):
            return answer
        last = (_text(err).strip() or _text(out).strip()).rpartition("\n")[2][:_SHOWN_CHARACTERS]
        what = f"it exited with code {process.returncode}" if process.returncode else "it gave no verdict"
        return Answer("error", f"{what}: {last}" if last else what)

    def _command(self, model: str, query: str, result: str, remaining: float) -> list[str]:
        words, seconds = self._words, str(max(math.ceil(min(remaining, 2**31 - 1)), 1))
        if self.is_marabou:
            return [*words, model, query, *(() if "--verbosity" in words else ("--verbosity", "0"))]
        if self._is_script:
            opening = [] if words[-2:-1] == ["v1"] else ["v1", CATEGORY]
            return [*words, *opening, model, query, result, seconds]
        opening = [] if "verify" in words else ["verify"]
        return [*words, *opening, query, "--network", f"{NETWORK}={model}", "--timeout", seconds]


def _program(word: str) -> str:
    path = shutil.which(word)
    if word.lower() == "marabou" and not (path := path or shutil.which("Marabou")):
        raise BoxRLError(f"--then marabou needs the program Marabou on the PATH; run: {INSTALL_MARABOU}")
    if not path:
        raise BoxRLError(f"--then: {word!r} is not a program that can be run")
    return path


def _text(path: str) -> str:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_OUTPUT_BYTES)
    return ""


def _answer(text: str) -> Answer | None:
    """A verdict is a line of its own. Two that differ are none."""
    lines = text.split("\n")
    found = [(_WORDS[word], n) for n, line in enumerate(lines) if (word := line.strip().lower()) in _WORDS]
    if len({word for word, _ in found}) != 1:
        return None
    word, number = found[0]
    return Answer(word, "\n".join(lines[number + 1 :]))
