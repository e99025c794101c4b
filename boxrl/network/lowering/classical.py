"""Operators of the ai.onnx.ml domain, which scikit-learn's exports use."""

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, cast, greater, multiply, real, select, subtract
from boxrl.network.lowering.call import Call, Rules
from boxrl.network.lowering.integers import Within
from boxrl.network.lowering.layout import along
from boxrl.network.lowering.matrices import matmul
from boxrl.network.lowering.normalisation import divided_by_size
from boxrl.network.lowering.reductions import arg_max, largest, norm_1, norm_2, total
from boxrl.network.lowering.tensor import FLOAT32, INT64, Tensor, apply, rearrange, reshape, stored
from boxrl.network.ops.normalise import Softmax
from boxrl.network.ops.smooth import Sigmoid


def _numbers(call: Call, name: str) -> Tensor:
    return stored(np.array(call.get(name), FLOAT32))


def _rows(call: Call) -> Tensor:
    return cast(reshape(call[0], (-1, call[0].shape[-1])), FLOAT32)


def _scaler(call: Call) -> Tensor:
    x = call[0] if call[0].is_float else cast(call[0], FLOAT32)
    offset, scale = (cast(_numbers(call, name), x.dtype) for name in ("offset", "scale"))
    if x.rank > 2 and offset.size > 1:
        raise Unsupported("it is supported on rows of features only")
    return cast(multiply(subtract(x, offset), scale), FLOAT32)


def _normalizer(call: Call) -> Tensor:
    x = _rows(call)
    size = {"MAX": largest, "L1": norm_1, "L2": norm_2}[call.choice("norm", "MAX", "L1", "L2")]
    return reshape(divided_by_size(x, size(x, [1])), call[0].shape)


def _linear_scores(call: Call) -> Tensor:
    x = _rows(call)
    weight = _numbers(call, "coefficients").array.reshape(-1, x.shape[1]).T
    scores = matmul(x, stored(weight))
    return add(scores, _numbers(call, "intercepts")) if "intercepts" in call.unread else scores


def _linear_regressor(call: Call) -> Tensor:
    scores = _linear_scores(call)
    call.choice("targets", scores.shape[1])
    call.choice("post_transform", "NONE")
    return scores


def _linear_classifier(call: Call) -> list[Tensor]:
    scores, labels = _linear_scores(call), np.array(call.get("classlabels_ints"), INT64)
    call.skip("multi_class")
    if scores.shape[1] != len(labels) or len(labels) < 2:
        raise Unsupported("it needs a row of coefficients for each of two or more classes")
    label = _looked_up(labels, reshape(arg_max(scores, 1), (-1,)))
    transform = call.choice("post_transform", "NONE", "SOFTMAX", "LOGISTIC")
    if transform != "NONE":
        scores = apply(Softmax(1) if transform == "SOFTMAX" else Sigmoid(), scores)
    return [label, scores]


def _looked_up(table: Array, index: Tensor) -> Tensor:
    """A table's entries, at an index that depends on the input."""
    index = apply(Within(-0.5, len(table) - 0.5), real(index))
    if table.dtype.kind != "i":
        raise Unsupported("an index that depends on the input can pick only among integers")
    reached = greater(reshape(index, (*index.shape, 1)), stored(np.arange(len(table)) - 0.5, index.dtype))
    rises = multiply(cast(reached, INT64), stored(np.diff(table.astype(INT64), prepend=0)))
    return cast(reshape(total(rises, [index.rank]), index.shape), table.dtype)


def _array_feature_extractor(call: Call) -> Tensor:
    x, index = call[0], reshape(call[1], (-1,))
    if index.fixed:
        picked = rearrange(x, along(x.rank - 1, index.exact))
    elif x.rank == 1:
        picked = _looked_up(x.exact, index)
    else:
        raise Unsupported("its indices depend on the input")
    return reshape(picked, (1, -1)) if x.rank == 1 else picked


def _binarizer(call: Call) -> Tensor:
    x = call[0]
    above = greater(x, stored(call.get("threshold", 0.0), x.dtype))
    return select(above, stored(1.0, x.dtype), stored(0.0, x.dtype))


def _zip_map(call: Call) -> Tensor:
    labels = call.get("classlabels_int64s", None) or call.get("classlabels_strings")
    return rearrange(_rows(call), along(1, np.argsort(labels)))


RULES: Rules = {
    "ArrayFeatureExtractor": _array_feature_extractor,
    "Binarizer": _binarizer,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
    "ZipMap": _zip_map,
}
