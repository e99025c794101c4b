"""One model and one property that fit each other."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.network.model import Model
from boxrl.network.ports import Port
from boxrl.spec.cases import Cases
from boxrl.spec.formula import Property
from boxrl.spec.split import split_cases


class Stated(NamedTuple):
    """The question as it was asked, before tied inputs became one. The gate and the answers use this."""

    prop: Property
    inputs: Sequence[Port]
    picks: Array | slice  # `x[picks]` turns a point of the problem's model into these inputs


class Problem:
    def __init__(self, model: Model, prop: Property, stated: Stated | None = None) -> None:
        _require_size(prop.source, prop.input_count, model.source, model.inputs, "input")
        _require_size(prop.source, prop.output_count, model.source, model.outputs, "output")
        self.model = model
        self.prop = prop
        self.stated = stated or Stated(prop, model.inputs, slice(None))
        # For the cache: whatever decides the question besides the model and the property's text.
        self.fingerprint: Callable[[], str] = lambda: ""

    def cases(self, deadline: Deadline | None = None) -> Iterator[Cases]:
        return split_cases(self.prop, self.model.inputs, deadline, outputs=self.model.outputs)


def _require_size(prop: str, declared: int, model: str, ports: Sequence[Port], kind: str) -> None:
    size = sum(port.size for port in ports)
    if declared != size:
        tensors = ", ".join(f"{port.name!r} {list(port.shape)}" for port in ports)
        raise BoxRLError(
            f"{prop}: declares {declared} {kind}{'s' * (declared != 1)}, but {model} has {size} ({tensors})"
        )
