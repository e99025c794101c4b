"""Answers as lines for people."""

from collections.abc import Sequence

from boxrl.result import Estimate, Point, Result
from boxrl.wording import particulars, tensor_lines

BRIEF_LINES = 12


def headline(answer: Result | Estimate) -> str:
    return f"{answer.verdict} ({particulars(answer)})"


def point_lines(title: str, point: Point, explanation: Sequence[str], verbose: bool) -> list[str]:
    lines = [*tensor_lines("X", point.inputs, verbose), *tensor_lines("Y", point.outputs, verbose)]
    return [f"{title}:", *(f"  {line}" for line in (*lines, *explanation))]


def shortened(lines: Sequence[str], verbose: bool) -> list[str]:
    if verbose or len(lines) <= BRIEF_LINES:
        return list(lines)
    return [*lines[:BRIEF_LINES], f"... {len(lines) - BRIEF_LINES:,} more (-v shows all)"]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
