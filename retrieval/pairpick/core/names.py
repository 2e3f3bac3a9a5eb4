"""Recognises and sorts photo names, and finds them under other spellings."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from posixpath import basename, splitext
from types import MappingProxyType
from unicodedata import normalize

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick_index import Array

MANIFEST = "pairpick-manifest.json"  # marks a folder as an index
QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e"  # straight, Markdown's and curly
ABSENT = -1  # the id of a photo that a project lacks

# Maps a prefix of present photo names, such as a folder, to the prefixes that stood in its place in
# earlier builds of the index.
Renamings = Mapping[str, Sequence[str]]
NOT_RENAMED: Renamings = MappingProxyType({})

_RAW_KINDS = (
    "3fr arw cr2 cr3 crw dng erf iiq kdc mef mos mrw "
    "nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"
)
RAW_SUFFIXES = frozenset(f".{kind}" for kind in _RAW_KINDS.split())
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
SUFFIXES = (
    RAW_SUFFIXES
    | JPEG_SUFFIXES
    | HEIF_SUFFIXES
    | {".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".ppm", ".pgm"}
)
# The kinds of video that are read, by FFmpeg's name for each container, with their suffixes.
VIDEO_CONTAINERS = {
    "mov": "mp4 mov m4v qt 3gp 3g2",
    "matroska": "mkv webm",
    "avi": "avi",
    "mpegts": "mts m2ts m2t ts",
    "mpeg": "mpg mpeg vob",
    "asf": "wmv asf",
    "flv": "flv",
    "mxf": "mxf",
}
VIDEO_SUFFIXES = frozenset(f".{kind}" for own in VIDEO_CONTAINERS.values() for kind in own.split())


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()


def is_photo_name(name: str) -> bool:
    return suffix_of(name) in SUFFIXES


def _natural(text: str) -> list[object]:
    parts = re.split(r"(\d+)", normalize("NFD", text).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def natural_order(names: Sequence[str]) -> list[str]:
    """Sorts names folder by folder, with numbers by their value, so that f9 comes before f10."""

    def key(name: str) -> tuple[object, ...]:
        folder, _, file = name.rpartition("/")
        return _natural(folder), folder, _natural(splitext(file)[0]), file

    return sorted(names, key=key)


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    """Whether any glob matches the whole name, or any run of its path components.

    Letter case is ignored. A glob that begins with `/` must match from the start of the name.
    """
    parts = normalize("NFC", name).lower().split("/") if patterns else []
    runs = ["/".join(parts[i:j]) for i in range(len(parts)) for j in range(i + 1, len(parts) + 1)]
    runs += ["/" + "/".join(parts[: j + 1]) for j in range(len(parts))]
    globs = [normalize("NFC", p).lower().removeprefix("./").rstrip("/") for p in patterns]
    return any(fnmatchcase(run, glob) for run in runs for glob in globs)


def starts_of(name: str) -> Iterator[str]:
    """Yields the name's prefixes: the empty string, each folder's path with its `/`, and itself."""
    yield ""
    yield from (name[: found.end()] for found in re.finditer("/", name))
    yield name


def former_names(name: str, renamings: Renamings) -> list[str]:
    """What the photo was called in earlier builds of its index."""
    starts = starts_of(name) if renamings else ()
    return [old + name[len(start) :] for start in starts for old in renamings.get(start, ())]


def renamings_of(names: Iterable[tuple[str, str]]) -> Renamings:
    """Builds the renamings from (present, former) names. A moved folder becomes one entry."""
    found: dict[str, set[str]] = {}
    for now, former in names:
        kept = shared_ending(now, former)
        if now != former:
            found.setdefault(now.removesuffix(kept), set()).add(former.removesuffix(kept))
    return {start: sorted(found[start]) for start in sorted(found)}


def joined(*several: Renamings) -> Renamings:
    starts = sorted({start for own in several for start in own})
    return {s: sorted({old for own in several for old in own.get(s, ())}) for s in starts}


def shared_ending(a: str, b: str) -> str:
    """The file and the last folders that two names have in common."""
    parts = zip(a.split("/")[::-1], b.split("/")[::-1], strict=False)
    return "/".join([part for part, _ in takewhile(lambda both: both[0] == both[1], parts)][::-1])


class Spellings:
    """Finds a photo's number by its name, as people may type it.

    The name may be in either Unicode form, and have backslashes, a leading `./`, quotes, or the
    folder `root` in front. It may be in another letter case, if only one photo then fits. It may be
    a former name that no other photo has taken.
    """

    def __init__(
        self, names: Iterable[str], root: Path | None = None, renamings: Renamings = NOT_RENAMED
    ) -> None:
        present = {name: number for number, name in enumerate(names)}
        former = {old: n for name, n in present.items() for old in former_names(name, renamings)}
        self._exact = former | present
        self._plain = {self._plainly(name): number for name, number in self._exact.items()}
        self._folded: dict[str, int | None] = {}
        for name, number in self._plain.items():
            self._folded[name.casefold()] = None if name.casefold() in self._folded else number
        self._roots = (
            [self._plainly(f"{r}/") for r in (root.absolute(), root.resolve())] if root else []
        )

    @staticmethod
    def _plainly(name: str) -> str:
        return normalize("NFC", name).replace("\\", "/").removeprefix("./")

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        for form in map(self._plainly, (name, name.strip(QUOTES))):
            for short in (form, *(form.removeprefix(root) for root in self._roots)):
                if (
                    found := self._plain.get(short, self._folded.get(short.casefold()))
                ) is not None:
                    return found
        return None


def ids_by_name(
    theirs: Mapping[str, int], names: Sequence[str], project: Path, remedy: str = ""
) -> Array:
    """Returns the id that `theirs` gives each of `names`, or ABSENT.

    COLMAP compares names byte for byte, and silently drops those that it doesn't know. So it is an
    error if no name is found, or if one differs only in case, slashes or Unicode form. The message
    advises the prefix flags, unless a `remedy` is given.
    """
    ids = np.array([theirs.get(name, ABSENT) for name in names])
    if (ids == ABSENT).all():
        raise name_mismatch(names, list(theirs), project, remedy)
    spare = {_folded(name): name for name in theirs.keys() - set(names)}
    for name in (name for name in names if name not in theirs and _folded(name) in spare):
        raise name_mismatch([name], [spare[_folded(name)]], project, remedy)
    return ids


def _folded(name: str) -> str:
    return normalize("NFC", name).replace("\\", "/").casefold()


def name_mismatch(
    names: Sequence[str], theirs: Sequence[str], project: Path, remedy: str = ""
) -> PairpickError:
    if not theirs:
        return PairpickError(f"{project} has no images; add the photos to it first.")
    by_file = {basename(_folded(name)): name for name in reversed(theirs)}
    twins = (
        (name, by_file[file]) for name in names if (file := basename(_folded(name))) in by_file
    )
    ours, other = next(twins, (names[0], theirs[0]))
    if (ending := shared_ending(ours, other)) and not remedy:
        flags = {
            "--strip-prefix": ours.removesuffix(ending),
            "--prefix": other.removesuffix(ending),
        }
        remedy = f"Add {' '.join(f'{flag} {value!r}' for flag, value in flags.items() if value)}."
    remedy = remedy or "Make the project and the index from the same files."
    spell = ascii if normalize("NFC", ours) == normalize("NFC", other) else repr
    return PairpickError(
        f"Names differ: the index has {spell(ours)} where {project} has {spell(other)}. {remedy}"
    )


def shot_name(name: str) -> str:
    """In a rig, `walk/left/7.jpg` and `walk/right/7.jpg` are both the shot `walk/7.jpg`."""
    *folders, file = name.split("/")
    return "/".join([*folders[:-1], file])
