"""A small program that runs a verifier, and then ends every process that it started.

It is run by path, as `keeper.py FOLDER WORD...`, and imports nothing of boxrl's. Its standard input is a pipe
from boxrl, which closes however boxrl ends. So the verifier cannot outlive even a boxrl that is killed.
"""

import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

CANNOT_START = 127
_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.01


def _children() -> list[int]:
    found = []
    for entry in os.listdir("/proc") if sys.platform == "linux" else ():
        with suppress(OSError, ValueError), open(f"/proc/{int(entry)}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry))
    return found


def _main(folder: str, words: list[str]) -> int:
    if sys.platform == "linux":  # descendants that leave the group, as `timeout` does, become our children
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    try:
        verifier = subprocess.Popen(words, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        sys.stderr.write(f"cannot start {words[0]}: {error.strerror}\n")
        return CANNOT_START
    while verifier.poll() is None and not select.select([0], [], [], _POLL_SECONDS)[0]:
        pass
    with suppress(OSError):
        os.killpg(verifier.pid, signal.SIGKILL)
    verifier.kill()
    code = verifier.wait()
    while children := _children():
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if select.select([0], [], [], 0)[0] and not os.read(0, 1):  # closed without a word: boxrl is gone
        shutil.rmtree(folder, ignore_errors=True)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2:]))
