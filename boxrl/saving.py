"""Writing answers to files, whole or not at all."""

import os
import stat

from boxrl.errors import BoxRLError

TYPE_CHECKING = False  # the supervising process imports this module, and never `typing`
if TYPE_CHECKING:
    from collections.abc import Sequence

    from boxrl.result import Estimate, Point, Result

ERROR_FILE = b"error\n"
DRAFT_PREFIX = ".boxrl-"


def answer_files(answer: "Result | Estimate", result: str | None, violation: str | None) -> dict[str, bytes]:
    """The contents of the result file and of the saved violation, by path."""
    from boxrl.interop.vnncomp import result_file

    files = {result: result_file(answer)} if result else {}
    if violation and answer.counterexample:
        files[violation] = _arrays_file(answer.counterexample, archive=violation.endswith(".npz"))
    return files


def _arrays_file(point: "Point", archive: bool) -> bytes:
    import io

    import numpy as np

    from boxrl.real_answers import as_floats

    # Fractions could only be saved as a pickle.
    inputs = {name: as_floats(t) if t.dtype.hasobject else t for name, t in point.inputs.items()}
    file, tensors = io.BytesIO(), list(inputs.values())
    if archive:
        from zipfile import ZipFile  # np.savez takes names as keywords, and a model may call its input "file"

        with ZipFile(file, "w") as zipped:
            for name, tensor in inputs.items():
                with zipped.open(f"{name}.npy", "w") as member:
                    np.save(member, tensor)
    else:
        np.save(file, tensors[0] if len(tensors) == 1 else np.concatenate([t.ravel() for t in tensors]))
    return file.getvalue()


def require_all_writable(targets: "Sequence[str | None]", sources: "Sequence[object]") -> None:
    for position, target in enumerate(targets):
        require_writable(target, [*sources, *targets[:position]])


def require_writable(target: str | None, others: "Sequence[object]") -> None:
    """Refuse a hopeless or harmful place for an answer now, rather than after the work."""
    if target is None:
        return
    path = os.path.realpath(target)
    if os.path.isdir(path):
        raise BoxRLError(f"{target or repr(target)}: cannot write the file: it is a folder")
    if not os.path.isdir(os.path.dirname(path)):
        raise BoxRLError(f"{target}: cannot write the file: its folder does not exist")
    if any(isinstance(other, str | os.PathLike) and os.path.realpath(other) == path for other in others):
        raise BoxRLError(f"{target}: cannot write the file: this command also uses it for something else")


def write_file(path: str, data: bytes) -> None:
    """Write beside the target and rename, so that no reader ever sees half a file."""
    try:
        if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
            _write(path, "wb", data)  # a rename would replace the link, pipe or device itself
            return
        draft = os.path.join(os.path.dirname(path), DRAFT_PREFIX + os.urandom(8).hex())
        try:
            _write(draft, "xb", data)
            os.replace(draft, path)
        except PermissionError:
            _write(path, "wb", data)  # a writable file in a folder that is not
        finally:
            if os.path.exists(draft):
                os.unlink(draft)
    except OSError as error:
        raise BoxRLError(f"{path}: cannot write the file: {(error.strerror or str(error)).lower()}") from None


def _write(path: str, mode: str, data: bytes) -> None:
    with open(path, mode) as file:
        file.write(data)
