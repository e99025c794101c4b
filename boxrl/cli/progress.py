"""Progress on stderr: one line that is redrawn on a terminal, or a log."""

import os
import time

from boxrl.cli.reply import say

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_REPEAT_SECONDS = 0.5  # between log lines that differ only in their figures


class Display:
    def __init__(self, started: float, timeout: float, log: bool) -> None:
        self._started = started
        self._timeout = timeout
        self._log = log
        self._status = "reading"
        self._shown_at = 0.0
        self._width = 0

    def update(self, status: str) -> None:
        seconds = time.monotonic() - self._started
        is_news = _words(status) != _words(self._status)
        if self._log and (is_news or seconds - self._shown_at >= _REPEAT_SECONDS):
            say("stderr", f"{seconds:7.3f} s  {status}\n")
            self._shown_at = seconds
        self._status = status

    def draw(self) -> None:
        seconds = time.monotonic() - self._started
        if self._log or seconds < QUIET_SECONDS or seconds - self._shown_at < _REDRAW_SECONDS:
            return
        columns = os.get_terminal_size(2).columns or 80
        limit = f" of {self._timeout:g}" if self._timeout < float("inf") else ""
        line = f"{seconds:.1f}{limit} s  {self._status}"[: columns - 1]
        say("stderr", "\r" + line.ljust(self._width))
        self._shown_at, self._width = seconds, len(line)

    def erase(self) -> None:
        if self._width:
            say("stderr", f"\r{' ' * self._width}\r")


def _words(status: str) -> list[str]:
    return [word for word in status.split() if word.isalpha()]
