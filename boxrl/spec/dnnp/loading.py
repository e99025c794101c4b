"""Arrays and images from files. Nothing is ever unpickled."""

import io
import os
from typing import Any

import numpy as np

from boxrl.arrays import Array
from boxrl.files import read_file
from boxrl.spec.dnnp.symbolic import require_size
from boxrl.spec.numbers import Refusal

_IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "PPM", "WEBP")  # some others start programs
_ARRAY_MAGIC, _ARCHIVE_MAGIC = b"\x93NUMPY", b"PK"


def load_image(path: Any) -> Any:
    """An array as it is stored, with no scaling and no batch axis. An `.npz` file gives a dict of them."""
    data = _read(path)
    if data.startswith((_ARRAY_MAGIC, _ARCHIVE_MAGIC)):
        return _arrays(data, path)
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
    except UnidentifiedImageError:
        raise Refusal(f"{path} is neither a NumPy file nor one of {', '.join(_IMAGE_FORMATS)}") from None
    require_size(image.width * image.height * len(image.getbands()))
    return np.array(image.convert() if image.mode == "P" else image)


def load_arrays(file: Any, mmap_mode: object = None, allow_pickle: object = False) -> Any:
    """`np.load`. The two options are accepted, and change nothing."""
    return _arrays(_read(file), file)


def load_text(fname: Any, dtype: Any = float, **options: Any) -> Array:
    """`np.loadtxt`, which by itself would also fetch URLs."""
    if np.dtype(dtype).kind not in "biuf":
        raise Refusal("np.loadtxt may only read numbers")
    return np.loadtxt(_read(fname).decode("utf-8-sig").splitlines(), dtype, **options)


def _read(path: Any) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise Refusal(f"expected a path, not {type(path).__name__}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise Refusal(f"{path} is not a regular file")
    return read_file(path)


def _arrays(data: bytes, path: Any) -> Any:
    if not data.startswith(_ARCHIVE_MAGIC):
        return _array(io.BytesIO(data), path, 0)
    from zipfile import ZipFile

    arrays: dict[str, Array] = {}
    with ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            held = sum(array.size for array in arrays.values())
            arrays[name.removesuffix(".npy")] = _array(archive.open(name), path, held)
    return arrays


def _array(file: Any, path: Any, held: int) -> Array:
    npy = np.lib.format
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
        if dtype.kind not in "biuf":
            raise Refusal(f"{path} holds {dtype}, not plain numbers; pickles are never loaded")
        require_size(held + int(np.prod(shape, dtype=object)))
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except ValueError as error:
        raise Refusal(f"{path} is not a NumPy array file, or is damaged: {error}") from None
