"""The files that an answer is saved in."""

from boxrl.interop.vnncomp import result_file
from boxrl.result import Estimate, Point, Result


def answer_files(answer: Result | Estimate, result: str | None, violation: str | None) -> dict[str, bytes]:
    """The contents of the result file and of the saved violation, by path."""
    files = {result: result_file(answer)} if result else {}
    if violation and answer.counterexample:
        files[violation] = _arrays_file(answer.counterexample, archive=violation.endswith(".npz"))
    return files


def _arrays_file(point: Point, archive: bool) -> bytes:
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
