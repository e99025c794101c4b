"""The user's choices for one question. Tuning constants live next to their algorithms."""

from typing import Literal, NamedTuple

Sampler = Literal["mdu", "lhsmdu", "sobol"]
Arithmetic = Literal["float", "real"]


class Options(NamedTuple):
    timeout: float = 60.0
    seed: int = 0
    jobs: int = 1
    search: bool = True
    proof: bool = True
    count: int = 1  # type: ignore[assignment]  # it hides tuple.count
    sampler: Sampler = "mdu"
    arithmetic: Arithmetic = "float"
