"""VNN-LIB 1.0: scalars X_i and Y_j, and asserts in SMT-LIB."""

import re

import numpy as np

from boxrl.errors import BoxRLError
from boxrl.spec.formula import Property, all_of
from boxrl.spec.plain import Names, PlainReader
from boxrl.spec.script import ASSERT, DECLARATION, Form, Script, shown

_IGNORED = (b"set-logic", b"set-info", b"check-sat", b"get-model")


def read_vnnlib1(script: Script) -> Property:
    starts = script.starts[:-1]
    kinds = script.kinds[starts]
    pieces = starts[kinds == DECLARATION]
    name_of = np.empty(len(script.kind_table), object)
    for codes, words, _ in script.operands(script.kind_table == DECLARATION):
        name_of[codes] = np.array(words, object)
    declared, declared_at = name_of[script.codes[pieces]].tolist(), pieces.tolist()
    general: list[Form] = []
    for start in starts[(kinds != DECLARATION) & (kinds != ASSERT)].tolist():
        form = script.form(start)
        if form.head in (b"declare-const", b"declare-fun"):
            declared.append(_declared_name(script, form))
            declared_at.append(start)
        elif form.head in (b"assert", b"define-fun", b"define-const"):
            general.append(form)
        elif form.head == b"exit":
            if start != starts[-1]:
                raise script.error(start, "(exit) may only be the last statement")
        elif form.head not in _IGNORED:
            cause = "a property holds only declare-const, declare-fun, define-fun and assert"
            raise script.error(start, f"unknown or unsupported command {shown(form.head or form)}: {cause}")
        elif any(isinstance(item, Form) and item.head == b"assert" for item in form):
            raise script.error(start, f"an assert stands inside {shown(form)}: a ')' is misplaced")
    names, input_count = _number_variables(script, declared, declared_at)
    formulas, others = PlainReader(script, names, is_typed=False).read()
    general += map(script.form, others)
    if general:
        from boxrl.spec.smtlib import read_with_z3

        formulas += read_with_z3(script, sorted(general, key=lambda form: form.piece), names)
    if not formulas:
        raise BoxRLError(f"{script.source}: the file has no assert; it may be cut short")
    return Property(all_of(formulas), input_count, len(names) - input_count, script.source)


def _declared_name(script: Script, form: Form) -> bytes:
    name, *signature = form[1:] or [b""]
    if isinstance(name, Form) or signature != ([b"Real"] if form.head == b"declare-const" else [[], b"Real"]):
        raise script.error(form.piece, "a declaration must read (declare-const NAME Real)")
    return name


def _number_variables(script: Script, declared: list[bytes], pieces: list[int]) -> tuple[Names, int]:
    """The variables by name, and how many are inputs."""
    input_count = b"".join(declared).count(b"X")
    names = {b"X_%d" % position: position for position in range(min(input_count, len(declared)))}
    names |= {b"Y_%d" % position: ~position for position in range(len(declared) - input_count)}
    if names.keys() == set(declared):
        return names, input_count
    seen: dict[bytes, int] = {}
    for piece, name in sorted(zip(pieces, declared, strict=True)):
        if not re.fullmatch(rb"[XY]_(0|[1-9]\d*)", name):
            raise script.error(
                piece, f"{shown(name)} is neither an input X_0, X_1, ... nor an output Y_0, Y_1, ..."
            )
        if seen.setdefault(name, piece) != piece:
            raise script.error(piece, f"{shown(name)} is declared twice")
    missing = next(name for name in names if name not in seen)
    beyond = next(name for name in seen if name not in names and name[0] == missing[0])
    raise script.error(seen[beyond], f"{shown(beyond)} is declared, but {shown(missing)} is not")
