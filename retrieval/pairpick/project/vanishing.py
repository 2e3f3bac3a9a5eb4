"""A folder that is empty for a moment, as an unmounted disk is, must not cut a model."""

from pathlib import Path, PurePosixPath

from pairpick.core.errors import PairpickError, count
from pairpick.core.names import matches_any
from pairpick.project.record import Record
from pairpick.runtime.commands import quoted
from pairpick.store.catalog import Index, Photos


def require_none_vanished(before: Photos, old: Record, now: Index, new: Record) -> None:
    """Refuse if all of a folder's photos are gone, unless the user has left them out."""
    names, keys = set(now.photos.names), set(now.photos.facts["key"].tolist())
    unread = {entry["name"] for entry in now.manifest.skipped}
    # For each input that is still one: its subfolder then and now, and its path.
    lasting = {
        was: (part, path)
        for was, former in old.inputs.items()
        for part, path in new.inputs.items()
        if former == path or was == part
    }
    held, lost = set(_folders(*names)), dict[PurePosixPath, int]()
    for name, key in zip(before.names, before.facts["key"].tolist(), strict=True):
        was, _, below = ("", "", name) if "" in old.inputs else name.partition("/")
        if was in lasting:
            part, path = lasting[was]
            name = PurePosixPath(part, below).as_posix()
            there = Path(path).is_file() or (Path(path, below).exists() and name not in unread)
            if key in keys or there or matches_any(name, new.settings.get("exclude", ())):
                held.update(_folders(name))
            lost |= {folder: lost.get(folder, 0) + 1 for folder in _folders(name)}
    for folder in sorted(lost.keys() - held):
        kept = (*new.settings.get("exclude", ()), folder)
        flags = " ".join(f"--exclude {quoted(glob)}" for glob in kept)
        raise PairpickError(
            f"{folder}/ had {count(lost[folder], 'photo')} of this project, and has none now. "
            f"Nothing was changed; put them back, or pass {flags} to drop them."
        )


def _folders(*names: str) -> list[PurePosixPath]:
    return [folder for name in names for folder in PurePosixPath(name).parents[:-1]]
