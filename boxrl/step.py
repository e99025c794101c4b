"""What a search or a prover reports after one slice of its work."""

from typing import NamedTuple

from boxrl.arrays import Array


class Step(NamedTuple):
    method: str
    # Estimated microseconds on one core, from sizes and never from a clock, so that runs repeat.
    work: float
    # (points, inputs) for the gate, the most promising first.
    candidates: "Array | None" = None
