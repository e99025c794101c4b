"""All that a command leaves behind: files, text and an exit code."""

import os
import sys

from boxrl.errors import BoxRLError
from boxrl.processes import CRASHED
from boxrl.saving import ERROR_FILE, write_file

BAD_INPUT = 2
BUG = 4
INTERRUPTED = 130
EXIT_CODES = {"holds": 0, "violated": 1, "unknown": 3, "likely-holds": 3}


class Reply:
    def __init__(
        self, code: int, out: str = "", err: str = "", files: dict[str, bytes] | None = None
    ) -> None:
        self.code = code
        self.out = out
        self.err = err
        self.files = files or {}

    def deliver(self) -> int:
        for path, data in self.files.items():
            try:
                write_file(path, data)
            except BoxRLError as error:
                self.code, self.err = BAD_INPUT, self.err + failure(error).err
        delivered = say("stdout", self.out)
        say("stderr", self.err)
        return self.code if delivered else BAD_INPUT


def failure(error: BaseException, result_path: str | None = None) -> Reply:
    files = {result_path: ERROR_FILE} if result_path else {}
    if isinstance(error, BoxRLError):
        return Reply(BAD_INPUT, err=f"boxrl: {error}\n", files=files)
    if isinstance(error, MemoryError):
        return Reply(BUG, err="boxrl: ran out of memory\n", files=files)
    if isinstance(error, ChildProcessError):
        return Reply(BUG, err=f"boxrl: {CRASHED}\n", files=files)
    import traceback

    trace = "".join(traceback.format_exception(error))
    return Reply(
        BUG, err=f"{trace}boxrl: internal error; please report it with the lines above\n", files=files
    )


def say(stream: str, text: str) -> bool:
    """Write to stdout or stderr. False if text was lost, unless that is because nobody is listening."""
    if not text or (file := getattr(sys, stream)) is None:
        return True
    try:
        with open(os.dup(file.fileno()), "w", encoding=file.encoding, errors="backslashreplace") as copy:
            copy.write(text)
    except BrokenPipeError:
        return True
    except OSError as error:
        if stream == "stdout":
            say("stderr", f"boxrl: cannot write the answer: {error.strerror}\n")
        return False
    return True
