"""The Python interface. Each flag of the command line is a keyword here."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from boxrl.binding.models import ModelSource, ModelSources, open_model
from boxrl.errors import BoxRLError
from boxrl.interop.answer_files import answer_files
from boxrl.interop.formats import Form, Format
from boxrl.network.ports import Port
from boxrl.options import Arithmetic, Sampler
from boxrl.request import Request, checked_options
from boxrl.result import Estimate, OutputBounds, Result
from boxrl.saving import require_all_writable, write_file
from boxrl.sources import PropertySource, Unread, open_property

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from boxrl.batching.summary import Batch
    from boxrl.converting import Conversion
    from boxrl.describing import Description
    from boxrl.simplifying import Simplification

type NetworkSource = ModelSource | Network
type NetworkSources = NetworkSource | Mapping[str, NetworkSource]
type Corner = ArrayLike | Mapping[str, ArrayLike]
type Target = str | os.PathLike[str] | None


class Network:
    """A loaded model, for asking many questions. Its methods take the keywords of the functions."""

    def __init__(self, source: NetworkSource) -> None:
        self._model = open_model(_source(source))
        self.inputs: tuple[Port, ...] = tuple(self._model.inputs)
        self.outputs: tuple[Port, ...] = tuple(self._model.outputs)

    def check(self, prop: PropertySource, **keywords: Any) -> Result:
        return check(self, prop, **keywords)

    def bounds(self, prop: PropertySource | None = None, **keywords: Any) -> OutputBounds:
        return bounds(self, prop, **keywords)

    def estimate(self, prop: PropertySource, **keywords: Any) -> Estimate:
        return estimate(self, prop, **keywords)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.dtype}{list(port.shape)}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<Network ({inputs}) -> ({outputs})>"


def load(network: NetworkSource) -> Network:
    """Read an ONNX model from a path, from bytes or from an `onnx.ModelProto`."""
    return Network(network)


def check(
    network: NetworkSources,
    prop: PropertySource,
    *,
    timeout: float = 60.0,
    seed: int = 0,
    jobs: int | None = None,
    count: int = 1,
    arithmetic: Arithmetic = "float",
    sampler: Sampler = "mdu",
    search: bool = True,
    proof: bool = True,
    cache: bool = True,
    no_search: bool = False,
    no_proof: bool = False,
    no_cache: bool = False,
    parameters: Mapping[str, Any] | None = None,
    allow_python: bool = False,
    result: Target = None,
    save_violation: Target = None,
    report: Target = None,
    then: str | None = None,
) -> Result:
    """Find a counterexample to the property, prove that there is none, or say why neither was possible.

    For a property with several networks, `network` is a dict of their names to models.
    `prop` is a VNN-LIB or DNNP file's path, its content as bytes, or a property from `boxrl.properties`.
    `parameters` holds the values of its `Parameter`s. `no_cache=True` spells `cache=False` as the flag
    does, and likewise for the search and the proof. Bad input raises `BoxRLError`.
    """
    search, proof = search and not no_search, proof and not no_proof
    options = checked_options(
        timeout=timeout,
        seed=seed,
        jobs=jobs,
        count=count,
        sampler=sampler,
        search=search,
        proof=proof,
        arithmetic=arithmetic,
    )
    request = Request(options, cache=cache and not no_cache, then=then)
    targets = _targets([result, save_violation, report], [*_each(network), prop])
    question = _sources(network), Unread(prop, parameters, allow_python), request
    if targets[2] is None:
        from boxrl.checking import check_in_time

        answer = check_in_time(*question)
    else:
        from boxrl.report.checked import check_and_report

        answer, page = check_and_report(*question)
        write_file(targets[2], page)
    _save(answer, *targets[:2])
    return answer


def estimate(
    network: NetworkSources,
    prop: PropertySource,
    *,
    samples: int | None = None,
    sampler: Sampler = "mdu",
    timeout: float = 60.0,
    seed: int = 0,
    jobs: int | None = None,
    cache: bool = True,
    no_cache: bool = False,
    parameters: Mapping[str, Any] | None = None,
    allow_python: bool = False,
    result: Target = None,
    save_violation: Target = None,
) -> Estimate:
    """Judge the property from sampled extrema, as BoxRL-NNV does. Its `likely-holds` is no proof.

    `samples` defaults to 20 for each input.
    """
    options = checked_options(timeout=timeout, seed=seed, jobs=jobs, sampler=sampler)
    request = Request(options, cache=cache and not no_cache)
    targets = _targets([result, save_violation], [*_each(network), prop])
    from boxrl import estimating

    answer = estimating.estimate(_sources(network), Unread(prop, parameters, allow_python), request, samples)
    _save(answer, *targets)
    return answer


def bounds(
    network: NetworkSources,
    prop: PropertySource | None = None,
    *,
    lower: Corner | None = None,
    upper: Corner | None = None,
    tolerance: float = 0.01,
    sampler: Sampler = "mdu",
    timeout: float = 60.0,
    seed: int = 0,
    jobs: int | None = None,
    cache: bool = True,
    no_cache: bool = False,
    parameters: Mapping[str, Any] | None = None,
    allow_python: bool = False,
) -> OutputBounds:
    """Each output's range over the property's input region, or over the box from `lower` to `upper`.

    A corner is a number, an array, or a dict of either by input name. Work ends when each certified range
    exceeds the attained one by at most `tolerance` times its width, or at the timeout.
    """
    options = checked_options(timeout=timeout, seed=seed, jobs=jobs, sampler=sampler)
    request = Request(options, cache=cache and not no_cache)
    if not ((prop is None) == (lower is not None) == (upper is not None)):
        raise BoxRLError("bounds needs either a property, or both lower= and upper=")
    from boxrl import bounding

    region = bounding.Box(lower, upper) if prop is None else Unread(prop, parameters, allow_python)
    return bounding.bounds(_sources(network), region, request, tolerance)


def batch(
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    scheduler: str | None = None,
    timeout: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    arithmetic: Arithmetic = "float",
    sampler: Sampler = "mdu",
    search: bool = True,
    proof: bool = True,
    cache: bool = True,
    no_search: bool = False,
    no_proof: bool = False,
    no_cache: bool = False,
    allow_python: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Batch:
    """Check every row of an instances.csv in worker processes, or on the Dask cluster at `scheduler`.

    The folder `out` gets results.csv, the witnesses and report.html; a second call resumes from it.
    `timeout` replaces the table's own. A row that fails has the verdict "error", and raises nothing.
    `progress` is called with a line of status, several times a second.
    """
    from boxrl.batching.running import run_batch

    return run_batch(
        table,
        out,
        scheduler=scheduler,
        cache=cache and not no_cache,
        allow_python=allow_python,
        progress=progress,
        timeout=timeout,
        seed=seed,
        jobs=jobs,
        arithmetic=arithmetic,
        sampler=sampler,
        search=search and not no_search,
        proof=proof and not no_proof,
    )


def describe(
    network: NetworkSources,
    prop: PropertySource | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    allow_python: bool = False,
) -> Description:
    """The network's operations and sizes, the property's free inputs and cases, and which methods apply."""
    from boxrl import describing

    text = None if prop is None else open_property(prop, parameters, allow_python)
    return describing.describe(_sources(network), text)


def simplify(network: NetworkSource, out: Target = None) -> Simplification:
    """An equivalent ONNX model in fewer and commoner operators: in the result's `model`, and in `out`."""
    from boxrl import simplifying

    (path,) = _targets([out], [network])
    result = simplifying.simplify(open_model(_source(network)))
    if path is not None:
        write_file(path, result.model)
    return result


def convert(
    network: NetworkSources,
    prop: PropertySource,
    *,
    to: Format,
    out: str | os.PathLike[str],
    form: Form = "plain",
    extended: bool = False,
    parameters: Mapping[str, Any] | None = None,
    allow_python: bool = False,
) -> Conversion:
    """Write parts for other verifiers into the folder `out`. The property holds if every part is unsat."""
    from boxrl import converting

    text, sources = open_property(prop, parameters, allow_python), [*_each(network), prop]
    return converting.convert(_sources(network), text, to, os.fspath(out), form, extended, sources)


def _source(network: NetworkSource) -> ModelSource:
    return network._model if isinstance(network, Network) else network


def _sources(network: NetworkSources) -> ModelSources:
    if isinstance(network, Mapping):
        return {name: _source(source) for name, source in network.items()}
    return _source(network)


def _each(network: NetworkSources) -> list[NetworkSource]:
    return list(network.values()) if isinstance(network, Mapping) else [network]


def _targets(targets: list[Target], sources: list[object]) -> list[str | None]:
    paths = [None if target is None else os.fspath(target) for target in targets]
    require_all_writable(paths, sources)
    return paths


def _save(answer: Result | Estimate, result: str | None, violation: str | None) -> None:
    for path, data in answer_files(answer, result, violation).items():
        write_file(path, data)
