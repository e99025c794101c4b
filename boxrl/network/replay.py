"""Running the saved model as it is, one point at a time."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime

from boxrl.arrays import Array, DType, Shape
from boxrl.errors import BoxRLError
from boxrl.network.ports import Port, unflatten
from boxrl.network.saved import Saved, not_a_model
from boxrl.network.sizes import MAX_PORT_ELEMENTS, require_modest_tensors

ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx's reference evaluator"

_FATAL_ONLY = 4  # errors reach us as exceptions, so the log need not repeat them
_LARGEST_EXACT_INTEGER = 2**53
_NUMBER_TYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def open_session(data: bytes, threads: int = 1, save_to: str = "") -> Any:
    """A quiet session with default optimisations, whose result it can save."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = save_to
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # The fallback prints to stdout, and only tries the CPU again.
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=0)


def as_tensor(result: Any) -> Array:
    """One of a session's results as an array. ZipMap's rows of {class: score} are put in class order."""
    if isinstance(result, list):
        return np.array([[row[key] for key in sorted(row)] for row in result], np.float32)
    return np.asarray(result)


def as_float64(tensor: Array) -> Array:
    """The same numbers, with NaN for an integer that float64 may not hold."""
    values = tensor.astype(np.float64)
    if tensor.dtype.kind in "iu":
        values[np.abs(values) >= _LARGEST_EXACT_INTEGER] = np.nan
    return values


class Replayer:
    """The unmodified model with its ports. Dynamic axes are 1, unless `input_shapes` sizes them."""

    def __init__(self, saved: Saved, input_shapes: Mapping[str, Shape]) -> None:
        self.source = saved.name
        require_modest_tensors(saved, input_shapes)
        self.saved, self._session, self.engine = _open(saved)
        self.inputs = tuple(
            self._input(arg, input_shapes.get(arg.name)) for arg in self._session.get_inputs()
        )
        self._require_size(self.inputs, "inputs")
        self._names = [arg.name for arg in self._session.get_outputs()]
        self.outputs = self._outputs()
        self._require_size(self.outputs, "outputs")
        self._output_count = sum(port.size for port in self.outputs)

    def __call__(self, x: Array) -> Array:
        """The flat outputs at one flat point; all NaN where the model fails, as on an index out of range."""
        with np.errstate(all="ignore"):
            feed = unflatten(self.inputs, x)
            try:
                results = self._session.run(self._names, feed)
            except Exception:  # onnxruntime's errors share no narrower base
                return np.full(self._output_count, np.nan)
            y = np.concatenate([as_float64(as_tensor(result).ravel()) for result in results])
        return y if y.size == self._output_count else np.full(self._output_count, np.nan)

    def _input(self, arg: Any, wanted: Shape | None) -> Port:
        declared = [size if isinstance(size, int) and size > 0 else None for size in arg.shape]
        shape = tuple(size or 1 for size in declared) if wanted is None else tuple(wanted)
        # onnxruntime shows an undeclared rank as a scalar's.
        if declared and (
            len(shape) != len(declared)
            or any(d not in (None, s) for d, s in zip(declared, shape, strict=True))
        ):
            raise BoxRLError(f"{self.source}: input {arg.name!r} has shape {arg.shape}, not {list(shape)}")
        return Port(arg.name, shape, self._dtype(arg, "input"))

    def _outputs(self) -> tuple[Port, ...]:
        """Declared output shapes are often symbolic or wrong, so run the model once and look."""
        args = self._session.get_outputs()
        dtypes = [
            np.dtype(np.float32) if arg.type.startswith("seq(map(") else self._dtype(arg, "output")
            for arg in args
        ]
        for fill in (0, 1):
            try:
                results = self._session.run(
                    None, {p.name: np.full(p.shape, fill, p.dtype) for p in self.inputs}
                )
            except Exception as error:
                cause = _cause(error)
            else:
                shapes = [as_tensor(result).shape for result in results]
                return tuple(map(Port, (arg.name for arg in args), shapes, dtypes, strict=True))
        shown = ", ".join(f"{port.name!r} of shape {list(port.shape)}" for port in self.inputs)
        raise BoxRLError(f"{self.source}: the model does not run on {shown}: {cause}")

    def _dtype(self, arg: Any, role: str) -> DType:
        name = _NUMBER_TYPES.get(arg.type.removeprefix("tensor(").removesuffix(")"))
        if name is None:
            raise BoxRLError(
                f"{self.source}: {role} {arg.name!r} has type {arg.type}; "
                "only tensors of float16, float32, float64, integers and booleans can be checked"
                + ("; export a classifier with numbers as its labels" if "string" in arg.type else "")
            )
        return np.dtype(name)

    def _require_size(self, ports: Sequence[Port], role: str) -> None:
        count = sum(math.prod(port.shape) for port in ports)
        if not count:
            raise BoxRLError(f"{self.source}: the model has no {role}")
        if count > MAX_PORT_ELEMENTS:
            raise BoxRLError(
                f"{self.source}: {count:,} {role} are more than the limit of {MAX_PORT_ELEMENTS:,}"
            )


def _open(saved: Saved) -> tuple[Saved, Any, str]:
    try:
        return saved, open_session(saved.data), ONNXRUNTIME
    except Exception as error:
        kind, cause = type(error).__name__, _cause(error)
    if kind == "InvalidProtobuf" or "No graph was found" in cause or "does not have a graph" in cause:
        raise not_a_model(saved.name)
    if newest := re.search(r"max supported IR version: (\d+)", cause):
        # onnx stamps its newest file format on every model, whatever the model uses.
        proto = saved.parse()
        if proto.ir_version > int(newest[1]):
            proto.ir_version = int(newest[1])
            return _open(saved.replaced(proto))
    if kind == "NotImplemented" or "official released onnx opset" in cause:
        with suppress(Exception):  # onnxruntime's message names the node, so report that one
            return saved, _ReferenceSession(saved), REFERENCE
    raise BoxRLError(f"{saved.name}: onnxruntime cannot load the model: {cause}")


def _cause(error: Exception) -> str:
    """onnxruntime's message on one line, without its status code and C++ source position."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    return re.sub(r"\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)?(?: \[with [^\]]*\])? ", "", text)


class _Argument:
    """An input or output as onnxruntime describes it."""

    def __init__(self, value: Any) -> None:
        import onnx

        tensor = value.type.tensor_type
        self.name = value.name
        self.shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
        self.type = f"tensor({onnx.TensorProto.DataType.Name(tensor.elem_type).lower()})"


class _ReferenceSession:
    """onnx's reference evaluator, with the methods of an onnxruntime session."""

    def __init__(self, saved: Saved) -> None:
        from onnx.reference import ReferenceEvaluator

        proto = saved.parse()
        self._graph, self._evaluator = proto.graph, ReferenceEvaluator(proto)

    def get_inputs(self) -> list[_Argument]:
        weights = {tensor.name for tensor in self._graph.initializer}
        return [_Argument(value) for value in self._graph.input if value.name not in weights]

    def get_outputs(self) -> list[_Argument]:
        return [_Argument(value) for value in self._graph.output]

    def run(self, names: list[str] | None, feed: dict[str, Array]) -> Any:
        with np.errstate(all="ignore"):
            return self._evaluator.run(names, feed)
