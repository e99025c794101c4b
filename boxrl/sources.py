"""Whatever a user passes as a network or a property, as a model or as text."""

import os
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.files import read_file
from boxrl.network.model import Model, load_model
from boxrl.network.ports import unflatten
from boxrl.problem import Problem
from boxrl.result import Point
from boxrl.spec.read import read_property

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto | Model"
PropertySource: TypeAlias = "str | os.PathLike[str] | bytes"


class PropertyText(NamedTuple):
    data: bytes
    source: str  # how messages name it


def open_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else load_model(source)


def open_property(source: PropertySource) -> PropertyText:
    if isinstance(source, bytes):
        return PropertyText(source, "<property>")
    if not isinstance(source, str | os.PathLike):
        raise BoxRLError(f"a property is a path or bytes, not {type(source).__name__}")
    if isinstance(source, str) and "(declare-" in source:
        raise BoxRLError("a str names a property's file; pass the text itself as bytes, with text.encode()")
    return PropertyText(read_file(source), os.fspath(source))


def pose(model: Model, text: PropertyText, deadline: Deadline) -> Problem:
    return Problem(model, read_property(text.data, text.source, deadline=deadline))


def named_point(model: Model, x: Array, y: Array) -> Point:
    return Point(unflatten(model.inputs, x), unflatten(model.outputs, y))


def explanation(problem: Problem, x: Array, y: Array) -> tuple[str, ...]:
    from boxrl.spec.explain import explain

    return tuple(explain(problem.prop, problem.model.inputs, x, y, outputs=problem.model.outputs))
