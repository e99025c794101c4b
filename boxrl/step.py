"""What a search or a prover reports after one slice of its work."""

from typing import TYPE_CHECKING, NamedTuple

from boxrl.arrays import Array

if TYPE_CHECKING:
    from boxrl.prove.exact.gate import ExactWitness


class Step(NamedTuple):
    method: str
    # Estimated microseconds on one core, from sizes and never from a clock, so that runs repeat.
    work: float
    # (points, inputs) for the gate, the most promising first.
    candidates: Array | None = None
    # A counterexample over the reals. Its nearest floats are the candidate.
    exact: ExactWitness | None = None
