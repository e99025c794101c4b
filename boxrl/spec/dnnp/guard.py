"""What a property file may use without --allow-python, and how large its values may grow.

A file can only call what it can name, and it can only name what is listed here.
"""

import builtins
import math
import operator
import pathlib
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from boxrl.spec.algebra import MAX_COEFFICIENT_BITS
from boxrl.spec.dnnp import vocabulary
from boxrl.spec.dnnp.expression import Expression, leaves
from boxrl.spec.dnnp.loading import load_arrays, load_text
from boxrl.spec.dnnp.networks import BoundNetwork, Details
from boxrl.spec.dnnp.symbolic import MAX_ELEMENTS, indexed_size, require_size
from boxrl.spec.numbers import Refusal

MAX_ITEMS = 2**20  # in a list, tuple, dict or range, nested ones included; and characters in a string
MAX_ALL_ELEMENTS = 8 * MAX_ELEMENTS  # in all of the arrays that a file makes

BUILTINS = "abs all any bool enumerate float int len list max min range reversed round str sum tuple zip"
_TYPES = "bool bool_ float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 single double"
_NUMPY = f"""{_TYPES} pi e inf newaxis finfo load loadtxt linalg
    array asarray zeros ones full zeros_like ones_like full_like eye identity arange linspace
    reshape ravel transpose squeeze expand_dims moveaxis swapaxes flip roll broadcast_to tile repeat
    concatenate stack hstack vstack delete append shape size ndim sort argsort nonzero flatnonzero
    add subtract multiply divide negative power square sqrt exp expm1 log log2 log10 log1p abs absolute fabs
    sign floor ceil round rint sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arctanh hypot
    deg2rad rad2deg radians degrees maximum minimum clip where nextafter dot matmul outer
    less less_equal greater greater_equal equal not_equal logical_and logical_or logical_not invert isfinite
    sum prod cumsum diff mean median std var max min amax amin argmax argmin all any"""
_MATH = """pi e tau inf sqrt exp log log2 log10 pow fabs floor ceil sin cos tan asin acos atan atan2 tanh
    hypot radians degrees"""
_ARRAY = """shape size ndim dtype T reshape ravel flatten transpose squeeze swapaxes astype copy item tolist
    clip round repeat dot sum mean std max min argmax argmin argsort all any"""
_PATH = "parent parents name stem suffix with_name with_stem with_suffix joinpath resolve absolute as_posix"
_NETWORK = "compose input_shape output_shape input_details output_details"

PACKAGE = SimpleNamespace(properties=vocabulary)  # stands for both `dnnv` and `boxrl`
_MODULE_NAMES: dict[ModuleType, list[str]] = {
    np: _NUMPY.split(),
    np.linalg: ["norm"],
    math: _MATH.split(),
    pathlib: ["Path"],
    vocabulary: vocabulary.__all__,
}
MODULES = {module.__name__: module for module in (np, np.linalg, math, pathlib)}
_ATTRIBUTES: dict[Any, str] = {
    np.ndarray | np.generic: _ARRAY,
    pathlib.PurePath: _PATH,
    BoundNetwork: _NETWORK,
    Details: "shape dtype",
    Expression: _ARRAY,
    SimpleNamespace: "properties",
    np.finfo: "eps max min tiny",
    dict: "get",
    str: "split lower upper strip",
}
_LOADERS = {"load": load_arrays, "loadtxt": load_text}
_WORDS = {*_TYPES.split(), "float", "int", "f", "d", "f4", "f8", "C", "F", "fro", "stable"}
_SCALAR_TYPES = [getattr(np, name) for name in _TYPES.split()]  # these read text as a number
_NUMBER_TYPES = (bool, int, float, np.bool_, np.integer, np.floating)


def not_allowed(what: str) -> Refusal:
    return Refusal(
        f"{what} is not allowed in a property file; --allow-python permits it, if you trust the file"
    )


def module_names(module: ModuleType) -> list[str]:
    return _MODULE_NAMES[module]


def is_numpy(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    home = getattr(function, "__module__", None) or ""
    return (
        isinstance(function, np.ufunc)
        or isinstance(owner, np.ndarray | np.generic)
        or home.startswith("numpy")
    )


class Guard:
    def __init__(self) -> None:
        self._elements = 0

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is getattr:
            return self.checked(_attribute(*arguments))
        if function in (max, min) and (key := keywords.get("key")):
            keywords = {**keywords, "key": lambda item: self.call(key, (item,), {})}
        if not any(isinstance(argument, Expression) for argument in arguments):
            if function in _OPERATOR_CHECKS:
                _OPERATOR_CHECKS[function](*arguments, **keywords)
            has_array = any(isinstance(argument, np.ndarray | np.generic) for argument in arguments)
            is_operator = (
                getattr(function, "__module__", "") == "_operator" and function is not operator.getitem
            )
            if is_numpy(function) or (is_operator and has_array):
                _check_numpy(function, arguments, keywords)
        result = function(*arguments, **keywords)
        # These are lazy, and a second use would find them empty.
        return self.checked(list(result) if function in (zip, enumerate, reversed) else result)

    def checked(self, value: Any) -> Any:
        """The value, if it is within the limits."""
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biuf":
                raise not_allowed(f"an array of {value.dtype}")
            self._elements += require_size(value.size) * (value.base is None or value.flags.writeable)
            value.flags.writeable = False  # `out=` must not change what an expression holds
            if self._elements > MAX_ALL_ELEMENTS:
                raise Refusal(f"the file makes more than the limit of {MAX_ALL_ELEMENTS:,} numbers in all")
        elif isinstance(value, int):
            _require_bits(value.bit_length())
        elif isinstance(value, str | bytes | range | pathlib.PurePath):
            _require_items(len(str(value) if isinstance(value, pathlib.PurePath) else value))
        elif isinstance(value, list | tuple | dict | slice):
            _weigh(value)
        return value


def _attribute(value: Any, name: str) -> Any:
    if isinstance(value, ModuleType):
        if name not in module_names(value):
            raise not_allowed(f"{value.__name__}.{name}")
        return _LOADERS.get(name) or getattr(value, name)
    if not any(isinstance(value, kind) and name in names.split() for kind, names in _ATTRIBUTES.items()):
        raise not_allowed(f"the attribute {name!r} of {type(value).__name__}")
    return getattr(value, name)


def _weigh(container: Any) -> None:
    """Shared parts count each time, as they would in an array or a string made of the container."""
    pending, items, elements = [container], 0, 0
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple | dict | slice):
            parts = (item.start, item.stop, item.step) if isinstance(item, slice) else item
            _require_items(items := items + len(parts))
            pending += [*parts, *parts.values()] if isinstance(parts, dict) else parts
        elif isinstance(item, np.ndarray | range | str | bytes):
            require_size(elements := elements + (item.size if isinstance(item, np.ndarray) else len(item)))


def _require_items(count: int) -> None:
    if count > MAX_ITEMS:
        raise Refusal(f"a list, range or string would be longer than the limit of {MAX_ITEMS:,}")


def _require_bits(bits: float) -> None:
    if bits > MAX_COEFFICIENT_BITS:
        raise Refusal(f"a whole number would be longer than the limit of {MAX_COEFFICIENT_BITS:,} bits")


def _check_product(left: Any, right: Any) -> None:
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, list | tuple | str | bytes) and isinstance(count, Integral):
            _require_items(len(sequence) * int(count))


def _check_power(base: Any, exponent: Any) -> None:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _require_bits(min(exponent, 2**32) * math.log2(abs(base)))


def _check_round(number: Any, ndigits: Any = None) -> None:
    _check_power(10, abs(operator.index(ndigits or 0)))


def check_format(pattern: Any, values: Any = None) -> None:
    if isinstance(pattern, bytes) or (
        isinstance(pattern, str) and re.search(r"%[^a-z]*?(\*|\d{3})|%\(", pattern)
    ):
        raise not_allowed("this format")


def _check_index(array: Any, index: Any) -> None:
    if isinstance(array, np.ndarray | np.generic):
        require_size(indexed_size(array.shape, index))


_OPERATOR_CHECKS: dict[Any, Callable[..., None]] = {
    operator.mul: _check_product,
    operator.pow: _check_power,
    operator.mod: check_format,
    operator.getitem: _check_index,
    builtins.round: _check_round,
}


def _count(shape: Any) -> int:
    return math.prod(map(operator.index, np.ravel(shape).tolist()))


def _range_size(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> float:
    return float(start if stop is None else float(stop) - float(start)) / float(step)


def _product_size(a: Any, b: Any) -> int:
    return np.size(a) * np.size(b) // max((1, *np.shape(a))[-1] if np.ndim(b) else 1, 1) ** 2


# For each function whose result can be far larger than its arguments, that size.
_SIZES: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("zeros", "ones"), lambda shape, dtype=None: _count(shape)),
    **dict.fromkeys(("zeros_like", "ones_like"), lambda a, dtype=None: np.size(a)),
    **dict.fromkeys(("dot", "matmul"), _product_size),
    "full": lambda shape, fill_value, dtype=None: _count(shape),
    "full_like": lambda a, fill_value, dtype=None: np.size(a),
    "eye": lambda N, M=None, k=0, dtype=None: _count((N, M or N)),
    "identity": lambda n, dtype=None: _count((n, n)),
    "arange": _range_size,
    "linspace": lambda start, stop, num=50, endpoint=True, dtype=None: (
        np.broadcast(start, stop).size * int(num)
    ),
    "broadcast_to": lambda array, shape: _count(shape),
    "tile": lambda A, reps: np.size(A) * _count(reps),
    "repeat": lambda a, repeats, axis=None: np.size(a) * int(np.max(repeats)),
    "outer": lambda a, b: np.size(a) * np.size(b),
}


def _check_numpy(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    if isinstance(owner := getattr(function, "__self__", None), np.ndarray | np.generic):
        arguments = (owner, *arguments)
    values = []
    for value in (*arguments, *keywords.values()):
        # Anything else could make a type with huge elements, or an array of Python objects.
        is_word = isinstance(value, str) and (value in _WORDS or function in _SCALAR_TYPES)
        is_type = isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, _NUMBER_TYPES)
        )
        if not (is_word or is_type or value is None):
            values.append(value)
            for leaf in leaves(value):
                if not isinstance(leaf, (*_NUMBER_TYPES, np.ndarray, range)):
                    raise not_allowed(f"giving NumPy {leaf!r:.40}")
                if isinstance(leaf, range):
                    leaf = max(abs(leaf.start), abs(leaf.stop))
                if isinstance(leaf, int) and abs(leaf) >= 2**63:
                    raise Refusal("a whole number is too large for NumPy; write it as a float")
    if size := _SIZES.get(function.__name__):
        require_size(math.ceil(size(*arguments, **keywords)))
    elif len(values) > 1:
        require_size(_broadcast_size(values))


def _broadcast_size(values: Sequence[Any]) -> int:
    """As large as any broadcast of some of the values."""
    lengths: dict[int, int] = {}
    for value in values:
        try:
            shape = np.shape(value)
        except ValueError:  # a list of unequal arrays, to be joined
            continue
        for axis, length in enumerate(reversed(shape)):
            lengths[axis] = max(lengths.get(axis, 1), length)
    return math.prod(lengths.values())
