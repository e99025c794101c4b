"""Writing files, whole or not at all."""

import os
import stat

from boxrl.errors import BoxRLError

TYPE_CHECKING = False  # the supervising process imports this module, and never `typing`
if TYPE_CHECKING:
    from collections.abc import Sequence

ERROR_FILE = b"error\n"
DRAFT_PREFIX = ".boxrl-"


def require_all_writable(targets: Sequence[str | None], sources: Sequence[object]) -> None:
    for position, target in enumerate(targets):
        require_writable(target, [*sources, *targets[:position]])


def require_writable(target: str | None, others: Sequence[object]) -> None:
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
