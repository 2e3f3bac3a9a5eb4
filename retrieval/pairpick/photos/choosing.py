"""Narrow a folder's photos to those that the user asked for."""

from collections.abc import Sequence
from pathlib import Path

from pairpick.errors import PairpickError, listing
from pairpick.pair_lists import Spellings, read_lines
from pairpick.photos.finding import (
    Skipped,
    find_photos,
    is_photo_name,
    matches_any,
    without_raw_twins,
)


def choose_photos(
    root: Path,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    image_list: Path | None = None,
) -> tuple[list[str], list[Skipped]]:
    """Names in natural order, never none, and the folders that could not be read."""
    names, skipped = find_photos(root)
    if not names:
        cause = f" ({skipped[0].reason})" if skipped else ""
        raise PairpickError(
            f"No photos in {root}{cause}; give a folder of JPEG, PNG, TIFF, WebP, HEIC or RAW "
            "files. A video must first be split into frames."
        )
    if image_list is not None:
        names = _listed(image_list, names, root)
    names = [name for name in names if not include or matches_any(name, include)]
    names = [name for name in names if not matches_any(name, exclude)]
    if not names:
        raise PairpickError(
            f"--include, --exclude or --image-list leaves no photo of {root}; loosen them."
        )
    return without_raw_twins(names), [s for s in skipped if not matches_any(s.name, exclude)]


def _listed(image_list: Path, names: list[str], root: Path) -> list[str]:
    spellings = Spellings(names)
    chosen: set[int] = set()
    unknown: list[str] = []
    for _, line in read_lines(image_list):
        name = line.strip('",;\t').removeprefix(f"{root.absolute()}/")
        if (found := spellings.find(name)) is not None:
            chosen.add(found)
        elif not line.startswith("#") and (chosen or is_photo_name(name)):  # else it is a header
            unknown.append(name)
    if unknown:
        raise PairpickError(
            f"{image_list} names photos that are not in {root}: {listing(unknown, 3)}. "
            f"Give one name a line, like {names[0]!r}."
        )
    return [names[number] for number in sorted(chosen)]
