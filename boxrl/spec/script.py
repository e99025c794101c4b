"""The tokenizer of both VNN-LIB versions.

The text is cut at each opening parenthesis into *pieces*, such as `<= X_0 0.5))`. Large files repeat
their pieces, and the distinct ones differ mostly in their digits. So Python looks only at each distinct
*outline*, a piece with its digits set to 0, and the rest is done on arrays.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.spec.numbers import NUMBER, Refusal

MAX_NESTING = 10_000
_BLOCK_BYTES = 2**16
_BLOCK_PIECES = 2**13
_MOST_REMEMBERED = 2**16
_LONGEST_PLAIN_NUMBER = 100  # with an exponent of two digits, this cannot overflow
_LONGEST_SHOWN = 60

# What a piece is. From AND to PAIR they make up the plain subset.
OTHER, ASSERT, DECLARATION, AND, OR, AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL = range(10)
NUMBER_FIRST = 5  # added to how a name compares with a number, where the number is written first
PAIR = EQUAL + NUMBER_FIRST + 1
_OPENERS = {b"assert": ASSERT, b"and": AND, b"or": OR}
_RELATIONS = {b"<=": AT_MOST, b"<": BELOW, b">=": AT_LEAST, b">": ABOVE, b"=": EQUAL, b"==": EQUAL}
_MIRROR = bytes.maketrans(b"<>", b"><")
_AGAINST_NEGATION = rb"\(([<>=]=?) +([A-Za-z][^\s()]*) *\(- +(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?) *\) *\)"
_ZERO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_NO_PARENTHESES = bytes.maketrans(b"()", b"  ")


class Form(list["Form | bytes"]):
    """A parenthesised list of words and forms."""

    __slots__ = ("piece",)
    piece: int

    @property
    def head(self) -> bytes:
        return self[0] if self and isinstance(self[0], bytes) else b""


def shown(item: Form | bytes) -> str:
    """A word, or the start of a form, as a message may quote it."""
    if isinstance(item, Form):
        return f"'({shown(item.head)[1:-1]} ...)'"
    text = item[:_LONGEST_SHOWN].decode(errors="replace") + "..." * (len(item) > _LONGEST_SHOWN)
    return ascii(text)


def unknown_word(word: bytes) -> str:
    """Why a word that is neither a number nor a known name is wrong."""
    if NUMBER.fullmatch(word.replace(b",", b".")):
        return f"{shown(word)} has a decimal comma; write numbers with a point"
    if not word.isascii():
        return f"{shown(word)} holds a character that is not ASCII, such as a typeset minus or space"
    if re.fullmatch(rb"[A-Za-z_]\w*", word) and word.lower() not in (b"inf", b"infinity", b"nan"):
        return f"{shown(word)} is not declared"
    return f"{shown(word)} is neither a finite decimal number nor a declared name"


def unquote(word: bytes) -> str:
    """The content of a string, which the tokenizer keeps in hexadecimal."""
    return bytes.fromhex(word[1:-1].decode()).decode(errors="replace")


class PieceTexts:
    """The distinct pieces by code, in one string, since there may be millions."""

    def __init__(self, text: bytes, lengths: Array) -> None:
        self._text = text
        self._offsets = np.concatenate([[0], np.cumsum(lengths + 1)])

    def __getitem__(self, code: int) -> bytes:
        return self._text[self._offsets[code] + 1 : self._offsets[code + 1]]

    def joined(self, first: int, is_wanted: Array) -> bytes:
        offsets = self._offsets[first : first + len(is_wanted) + 1]
        characters: Array = np.frombuffer(self._text, np.uint8)[offsets[0] : offsets[-1]]
        return bytes(characters[np.repeat(is_wanted, np.diff(offsets))])


class Script:
    """A file's statements, as balanced runs of pieces."""

    def __init__(self, data: bytes, source: str, deadline: Deadline) -> None:
        self.source, self.deadline = source, deadline
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise BoxRLError(f"{source}: the file is saved as UTF-16; save it as UTF-8")
        self._text = _without_comments(data.removeprefix(b"\xef\xbb\xbf"))
        if b"[" in self._text:
            self._text = self._text.replace(b", ", b",")  # makes X[0, 1] one word
        if b"(- " in self._text:
            self._text = re.sub(_AGAINST_NEGATION, _number_first, self._text)
        self._check_start()
        # `codes` numbers each piece by its text; `texts` and the tables below are indexed by code.
        self.codes, distinct = _number_distinct(self._pieces(self._text))
        outline_codes, outlines = _number_distinct(self._pieces(distinct, _ZERO_DIGITS))
        traits = [_classify(outline) for block in self._pieces(outlines) for outline in block]
        kinds, closes, lengths = (column[outline_codes] for column in np.array(traits, np.int32).T)
        self.texts = PieceTexts(distinct, lengths)
        self.kind_table = kinds.astype(np.int8)
        self.kinds = self.kind_table[self.codes]
        self.closes = np.minimum(closes, MAX_NESTING + 1).astype(np.int16)[self.codes]
        self.depths = np.subtract(1, self.closes, dtype=np.int32)  # after each piece
        np.cumsum(self.depths, dtype=np.int32, out=self.depths)
        self.starts = self._find_statements()

    def operands(self, is_wanted: Array) -> Iterator[tuple[Array, list[bytes], list[bytes]]]:
        """Block by block, the wanted codes and the last two words of their pieces, which must have three."""
        for start in range(0, len(is_wanted), _BLOCK_PIECES):
            self.deadline.check()
            if not (block := is_wanted[start : start + _BLOCK_PIECES]).any():
                continue
            words = self.texts.joined(start, block).translate(_NO_PARENTHESES).split()
            yield start + np.flatnonzero(block), words[1::3], words[2::3]

    def form(self, start: int) -> Form:
        """The statement that starts at this piece."""
        stack: list[Form] = []
        for piece in itertools.count(start):
            self.deadline.check()
            form = Form()
            form.piece = piece
            if stack:
                stack[-1].append(form)
            stack.append(form)
            inside, *after_closes = self.texts[self.codes[piece]].split(b")")
            form += inside.split()
            for text in after_closes:
                form = stack.pop()
                if stack:
                    stack[-1] += text.split()
                elif text.strip():
                    stray = text.split()[0]
                    raise self.error(piece, f"{shown(stray)} is outside any statement", stray)
            if not stack:
                break
        return form

    def error(self, piece: int, cause: str, word: bytes = b"") -> BoxRLError:
        """An error on the line where the piece starts, or where `word` stands in it."""
        offset = int(np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("("))[piece])
        return self._error_at(offset + 1 + max(self.texts[self.codes[piece]].find(word), 0), cause)

    @contextmanager
    def blaming(self, piece: int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise self.error(piece, str(refusal)) from None

    def _error_at(self, offset: int, cause: str) -> BoxRLError:
        line_feeds, returns, both = (self._text.count(end, 0, offset) for end in (b"\n", b"\r", b"\r\n"))
        return BoxRLError(f"{self.source}, line {line_feeds + returns - both + 1}: {cause}")

    def _check_start(self) -> None:
        first = re.search(rb"\(|[^\s(]{1,99}", self._text)
        if not first:
            raise BoxRLError(f"{self.source}: the file holds no statement")
        if first[0] != b"(":
            cause = f"this is not VNN-LIB: expected '(' but found {shown(first[0])}"
            raise self._error_at(first.start(), cause)

    def _pieces(self, text: bytes, translation: bytes | None = None) -> Iterator[list[bytes]]:
        """The pieces, a block at a time, so that repeated ones never pile up in memory."""
        start = text.find(b"(")
        while start >= 0:
            self.deadline.check()
            end = text.find(b"(", start + _BLOCK_BYTES)
            yield text[start + 1 : end if end >= 0 else None].translate(translation).split(b"(")
            start = end

    def _find_statements(self) -> Array:
        """Each statement's first piece, and then the number of pieces."""
        depth = self.depths
        if depth.max() >= MAX_NESTING:
            cause = f"nesting is deeper than the limit of {MAX_NESTING:,}"
            raise self.error(int(np.argmax(depth >= MAX_NESTING)), cause)
        if depth.min() < 0:
            raise self.error(int(np.argmax(depth < 0)), "a ')' has no '(' to close")
        starts = np.concatenate([[0], np.flatnonzero(depth == 0) + 1])
        if depth[-1]:
            raise self.error(
                starts[-1], "this statement is never closed: a ')' is missing, or the file is cut"
            )
        return starts


def _without_comments(text: bytes) -> bytes:
    """The same lines without comments. Strings and quoted names become single words."""
    if b'"' in text or b"|" in text:
        return re.sub(rb';[^\r\n]*|"(?:[^"]++|"")*+"|\|[^|]*\|', _as_word, text)
    return re.sub(rb";[^\r\n]*", b" ", text) if b";" in text else text


def _as_word(match: re.Match[bytes]) -> bytes:
    opener, content = match[0][:1], match[0][1:-1]
    if opener == b";":
        return b" "
    if opener == b'"':
        word = b'"%s"' % content.replace(b'""', b'"').hex().encode()
    else:
        word = content if re.fullmatch(rb"[A-Za-z_]\w*", content) else b"quoted!" + content.hex().encode()
    return b" " + word + b" " + re.sub(rb"[^\r\n]+", b" ", content)


def _number_first(match: re.Match[bytes]) -> bytes:
    """`(<= X (- 1))` as the one piece `(>= -1 X)`, which has its meaning in both versions."""
    return b"(%s -%s %s)" % (match[1].translate(_MIRROR), match[3], match[2])


def _number_distinct(blocks: Iterable[list[bytes]]) -> tuple[Array, bytes]:
    """A code for each piece, and the text of one piece per code.

    Equal pieces share a code unless very many others lie between them, which keeps memory small.
    """
    numbers: dict[bytes, int] = defaultdict(itertools.count().__next__)
    codes, texts = [], [b""]
    for block in blocks:
        if len(numbers) > _MOST_REMEMBERED:
            texts.append(b"(".join(numbers))
            numbers.clear()
        codes.append(np.fromiter(map(numbers.__getitem__, block), np.int32, len(block)))
    return np.concatenate(codes), b"(".join([*texts, *numbers])


def _classify(outline: bytes) -> tuple[int, int, int]:
    """A piece's kind, how many forms it closes, and its length."""
    inside, closed, after = outline.partition(b")")
    words = inside.split()
    kind = OTHER
    if len(words) == 1 and not closed:
        kind = _OPENERS.get(words[0], OTHER)
    elif len(words) == 3 and closed and not after.replace(b")", b"").strip():
        head, left, right = words
        if head == b"declare-const" and right == b"Real":
            kind = DECLARATION
        elif head in _RELATIONS and left[:1].isalpha() and _is_plain_number(right):
            kind = _RELATIONS[head]
        elif head in _RELATIONS and right[:1].isalpha() and _is_plain_number(left):
            kind = _RELATIONS[head.translate(_MIRROR)] + NUMBER_FIRST
        elif head in (*_RELATIONS, b"!=", b"distinct"):
            kind = PAIR if all(word[:1].isalpha() or _is_plain_number(word) for word in words[1:]) else OTHER
    return kind, outline.count(b")"), len(outline)


def _is_plain_number(word: bytes) -> bool:
    match = len(word) <= _LONGEST_PLAIN_NUMBER and NUMBER.fullmatch(word)
    return bool(match and len((match[1] or b"").lstrip(b"+-")) <= 2)
