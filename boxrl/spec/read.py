"""Reading a VNN-LIB property of either version."""

from boxrl.deadline import Deadline
from boxrl.spec.formula import Property
from boxrl.spec.script import Script
from boxrl.spec.vnnlib1 import read_vnnlib1


def read_property(data: bytes, source: str, deadline: Deadline | None = None) -> Property:
    """The property in `data`, which messages call `source`. The content tells the version."""
    script = Script(data, source, deadline or Deadline())
    if script.form(0).head in (b"vnnlib-version", b"declare-network"):
        from boxrl.spec.vnnlib2 import read_vnnlib2

        return read_vnnlib2(script)
    return read_vnnlib1(script)
