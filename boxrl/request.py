"""How one question is asked: the checked options, the clock, and who listens."""

import os
import time
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, get_args

from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.options import Arithmetic, Options, Sampler

MAX_JOBS = 1024
MAX_COUNT = 100_000


class Request:
    def __init__(
        self,
        options: Options,
        *,
        cache: bool = False,
        started: float | None = None,
        progress: Callable[[str], None] | None = None,
        then: str | None = None,
    ) -> None:
        self.options = options
        self.cache = cache
        self.progress = progress
        self.then = then  # the verifier that gets what stays undecided
        self._started = time.monotonic() if started is None else started
        self.deadline = Deadline(options.timeout - self.seconds)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def ending_earlier(self, seconds: float) -> Request:
        options = self.options._replace(timeout=self.options.timeout - seconds)
        return Request(
            options, cache=self.cache, started=self._started, progress=self.progress, then=self.then
        )


def checked_options(**choices: Any) -> Options:
    """`Options` from a user's choices, where None means the default."""
    given = {name: value for name, value in choices.items() if value is not None}
    options = Options(jobs=_usable_cores())._replace(**given)
    for name, words in (("sampler", get_args(Sampler)), ("arithmetic", get_args(Arithmetic))):
        if (word := getattr(options, name)) not in words:
            raise BoxRLError(f"{name} must be one of {', '.join(words)}, not {word!r}")
    if not (options.search or options.proof):
        raise BoxRLError("with both the search and the proof turned off, nothing could answer")
    return options._replace(
        timeout=positive_number("timeout", options.timeout),
        seed=whole_number("seed", options.seed, 0, 2**64 - 1),
        jobs=whole_number("jobs", options.jobs, 1, MAX_JOBS),
        count=whole_number("count", options.count, 1, MAX_COUNT),
    )


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise BoxRLError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise BoxRLError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_JOBS)
