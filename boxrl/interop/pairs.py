"""The competition's one ONNX argument, which may be a list of (network name, path) pairs."""

from boxrl.errors import BoxRLError

MAX_LIST_CHARACTERS = 100_000


def models_in(argument: str) -> str | dict[str, str]:
    """The paths by name if the argument is such a list, and otherwise the path that it is."""
    text = argument.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return argument
    if len(text) > MAX_LIST_CHARACTERS:
        raise BoxRLError(f"the list of models is longer than the limit of {MAX_LIST_CHARACTERS:,} characters")
    from ast import literal_eval

    try:
        pairs = literal_eval(text)
    except SyntaxError, TypeError, ValueError, RecursionError, MemoryError:
        pairs = None
    if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
        raise BoxRLError(f"a list of models must read [('NAME', 'PATH'), ...], not {argument}")
    if len(paths := dict(pairs)) < len(pairs):
        raise BoxRLError(f"the list of models names a network twice: {argument}")
    return paths


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and all(isinstance(word, str) for word in item)
