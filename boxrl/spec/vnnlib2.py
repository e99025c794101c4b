"""VNN-LIB 2.0: declared networks and tensors, and asserts on their elements."""

import itertools
import re
from collections.abc import Generator
from fractions import Fraction
from typing import NamedTuple

from boxrl.errors import BoxRLError
from boxrl.spec.algebra import apply, compare, polynomial_of
from boxrl.spec.declarations import read_networks
from boxrl.spec.formula import (
    TRUE,
    DeclaredTensor,
    Formula,
    Operation,
    Polynomial,
    Property,
    Term,
    Variable,
    all_of,
    any_of,
)
from boxrl.spec.numbers import Refusal, check_number, exact_number
from boxrl.spec.plain import SYMBOLS, Names, PlainReader, compare_simply
from boxrl.spec.script import ASSERT, Form, Script, shown, unknown_word
from boxrl.spec.walk import each, walk

_ELEMENTS_LISTED_PER_PIECE = 16  # listing every name pays only if the file uses a fair share of them


class _Placed(NamedTuple):
    tensor: DeclaredTensor
    is_output: bool
    start: int


class _Value(NamedTuple):
    written: Term
    polynomial: Polynomial
    has_variable: bool


def read_vnnlib2(script: Script) -> Property:
    starts = script.starts[:-1]
    is_assert = script.kinds[starts] == ASSERT
    version, *forms = map(script.form, [0, *starts[1:][~is_assert[1:]].tolist()])
    _check_version(script, version)
    for form in forms:
        if form.head not in (b"declare-network", b"assert"):
            cause = "after its version, a VNN-LIB 2.0 query holds only declare-network and assert"
            raise script.error(
                form.piece, f"unknown or misplaced command {shown(form.head or form)}: {cause}"
            )
    networks = read_networks(script, [form for form in forms if form.head == b"declare-network"])
    if not networks:
        raise BoxRLError(f"{script.source}: the query declares no network")
    prop = Property(TRUE, 0, 0, script.source, networks)
    tensors, counts = {}, [0, 0]
    for is_output in (False, True):
        for tensor in prop.tensors(is_output):
            tensors[tensor.name.encode()] = _Placed(tensor, is_output, counts[is_output])
            counts[is_output] += tensor.size
    names = _element_names(tensors, _ELEMENTS_LISTED_PER_PIECE * len(script.kind_table))
    formulas, others = PlainReader(script, names, is_typed=True).read()
    general = itertools.chain((form for form in forms if form.head == b"assert"), map(script.form, others))
    formulas += map(_AssertionReader(script, tensors).read, general)
    if not formulas:
        raise BoxRLError(f"{script.source}: the file has no assert; it may be cut short")
    return prop._replace(formula=all_of(formulas), input_count=counts[0], output_count=counts[1])


def _check_version(script: Script, form: Form) -> None:
    stated = b"".join(word for word in form[1:] if isinstance(word, bytes))
    if form.head != b"vnnlib-version" or not re.fullmatch(rb"<\d+\.\d+>", stated):
        raise script.error(0, "a VNN-LIB 2.0 query must start with (vnnlib-version <2.0>)")
    if not stated.startswith(b"<2."):
        raise script.error(0, f"version {shown(stated)} is not supported; 2.0 is, and 1.0 states no version")


def _element_names(tensors: dict[bytes, _Placed], most: int) -> Names:
    names: dict[bytes, int] = {}
    for name, (tensor, is_output, start) in tensors.items():
        if len(names) + tensor.size <= most:
            spelt = [name + b"[" if tensor.shape else name]
            for axis, length in enumerate(tensor.shape, 1):
                index_format = b"%d]" if axis == len(tensor.shape) else b"%d,"
                indices = [index_format % index for index in range(length)]
                spelt = [prefix + index for prefix in spelt for index in indices]
            names.update(
                zip(spelt, itertools.count(~start, -1) if is_output else itertools.count(start), strict=False)
            )
    return names


class _AssertionReader:
    def __init__(self, script: Script, tensors: dict[bytes, _Placed]) -> None:
        self._script, self._tensors = script, tensors

    def read(self, form: Form) -> Formula:
        if len(form) != 2:
            raise self._script.error(form.piece, f"assert takes one formula, not {len(form) - 1}")
        return walk(form, self._formula)

    def _formula(self, form: Form) -> Generator[Form, Formula, Formula]:
        self._script.deadline.check()
        if form.head in SYMBOLS:
            return self._comparison(form)
        for operand in form[1:] or [form]:
            if (
                not isinstance(operand, Form)
                or operand.head not in (b"and", b"or", *SYMBOLS)
                or len(operand) < 2
            ):
                cause = f"expected and, or, or a comparison, but found {shown(operand)}"
                raise self._script.error(getattr(operand, "piece", form.piece), cause)
        parts = yield from each(form[1:])
        return any_of(parts) if form.head == b"or" else all_of(parts)

    def _comparison(self, form: Form) -> Formula:
        symbol, operands = SYMBOLS[form.head], self._operands(form)
        if len(operands) != 2:
            raise self._script.error(form.piece, f"{shown(form)} takes two terms, not {len(operands)}")
        left, right = (walk(item, self._term) if isinstance(item, Form) else item for item in operands)
        if not isinstance(left.written, Operation) and not isinstance(right.written, Operation):
            return compare_simply(symbol, left.written, right.written, is_typed=True)
        written = (left.written, right.written) if left.has_variable or right.has_variable else None
        with self._script.blaming(form.piece):
            return compare(symbol, left.polynomial, right.polynomial, written)

    def _term(self, form: Form) -> Generator[Form, _Value, _Value]:
        self._script.deadline.check()
        if form.head not in (b"+", b"-", b"*") or len(form) < 2:
            raise self._script.error(form.piece, f"{shown(form)} is not a term: VNN-LIB 2.0 has +, - and *")
        values = []
        for operand in self._operands(form):
            values.append((yield operand) if isinstance(operand, Form) else operand)
        symbol = form.head.decode()
        with self._script.blaming(form.piece):
            polynomial = apply(symbol, [value.polynomial for value in values])
        if len(values) == 1 and isinstance(values[0].written, Fraction):
            return _Value(polynomial.get((), Fraction(0)), polynomial, has_variable=False)
        written = Operation(symbol, tuple(value.written for value in values))
        return _Value(written, polynomial, any(value.has_variable for value in values))

    def _operands(self, form: Form) -> list[Form | _Value]:
        """Words become leaves. Spaces may have cut an element, as in `X [0 ,1]`, into several words."""
        items: list[Form | bytes] = []
        for item in form[1:]:
            last = items[-1] if items else None
            if isinstance(item, bytes) and isinstance(last, bytes) and _continues(last, item):
                items[-1] = last + item
            else:
                items.append(item)
        with self._script.blaming(form.piece):
            return [item if isinstance(item, Form) else self._leaf(item) for item in items]

    def _leaf(self, word: bytes) -> _Value:
        leaf = exact_number(word) if check_number(word) else self._element(word)
        return _Value(leaf, polynomial_of(leaf), isinstance(leaf, Variable))

    def _element(self, word: bytes) -> Variable:
        name, bracket, rest = word.partition(b"[")
        if name not in self._tensors:
            raise Refusal(unknown_word(name or word))
        tensor, is_output, start = self._tensors[name]
        indices = [int(index) for index in re.findall(rb"\d{1,18}", rest)]
        is_well_formed = not bracket or re.fullmatch(rb"((\d{1,18},)*\d{1,18})?\]", rest)
        if (
            not is_well_formed
            or len(indices) != len(tensor.shape)
            or any(map(int.__ge__, indices, tensor.shape, strict=False))
        ):
            raise Refusal(
                f"{shown(word)} is not an element of '{tensor.name}', whose shape is {list(tensor.shape)}"
            )
        position = 0
        for index, length in zip(indices, tensor.shape, strict=True):
            position = position * length + index
        return Variable(is_output, start + position)


def _continues(word: bytes, following: bytes) -> bool:
    if following.startswith(b"["):
        return True
    is_open = b"[" in word and b"]" not in word and len(word) < 1000
    return is_open and not (word[-1:].isdigit() and following[:1].isdigit())
