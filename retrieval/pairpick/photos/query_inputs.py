"""Accepts query photos as paths, bytes, open files, PIL images or arrays, and names each."""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from os import PathLike
from os.path import abspath
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pairpick.core.errors import PairpickError
from pairpick.core.names import VIDEO_SUFFIXES, is_photo_name, suffix_of
from pairpick.core.results import Progress
from pairpick.photos import exif
from pairpick.photos.decoding import (
    Decoded,
    Unreadable,
    decode,
    decode_file,
    eight_bit_rgb,
    is_readable,
)
from pairpick.photos.finding import choose_photos, find_photos, find_videos, without_raw_twins
from pairpick.photos.orientation import upright_size, valid_orientation
from pairpick.photos.reading import (
    Photo,
    PhotoFile,
)

_ONE = (str, PathLike, bytes, bytearray, memoryview, Image.Image)


def listed(given: Any) -> list[Any]:
    """Returns one photo or several as a list, with open files read, so that it can be reused."""
    single = isinstance(given, _ONE) or hasattr(given, "read") or not isinstance(given, Iterable)
    photos = [given] if single or getattr(given, "ndim", 4) < 4 else list(given)
    if any(isinstance(photo, io.TextIOBase) for photo in photos):
        raise PairpickError("`photos` has a file that is open as text; open it with 'rb'.")
    return [photo.read() if hasattr(photo, "read") else photo for photo in photos]


def name_photos(
    given: Any, images: Path, root: Path | None, videos: bool = False
) -> list[tuple[str, Any]]:
    """Returns (name, photo) for each query, in order, with folders expanded.

    A photo that is not a file is named for its position: `#0`, `#1`. With `videos`, a folder's
    videos follow its photos.
    """
    photos = listed(given)
    files = {
        n: _files(Path(p), videos) for n, p in enumerate(photos) if isinstance(p, str | PathLike)
    }
    names = _names({f: name for found in files.values() for f, name in found.items()}, images, root)
    return [
        entry
        for n, photo in enumerate(photos)
        for entry in (
            [(names[abspath(f)], f) for f in files[n]] if n in files else [(f"#{n}", photo)]
        )
    ]


def with_frames(named: list[tuple[str, Any]], progress: Progress) -> list[tuple[str, Any]]:
    """Replaces each video with its frames, which are named by their time: `walk.mp4@1.500`.

    A video without any frames is replaced with an `Unreadable`.
    """

    def frames(name: str, given: Any) -> list[tuple[str, Any]]:
        if not (isinstance(given, Path) and _is_video(given)):
            return [(name, given)]
        from pairpick.photos.video.frames import UnreadableVideo, read_frames

        try:
            found = read_frames(given, progress)
        except UnreadableVideo as error:
            return [(name, Unreadable(f"it {error.cause}"))]
        return [(f"{name}@{frame.seconds:.3f}", frame) for frame in found]

    return [entry for name, given in named for entry in frames(name, given)]


def _is_video(path: Path) -> bool:
    """Tells a video by its suffix or, if that is unknown, by whether FFmpeg opens it as one."""
    if suffix_of(path.name) in VIDEO_SUFFIXES:
        return True
    if is_photo_name(path.name) or not path.is_file():
        return False
    from pairpick.photos.video.frames import opens_as_video

    return opens_as_video(path) and not is_readable(path)  # FFmpeg opens a HEIC too


def sequence_of(given: Any, by_folder: bool) -> Path | None:
    """Returns the video or folder that identifies a photo's sequence, or None if it has none."""
    if hasattr(given, "video"):
        return Path(given.video)
    return (given.absolute().parent if isinstance(given, Path) else Path()) if by_folder else None


def as_photo(given: Any, area: int, mask_for: Callable[[Path], Path | None] | None = None) -> Photo:
    if isinstance(given, Path):
        return PhotoFile(given, mask_for(given) if mask_for else None)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    return _from_pixels(given, area)


def decode_given(given: Any, area: int) -> Decoded:
    if isinstance(photo := as_photo(given, area), PhotoFile):
        return decode_file(photo.path, area)
    return decode(photo, "", area) if isinstance(photo, bytes) else photo


def _from_pixels(photo: Any, area: int) -> Decoded | bytes:
    try:
        image = photo if isinstance(photo, Image.Image) else Image.fromarray(np.asarray(photo))
        tags, upright = exif.tags_of_image(image), ImageOps.exif_transpose(image)
        shrink = max(1, int((upright.width * upright.height / area) ** 0.5))
        if isinstance(photo, Image.Image | np.ndarray) and min(upright.size) > 0:
            orientation = valid_orientation(tags.get("Orientation"))
            stored = upright_size(upright.size, orientation)
            return Decoded(eight_bit_rgb(upright, shrink), stored, orientation, tags)
    except OSError:  # PIL loads lazily, so a damaged file fails only here.
        return b"damaged"
    except (TypeError, ValueError, IndexError):
        pass
    raise PairpickError(
        f"`photos` has a {type(photo).__name__} that is no photo; give a path, a file's bytes, an "
        "open file, a PIL image, or a uint8 RGB array of shape (height, width, 3)."
    )


def _files(path: Path, videos: bool) -> dict[Path, str]:
    if not path.exists():
        raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
    if not path.is_dir():
        return {path: path.name}
    clips = find_videos(path) if videos else []
    photos = without_raw_twins(find_photos(path)[0]) if clips else choose_photos(path)[0]
    return {path / name: name for name in (*photos, *clips)}


def _names(named: dict[Path, str], images: Path, root: Path | None) -> dict[str, str]:
    """Maps each file's absolute path to its name as a query.

    The name is relative to `root` if that is given, or else to the index's photo folder `images` if
    the file is in it. Otherwise it is as in `named`. Files whose names clash are named by their
    paths.
    """
    for file in named:
        base = (root or images).resolve()
        places = Path(abspath(file)), file.parent.resolve() / file.name
        if inside := [place for place in places if place.is_relative_to(base)]:
            named[file] = inside[0].relative_to(base).as_posix()
        elif root is not None:
            raise PairpickError(f"{file} is not below {root}; give --root a folder that holds it.")
    distinct = {abspath(file): (name, file) for file, name in named.items()}
    uses = Counter(name for name, _ in distinct.values())
    return {
        path: name if uses[name] == 1 else file.as_posix()
        for path, (name, file) in distinct.items()
    }
