"""Decides what an output may overwrite: only an existing file of the same kind."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST, is_photo_name
from pairpick.runtime.inputs import require_unread
from pairpick.runtime.outputs import is_stream

MARK = "pairpick"  # in the pictures and checkpoints that we write
HEAD_BYTES = 1 << 16
_MODEL_PARTS = ("cameras", "images", "points3D", "rigs", "frames")


class FileKind(NamedTuple):
    name: str
    recognises: Callable[[Path, bytes], bool]  # given a file, and its first bytes


def _is_text(path: Path, head: bytes) -> bool:
    """Whether the file is plain text that a list or a page may replace.

    A JSON object is not: it is some project's file, or our name map. Our JSON pair lists are
    arrays.
    """
    structured = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    telemetry = path.suffix.lower() == ".srt"  # a drone keeps a video's positions there
    return b"\0" not in head and not (structured or telemetry or is_photo_name(path.name))


def _is_of_a_model(path: Path) -> bool:
    """Whether `path` names a part of a COLMAP model.

    The file need not exist yet, since once written, COLMAP would read it with the other parts.
    """
    named = path.stem in _MODEL_PARTS and path.suffix in (".txt", ".bin")
    return named and all(any(path.parent.glob(f"{part}.*")) for part in _MODEL_PARTS[:2])


def _holds_our_descriptors(path: Path, head: bytes) -> bool:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return list(file.attrs) == ["model"] and all(
                isinstance(g, h5py.Group) for g in file.values()
            )
    except OSError:
        return False


TEXT = FileKind("a list or a page", _is_text)
DESCRIPTORS = FileKind("descriptors from pairpick", _holds_our_descriptors)
PICTURE = FileKind(
    "a picture from pairpick", lambda _, head: f"Software\0{MARK}".encode() in head[:256]
)
CHECKPOINT = FileKind(
    "a checkpoint", lambda _, head: f'"__metadata__":{{"{MARK}"'.encode() in head[:64]
)


def require_output(
    path: Path,
    kind: FileKind = TEXT,
    photo_folders: Iterable[Path] = (),
    index: Path | None = None,
) -> None:
    """Refuse, before any slow work, an output that would lose something or can't be written.

    It may not lie in `photo_folders`, in any index, or where `index` is about to be made.
    """
    if is_stream(path):
        return
    if path.is_dir():
        raise PairpickError(f"{path} is a folder; give a file name to write to.")
    if parent := next(filter(Path.is_file, path.parents), None):
        raise PairpickError(f"{parent} is a file, so {path} can't be in it; choose another path.")
    require_outside(path, photo_folders, index)
    if kind is PICTURE and path.suffix.lower() != ".png":
        raise PairpickError(f"{path} would be a PNG picture; end its name with .png.")
    if _is_of_a_model(path.resolve()):
        raise PairpickError(f"{path} is a file of a COLMAP model; write to another name.")
    if not path.exists():
        return
    require_unread([path])
    # The mode bits are checked too, since `os.access` lets root write anything.
    if not (os.access(path, os.R_OK | os.W_OK) and path.stat().st_mode & 0o222):
        raise PairpickError(f"{path} is write-protected; write to another file, or unprotect it.")
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    if head and not kind.recognises(path, head):
        what = "may be a photo" if is_photo_name(path.name) else "holds other data"
        raise PairpickError(
            f"{path} is not {kind.name}: it {what}, which would be lost; write to another file."
        )


def require_outside(path: Path, photo_folders: Iterable[Path], index: Path | None = None) -> None:
    """Refuses an output file or folder that lies in a photo folder or in an index."""
    place = path.resolve()
    for folder in photo_folders:
        if place.is_relative_to(folder.resolve()):
            raise PairpickError(f"{path} is inside the photo folder {folder}; write it elsewhere.")
    coming = index is not None and place.is_relative_to(index.resolve())
    if coming or any(os.path.exists(folder / MANIFEST) for folder in (place, *place.parents)):
        raise PairpickError(f"{path} is inside an index; write it elsewhere.")


def require_apart(places: Iterable[Path], photo_folders: Iterable[Path]) -> None:
    """Refuses an output's subfolders if any leads into a photo folder, as a symlink may."""
    photo_folders = [folder.resolve() for folder in photo_folders]
    for place in places:
        for folder in filter(place.resolve().is_relative_to, photo_folders):
            raise PairpickError(
                f"{place} leads into the photo folder {folder}; remove the link, or change -o."
            )
