"""With few inputs, the float prover's input splitting clears most of a box far sooner than the tree would."""

from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.campaigns import InputCampaign
from boxrl.prove.circuit import Circuit, Layer
from boxrl.prove.frontier import Batch, Round, select
from boxrl.prove.workers import Workers
from boxrl.spec.cases import Cases

MOST_INPUTS = 8
# A box is also handed over once it is this narrow, on average, against the whole.
NARROW = 1e-3

type Box = tuple[Array, Array]


def _undecided(layer: Layer, lower: Array, upper: Array) -> Array:
    """How many neurons of each box are bent. A step function is not, between its steps."""
    low, high = layer.image(lower, upper)
    return np.asarray((layer.bent(lower, upper) & layer.spread(low < high)).sum(axis=1))


class _Sieve(InputCampaign):
    """It stops at boxes with as few undecided neurons as meet at a vertex."""

    def _split(self, batch: Batch) -> Round:
        outcome = super()._split(batch)
        children, inputs = outcome.children, len(self.circuit.free)
        if not len(children["share"]):
            return outcome
        layers = self.circuit.layers.items()
        bent = sum(_undecided(layer, children["lower", k], children["upper", k]) for k, layer in layers)
        is_left = (bent <= inputs) | (children["share"] < NARROW**inputs)
        self.stuck.push(select(children, is_left))
        return outcome._replace(children=select(children, ~is_left))


def sift(circuit: Circuit, cases: Cases, box: int, case: int, deadline: Deadline) -> Iterator[float | Box]:
    """The work of each round, and boxes which together hold every counterexample of the case."""
    wanted = np.zeros((len(cases.lower), len(cases.members)), bool)
    wanted[box, case] = True
    sieve = _Sieve(circuit, cases, deadline, wanted, None)
    while sieve.frontier.size:
        yield sieve.advance(wanted, Workers(1))
        while sieve.stuck.size:
            left, lower, upper = sieve.stuck.pop(1), cases.lower[box].copy(), cases.upper[box].copy()
            lower[circuit.free], upper[circuit.free] = left["lower", 0][0], left["upper", 0][0]
            yield lower, upper
