"""Inputs that look like images, as PNG."""

import math
import struct
import zlib
from base64 import b64encode

import numpy as np

from boxrl.arrays import Array
from boxrl.report.markup import Markup, note, tag

_LEAST_SIDE = 8
_LEAST_FLAT_SIDE = 14  # a flat input of a smaller square size is more likely a list of features
_ROUNDING = 2**-22  # a change that is this small a share of a value comes from rounding it to float32
_MOST_SIDE = 1024


def as_image(tensor: Array) -> Array | None:
    """The tensor as rows by columns by one or three channels, if its shape suggests an image."""
    values = np.squeeze(tensor)
    if values.ndim == 1:
        for channels in (1, 3):
            side = math.isqrt(values.size // channels)
            if side >= _LEAST_FLAT_SIDE and channels * side * side == values.size:
                return values.reshape(channels, side, side).transpose(1, 2, 0)
    if values.ndim == 2:
        values = values[:, :, None]
    elif values.ndim == 3 and values.shape[0] == 3:
        values = values.transpose(1, 2, 0)
    is_image = values.ndim == 3 and values.shape[2] in (1, 3) and min(values.shape[:2]) >= _LEAST_SIDE
    return values if is_image else None


def pictures(title: str, image: Array, centre: Array | None) -> list[Markup]:
    """The image, and with a centre also that and their difference."""
    both = np.stack([image] if centre is None else [image, centre])
    with np.errstate(all="ignore"):
        shades = (both - both.min()) / (np.ptp(both) or 1)
        figures = [_figure(title, shades[0])]
        if centre is not None:
            change = np.where(np.isclose(image, centre, _ROUNDING, 0), 0, image - centre)
            largest = float(np.abs(change).max())
            caption = f"their difference, at most {largest:.3g}, in {np.count_nonzero(change):,} values"
            caption = caption if largest else "their difference: none"
            figures += [
                _figure("the box's centre", shades[1]),
                _figure(caption, _signed(change / (largest or 1))),
            ]
    shape = " × ".join(map(str, image.shape))  # noqa: RUF001
    return [
        tag("div", figures),
        note(f"Read as {shape}, with {both.min():.4g} black and {both.max():.4g} white."),
    ]


def _signed(change: Array) -> Array:
    """Colours for values from -1 to 1: blue through white to red, or around grey for three channels."""
    if change.shape[2] == 3:
        return np.asarray((1 + change) / 2)
    return np.concatenate([1 + np.minimum(change, 0), 1 - np.abs(change), 1 - np.maximum(change, 0)], axis=2)


def _figure(caption: str, shades: Array) -> Markup:
    step = math.ceil(max(shades.shape[:2]) / _MOST_SIDE)
    pixels = np.rint(255 * np.nan_to_num(shades[::step, ::step]).clip(0, 1)).astype(np.uint8)
    source = f"data:image/png;base64,{b64encode(_png(pixels)).decode()}"
    return tag("figure", tag("img", src=source, alt=caption), tag("figcaption", caption))


def _png(pixels: Array) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter: none
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
