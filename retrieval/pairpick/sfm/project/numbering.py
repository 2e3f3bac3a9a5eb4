"""A scene keeps its number in sparse/ as a project grows, since users put their own work there."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from pairpick.core.errors import warn
from pairpick.runtime.ledger import Ledger, set_aside
from pairpick.sfm.models.model import Model
from pairpick.sfm.project.layout import PREVIOUS, SPARSE


def keep_numbers(
    models: Sequence[Model],
    photos: Sequence[set[bytes]],
    scenes: Sequence[int],
    old_photos: Sequence[set[bytes | None]],
) -> tuple[list[Model], dict[int, int]]:
    """Returns the models in the order of their numbers, and a map from old numbers to new ones.

    An old model maps to the new one that has most of its photos. `models` come largest first, each
    with its photos' keys and its scene. Numbers have no gaps, so when a scene leaves, a later one
    takes its number.
    """
    shared = [[len(own & old) for old in old_photos] for own in photos]
    number: dict[int, int] = {}  # maps an index in `models` to its number
    for place, counts in enumerate(shared):
        free = (n for n, both in enumerate(counts[: len(models)]) if both)
        if (first := next((n for n in free if n not in number.values()), None)) is not None:
            number[place] = first
    unused = (n for n in count() if n not in number.values())
    number |= {place: next(unused) for place in range(len(models)) if place not in number}
    for scene in set(scenes):  # its largest piece has its lowest number
        pieces = [place for place, own in enumerate(scenes) if own == scene]
        number |= zip(pieces, sorted(map(number.__getitem__, pieces)), strict=True)
    successors = {
        old: number[max(range(len(models)), key=counts.__getitem__)]
        for old, counts in enumerate(zip(*shared, strict=True))
        if any(counts)
    }
    return [models[place] for place in sorted(number, key=number.__getitem__)], successors


def move_users_files(ledger: Ledger, old_count: int, successors: dict[int, int]) -> None:
    """Moves the user's files to follow their model, if its sparse/N has passed to other photos."""
    moves: list[tuple[Path, Path]] = []
    for old in (n for n in range(old_count) if successors.get(n) != n):
        folder = f"{SPARSE}/{successors[old]}" if old in successors else f"{PREVIOUS}/{old}"
        paths = sorted((ledger.folder / SPARSE / str(old)).glob("*"))
        own = (path for path in paths if not ledger.has(f"{SPARSE}/{old}/{path.name}"))
        moves += [(path, ledger.folder / folder / path.name) for path in own]
    for source, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            set_aside(target)
        source.rename(target)
        warn(f"{source} belongs to a model that has moved, so it is now {target}.")
