"""Find a counterexample to a neural network's safety property, or prove that none exists."""

from boxrl.version import __version__

TYPE_CHECKING = False  # importing `typing` would cost the command line milliseconds
if TYPE_CHECKING:
    from boxrl.api import Network, batch, bounds, check, convert, describe, estimate, load, simplify
    from boxrl.batching.summary import Batch, BatchRow
    from boxrl.errors import BoxRLError
    from boxrl.result import Estimate, OutputBounds, OutputRange, Point, Result, Verdict

__all__ = [
    "Batch",
    "BatchRow",
    "BoxRLError",
    "Estimate",
    "Network",
    "OutputBounds",
    "OutputRange",
    "Point",
    "Result",
    "Verdict",
    "__version__",
    "batch",
    "bounds",
    "check",
    "convert",
    "describe",
    "estimate",
    "load",
    "simplify",
]


def __getattr__(name: str) -> object:
    """Import each public name on first use, so that `import boxrl` costs nothing."""
    if name in __all__:
        from importlib import import_module

        for home in ("errors", "result", "batching.summary", "api"):
            if hasattr(module := import_module(f"boxrl.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'boxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
