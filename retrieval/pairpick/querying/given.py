"""The forms in which a program may hand over a photo to look for, and the name that each gets."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from os.path import abspath
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pairpick.core.errors import PairpickError
from pairpick.photos import exif
from pairpick.photos.decoding import Decoded, Unreadable, decode, eight_bit_rgb
from pairpick.photos.features import DECODED_AREA
from pairpick.photos.finding import choose_photos
from pairpick.photos.reading import PhotoFile, Reading, Wanted, key_of, read_decoded, read_photo

_ONE = (str, PathLike, bytes, bytearray, memoryview, Image.Image)


def name_photos(given: Any, images: Path, root: Path | None) -> dict[str, Any]:
    """One photo or several, by name. One that is no file is named for its place: `#0`, `#1`."""
    single = isinstance(given, _ONE) or hasattr(given, "read") or not isinstance(given, Iterable)
    photos = [given] if single or getattr(given, "ndim", 4) < 4 else list(given)
    paths = [Path(photo) for photo in photos if isinstance(photo, str | PathLike)]
    others = {f"#{n}": p for n, p in enumerate(photos) if not isinstance(p, str | PathLike)}
    return name_queries(paths, images, root) | others


def read_given(photo: Any, wanted: Wanted) -> Reading:
    if isinstance(photo, Path):
        return read_photo(PhotoFile(photo), wanted)
    if isinstance(photo, io.TextIOBase):
        raise PairpickError("`photos` has a file that is open as text; open it with 'rb'.")
    data = photo.read() if hasattr(photo, "read") else photo
    try:
        if isinstance(data, bytes | bytearray | memoryview):
            key, decoded = key_of(bytes(data)), decode(bytes(data), "", DECODED_AREA)
        else:
            key, decoded = b"", _from_pixels(photo)
    except Unreadable as error:
        return Reading(failure=str(error))
    return read_decoded(key, decoded, None, wanted)


def _from_pixels(photo: Any) -> Decoded:
    try:
        image = photo if isinstance(photo, Image.Image) else Image.fromarray(np.asarray(photo))
        tags, upright = exif.tags_of_image(image), ImageOps.exif_transpose(image)
        shrink = max(1, int((upright.width * upright.height / DECODED_AREA) ** 0.5))
        if isinstance(photo, Image.Image | np.ndarray) and min(upright.size) > 0:
            return Decoded(eight_bit_rgb(upright, shrink), upright.size, 1, tags)
    except OSError as error:
        raise Unreadable(f"damaged or cut short ({error})") from error
    except (TypeError, ValueError, IndexError):
        pass
    raise PairpickError(
        f"`photos` has a {type(photo).__name__} that is no photo; give a path, a file's bytes, an "
        "open file, a PIL image, or a uint8 RGB array of shape (height, width, 3)."
    )


def name_queries(paths: Sequence[Path], images: Path, root: Path | None) -> dict[str, Path]:
    """By name: relative to `root`, else to the index's photo folder, else to the path given."""
    named: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
        if path.is_dir():
            named |= {path / name: name for name in choose_photos(path)[0]}
        else:
            named[path] = path.name
    for file in named:
        base = (root or images).resolve()
        places = Path(abspath(file)), file.parent.resolve() / file.name
        if inside := [place for place in places if place.is_relative_to(base)]:
            named[file] = inside[0].relative_to(base).as_posix()
        elif root is not None:
            raise PairpickError(f"{file} is not below {root}; give --root a folder that holds it.")
    distinct = {abspath(file): (name, file) for file, name in named.items()}.values()
    uses = Counter(name for name, _ in distinct)
    return {name if uses[name] == 1 else file.as_posix(): file for name, file in distinct}
