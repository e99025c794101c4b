"""Threads for independent pieces of one proof. NumPy lets go of the interpreter while it computes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


class Workers:
    """Starts no thread until there is more than one piece to share."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool: ThreadPoolExecutor | None = None

    def map[Piece, Value](self, function: Callable[[Piece], Value], pieces: Sequence[Piece]) -> list[Value]:
        def quietly(piece: Piece) -> Value:
            # Overflow and NaN are expected, and handled where bounds are read.
            with np.errstate(all="ignore"):
                return function(piece)

        if self.count == 1 or len(pieces) < 2:
            return [quietly(piece) for piece in pieces]
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.count, "boxrl")
        return list(self._pool.map(quietly, pieces))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
