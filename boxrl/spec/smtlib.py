"""The rest of SMT-LIB's real arithmetic: z3 parses it, and its expressions become a formula.

z3 runs its input as a script, and misreads some numbers. It is given only text that is rebuilt here,
word by word, from asserts and definitions.
"""

import re
from collections.abc import Generator, Sequence

import z3

from boxrl.errors import BoxRLError
from boxrl.spec.formula import Formula
from boxrl.spec.from_z3 import Translator
from boxrl.spec.numbers import Refusal, check_number, exact_number
from boxrl.spec.plain import SYMBOLS, Names
from boxrl.spec.script import Form, Script, shown, unknown_word
from boxrl.spec.walk import walk

MAX_EXPANSION = 1_000_000  # words that calls of definitions add; z3 expands them, and cannot be stopped

_ROUNDED = "rounded!"  # marks the number of a bound, which z3's tree would not tell from a chain's
_OPERATORS = {b"and", b"or", b"not", b"=>", b"xor", b"ite", b"+", b"-", b"*", b"/", b"abs", *SYMBOLS}
_RESPELT = {b"==": b"=", b"!=": b"distinct"}
_NAME = re.compile(rb"[A-Za-z_~!@$%^&*=<>?/][\w~!@$%^&*=<>?/.+-]*|\.[A-Za-z_][\w!.]*")


def read_with_z3(script: Script, statements: Sequence[Form], names: Names) -> list[Formula]:
    """One formula for each assert among these asserts and definitions."""
    writer = _Writer(script, names)
    lines = [writer.statement(form) for form in statements]
    header = b"".join(b"(declare-const %s Real)" % name for name in writer.variables)
    header += b"(declare-fun %s (Real) Real)" % _ROUNDED.encode()
    context = z3.Context()
    try:
        expressions = z3.parse_smt2_string(b"\n".join([header, *lines]).decode(), ctx=context)
    except z3.Z3Exception as error:
        found = re.search(rb'line (\d+) column \d+: ([^\n]*?)\s*(?:"\)|\n|$)', error.value)
        if not found:
            raise BoxRLError(f"{script.source}: z3 cannot read this property: {error}") from None
        cause = found[2].decode().replace("user!", "")
        raise script.error(statements[int(found[1]) - 2].piece, cause) from None
    translator = Translator(script.deadline, context, names)
    formulas = []
    for form, expression in zip((s for s in statements if s.head == b"assert"), expressions, strict=True):
        with script.blaming(form.piece):
            formulas.append(translator.formula(expression))
    return formulas


class _Writer:
    """Checks each word, and spells it as z3 needs it. Users' names get a prefix, so none is a z3 keyword."""

    def __init__(self, script: Script, names: Names) -> None:
        self._script, self._names = script, names
        self._defined: set[bytes] = set()  # z3 checks the scopes
        self._words: list[bytes] = []
        self._sizes: dict[bytes, int] = {}  # of each definition, once expanded
        self._expansion = 0
        self.variables: dict[bytes, None] = {}

    def statement(self, form: Form) -> bytes:
        if form.head != b"assert":
            self._words = [self._signature(form)]
        elif len(form) == 2:
            self._words = [b"(assert"]
        else:
            raise self._script.error(form.piece, f"assert takes one formula, not {len(form) - 1}")
        body, before = form[-1], self._expansion
        if isinstance(body, Form):
            walk(body, self._expression)
        else:
            self._word(body, form)
        if form.head == b"define-fun" and isinstance(form[1], bytes):
            self._sizes[form[1]] = len(self._words) + self._expansion - before
        return b" ".join(self._words) + b")"

    def _signature(self, form: Form) -> bytes:
        parts = form[1:-1] if form.head == b"define-fun" else [*form[1:2], Form(), *form[2:-1]]
        if len(parts) != 3 or not isinstance(parts[1], Form):
            raise self._script.error(form.piece, "a definition must read (define-fun NAME (...) SORT TERM)")
        name, parameters, sort = parts
        if isinstance(name, bytes) and name in self._names:
            raise self._script.error(form.piece, f"{shown(name)} is both declared and defined")
        typed = [b"(%s %s)" % (new, self._sort(sort, form)) for new, sort in self._bindings(parameters, form)]
        return b"(define-fun %s (%s) %s" % (self._define(name, form), b"".join(typed), self._sort(sort, form))

    def _sort(self, sort: Form | bytes, form: Form) -> bytes:
        if isinstance(sort, Form) or sort not in (b"Real", b"Bool"):
            raise self._script.error(form.piece, f"the sort {shown(sort)} is neither Real nor Bool")
        return sort

    def _bindings(self, pairs: Form | bytes, form: Form) -> list[tuple[bytes, Form | bytes]]:
        if not isinstance(pairs, Form) or not all(isinstance(p, Form) and len(p) == 2 for p in pairs):
            raise self._script.error(form.piece, f"{shown(form)} needs a list of (NAME ...) pairs")
        return [(self._define(pair[0], form), pair[1]) for pair in pairs if isinstance(pair, Form)]

    def _define(self, name: Form | bytes, form: Form) -> bytes:
        if isinstance(name, Form) or not _NAME.fullmatch(name) or name in (*_OPERATORS, b"true", b"false"):
            raise self._script.error(form.piece, f"{shown(name)} cannot be a name")
        if name in self._names:
            return name
        self._defined.add(name)
        return b"user!" + name

    def _expression(self, form: Form) -> Generator[Form]:
        self._script.deadline.check()
        head, operands = form.head, form[1:]
        if head == b"let" and len(operands) == 2:
            self._words.append(b"(let (")
            for name, value in self._bindings(operands.pop(0), form):
                self._words.append(b"(" + name)
                yield from self._operand(value, form)
                self._words.append(b")")
            self._words.append(b")")
        elif head == b"!" and len(operands) == 3 and operands[1] == b":named":
            yield from self._operand(operands[0], form)
            return
        elif head in _OPERATORS:
            if len(operands) < (2 if head in SYMBOLS else 1):
                raise self._script.error(form.piece, f"{shown(form)} has too few operands")
            self._words.append(b"(" + _RESPELT.get(head, head))
        elif head in self._defined:
            self._words.append(b"(user!" + head)
            self._expansion += self._sizes.get(head, 0)
            if self._expansion > MAX_EXPANSION:
                cause = f"{shown(form)} expands the file past the limit of {MAX_EXPANSION:,} words"
                raise self._script.error(form.piece, cause)
        else:
            raise self._script.error(form.piece, f"{shown(form)} is not a supported term or formula")
        is_bound = head in SYMBOLS and len(operands) == 2 and self._is_input(operands[0])
        for operand in operands:
            if isinstance(operand, Form):
                yield operand
            else:
                self._word(operand, form, is_bound)
        self._words.append(b")")

    def _operand(self, operand: Form | bytes, form: Form) -> Generator[Form]:
        if isinstance(operand, Form):
            yield operand
        else:
            self._word(operand, form)

    def _is_input(self, operand: Form | bytes) -> bool:
        return isinstance(operand, bytes) and self._names.get(operand, -1) >= 0

    def _word(self, word: bytes, form: Form, is_bound: bool = False) -> None:
        if word in self._names:
            self.variables[word] = None
        elif word in self._defined:
            word = b"user!" + word
        elif word not in (b"true", b"false"):
            with self._script.blaming(form.piece):
                if not check_number(word):
                    raise Refusal(unknown_word(word))
            numerator, denominator = exact_number(word).as_integer_ratio()
            word = b"(/ %d.0 %d.0)" % (abs(numerator), denominator)
            word = b"(- %s)" % word if numerator < 0 else word
            word = b"(%s %s)" % (_ROUNDED.encode(), word) if is_bound else word
        self._words.append(word)
