"""A tree of links to the photos, under names that every format can hold."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path
from posixpath import splitext
from unicodedata import normalize

from pairpick.core.errors import PairpickError
from pairpick.core.names import SUFFIXES, suffix_of
from pairpick.runtime.outputs import write_lines, writing
from pairpick.runtime.overwriting import require_apart, require_outside


def safe_names(names: Sequence[str], flat: bool, kept: Container[str] = SUFFIXES) -> list[str]:
    """Returns plain ASCII names, which are distinct even as base names and ignoring case.

    Names that are safe already stay as they are. A name whose suffix is not in `kept` gets `.jpg`
    added, and stands for a converted copy.
    """

    def plain(part: str) -> str:
        letters = re.sub(r"[\u0300-\u036f]", "", normalize("NFKD", part))  # without accents
        return re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", letters)

    def identity(name: str) -> str:
        return name.replace("/", "-").lower()

    def marked(safe: str, name: str) -> str:
        stem, suffix = splitext(safe)
        return f"{stem}_{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}{suffix}"

    plains = [("_" if flat else "/").join(map(plain, name.split("/"))) for name in names]
    plains = [name if suffix_of(name) in kept else f"{name}.jpg" for name in plains]
    uses = Counter(map(identity, plains))
    pairs = zip(plains, names, strict=True)
    return [safe if uses[identity(safe)] == 1 else marked(safe, name) for safe, name in pairs]


def map_path(folder: Path) -> Path:
    """Returns the path of the file that maps safe names to the original ones.

    It lies beside the tree of links, because COLMAP tries to decode every file inside it.
    """
    return folder.resolve().with_name(f"{folder.resolve().name}.names.json")


def link_photos(root: Path, folder: Path, originals: dict[str, str]) -> None:
    """`originals` maps each safe name to its name under `root`."""
    if folder.resolve().is_relative_to(root) or root.is_relative_to(folder.resolve()):
        raise PairpickError(f"{folder} overlaps the photo folder; give --safe-names a new folder.")
    require_outside(folder, [])
    require_apart({(folder / safe).parent for safe in originals}, [root])
    earlier = _earlier_links(folder)
    for name in originals.values():
        if not (root / name).is_file():
            raise PairpickError(f"{root / name} is gone; run `build-index` on the photos' folder.")
    # The map goes first and names old and new links, so that a killed run's files are known.
    write_lines(map_path(folder), [json.dumps(earlier | originals, indent=1)])
    for safe in earlier.keys() - originals.keys():
        link = folder / safe
        if link.is_file() and (link.stat().st_nlink > 1 or (root / earlier[safe]).exists()):
            # The test above spares a file that may be the last copy of a deleted photo.
            link.unlink()
    for safe, name in originals.items():
        make = _link if suffix_of(safe) == suffix_of(name) else _convert
        make((root / name).resolve(), folder / safe)
    kept = {safe: name for safe, name in (earlier | originals).items() if (folder / safe).exists()}
    write_lines(map_path(folder), [json.dumps(kept, indent=1)])


def _earlier_links(folder: Path) -> dict[str, str]:
    refusal = PairpickError(f"{folder} holds other files; give --safe-names a new folder.")
    try:
        earlier = (
            dict(json.loads(map_path(folder).read_bytes())) if map_path(folder).exists() else {}
        )
    except (ValueError, TypeError) as error:
        raise refusal from error
    files = {p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*") if not p.is_dir()}
    if folder.is_file() or files - earlier.keys():
        raise refusal
    return {safe: earlier[safe] for safe in sorted(files)}


def _link(source: Path, link: Path) -> None:
    """Makes a hard link, since COLMAP 3.13 to 4.0.3 name a symbolic link after its target."""
    if link.exists() and link.samefile(source):
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    try:
        os.link(source, link)
    except OSError:  # another disk, or one without links
        with source.open("rb") as original, writing(link) as copy:
            shutil.copyfileobj(original, copy)


def _convert(source: Path, copy: Path) -> None:
    """Writes a JPEG copy in the source's stored orientation, so boxes and masks still fit."""
    from PIL import Image

    from pairpick.photos import exif
    from pairpick.photos.decoding import MAX_PIXELS, Unreadable, decode_file
    from pairpick.photos.orientation import turn_as_stored

    if copy.exists() and copy.stat().st_mtime_ns > source.stat().st_ctime_ns:
        return
    try:
        photo = decode_file(source, MAX_PIXELS)
    except Unreadable as error:
        raise PairpickError(f"{source}: {error}; run `build-index` again.") from error
    picture = Image.fromarray(turn_as_stored(photo.pixels, photo.orientation))
    with writing(copy) as stream:
        picture.save(
            stream, "JPEG", quality=95, exif=exif.essentials(photo.tags, photo.orientation)
        )
