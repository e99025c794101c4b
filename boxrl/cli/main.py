"""The entry point. Whatever happens, the exit code means what the manual says."""

import os
import sys
import time

from boxrl.cli.reply import BUG, INTERRUPTED, Reply, failure
from boxrl.processes import ENVIRONMENT


def run() -> None:
    code = BUG
    try:
        started = time.monotonic() - time.process_time()  # the interpreter's own start counts too
        code = _reply(sys.argv[1:], started).deliver()
    except KeyboardInterrupt:
        code = INTERRUPTED
    finally:
        os._exit(code)  # tearing the interpreter down would only add time


def _reply(words: list[str], started: float) -> Reply:
    os.environ.update(ENVIRONMENT)
    try:
        if words[:1] == ["run-instance"]:
            from boxrl.cli.run_instance import run_instance

            return run_instance(words[1:], started)
        from boxrl.cli.commands import dispatch

        return dispatch(words, started)
    except Exception as error:
        return failure(error)
