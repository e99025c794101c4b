"""What boxrl answers. Plain data, which loads without NumPy."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    from boxrl.arrays import Array
    from boxrl.spec.formula import DeclaredNetwork


class Verdict(StrEnum):
    HOLDS = "holds"
    VIOLATED = "violated"
    UNKNOWN = "unknown"
    LIKELY_HOLDS = "likely-holds"


NO_TRUTH_VALUE = 'a result is neither true nor false; compare its verdict, as in result.verdict == "holds"'


class Point(NamedTuple):
    """An input and the model's output on it, named, shaped and typed as in the model.

    A counterexample in real arithmetic holds `Fraction`s instead.
    """

    inputs: dict[str, Array]
    outputs: dict[str, Array]


class Result(NamedTuple):
    """The answer of `check`."""

    verdict: Verdict
    method: str = ""
    reason: str = ""
    counterexamples: tuple[Point, ...] = ()
    closest: Point | None = None  # the nearest miss, when undecided
    explanation: tuple[str, ...] = ()  # how the counterexample, or the closest point, meets each condition
    replayer: str | None = None  # what ran the model on the counterexamples
    proved_share: float = 0.0
    timed_out: bool = False
    seconds: float = 0.0
    cached: bool = False
    seed: int = 0
    floats_agree: bool | None = None  # in real arithmetic: whether the nearest floats violate it too
    declared: tuple[DeclaredNetwork, ...] = ()  # by a VNN-LIB 2.0 query, for its result file

    @property
    def counterexample(self) -> Point | None:
        return self.counterexamples[0] if self.counterexamples else None

    def __bool__(self) -> NoReturn:
        raise TypeError(NO_TRUTH_VALUE)

    def _repr_html_(self) -> str:
        from boxrl.report.notebook import answer_html

        return answer_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self, counterexample=self.counterexample)


class Estimate(NamedTuple):
    """The answer of `estimate`. Extrema have one row of (least, greatest) for each output."""

    verdict: Verdict
    method: str = ""
    reason: str = ""
    counterexample: Point | None = None
    explanation: tuple[str, ...] = ()
    samples: int = 0
    sampled_extrema: Array | None = None
    refined_extrema: Array | None = None
    boundary_check: str | None = None  # z3's answer: "sat", "unsat" or "unknown"
    timed_out: bool = False
    seconds: float = 0.0
    cached: bool = False
    seed: int = 0
    declared: tuple[DeclaredNetwork, ...] = ()

    @property
    def counterexamples(self) -> tuple[Point, ...]:
        return (self.counterexample,) if self.counterexample else ()

    def __bool__(self) -> NoReturn:
        raise TypeError(NO_TRUTH_VALUE)

    def _repr_html_(self) -> str:
        from boxrl.report.notebook import answer_html

        return answer_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self)


class OutputRange(NamedTuple):
    """One output's true range, which contains `attained` and lies within `certified`."""

    name: str
    attained: tuple[float, float] | None
    attained_at: tuple[dict[str, Array], dict[str, Array]] | None
    certified: tuple[float, float] | None


class OutputBounds(NamedTuple):
    """The answer of `bounds`."""

    outputs: tuple[OutputRange, ...]
    reason: str = ""
    seconds: float = 0.0
    seed: int = 0

    def _repr_html_(self) -> str:
        from boxrl.report.notebook import bounds_html

        return bounds_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return as_dict(self)


def as_dict(record: Any, **more: Any) -> dict[str, Any]:
    return {name: _plain(value) for name, value in (record._asdict() | more).items() if name != "declared"}


def _plain(value: Any) -> Any:
    """Dicts, lists, strings and finite numbers only: JSON cannot spell NaN or infinity."""
    if isinstance(value, float):
        return float(value) if value - value == 0 else None
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "_asdict"):
        return as_dict(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "denominator") and not isinstance(value, int):
        from boxrl.real_answers import as_text

        return as_text(value)
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
