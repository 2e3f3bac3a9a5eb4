"""Turns one photo into its record and its pixels, decoding it only once."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from pairpick.core.names import suffix_of
from pairpick.core.records import FACTS, SKETCH_SIDE, THUMBNAIL_AREAS, Features, Record
from pairpick.photos import exif
from pairpick.photos.boxes import box_upright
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

# The longer sides, in pixels, of an index's previews and of a project's pictures. These JPEGs make
# up most of a report's size.
PREVIEW_SIDE, PICTURE_SIDE = 160, 640
# A photo is blank if no detail has this contrast, in grey levels. Bare fields and white walls have
# several times as much.
BLANK_DETAIL = 2.0


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    mask: Path | None = None
    fixed: Array | None = None  # its mask of fixed content, once that has been found


Photo = PhotoFile | bytes | Decoded  # `bytes` are a file's contents


class Wanted(NamedTuple):
    """What an index asks of each photo."""

    description: int
    features: bool
    # For a query, the part to describe, in pixels of the file as stored.
    box: tuple[float, ...] = ()


class Reading(NamedTuple):
    """The result of reading a photo.

    It holds the record and the pixels; or only the key, if the photo was described before; or the
    reason why reading failed.
    """

    key: bytes = b""
    record: Record | None = None
    pixels: Array | None = None  # upright RGB, grey where masked; for the networks
    failure: str = ""
    # Whether the failure may be temporary, so that the next run should try again.
    passing: bool = False


def read_photo(given: Photo, wanted: Wanted) -> Reading:
    key, usable = b"", None
    try:
        if isinstance(given, PhotoFile):
            data = read_file(given.path)
            mask_data = read_file(given.mask) if given.mask else b""
            key = key_of(data, mask_data)
            photo = decode(data, suffix_of(given.path.name), decoded_area(wanted.box))
            usable = usable_pixels(given.mask, mask_data, photo) if given.mask else None
        elif isinstance(given, bytes):
            key, photo = key_of(given), decode(given, "", decoded_area(wanted.box))
        else:
            photo = given
        if wanted.box:
            photo, usable = _cut_out(photo, usable, wanted.box)
    except Unreadable as error:
        return Reading(failure=str(error), passing=isinstance(error.__cause__, MemoryError))
    except OSError as error:
        return Reading(failure=f"cannot be read: {error.strerror}", passing=True)
    pixels = photo.pixels if usable is None else np.where(usable[..., None], photo.pixels, 128)
    return Reading(key, _record(key, photo, pixels, usable, wanted), pixels)


def decoded_area(box: Sequence[float]) -> int:
    """Returns the area to decode: more for a box, which may be a small part of the photo."""
    return 64 * DECODED_AREA if box else DECODED_AREA


def _cut_out(
    photo: Decoded, usable: Array | None, box: Sequence[float]
) -> tuple[Decoded, Array | None]:
    facts = {"size": photo.size, "orientation": photo.orientation}
    shares = box_upright(np.array(box), facts).clip(0, 1)  # type: ignore[arg-type]
    left, top, right, bottom = (shares * np.tile(photo.pixels.shape[1::-1], 2)).round().astype(int)
    if min(right - left, bottom - top) < 8:
        raise Unreadable(f"--box holds hardly any of its {photo.size[0]}×{photo.size[1]} pixels")
    part = slice(top, bottom), slice(left, right)
    pixels = np.ascontiguousarray(photo.pixels[part])
    size = tuple(
        np.diff(np.clip(np.reshape(box, (2, 2)), 0, photo.size), axis=0)[0]
        .round()
        .astype(int)
        .tolist()
    )
    return replace(photo, pixels=pixels, size=size), None if usable is None else usable[part]


def key_of(data: bytes, mask_data: bytes = b"") -> bytes:
    digest = hashlib.sha256(data)
    digest.update(mask_data)
    return digest.hexdigest()[:32].encode()


def file_key(file: PhotoFile) -> bytes:
    return key_of(read_file(file.path), read_file(file.mask) if file.mask else b"")


def grey_and_mask(file: PhotoFile, area: int, enlarge: bool) -> tuple[Decoded, Array, Array | None]:
    """Returns the photo, a grey copy of about `area` pixels, and the copy's `free_part` mask."""
    photo = decode_file(file.path, area)
    height, width = photo.pixels.shape[:2]
    grey = grey_thumbnail(photo.pixels, area if enlarge else min(area, height * width))
    return photo, grey, free_part(file, photo, (grey.shape[1], grey.shape[0]))


def free_part(file: PhotoFile, photo: Decoded, size: tuple[int, int]) -> Array | None:
    """Returns an upright mask of `size` that is 1 where features may lie.

    It is 0 under the user's mask and on fixed content. Returns None if the photo has neither.
    """
    mask = None
    if file.mask:
        mask = resized(usable_pixels(file.mask, read_file(file.mask), photo), size) // 255
    if file.fixed is not None:
        free = cv2.resize((~file.fixed).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        mask = free if mask is None else mask * free
    return mask


def closer_features(file: PhotoFile) -> tuple[Features, int]:
    """Finds features at CLOSER_AREA, and returns them with the width of that picture.

    There are no features if the file can't be read.
    """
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
    # The mask is eroded, since its edge would itself make features that match everywhere.
    mask = None if usable is None else cv2.erode(resized(usable, size) // 255, np.ones((7, 7)))
    place, time = exif.position(photo.tags), exif.capture_time(photo.tags)
    facts = (key, photo.size, photo.orientation, size, place, time, _is_blank(grey))
    return Record(
        facts=np.array(facts, FACTS),
        sketch=resized(grey, (SKETCH_SIDE, SKETCH_SIDE)),
        preview=as_jpeg(photo.pixels, PREVIEW_SIDE, 70),
        features=find_features(grey, mask=mask) if wanted.features else None,
    )


def _is_blank(grey: Array) -> bool:
    """Whether there is only noise and smooth shading: a lens cap, a white-out, an empty sky."""
    small = resized(grey.astype(np.float32), (64, 48))
    detail = np.abs(small - cv2.GaussianBlur(small, (0, 0), 1.5))[3:-3, 3:-3]
    return bool(detail.max() < BLANK_DETAIL)


def picture_of(pixels: Array) -> bytes:
    return as_jpeg(pixels, PICTURE_SIDE, 65)


def read_picture(path: Path, size: tuple[int, int]) -> bytes:
    """Returns a small JPEG of the photo, or b"" if the file is unreadable or not of `size`."""
    with suppress(Unreadable):
        if (found := decode_file(path, PICTURE_SIDE**2 // 2)).size == size:
            return picture_of(found.pixels)
    return b""


def as_jpeg(pixels: Array, side: int, quality: int) -> bytes:
    scale = min(1, side / max(pixels.shape[:2]))
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    small = resized(pixels, size)[..., ::-1]
    return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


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
