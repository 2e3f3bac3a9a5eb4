"""Find the photos of a folder, and narrow them to those that the user asked for."""

import os
from collections import deque
from collections.abc import Container, Sequence
from pathlib import Path
from posixpath import basename, splitext
from typing import NamedTuple

from pairpick.core.errors import PairpickError, count, listing, warn
from pairpick.core.lists import read_image_list
from pairpick.core.names import (
    HEIF_SUFFIXES,
    JPEG_SUFFIXES,
    NOT_RENAMED,
    RAW_SUFFIXES,
    SUFFIXES,
    VIDEO_SUFFIXES,
    Renamings,
    former_names,
    is_photo_name,
    matches_any,
    natural_order,
    suffix_of,
)
from pairpick.core.results import Skipped


class Found(NamedTuple):
    """All the photos of some inputs, before any flag has narrowed them."""

    root: Path  # the folder that holds them all
    names: list[str]  # below `root`, in natural order
    skipped: list[Skipped]  # the folders that could not be read
    folders: list[str]  # the inputs that are folders, below `root`, each with its `/`

    def sources(self) -> list[str]:
        """The input folders, and the photos that were given one by one."""
        return [*self.folders, *(n for n in self.names if not n.startswith(tuple(self.folders)))]


def choose_photos(root: Path) -> tuple[list[str], list[Skipped]]:
    """Returns the photos' names in natural order, and the folders that could not be read.

    It is an error if there are no photos.
    """
    return narrow(Found(root, *find_photos(root), [""]))


def narrow(
    found: Found,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    image_list: Path | None = None,
    renamings: Renamings = NOT_RENAMED,
) -> tuple[list[str], list[Skipped]]:
    """Returns what `choose_photos` does, but only the photos that the user asked for."""
    root, names, skipped, _ = found
    if not names:
        cause = f" ({skipped[0].reason})" if skipped else ""
        raise PairpickError(
            f"No photos in {root}{cause}; give a folder of JPEG, PNG, TIFF, WebP, HEIC or RAW "
            "files. A video goes to `pairpick reconstruct` or `pairpick frames`."
        )
    if image_list is not None:
        names = [names[number] for number in read_image_list(image_list, names, root, renamings)]
    names = [name for name in names if not include or is_selected(name, include, renamings)]
    names = [name for name in names if not is_selected(name, exclude, renamings)]
    if not names:
        raise PairpickError(
            f"--include, --exclude or --image-list leaves no photo of {root}; loosen them."
        )
    return without_raw_twins(names), [s for s in skipped if not matches_any(s.name, exclude)]


def is_selected(name: str, globs: Sequence[str], renamings: Renamings) -> bool:
    """Whether a glob matches the name, or its name from before its folder was renamed."""
    moved = (old for old in former_names(name, renamings) if basename(old) == basename(name))
    return any(matches_any(spelling, globs) for spelling in (name, *moved))


def common_folder(inputs: Sequence[Path]) -> Path:
    """Returns the folder that the photos' names are relative to. Symlinks are not resolved."""
    paths = (Path(os.path.abspath(path)) for path in inputs)
    return Path(os.path.commonpath([path.parent if path.is_file() else path for path in paths]))


def find_among(inputs: Sequence[Path], within: Sequence[str] = ()) -> Found:
    """Finds the photos of any mix of files and folders.

    If the input is a single folder, `within` limits the search to those subfolders of it.
    """
    if len(inputs) == 1 and not (inputs[0].is_file() and is_photo_name(inputs[0].name)):
        folders = tuple(f"{name}/" for name in within) or ("",)
        every, unread = find_photos(inputs[0])
        return Found(
            inputs[0].resolve(),
            [name for name in every if name.startswith(folders)],
            [entry for entry in unread if entry.name.startswith(folders)],
            list(folders),
        )
    if not inputs:
        raise PairpickError("`images` is empty; give a photo folder, or several, or photo files.")
    paths = [Path(os.path.abspath(path)) for path in inputs]
    root = common_folder(paths)
    names, skipped, starts = set[str](), list[Skipped](), list[str]()
    for path in paths:
        below = path.relative_to(root).as_posix()
        if path.is_file() and is_photo_name(path.name):
            names.add(below)
        else:
            starts.append(start := "" if path == root else f"{below}/")
            found, unread = find_photos(path)
            names.update(start + name for name in found)
            skipped += [Skipped(start + entry.name, entry.reason) for entry in unread]
    return Found(root.resolve(), natural_order(list(names)), skipped, starts)


# Where file servers, zip and Windows keep copies and thumbnails of the photos.
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def find_videos(folder: Path) -> list[str]:
    """Finds a folder's videos, except the clips that a phone keeps beside a photo of that name."""
    names = find_photos(folder, SUFFIXES | VIDEO_SUFFIXES)[0]
    stems = {splitext(name)[0] for name in names if is_photo_name(name)}
    return [name for name in names if splitext(name)[0] not in stems]


def warn_of_videos(folders: Sequence[Path], exclude: Sequence[str], used: Sequence[Path]) -> None:
    for folder in filter(Path.is_dir, folders):
        unused = (name for name in find_videos(folder) if not matches_any(name, exclude))
        taken = {path.resolve() for path in used}
        if videos := [name for name in unused if (folder / name).resolve() not in taken]:
            warn(
                f"Passed over {count(len(videos), 'video')} in {folder} ({listing(videos, 3)}). "
                "Name a video as a further input of `pairpick reconstruct` to use its frames."
            )


def find_photos(root: Path, suffixes: Container[str] = SUFFIXES) -> tuple[list[str], list[Skipped]]:
    """The names, relative to `root`, of every photo below it, and the folders that won't open."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise PairpickError(f"{root} {problem}; give the folder that holds the photos.")
    names: list[str] = []
    skipped: list[Skipped] = []
    # A symlink to a parent folder is a loop too.
    seen = {str(folder) for folder in root.resolve().parents}
    # Links to folders go last, so that a folder reached both ways keeps its real name.
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        real = os.path.realpath(root / prefix)
        if real in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(root / prefix), key=lambda entry: entry.name)
        except OSError as error:
            skipped.append(Skipped(prefix or ".", f"cannot list the folder: {error.strerror}"))
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft(f"{prefix}{entry.name}/")
            elif entry.is_symlink() and os.path.isdir(entry.path):
                waiting.append(f"{prefix}{entry.name}/")
            elif suffix_of(entry.name) in suffixes:
                names.append(prefix + entry.name)
    return natural_order(names), skipped


def without_raw_twins(names: Sequence[str]) -> list[str]:
    """A RAW file beside a JPEG or HEIC of the same name is the same shot: keep the latter."""
    developed = JPEG_SUFFIXES | HEIF_SUFFIXES
    stems = {splitext(name)[0] for name in names if suffix_of(name) in developed}
    return [n for n in names if suffix_of(n) not in RAW_SUFFIXES or splitext(n)[0] not in stems]


def mask_of(
    mask_folder: Path, root: Path, name: str, renamings: Renamings = NOT_RENAMED
) -> Path | None:
    for known in (name, *former_names(name, renamings)):
        for path in (mask_folder / f"{known}.png", (mask_folder / known).with_suffix(".png")):
            if path.is_file() and path != root / name:
                return path
    return None
