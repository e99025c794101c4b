"""Parts of an answer in words, for the terminal and for pages alike."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from boxrl.result import Estimate, Result

if TYPE_CHECKING:
    from boxrl.arrays import Array

BRIEF_VALUES = 10


def particulars(answer: Result | Estimate) -> str:
    return ", ".join(
        filter(None, [answer.method, "cached" if answer.cached else "", f"{answer.seconds:.2f} s"])
    )


def tensor_lines(letter: str, tensors: Mapping[str, Array], verbose: bool) -> list[str]:
    """A line for each tensor, with the fewest digits that give back each value in its own type."""
    lines, start = [], 0
    for name, tensor in tensors.items():
        spell: Callable[[object], str] = str
        if tensor.dtype.hasobject:
            from boxrl.real_answers import as_text

            spell = as_text
        shown = [spell(value) for value in islice(tensor.flat, None if verbose else BRIEF_VALUES)]
        if hidden := tensor.size - len(shown):
            shown.append(f"... {hidden:,} more")
        last = f"..{letter}_{start + tensor.size - 1}" if tensor.size > 1 else ""
        label = f" ({name})" if len(tensors) > 1 else ""
        lines.append(f"{letter}_{start}{last}{label} = {', '.join(shown)}")
        start += tensor.size
    return lines


def interval(ends: Sequence[float] | None, outward: bool = False) -> str:
    """Seven digits of each end. `outward` keeps a certified range true as printed."""
    from decimal import ROUND_CEILING, ROUND_FLOOR, Context

    if ends is None:
        return "none"
    modes = (ROUND_FLOOR, ROUND_CEILING) if outward else (None, None)
    low, high = (Context(7, mode).create_decimal(float(end)) for end, mode in zip(ends, modes, strict=True))
    return f"[{low:g}, {high:g}]"
