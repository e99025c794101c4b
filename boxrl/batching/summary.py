"""What a batch answers. Plain data."""

from collections import Counter
from typing import Any, NamedTuple, NoReturn

from boxrl.result import as_dict

VERDICTS = {"sat": "violated", "unsat": "holds", "unknown": "unknown", "timeout": "unknown", "error": "error"}


class BatchRow(NamedTuple):
    """How one instance ended."""

    line: int  # in the table
    model: str
    prop: str
    verdict: str  # "holds", "violated", "unknown" or "error"
    method: str
    reason: str
    seconds: float
    timed_out: bool
    witness: str | None  # the name of its file in the folder
    cached: bool
    resumed: bool  # an earlier run in this folder answered it


class Batch(NamedTuple):
    """The answer of `batch`, with a row for each of the table's."""

    table: str
    folder: str
    rows: tuple[BatchRow, ...]
    seconds: float

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(VERDICTS.values(), 0) | Counter(row.verdict for row in self.rows)

    def __bool__(self) -> NoReturn:
        raise TypeError('a batch is neither true nor false; look at its counts, as in batch.counts["holds"]')

    def __repr__(self) -> str:
        return f"<Batch in {self.folder!r}: {tally(self.counts)}>"

    def _repr_html_(self) -> str:
        from boxrl.report.batch import batch_summary

        return batch_summary(self)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self, counts=self.counts)


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items() if count)
