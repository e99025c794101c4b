"""The VNN-COMP result file."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from boxrl.result import Estimate, Result, Verdict

if TYPE_CHECKING:
    from fractions import Fraction

    from boxrl.arrays import Array


def result_word(result: Result | Estimate) -> str:
    if result.verdict == Verdict.VIOLATED:
        return "sat"
    if result.verdict == Verdict.HOLDS:
        return "unsat"
    return "timeout" if result.timed_out else "unknown"


def result_file(result: Result | Estimate) -> bytes:
    text = result_word(result) + "\n"
    if (point := result.counterexample) and result.declared:
        from boxrl.interop.assignment import assignment_text

        text += assignment_text(result.declared, point)
    elif point:
        pairs = (*numbered("X", point.inputs), *numbered("Y", point.outputs))
        text += "(" + "\n ".join([f"({name} {_decimal(value)})" for name, value in pairs]) + ")\n"
    return text.encode()


def _decimal(value: float | Fraction) -> str:
    if isinstance(value, float | int):
        return repr(float(value))
    from boxrl.real_answers import as_decimal

    return as_decimal(value)


def numbered(letter: str, tensors: Mapping[str, Array]) -> Iterator[tuple[str, float]]:
    """The tensors' elements under VNN-LIB 1.0's names."""
    values = (value for tensor in tensors.values() for value in tensor.ravel().tolist())
    return ((f"{letter}_{position}", value) for position, value in enumerate(values))
