"""Builds the follow-up commands for an index, so that each uses the same photos and rules.

Each function returns the words after `pairpick`, which `runtime.commands.own_command` formats.
"""

import glob
from contextlib import suppress
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.names import NOT_RENAMED, starts_of
from pairpick.core.remembering import SELECTING, Flags, spelled
from pairpick.photos.finding import find_among, is_selected
from pairpick.runtime.outputs import is_cached
from pairpick.store.catalog import Index

# Of the flags that choose pairs, these say what may be matched. The others only set a budget.
RULES = ("deny", "allow", "max_gps_distance", "skip_same_shot", "keep_look_alikes")
_OF_THE_CAPTURE = ("rig", "keep_fixed")


def export_words(index: Index, flags: Flags) -> list[object]:
    """Returns the command that writes the pair list of these `flags` again.

    A list that has no file yet gets a default name.
    """
    rest = spelled({name: value for name, value in flags.items() if name != "output"})
    folder = index.photos.folder
    output = Path(flags["output"]) if "output" in flags else "checked-pairs.txt"
    # A list from `pairs` is remade by `pairs`, so that the index still remembers that list's flags.
    own = flags.get("output", "") == index.manifest.pair_list.get("output")
    if "output" not in flags or not (is_cached(folder) or (own and "image_list" not in flags)):
        return ["export", folder, "-o", output, *rest]
    # A report must not show the cache's path.
    named = () if is_cached(folder) else ("--index", folder)
    return ["pairs", *index.inputs(), "-o", output, *named, *spelled(_selection(index)), *rest]


def with_report(words: list[object], index: Index, page: Path, flags: Flags) -> list[list[object]]:
    """Returns the command `words`, and any further command that updates the report `page`.

    The `flags` are those of `report`.
    """
    if words[0] == "pairs" and flags.keys() <= {"deny"}:
        return [[*words, "--report", page]]
    return [words, ["report", index.photos.folder, "-o", page, *spelled(flags)]]


def match_words(index: Index, database: Path, flags: Flags, for_page: bool = False) -> list[object]:
    """Returns the `match` command that fills a COLMAP database.

    With an `image_list` among the `flags`, the command gets an index of its own, so that this one
    keeps all its photos.
    """
    rest = _only(flags, (*RULES, "max_pairs", "image_list"))
    # A report must not show the cache's path.
    if "image_list" in rest or (for_page and is_cached(index.photos.folder)):
        return ["match", *index.inputs(), "--project", database, *spelled(_selection(index) | rest)]
    shared = "--index", index.photos.folder
    return ["match", *index.inputs(), "--project", database, *shared, *spelled(rest)]


def reconstruct_words(index: Index, flags: Flags, near: Path) -> list[object]:
    """Returns the `reconstruct` command for the index's photos.

    The project goes into the folder `near`, or into the nearest folder above it that is outside the
    photo folders.
    """
    inputs, chosen = index.inputs(), _selection(index) | _only(flags, (*RULES, "image_list"))
    if any(map(Path.is_file, inputs)):  # `reconstruct` takes only folders
        inputs = [Path(index.manifest.images)]
        chosen["include"] = list(map(_exactly, index.photos.names))
    places = (near.resolve(), *near.resolve().parents)
    home = next((p for p in places if not any(map(p.is_relative_to, inputs))), near)
    return ["reconstruct", *inputs, "-o", home / "model", *spelled(chosen)]


def takes_whole_folder(index: Index) -> bool:
    """Whether another program, given the photo folder, would take just what the index has."""
    return index.manifest.sources == [""] and not _only(index.manifest.flags, SELECTING)


def _only(flags: Flags, names: tuple[str, ...]) -> Flags:
    return {name: flags[name] for name in names if name in flags}


def _exactly(name: str) -> str:
    """The glob that matches only this photo or folder."""
    return f"/{glob.escape(name).rstrip('/')}"


def _selection(index: Index) -> Flags:
    """The flags with which a new index of the same inputs takes the same photos."""
    flags, renamings = index.manifest.flags, index.manifest.renamings
    flags = _only(flags, (*SELECTING, *_OF_THE_CAPTURE))
    if not (renamings and (globs := flags.get("exclude"))):
        return flags
    # A glob may match a photo only by its folder's former name, which a new index would not know.
    # Such photos are excluded by their present names too.
    more: dict[str, None] = {}
    with suppress(PairpickError):  # the photos are not at hand
        for name in find_among(index.inputs()).names:
            if is_selected(name, globs, renamings) and not is_selected(name, globs, NOT_RENAMED):
                start = next(s for s in starts_of(name) if s and is_selected(s, globs, renamings))
                more[_exactly(start)] = None
    return flags | {"exclude": [*globs, *more]}
