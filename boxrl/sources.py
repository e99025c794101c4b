"""Whatever a user passes as a network or a property, as a model or as text."""

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from boxrl.arrays import Array
from boxrl.binding.models import ModelSources, only_model, open_model
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.files import read_file
from boxrl.network.ports import unflatten
from boxrl.problem import Problem
from boxrl.result import Point
from boxrl.spec.read import read_property

PropertySource: TypeAlias = "str | os.PathLike[str] | bytes | PropertyText"


class PropertyText(NamedTuple):
    data: bytes
    source: str  # how messages name it


def open_property(source: PropertySource) -> PropertyText:
    if isinstance(source, PropertyText):
        return source
    if isinstance(source, bytes):
        return PropertyText(source, "<property>")
    if not isinstance(source, str | os.PathLike):
        raise BoxRLError(f"a property is a path or bytes, not {type(source).__name__}")
    if isinstance(source, str) and "(declare-" in source:
        raise BoxRLError("a str names a property's file; pass the text itself as bytes, with text.encode()")
    return PropertyText(read_file(source), os.fspath(source))


def pose(networks: ModelSources, text: PropertyText, deadline: Deadline) -> Problem:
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
