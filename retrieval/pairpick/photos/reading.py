"""One photo file to its record and its network input, from a single decode."""

import hashlib
import io
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from pairpick.core.names import suffix_of
from pairpick.core.records import FACTS, SKETCH_SIDE, THUMBNAIL_AREAS, Features, Record
from pairpick.photos import exif
from pairpick.photos.decoding import Decoded, Unreadable, decode, decode_file, read_file
from pairpick.photos.features import (
    CLOSER_AREA,
    CLOSER_FEATURES,
    DECODED_AREA,
    find_features,
    grey_thumbnail,
    no_features,
    resized,
)
from pairpick.photos.orientation import turn_upright
from pairpick_index import Array

PREVIEW_SIDE = 160  # pixels; previews are most of a report's size
BLANK_DETAIL = 2.0  # grey levels; bare fields and white walls have several times as much


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    mask: Path | None = None
    fixed: Array | None = None  # its fixed content, once the collection has shown it


class Wanted(NamedTuple):
    """What an index asks of each photo."""

    side: int  # of the network's input
    description: int
    features: bool


class Reading(NamedTuple):
    """A photo's record and network input; or its key alone, if known; or why it failed."""

    key: bytes = b""
    record: Record | None = None
    network_input: Array | None = None  # (side, side, 3) uint8
    failure: str = ""
    passing: bool = False  # the failure was the system's, so the next run should try again


def read_photo(file: PhotoFile, wanted: Wanted, known: Container[bytes] = ()) -> Reading:
    try:
        data = read_file(file.path)
        mask_data = read_file(file.mask) if file.mask else b""
        if (key := key_of(data, mask_data)) in known:
            return Reading(key)
        photo = decode(data, suffix_of(file.path.name), DECODED_AREA)
        usable = usable_pixels(file.mask, mask_data, photo) if file.mask else None
    except Unreadable as error:
        return Reading(failure=str(error), passing=isinstance(error.__cause__, MemoryError))
    except OSError as error:
        return Reading(failure=f"cannot be read: {error.strerror}", passing=True)
    return read_decoded(key, photo, usable, wanted)


def key_of(data: bytes, mask_data: bytes = b"") -> bytes:
    digest = hashlib.sha256(data)
    digest.update(mask_data)
    return digest.hexdigest()[:32].encode()


def read_decoded(key: bytes, photo: Decoded, usable: Array | None, wanted: Wanted) -> Reading:
    pixels = photo.pixels
    if usable is not None:
        pixels = np.where(usable[..., None], pixels, np.uint8(128))
    record = _record(key, photo, pixels, usable, wanted)
    return Reading(key, record, resized(pixels, (wanted.side, wanted.side)))


def grey_and_mask(file: PhotoFile, area: int, enlarge: bool) -> tuple[Decoded, Array, Array | None]:
    """The photo, its grey picture of about `area` pixels, and where features may lie in that."""
    photo = decode_file(file.path, area)
    height, width = photo.pixels.shape[:2]
    grey = grey_thumbnail(photo.pixels, area if enlarge else min(area, height * width))
    return photo, grey, free_part(file, photo, (grey.shape[1], grey.shape[0]))


def free_part(file: PhotoFile, photo: Decoded, size: tuple[int, int]) -> Array | None:
    """Upright at `size`: 0 under its mask and its fixed content, else 1. None without either."""
    mask = None
    if file.mask:
        mask = resized(usable_pixels(file.mask, read_file(file.mask), photo), size) // 255
    if file.fixed is not None:
        free = cv2.resize((~file.fixed).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        mask = free if mask is None else mask * free
    return mask


def closer_features(file: PhotoFile) -> tuple[Features, int]:
    """And the width of the picture that they were found on. None, if the file has gone bad."""
    try:
        _, grey, mask = grey_and_mask(file, CLOSER_AREA, enlarge=True)
    except (Unreadable, OSError):
        return no_features(), 1
    mask = None if mask is None else cv2.erode(mask, np.ones((13, 13)))
    return find_features(grey, CLOSER_FEATURES, mask), grey.shape[1]


def _record(
    key: bytes, photo: Decoded, pixels: Array, usable: Array | None, wanted: Wanted
) -> Record:
    grey = grey_thumbnail(pixels, THUMBNAIL_AREAS[wanted.description])
    size = grey.shape[1], grey.shape[0]
    # Eroded, since the edge of a mask would itself make features that match everywhere.
    mask = None if usable is None else cv2.erode(resized(usable, size) // 255, np.ones((7, 7)))
    place, time = exif.position(photo.tags), exif.capture_time(photo.tags)
    facts = (key, photo.size, photo.orientation, size, place, time, _is_blank(grey))
    return Record(
        facts=np.array(facts, FACTS),
        sketch=resized(grey, (SKETCH_SIDE, SKETCH_SIDE)),
        preview=_preview(photo.pixels),
        features=find_features(grey, mask=mask) if wanted.features else None,
    )


def _is_blank(grey: Array) -> bool:
    """No detail beyond noise and smooth shading: a lens cap, a white-out, an empty sky."""
    small = resized(grey.astype(np.float32), (64, 48))
    detail = np.abs(small - cv2.GaussianBlur(small, (0, 0), 1.5))[3:-3, 3:-3]
    return bool(detail.max() < BLANK_DETAIL)


def _preview(pixels: Array) -> bytes:
    scale = min(1, PREVIEW_SIDE / max(pixels.shape[:2]))
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    small = resized(pixels, size)[..., ::-1]
    return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 70))[1].tobytes()


def usable_pixels(mask: Path, data: bytes, photo: Decoded) -> Array:
    """(height, width) uint8, lined up with the photo's pixels: 0 where masked, else 255."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            values = np.asarray(image.convert("L"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Unreadable(f"its mask {mask.name} is not a readable PNG") from error
    if abs(np.log(values.shape[1] / values.shape[0] * photo.size[1] / photo.size[0])) > 0.05:
        raise Unreadable(
            f"its mask is {values.shape[1]}×{values.shape[0]}, but the photo as stored is "
            f"{photo.size[0]}×{photo.size[1]}"
        )
    upright = turn_upright(values, photo.orientation)
    small = cv2.resize(upright, photo.pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return (small > 0).astype(np.uint8) * 255
