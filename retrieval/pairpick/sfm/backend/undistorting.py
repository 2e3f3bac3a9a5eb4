"""The pictures of a splat's folder: undistorted, masked, and at the sizes that trainers read."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.names import JPEG_SUFFIXES, suffix_of
from pairpick.photos.decoding import (
    MAX_PIXELS,
    Decoded,
    Levels,
    Unreadable,
    decode_file,
    own_levels,
)
from pairpick.photos.features import DECODED_AREA
from pairpick.photos.orientation import turn_as_stored
from pairpick.photos.reading import PhotoFile, free_part
from pairpick.runtime.outputs import write_bytes
from pairpick.runtime.workers import Workers
from pairpick_index import Array

JPEG_QUALITY = 95  # a splat would learn the artefacts of a lower quality
# The downscaling factors. gsplat reads images_4, and nerfstudio reads the first size under 1,600
# pixels.
FACTORS = (1, 2, 4, 8)


class Cut(NamedTuple):
    """One picture to make of a photo."""

    name: str
    sources: Array  # (height, width, 2) float32: where each pixel lies in the photo as stored


def mask_name(name: str) -> str:
    return f"{name}.png"


def shared_levels(files: Sequence[PhotoFile], workers: Workers) -> tuple[float, float]:
    """Returns one range of levels for converting all the photos of more than 8 bits.

    With a range for each photo, a surface's brightness would change between them.
    """
    found: list[tuple[float, float]] = []

    def noted(values: Array) -> tuple[float, float]:
        found.append(levels := own_levels(values))
        return levels

    paths = (file.path for file in files if suffix_of(file.path.name) not in JPEG_SUFFIXES)
    list(workers.map(lambda path: bool(_decoded(path, DECODED_AREA, noted)), paths))
    lows, highs = np.array(found or [(0.0, 1.0)]).T
    return lows.min(), highs.max()


def write_cuts(
    file: PhotoFile, cuts: Sequence[Cut], levels: tuple[float, float], masked: bool, folder: Path
) -> None:
    """Writes one photo's undistorted pictures and masks, at every size.

    It uses pairpick's decoder, since COLMAP's reads neither HEIC nor RAW.
    """
    photo = _decoded(file.path, MAX_PIXELS, lambda _: levels)
    stored = turn_as_stored(photo.pixels[..., ::-1], photo.orientation)
    free = free_part(file, photo, photo.pixels.shape[1::-1])
    for name, sources in cuts:
        pixels = cv2.remap(stored, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for factor in FACTORS:
            data = cv2.imencode(
                ".jpg", _shrunk(pixels, factor), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY)
            )
            write_bytes(folder / _subfolder("images", factor) / name, data[1].tobytes())
        if not masked:
            continue
        mask = np.full(pixels.shape[:2], 255, np.uint8)
        if free is not None:
            whole = turn_as_stored(free * 255, photo.orientation)
            mask = cv2.remap(
                whole, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
        for factor in FACTORS:
            data = cv2.imencode(".png", _shrunk(mask, factor) // 255 * 255)
            write_bytes(folder / _subfolder("masks", factor) / mask_name(name), data[1].tobytes())


def _decoded(path: Path, area: int, levels: Levels) -> Decoded:
    try:
        return decode_file(path, area, levels)
    except Unreadable as error:
        raise PairpickError(f"{path}: {error}; put it back, or run again without it.") from error


def _subfolder(kind: str, factor: int) -> str:
    return kind if factor == 1 else f"{kind}_{factor}"


def _shrunk(pixels: Array, factor: int) -> Array:
    """Downscales by `factor`, and crops off the remainder.

    The trainers divide a camera's size by `factor`, and round it down.
    """
    height, width = (max(1, side // factor) for side in pixels.shape[:2])
    whole = pixels[: height * factor, : width * factor]
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
