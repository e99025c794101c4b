"""The networks of a VNN-LIB 2.0 query. Tensors pair with the model's by position."""

from collections.abc import Sequence

import numpy as np

from boxrl.binding.models import ModelSource, ModelSources, by_name
from boxrl.binding.sharing import share
from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError
from boxrl.network.cutting import input_names, without_defaults
from boxrl.network.joined import Application
from boxrl.network.model import Model
from boxrl.network.ports import Port
from boxrl.network.saved import Saved, read_saved
from boxrl.problem import Problem
from boxrl.spec.formula import DeclaredNetwork, DeclaredTensor, Property


def bind_declared(sources: ModelSources, prop: Property, deadline: Deadline) -> Problem:
    own = [network.name for network in prop.networks if not network.equal_to]
    copies = [network.name for network in prop.networks if network.equal_to]
    given = by_name(sources, own, prop.source, copies)
    models: dict[str, Model] = {}
    applications, inputs, outputs, start = [], [], [], 0
    for network in prop.networks:
        deadline.check()
        model = models[network.name] = _model_of(network, given.get(network.name), models, prop.source)
        exposed = _with_hidden(network, model, prop.source)
        picks = np.arange(start, start := start + model.input_count)
        applications.append(Application(exposed, picks, model if network.hidden else None))
        inputs += _as_declared(network.inputs, model.inputs)
        outputs += _as_declared(network.hidden + network.outputs, exposed.outputs)
    if len(applications) == 1 and not prop.networks[0].hidden:
        inputs, outputs = list(model.inputs), list(model.outputs)
    return share(prop, inputs, applications, outputs, deadline)


def _as_declared(tensors: Sequence[DeclaredTensor], ports: Sequence[Port]) -> list[Port]:
    return [Port(tensor.name, tensor.shape, port.dtype) for tensor, port in zip(tensors, ports, strict=True)]


def _model_of(
    network: DeclaredNetwork, source: ModelSource | None, earlier: dict[str, Model], asker: str
) -> Model:
    if source is None:
        return earlier[network.equal_to]
    model = _sized(source if isinstance(source, Model) else read_saved(source), network.inputs)
    _require_match(network, "input", network.inputs, model, model.inputs, asker)
    _require_match(network, "output", network.outputs, model, model.outputs, asker)
    if network.equal_to and model.digest != (twin := earlier[network.equal_to]).digest:
        raise BoxRLError(
            f"{asker}: '{network.name}' is equal-to '{network.equal_to}', "
            f"but {model.source} and {twin.source} are different models"
        )
    return model


def _sized(source: Model | Saved, declared: Sequence[DeclaredTensor]) -> Model:
    """The model with the declared inputs if it allows them, or else as it is."""
    saved = source.saved if isinstance(source, Model) else source
    plain: Model | BoxRLError
    try:
        plain = source if isinstance(source, Model) else Model(saved)
    except BoxRLError as error:  # it may not run with 1 on each dynamic axis
        plain = error
    if isinstance(plain, Model) and len(plain.inputs) == len(declared):
        pairs = list(zip(plain.inputs, declared, strict=True))
        try:
            return plain.with_input_shapes([p.shape if p.size == t.size else t.shape for p, t in pairs])
        except BoxRLError:
            return plain
    names, needed = input_names(saved)
    if len(declared) == len(names) > len(needed):
        return _sized(without_defaults(saved), declared)
    if isinstance(plain, Model):
        return plain
    if len(declared) != len(needed):
        raise plain
    return Model(saved, {name: tensor.shape for name, tensor in zip(needed, declared, strict=True)})


def _with_hidden(network: DeclaredNetwork, model: Model, asker: str) -> Model:
    if not network.hidden:
        return model
    exposed = model.with_outputs([t.onnx_name for t in network.hidden] + [p.name for p in model.outputs])
    ports = exposed.outputs[: len(network.hidden)]
    _require_match(network, "hidden tensor", network.hidden, model, ports, asker)
    return exposed


def _require_match(
    network: DeclaredNetwork,
    role: str,
    declared: Sequence[DeclaredTensor],
    model: Model,
    ports: Sequence[Port],
    asker: str,
) -> None:
    pairs = list(zip(declared, ports, strict=False))
    if len(declared) != len(ports):
        difference = "number"
    elif any(tensor.size != port.size for tensor, port in pairs):
        difference = "size"
    elif any(tensor.element_type.lower() not in ("real", port.dtype.name) for tensor, port in pairs):
        difference = "type"
    else:
        return
    ours = ", ".join(f"{tensor.name} {tensor.element_type} {list(tensor.shape)}" for tensor in declared)
    theirs = ", ".join(f"{port.name!r} {port.dtype} {list(port.shape)}" for port in ports)
    raise BoxRLError(
        f"{asker}: the {role}s of network '{network.name}' differ in {difference} from its model's: "
        f"the query declares {ours}, but {model.source} has {theirs}"
    )
