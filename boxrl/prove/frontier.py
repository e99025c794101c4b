"""The open subproblems of a branching proof: a stack of batches, so that memory stays bounded."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array

# Named arrays with one row for each subproblem.
type Batch = dict[Hashable, Array]


class Round(NamedTuple):
    """What became of a batch. Subproblems that are in neither part were closed."""

    children: Batch
    stuck: Batch  # no split can close these
    work: float
    points: Array | None = None  # where the worst bounds are attained


def length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def select(batch: Batch, rows: Array | slice) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def layered(batch: Batch, name: str) -> dict[int, Array]:
    """The arrays stored under (name, layer), by layer."""
    return {key[1]: values for key, values in batch.items() if isinstance(key, tuple) and key[0] == name}


def flattened(name: str, layers: dict[int, Array]) -> Batch:
    return {(name, k): values for k, values in layers.items()}


class Frontier:
    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.size = 0

    @property
    def bytes(self) -> int:
        return (
            self.size * sum(values[:1].nbytes for values in self.batches[-1].values()) if self.batches else 0
        )

    def push(self, batch: Batch) -> None:
        if length(batch):
            self.batches.append(batch)
            self.size += length(batch)

    def pop(self, count: int) -> Batch:
        """Up to `count` of the newest subproblems. Batches with other arrays are left for the next call."""
        taken: list[Batch] = []
        while count and self.batches and (not taken or self.batches[-1].keys() == taken[0].keys()):
            batch = self.batches.pop()
            if length(batch) > count:
                self.batches.append(select(batch, slice(None, -count)))
                batch = select(batch, slice(-count, None))
            taken.append(batch)
            count -= length(batch)
            self.size -= length(batch)
        return {name: np.concatenate([batch[name] for batch in taken[::-1]]) for name in taken[0]}
