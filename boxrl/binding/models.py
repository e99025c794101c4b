"""Which model the user gave for each network."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from boxrl.errors import BoxRLError
from boxrl.network.model import Model, load_model

if TYPE_CHECKING:
    from boxrl.network.saved import Source

type ModelSource = Source | Model
type ModelSources = ModelSource | Mapping[str, ModelSource]


def open_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else load_model(source)


def only_model(sources: ModelSources, asker: str) -> Model:
    """The model for a property that does not name its network."""
    if not isinstance(sources, Mapping):
        return open_model(sources)
    if len(sources) != 1:
        raise BoxRLError(f"{asker}: it speaks of one network, but {len(sources)} models were given")
    return open_model(*sources.values())


def by_name(
    sources: ModelSources, needed: Sequence[str], asker: str, optional: Sequence[str] = ()
) -> Mapping[str, ModelSource]:
    """A model for each needed network, and perhaps for optional ones. A lone model needs no name."""
    if not isinstance(sources, Mapping):
        if len(needed) > 1:
            raise BoxRLError(f"{asker}: it has the networks {_listed(needed)}; {_advice(needed)}")
        return dict.fromkeys(needed, sources)
    if missing := [name for name in needed if name not in sources]:
        raise BoxRLError(
            f"{asker}: it has the network {missing[0]!r}, but the models given are named "
            f"{_listed(list(sources))}; {_advice(needed)}"
        )
    if surplus := [name for name in sources if name not in needed and name not in optional]:
        raise BoxRLError(
            f"{asker}: a model is given for {surplus[0]!r}, "
            f"but its networks are {_listed([*needed, *optional])}"
        )
    return sources


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "(none)"


def _advice(names: Sequence[str]) -> str:
    flags = " ".join(f"--network {name}=MODEL" for name in names)
    return f"give {flags} (in Python, a dict of name to model)"
