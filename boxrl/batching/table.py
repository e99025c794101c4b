"""instances.csv, as the competition writes it and as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from boxrl.errors import BoxRLError
from boxrl.files import read_file
from boxrl.interop.pairs import models_in

MAX_TABLE_BYTES = 2**28
MAX_TABLE_LINES = 1_000_000
_OPENING_ROWS = 20  # in which to look for the delimiter and the header
_HEADINGS = (  # a word of each column's heading, in the competition's order
    {"onnx", "model", "network", "net"},
    {"vnnlib", "property", "prop", "spec", "specification", "query"},
    {"timeout", "limit"},
    {"parameters"},
)

type Cells = list[str]


class Instance(NamedTuple):
    line: int
    model: str  # the cells, as written
    prop: str
    repeat: int  # how many earlier rows have the same two cells
    timeout: float | None = None
    fault: str = ""  # why the row cannot be run
    parameters: tuple[tuple[str, str], ...] = ()  # of a DNNP property

    @property
    def key(self) -> tuple[str, str, int]:
        """What tells the instance from the others, wherever its row moves."""
        return self.model, self.prop, self.repeat


class Table:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.instances = list(_instances(_read_lines(self.path)))
        if not any(instance.prop for instance in self.instances):
            raise BoxRLError(f"{self.path}: it lists no instance; each row is model,property,timeout")

    @property
    def category(self) -> str:
        """The benchmark's name: its folder's, above the one for the VNN-LIB version."""
        above, name = os.path.split(os.path.dirname(os.path.abspath(self.path)))
        return os.path.basename(above) if name in ("1.0", "2.0") else name

    def locate(self, cell: str) -> str:
        path = os.path.join(os.path.dirname(self.path), cell)
        return path if os.path.lexists(path) else path.replace("\\", "/")  # as typed on Windows


def _read_lines(path: str) -> list[str]:
    data = read_file(path)
    if len(data) > MAX_TABLE_BYTES:
        raise BoxRLError(f"{path}: the table is larger than the limit of {MAX_TABLE_BYTES:,} bytes")
    if b"\0" in data:
        raise BoxRLError(f'{path}: this is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"')
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape", newline="")
    if len(lines := list(islice(text, MAX_TABLE_LINES + 1))) > MAX_TABLE_LINES:
        raise BoxRLError(f"{path}: the table has more lines than the limit of {MAX_TABLE_LINES:,}")
    return lines


def _instances(lines: Sequence[str]) -> Iterator[Instance]:
    delimiter = _delimiter(lines)
    rows = ((line, cells) for line, cells in _rows(lines, delimiter) if _has_content(cells))
    opening = list(islice(rows, _OPENING_ROWS))
    skipped, columns = _header([cells for _, cells in opening])
    repeats: Counter[tuple[str, str]] = Counter()
    for line, cells in chain(opening[skipped:], rows):
        model, prop, limit, given = (cells[c] if c is not None and c < len(cells) else "" for c in columns)
        if skipped and cells == opening[skipped - 1][1]:  # two tables were joined
            continue
        instance = Instance(line, model, prop, repeats[model, prop])
        repeats[model, prop] += 1
        try:
            if not (model and prop):
                raise BoxRLError("a row needs a model and a property, as in model,property,timeout")
            models_in(model)
            if not skipped and cells[3:4] and cells[3].isdecimal():
                limit += f"{delimiter}{cells[3]}"  # perhaps one number, cut in two
            yield instance._replace(timeout=_seconds(limit, delimiter), parameters=_parameters(given))
        except BoxRLError as error:
            yield instance._replace(fault=str(error))


def _delimiter(lines: Sequence[str]) -> str:
    """The one that splits most rows into cells, with a tie going to the least likely in a name or number."""
    opening = list(islice((line for line in lines if line.strip(",;\t \r\n")), _OPENING_ROWS))
    return max("\t;,", key=lambda d: sum(sum(map(bool, cells)) > 1 for _, cells in _rows(opening, d)))


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, Cells]]:
    """Each row's line number and cells. A stray quote spoils its own line only."""
    position = 0
    while position < len(lines):
        rest = map(lines.__getitem__, range(position, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:
            line = lines[position][: csv.field_size_limit()]
            cells, used = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), 1
        yield position + 1, [cell.strip() for cell in cells]
        position += used


def _has_content(cells: Cells) -> bool:
    """Not a blank row, a remark, or Excel's line that names the delimiter."""
    return any(cells) and (_names_files(cells) or not cells[0].startswith(("#", "sep=")))


def _header(rows: Sequence[Cells]) -> tuple[int, Sequence[int | None]]:
    """How many rows come before the instances, and the column for each of the headings."""
    for number, cells in enumerate(rows, 1):
        if _names_files(cells):
            break
        words = [set(re.findall("[a-z]+", cell.lower().replace("vnn-lib", "vnnlib"))) for cell in cells]
        columns = [_column(words, headings) for headings in _HEADINGS]
        if None not in columns[:2] and columns[0] != columns[1]:
            if columns[2] is None and rows[number:] and re.match(r"\d", "".join(rows[number][2:3])):
                columns[2] = 2 if len(cells) == 3 and 2 not in columns else None
            return number, columns
        if len(cells) > 2 and all(cells[:3]) and not re.search(r"\d|^inf", cells[2]):
            return number, (0, 1, 2, None)  # headings of the user's own
    return 0, (0, 1, 2, None)


def _column(words: Sequence[set[str]], headings: set[str]) -> int | None:
    """The column with such a heading; "model file" goes before "model name"."""
    fitting = [position for position, found in enumerate(words) if found & headings]
    return min(fitting, key=lambda p: len(words[p] - headings - {"file", "path"}), default=None)


def _names_files(cells: Cells) -> bool:
    return sum(bool(re.search(r"\.[A-Za-z]\w*$|^\[.*\]$", cell)) for cell in cells) > 1


def _parameters(text: str) -> tuple[tuple[str, str], ...]:
    setting = r"\s*--prop\.(\w+)[= ]+(\S+)"
    if re.sub(setting, "", text):
        raise BoxRLError(f"parameters are written as --prop.NAME=VALUE, not {text[:80]!r}")
    return tuple(re.findall(setting, text))


def _seconds(text: str, delimiter: str) -> float | None:
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}" if delimiter != "," else r"\d+,\d+", text):
        raise BoxRLError(f"the timeout {text!r} could be read in two ways; write it as in 1500 or 1.5")
    try:
        if (seconds := float(text.replace(",", "."))) > 0:
            return seconds
    except ValueError:
        pass
    raise BoxRLError(f"the timeout must be a number of seconds above 0, not {text[:80]!r}")
