"""Make a photo folder appear among a project's images, also where links to folders are denied."""

import os
from contextlib import suppress
from pathlib import Path

from pairpick.photos.finding import find_photos
from pairpick.runtime.ledger import Ledger, link_or_copy
from pairpick.runtime.outputs import write_bytes

SOURCE = ".pairpick-source"  # in a folder of copies: the path of the folder that they are from


def stands_for(place: Path, source: Path) -> bool:
    with suppress(OSError):
        return place.samefile(source) or (place / SOURCE).read_bytes() == bytes(source.resolve())
    return False


def link_folder(source: Path, place: Path) -> None:
    """Windows denies symbolic links to ordinary users, and exFAT has none. There, each photo gets a
    hard link or a copy, which later runs bring up to date.
    """
    if place.is_symlink():
        return
    place.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        return place.symlink_to(source, target_is_directory=True)
    ledger, names = Ledger(place, "links"), find_photos(source)[0]
    current = {name for name in names if _is_current(place / name, source / name)}
    with ledger.staging(replaces=lambda name: name not in current, live=lambda _: True) as stage:
        for name in set(names) - current:
            link_or_copy((source / name).resolve(), stage / name)
        write_bytes(stage / SOURCE, bytes(source))


def _is_current(copy: Path, source: Path) -> bool:
    with suppress(OSError):
        ours, theirs = os.stat(copy), os.stat(source)
        return ours.st_size == theirs.st_size and ours.st_mtime_ns >= theirs.st_mtime_ns
    return False
