"""Whatever a user passes as a network or a property, as a model or as text."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from boxrl.arrays import Array
from boxrl.binding.models import ModelSources, only_model, open_model
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.files import read_file
from boxrl.network.ports import unflatten
from boxrl.problem import Problem
from boxrl.result import Point
from boxrl.spec.read import read_property

if TYPE_CHECKING:
    from boxrl.spec.dnnp.expression import Expression

type PropertySource = str | os.PathLike[str] | bytes | Expression | Unread | PropertyText

_DNNP_WORDS = (b"Forall", b"Exists", b"Network", b"import ", b"local_robustness")


class Unread(NamedTuple):
    """The arguments of `open_property`, so that the reading can wait until the clock is watched."""

    source: PropertySource
    parameters: Mapping[str, Any] | None
    allow_python: bool


class PropertyText(NamedTuple):
    data: bytes
    source: str  # how messages name it
    parameters: Mapping[str, Any] | None = None
    allow_python: bool = False
    built: Expression | None = None  # in place of the data

    @property
    def is_dnnp(self) -> bool:
        """If so, the data alone does not settle the question: it may load files, and take parameters."""
        start = self.data[: 2**16].removeprefix(b"\xef\xbb\xbf").lstrip()[:1]
        return self.built is not None or (
            start not in b"(;" and any(word in self.data for word in _DNNP_WORDS)
        )


def open_property(
    source: PropertySource, parameters: Mapping[str, Any] | None = None, allow_python: bool = False
) -> PropertyText:
    if isinstance(source, PropertyText):
        return source
    if isinstance(source, Unread):
        return open_property(*source)
    if isinstance(source, bytes):
        return PropertyText(source, "<property>", parameters, allow_python)
    if not isinstance(source, str | os.PathLike):
        from boxrl.spec.dnnp.expression import Expression

        if isinstance(source, Expression):
            return PropertyText(b"", "<property>", parameters, built=source)
        raise BoxRLError(
            f"a property is a path or bytes, or comes from boxrl.properties; not {type(source).__name__}"
        )
    if isinstance(source, str) and ("(declare-" in source or "Forall(" in source):
        raise BoxRLError("a str names a property's file; pass the text itself as bytes, with text.encode()")
    path = os.fspath(cast(str, source))
    return PropertyText(read_file(path), path, parameters, allow_python)


def pose(networks: ModelSources, text: PropertyText, deadline: Deadline) -> Problem:
    if text.is_dnnp:
        from boxrl.binding.dnnp import bind_dnnp

        content = text.data if text.built is None else text.built
        return bind_dnnp(networks, content, text.source, text.parameters or {}, text.allow_python, deadline)
    if text.parameters:
        raise BoxRLError(f"{text.source}: it has no parameter {min(text.parameters)!r}; only DNNP has any")
    try:
        prop = read_property(text.data, text.source, deadline=deadline)
    except BoxRLError:
        if not isinstance(networks, Mapping):
            open_model(networks)  # with NET and PROP swapped, this message is the clearer one
        raise
    if not prop.networks:
        return Problem(only_model(networks, prop.source), prop)
    from boxrl.binding.declared import bind_declared

    return bind_declared(networks, prop, deadline)


def named_inputs(problem: Problem, x: Array) -> dict[str, Array]:
    return unflatten(problem.stated.inputs, x[problem.stated.picks])


def named_point(problem: Problem, x: Array, y: Array) -> Point:
    return Point(named_inputs(problem, x), unflatten(problem.model.outputs, y))


def explanation(problem: Problem, x: Array, y: Array) -> tuple[str, ...]:
    from boxrl.spec.explain import explain

    prop, inputs, picks = problem.stated
    return tuple(explain(prop, inputs, x[picks], y, outputs=problem.model.outputs))
