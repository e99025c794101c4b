"""Reducing a problem to parts that other verifiers read. It is violated if and only if some part is."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from boxrl.binding.models import ModelSources
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError, Unsupported
from boxrl.interop.formats import Form, Format
from boxrl.interop.polytopes import Piece, pieces, require_bounded
from boxrl.interop.vnnlib import Query
from boxrl.interop.wrapping import Wrapping, Written, plain_form, robustness_form
from boxrl.problem import Problem
from boxrl.saving import write_file
from boxrl.sources import PropertySource, open_property, pose
from boxrl.spec.formula import Bounds, Comparison, Formula

if TYPE_CHECKING:
    from boxrl.interop.networks import OnnxNetworks
    from boxrl.interop.neuron_files import NeuronFiles

MAX_PARTS = 100_000
MAX_TOTAL_BYTES = 2**31
LISTED_SECONDS = 300  # the timeout column of instances.csv
LIST = "instances.csv"
CLOSED = (
    "strict comparisons were closed: unsat on every part carries back, "
    "but a part's witness may lie on the edge, outside the property"
)


class Conversion(NamedTuple):
    """The answer of `convert`."""

    instances: str  # the path of instances.csv
    parts: tuple[tuple[str, str], ...]  # each part's model and property, as listed there
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {"instances": self.instances, "parts": list(map(list, self.parts)), "notes": list(self.notes)}


def convert(
    networks: ModelSources,
    prop: PropertySource,
    to: Format,
    out: str,
    form: Form,
    extended: bool,
    sources: Sequence[object],
) -> Conversion:
    """Nothing is written unless all of it can be. `sources` are files that must not be overwritten."""
    for name, word, words in (("to", to, get_args(Format)), ("form", form, get_args(Form))):
        if word not in words:
            raise BoxRLError(f"{name} must be one of {', '.join(words)}, not {word!r}")
    problem = pose(networks, open_property(prop), Deadline())
    converter = _Converter(
        Problem(problem.model, problem.prop._replace(semantics="exact")), to, form, extended
    )
    try:
        with np.errstate(all="ignore"):
            parts = tuple(converter.parts())
    except Unsupported as error:
        raise BoxRLError(
            f"{problem.prop.source} on {problem.model.source} cannot be written as {to}: {error}"
        ) from None
    files = converter.files | {LIST: "".join(f"{m},{p},{LISTED_SECONDS}\n" for m, p in parts).encode()}
    _write_folder(out, files, sources)
    notes = converter.notes if parts else ["no input meets the property's own constraints, so it holds"]
    return Conversion(os.path.join(out, LIST), parts, tuple(notes))


def _write_folder(folder: str, files: dict[str, bytes], sources: Sequence[object]) -> None:
    for source in (os.fspath(s) for s in sources if isinstance(s, str | os.PathLike)):
        home, name = os.path.split(os.path.realpath(source))
        if home == os.path.realpath(folder) and name in files:
            raise BoxRLError(f"{source}: cannot write the file: this command also reads it")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise BoxRLError(
            f"{folder}: cannot make the folder: {(error.strerror or str(error)).lower()}"
        ) from None
    for name, data in files.items():
        write_file(os.path.join(folder, name), data)


class _Converter:
    def __init__(self, problem: Problem, to: Format, form: Form, extended: bool) -> None:
        self._problem, self._to, self._form = problem, to, form
        self._keeps_sums = extended or to == "rlv"
        self._needs_bounds = not (extended and to == "vnnlib" and form == "plain")
        self.files: dict[str, bytes] = {}
        self.notes: dict[str, None] = {}
        self._bytes = 0
        self._models: dict[Hashable, tuple[str, Query]] = {}
        self._query = cache(lambda *shapes: Query(shapes[0], shapes[1], 2 if to == "vnnlib2" else 1))

    def parts(self) -> Iterator[tuple[str, str]]:
        model = self._problem.model
        if self._to != "rlv" and len(model.inputs) + len(model.outputs) > 2:
            self.notes["the inputs are joined in one tensor, in order, and so are the outputs"] = None
        if self._to == "vnnlib2" and self._form == "plain":
            name, query = self._onnx(Wrapping())
            yield name, self._add("part_1.vnnlib", query.of_formula(self._problem.prop.formula))
            return
        if _has_strict_comparison(self._problem.prop.formula):
            self.notes[CLOSED] = None
        for number, (wrapping, piece) in enumerate(self._reduced(), 1):
            if number > MAX_PARTS:
                raise Unsupported(f"it has more than the limit of {MAX_PARTS:,} parts")
            yield self._part(f"part_{number}", wrapping, piece)

    def _reduced(self) -> Iterator[tuple[Wrapping, Piece]]:
        for whole in pieces(self._problem, Deadline()):
            if self._needs_bounds:
                require_bounded(self._problem, whole)
            for polytope in whole.polytopes:
                piece = whole._replace(polytopes=(polytope,))
                if self._form == "robustness":
                    self.notes["each model has a prefix from the unit cube, and a suffix of two classes"] = (
                        None
                    )
                    yield robustness_form(piece)
                elif self._keeps_sums and all(row.total for row in polytope):
                    yield Wrapping(), piece
                else:
                    wrapping, piece = plain_form(piece)
                    if wrapping.totals:
                        self.notes["a suffix computes the property's linear sums as outputs"] = None
                    yield wrapping, piece

    def _part(self, stem: str, wrapping: Wrapping, piece: Piece) -> tuple[str, str]:
        if self._to == "rlv":
            name = self._add(f"{stem}.rlv", self._neuron_files.rlv(wrapping, piece))
            return name, name
        if self._to == "nnet":
            key = wrapping, piece.lower.tobytes(), piece.upper.tobytes()
            name, query = self._model(key, "nnet", lambda: self._neuron_files.nnet(wrapping, piece))
        else:
            name, query = self._onnx(wrapping)
        return name, self._add(f"{stem}.vnnlib", query.of_piece(piece))

    def _onnx(self, wrapping: Wrapping) -> tuple[str, Query]:
        return self._model(wrapping, "onnx", lambda: self._networks.write(wrapping))

    def _model(self, key: Hashable, suffix: str, write: Callable[[], Written]) -> tuple[str, Query]:
        """Parts share a model's file where they can."""
        if key not in self._models:
            written = write()
            self._models[key] = (
                self._add(f"model_{len(self._models) + 1}.{suffix}", written.data),
                self._query(*written[1:]),
            )
        return self._models[key]

    @cached_property
    def _networks(self) -> OnnxNetworks:
        from boxrl.interop.networks import OnnxNetworks

        return OnnxNetworks(self._problem, Deadline())

    @cached_property
    def _neuron_files(self) -> NeuronFiles:
        from boxrl.interop.neuron_files import NeuronFiles

        return NeuronFiles(self._problem.model)

    def _add(self, name: str, data: bytes) -> str:
        self.files[name] = data
        self._bytes += len(data)
        if self._bytes > MAX_TOTAL_BYTES:
            raise Unsupported(f"its parts are larger than the limit of {MAX_TOTAL_BYTES:,} bytes")
        return name


def _has_strict_comparison(formula: Formula) -> bool:
    pending, seen = [formula], set()
    while pending:
        node = pending.pop()
        if isinstance(node, Comparison | Bounds):
            if node.is_strict.any() if isinstance(node, Bounds) else node.relation in ("<", "!="):
                return True
        elif id(node) not in seen:
            seen.add(id(node))
            pending += node.parts
    return False
