"""The output folder. Its journal is the truth: results.csv is made from it, and it vouches for the witnesses.

Folders are users' data, so every later release must read this format. Add fields freely, with defaults;
a change of meaning needs a new FORMAT, and a reader for the old one.
"""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from hashlib import sha256
from typing import Any, NamedTuple

from boxrl.batching.table import Instance
from boxrl.errors import BoxRLError
from boxrl.interop.pairs import models_in
from boxrl.saving import DRAFT_PREFIX, write_file

FORMAT = 1
MARKER, JOURNAL, RESULTS, REPORT = "batch.json", "journal.jsonl", "results.csv", "report.html"
WITNESS_SUFFIX = ".counterexample"
RESULT_WORDS = ("sat", "unsat", "unknown", "timeout", "error")
_KIND = "boxrl batch"
_STEM_BYTES = 100  # two of them and a number fit any file system's limit on a name


class Record(NamedTuple):
    """One line of the journal. The last line about an instance is the one that counts."""

    model: str = ""
    prop: str = ""
    repeat: int = 0
    result: str = ""
    files: str = ""  # the SHA-256 of each model and of the property, unpacked, with spaces between
    settings: str = ""  # those that an answer depends on, and that differ from the defaults
    timeout: float = 0.0  # 0 for none
    prepare_seconds: float = 0.0
    seconds: float = -1.0  # -1 if it never started
    method: str = ""
    reason: str = ""
    cached: bool = False
    witness: str = ""
    witness_sha256: str = ""
    boxrl: str = ""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.model, self.prop, self.repeat


class Folder:
    """Open it with `with`, which keeps any other batch out."""

    def __init__(self, path: str, category: str) -> None:
        self.path, self._category = path, category
        self._files = ExitStack()
        self.records: dict[tuple[str, str, int], Record] = {}
        self._taken: set[str] = set()  # names of witnesses, in one case, for file systems that ignore it
        self._numbers: dict[str, int] = {}

    def __enter__(self) -> Folder:
        try:
            os.makedirs(self.path, exist_ok=True)
            self._require_ours()
            self._journal = self._files.enter_context(open(self.place(JOURNAL), "a+b"))
            self._lock()
            self._read_journal()
            for name in os.listdir(self.path):
                if name.startswith(DRAFT_PREFIX):
                    self._remove(name)
        except BaseException as error:
            self._files.close()
            raise (self._cannot_write(error) if isinstance(error, OSError) else error) from None
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # all was flushed, or else `add` has raised
            self._files.close()

    def place(self, name: str) -> str:
        return os.path.join(self.path, name)

    def is_whole(self, record: Record) -> bool:
        """Whether the witness that a record needs is there, unchanged."""
        if record.result != "sat":
            return True
        try:
            with open(self.place(record.witness), "rb") as file:
                return sha256(file.read()).hexdigest() == record.witness_sha256
        except OSError:
            return False

    def restart(self, kept: Iterable[Record], redone: Iterable[Instance]) -> None:
        """Leave only the kept rows in results.csv, and drop what older runs said of the others."""
        self.write_results(kept)
        self._remove(REPORT)
        dropped = [record for instance in redone if (record := self.records.pop(instance.key, None))]
        self._taken = {record.witness.casefold() for record in self.records.values()}
        for record in dropped:
            if record.witness and record.witness.casefold() not in self._taken:
                self._remove(record.witness)

    def reserve_witness(self, instance: Instance) -> str:
        """The competition's name for an instance's witness, numbered if another instance has it."""
        models = models_in(instance.model)
        model = _stem(models) if isinstance(models, str) else "_".join(models)
        base = f"{_safe(model)}_{_safe(_stem(instance.prop))}"
        name = base + WITNESS_SUFFIX
        while name.casefold() in self._taken:
            self._numbers[base] = self._numbers.get(base, 1) + 1
            name = f"{base}-{self._numbers[base]}{WITNESS_SUFFIX}"
        self._taken.add(name.casefold())
        return name

    def add(self, record: Record, witness_name: str, witness: bytes) -> None:
        """Witness, journal, table: in this order, a kill at any moment leaves nothing that is believed."""
        if witness:
            write_file(self.place(witness_name), witness)
            record = record._replace(witness=witness_name, witness_sha256=sha256(witness).hexdigest())
        elif witness_name:
            self._remove(witness_name)  # one that a killed run left with no record
        try:
            self._journal.write(json.dumps(record._asdict(), allow_nan=False).encode() + b"\n")
            self._journal.flush()
            with open(self.place(RESULTS), "ab") as results:
                results.write(self._rows([record]))
        except OSError as error:
            raise self._cannot_write(error) from None
        self.records[record.key] = record

    def write_results(self, records: Iterable[Record]) -> None:
        write_file(self.place(RESULTS), self._rows(records))

    def _rows(self, records: Iterable[Record]) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (
                *map(_as_text, (self._category, record.model, record.prop)),
                f"{record.prepare_seconds:.6f}",
                record.result,
                f"{record.seconds:.6f}" if record.seconds >= 0 else "-1",
            )
            for record in records
        )
        return text.getvalue().encode(errors="surrogateescape")

    def _require_ours(self) -> None:
        marker = self.place(MARKER)
        if not os.path.lexists(marker):
            for name in sorted(os.listdir(self.path)):
                if name in (JOURNAL, RESULTS, REPORT) or name.endswith(WITNESS_SUFFIX):
                    raise BoxRLError(f"{self.path}: it holds {name} but no {MARKER}; choose another folder")
            write_file(marker, json.dumps({"kind": _KIND, "format": FORMAT}).encode() + b"\n")
        with open(marker, "rb") as file:
            fields = _fields(file.read())
        if fields.get("kind") != _KIND:
            raise BoxRLError(f"{marker}: it is damaged, or not from boxrl; choose another folder")
        if fields.get("format") != FORMAT:
            raise BoxRLError(
                f"{self.path}: the folder has format {fields.get('format')}, and this boxrl reads format "
                f"{FORMAT}; upgrade boxrl, or choose another folder"
            )

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BoxRLError(f"{self.path}: another batch is running in this folder") from None

    def _read_journal(self) -> None:
        self._journal.seek(0)
        line = b"\n"
        for line in self._journal:
            if record := _record(_fields(line)):
                self.records[record.key] = record
        if not line.endswith(b"\n"):  # cut short by a kill
            self._journal.write(b"\n")

    def _remove(self, name: str) -> None:
        try:
            os.unlink(self.place(name))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> BoxRLError:
        cause = (
            "it is a file" if isinstance(error, FileExistsError) else (error.strerror or str(error)).lower()
        )
        return BoxRLError(f"{self.path}: cannot write to the folder: {cause}")


def _fields(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except ValueError, RecursionError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _record(fields: dict[str, Any]) -> Record | None:
    """None for a damaged line, whose instance is then run again."""
    record = Record(**{name: fields[name] for name in Record._fields if name in fields})
    if list(map(type, record)) != list(map(type, Record())) or record.result not in RESULT_WORDS:
        return None
    is_beside = record.witness.endswith(WITNESS_SUFFIX) and not re.search(r"[/\\\0]", record.witness)
    return record if is_beside or (not record.witness and record.result != "sat") else None


def _stem(cell: str) -> str:
    return os.path.splitext(cell.replace("\\", "/").rpartition("/")[2].removesuffix(".gz"))[0]


def _safe(name: str) -> str:
    """A part of a file name that every system takes."""
    plain = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", name)
    return plain.encode(errors="replace").replace(b"?", b"_")[:_STEM_BYTES].decode(errors="ignore")


def _as_text(name: str) -> str:
    """The same path, in a form that no spreadsheet takes for a formula."""
    return f"./{name}" if name.lstrip()[:1] in ("=", "+", "-", "@") else name
