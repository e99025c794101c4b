"""A saved model as self-contained bytes, wherever it came from."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from boxrl.errors import BoxRLError
from boxrl.files import MAX_FILE_BYTES, find_file, read_file

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

type Source = str | os.PathLike[str] | bytes | ModelProto | Saved

# The first field of the protobuf entry that points a tensor to another file.
_EXTERNAL_MARK = b"location"


class Saved(NamedTuple):
    name: str  # for messages
    data: bytes

    def parse(self) -> ModelProto:
        """A fresh copy of the model, which the caller may change."""
        import onnx
        from google.protobuf.message import DecodeError

        try:
            return onnx.ModelProto.FromString(self.data)
        except DecodeError:
            raise not_a_model(self.name) from None

    def replaced(self, proto: ModelProto) -> Saved:
        return Saved(self.name, proto.SerializeToString())

    def exposing(self, names: Sequence[str]) -> Saved:
        """The model with exactly these tensors as its outputs."""
        import onnx

        proto = self.parse()
        graph = proto.graph
        known = {name for node in graph.node for name in node.output} | {value.name for value in graph.input}
        for name in names:
            if not name or name not in known:
                raise BoxRLError(f"{self.name}: the model has no tensor named {name!r}")
        inferred = onnx.shape_inference.infer_shapes(proto).graph
        values = {value.name: value for value in (*inferred.value_info, *inferred.input, *inferred.output)}
        graph.ClearField("output")
        graph.output.extend(values.get(name, onnx.ValueInfoProto(name=name)) for name in names)
        return self.replaced(proto)


def not_a_model(name: str) -> BoxRLError:
    return BoxRLError(f"{name}: this is not an ONNX model, or it is cut short or damaged")


def read_saved(source: Source) -> Saved:
    if isinstance(source, Saved):
        return source
    folder = None
    if isinstance(source, str | os.PathLike):
        path = find_file(source)
        saved, folder = Saved(path, read_file(path)), os.path.dirname(path) or "."
    elif isinstance(source, bytes | bytearray | memoryview):
        saved = Saved("the model", bytes(source))
    elif type(source).__name__ == "ModelProto":
        saved = Saved("the model", source.SerializeToString())
    else:
        raise BoxRLError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not saved.data:
        raise BoxRLError(f"{saved.name}: it is empty")
    opening = saved.data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n")
    if opening.startswith(b"//") or (b"," in opening and opening.partition(b",")[0].strip().isdigit()):
        from boxrl.network.nnet import nnet_as_onnx

        return Saved(saved.name, nnet_as_onnx(saved.data, saved.name))
    return _with_external_weights(saved, folder) if _EXTERNAL_MARK in saved.data else saved


def _with_external_weights(saved: Saved, folder: str | None) -> Saved:
    proto = saved.parse()
    external = [tensor for tensor in _tensors(proto) if tensor.data_location == tensor.EXTERNAL]
    room = MAX_FILE_BYTES - len(saved.data)
    for tensor in external:
        try:
            tensor.raw_data = _read_weights(tensor, folder, room)
        except (OSError, ValueError) as error:
            raise BoxRLError(f"{saved.name}: cannot read the weights {tensor.name!r}: {error}") from None
        room -= len(tensor.raw_data)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return saved.replaced(proto) if external else saved


def _read_weights(tensor: TensorProto, folder: str | None, room: int) -> bytes:
    from pathlib import Path

    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise ValueError(f"they are in the separate file {location!r}; give the model as a path")
    path = Path(folder, location.replace("\\", "/")).resolve()
    if not path.is_relative_to(Path(folder).resolve()):
        raise ValueError(f"{location!r} lies outside the model's folder")
    if not path.is_file():
        raise ValueError(f"the file {location!r} is missing from the model's folder")
    size, offset = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"the file {location!r} is cut short")
    if length > room:
        raise ValueError(f"with them the model is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _tensors(message: Any) -> Iterator[TensorProto]:
    """Every tensor in a message: initializers, attributes, sparse tensors, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors(child)
