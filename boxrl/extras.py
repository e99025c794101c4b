"""Optional dependencies."""

from importlib import import_module
from typing import Any

from boxrl.errors import BoxRLError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """A module that one of the package's extras brings, or else a message that says how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BoxRLError(
            f"{purpose} needs {module}, which cannot be imported ({error}); "
            f'in a clone of boxrl, run: pip install ".[{extra}]"'
        ) from None
