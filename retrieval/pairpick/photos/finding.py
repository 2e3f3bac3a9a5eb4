"""Which files in a folder are photos, and in what order."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import splitext
from unicodedata import normalize

from natsort import natsort_keygen, ns

from pairpick.errors import PairpickError

RAW_SUFFIXES = frozenset(
    [
        ".3fr",
        ".arw",
        ".cr2",
        ".cr3",
        ".crw",
        ".dng",
        ".erf",
        ".iiq",
        ".kdc",
        ".mef",
        ".mos",
        ".mrw",
        ".nef",
        ".nrw",
        ".orf",
        ".pef",
        ".raf",
        ".raw",
        ".rw2",
        ".rwl",
        ".sr2",
        ".srf",
        ".srw",
        ".x3f",
    ]
)
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
SUFFIXES = (
    RAW_SUFFIXES
    | JPEG_SUFFIXES
    | HEIF_SUFFIXES
    | {".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".ppm", ".pgm"}
)
# Where file servers, zip and Windows keep copies and thumbnails of the photos.
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})

_natural = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class Skipped:
    """A file that was left out, and why."""

    name: str
    reason: str


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()


def is_photo_name(name: str) -> bool:
    return suffix_of(name) in SUFFIXES


def natural_order(names: Sequence[str]) -> list[str]:
    """Folder by folder, with f9 before f10."""

    def key(name: str) -> tuple[object, ...]:
        folder, _, file = name.rpartition("/")
        return _natural(folder), folder, _natural(splitext(file)[0]), file

    return sorted(names, key=key)


def find_photos(root: Path) -> tuple[list[str], list[Skipped]]:
    """The names, relative to `root`, of every photo below it, and the folders that won't open."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise PairpickError(f"{root} {problem}; give the folder that holds the photos.")
    names: list[str] = []
    skipped: list[Skipped] = []
    seen = {str(folder) for folder in root.resolve().parents}  # a link upwards is a loop too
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
            elif is_photo_name(entry.name):
                names.append(prefix + entry.name)
    return natural_order(names), skipped


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    """Whether a glob matches, in any case, the whole name or any folders or file within it."""
    parts = normalize("NFC", name).lower().split("/") if patterns else []
    runs = ["/".join(parts[i:j]) for i in range(len(parts)) for j in range(i + 1, len(parts) + 1)]
    globs = [normalize("NFC", p).lower().removeprefix("./").rstrip("/") for p in patterns]
    return any(fnmatchcase(run, glob) for run in runs for glob in globs)


def without_raw_twins(names: Sequence[str]) -> list[str]:
    """A RAW file beside a JPEG or HEIC of the same name is the same shot: keep the latter."""
    developed = JPEG_SUFFIXES | HEIF_SUFFIXES
    stems = {splitext(name)[0] for name in names if suffix_of(name) in developed}
    return [n for n in names if suffix_of(n) not in RAW_SUFFIXES or splitext(n)[0] not in stems]
