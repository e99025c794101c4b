"""VNN-COMP's way to give several models in one cell or argument: [('f', 'a.onnx'), ('g', 'b.onnx')]."""

from boxrl.errors import BoxRLError


def named_models(text: str) -> dict[str, str] | None:
    """The paths by network name, or None if `text` is one plain path."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    import ast

    try:
        pairs = ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        pairs = None
    if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
        raise BoxRLError(f"{text[:200]}: a list of models looks like [('f', 'a.onnx'), ('g', 'b.onnx')]")
    if len(paths := dict(pairs)) < len(pairs):
        raise BoxRLError(f"{text[:200]}: the list names a network twice")
    return paths


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and all(isinstance(part, str) for part in item)
