"""Reluplex's .nnet text as an ONNX model in float64, with the file's clamping and scaling."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from boxrl.arrays import Array
from boxrl.errors import BoxRLError

_OPSET, _IR_VERSION = 14, 7  # the first with Relu on float64


class _Lines:
    def __init__(self, data: bytes, source: str) -> None:
        self._source, self._number = source, 0
        numbered = enumerate(map(str.strip, data.decode("utf-8-sig", "replace").splitlines()), 1)
        self._lines: Iterator[tuple[int, str]] = (
            (number, line) for number, line in numbered if line and not line.startswith("//")
        )

    def error(self, cause: str) -> BoxRLError:
        return BoxRLError(f"{self._source}:{self._number}: {cause}")

    def take(self, what: str, *counts: int, finite: bool = True) -> Array:
        """The next line's numbers, of which there must be one of `counts`."""
        self._number, line = next(self._lines, (self._number, ""))
        if not line:
            raise self.error(f"the file ends before {what}")
        try:
            values = np.array(line.rstrip(", \t").split(","), np.float64)
        except ValueError as error:
            raise self.error(f"{what}: {error}") from None
        if counts and len(values) not in counts:
            raise self.error(
                f"{what} should be {counts[0]} number{'s' * (counts[0] != 1)}, not {len(values)}"
            )
        if np.isnan(values).any() or (finite and np.isinf(values).any()):
            raise self.error(f"{what} must be finite")
        return values

    def sizes(self, what: str, count: int) -> list[int]:
        values = self.take(what, count)
        if (values < 1).any() or (values % 1).any():
            raise self.error(f"{what} must be whole numbers above 0")
        return [int(value) for value in values]

    def finish(self) -> None:
        for self._number, _ in self._lines:  # noqa: B020
            raise self.error("the last layer has ended, but the file goes on")


def nnet_as_onnx(data: bytes, source: str) -> bytes:
    lines = _Lines(data, source)
    depth, inputs, outputs, _ = lines.sizes("the counts of layers, inputs, outputs and the widest layer", 4)
    sizes = lines.sizes("the layers' sizes", depth + 1)
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise lines.error(
            f"the sizes should start with {inputs} and end with {outputs}, as the line before says"
        )
    lines.take("the unused flag")
    least, most = (lines.take(f"the inputs' {end}", inputs, finite=False) for end in ("minima", "maxima"))
    means, ranges = (lines.take(f"the {what}", inputs + 1) for what in ("means", "ranges"))
    if not ranges[:-1].all():
        raise lines.error("an input's range is 0")
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []

    def add(kind: str, *constants: Array, **attributes: int) -> None:
        names = [f"weight_{len(weights) + i}" for i in range(len(constants))]
        weights.extend(map(numpy_helper.from_array, constants, names, strict=True))
        operand, name = nodes[-1].output[0] if nodes else "X", f"{kind}_{len(nodes)}"
        nodes.append(helper.make_node(kind, [operand, *names], [name], name, **attributes))  # type: ignore[arg-type]

    def add_unless(neutral: float, kind: str, constant: Array) -> None:
        if (constant != neutral).any():
            add(kind, constant)

    add_unless(-np.inf, "Max", least)
    add_unless(np.inf, "Min", most)
    add_unless(0, "Sub", means[:-1])
    add_unless(1, "Div", ranges[:-1])
    for layer, (width, height) in enumerate(pairwise(sizes), 1):
        matrix = np.array([lines.take(f"a neuron's weights in layer {layer}", width) for _ in range(height)])
        bias = np.concatenate([lines.take(f"a bias in layer {layer}", 1) for _ in range(height)])
        add("Gemm", matrix, bias, transB=1)
        if layer < depth:
            add("Relu")
    lines.finish()
    add_unless(1, "Mul", ranges[-1:])
    add_unless(0, "Add", means[-1:])
    nodes[-1].output[0] = "Y"
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.DOUBLE, [1, k])
        for n, k in (("X", inputs), ("Y", outputs))
    )
    graph = helper.make_graph(nodes, "nnet", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())
