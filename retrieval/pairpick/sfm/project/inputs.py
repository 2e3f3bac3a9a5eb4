"""One photo folder, made from any mix of folders and videos."""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.names import NOT_RENAMED, Renamings, is_photo_name
from pairpick.core.results import Frames, Progress
from pairpick.photos.finding import common_folder
from pairpick.photos.video.frames import (
    MARKER,
    holds_frames_of,
    recording_of,
    remove_frames,
    write_frames,
)
from pairpick.runtime.overwriting import require_apart, require_outside
from pairpick.sfm.project.layout import IMAGES, INDEX, PREVIOUS, SPARSE, SPLAT
from pairpick.sfm.project.links import SOURCE, link_folder, stands_for


def require_inputs(
    inputs: Sequence[Path], folder: Path, remedy: str = "give a photo folder or a video"
) -> list[Path]:
    """Returns the distinct inputs, and refuses any that writing to `folder` would disturb."""
    for path in inputs:
        if not path.exists():
            raise PairpickError(f"{path} does not exist; {remedy}.")
        if path.is_file() and is_photo_name(path.name):
            raise PairpickError(f"{path} is one photo; give the folder that holds the photos.")
        if folder.resolve().is_relative_to(path.resolve()):
            raise PairpickError(f"{folder} is inside the photo folder {path}; write it elsewhere.")
        linked = [IMAGES] if len(inputs) > 1 or path.is_file() else []
        for name in (SPARSE, PREVIOUS, SPLAT, INDEX, *linked):
            if path.resolve().is_relative_to((folder / name).resolve()):
                raise PairpickError(f"{path} lies where {folder / name} goes; choose another -o.")
    require_outside(folder, [])
    own = [folder / name for name in (SPARSE, PREVIOUS, SPLAT, INDEX)]
    require_apart([*own, *(path for top in own for path in top.glob("*/"))], inputs)
    if len(inputs) > 1 or any(map(Path.is_file, inputs)):
        _require_own_images(folder / IMAGES, inputs)
    return list({path.resolve(): Path(os.path.abspath(path)) for path in inputs}.values())


def _require_own_images(images: Path, inputs: Sequence[Path]) -> None:
    """Refuses an `images/` that links to anyone's photos. It may be a link to another disk."""
    require_apart([images], inputs)
    for entry in images.glob("[!.]*") if images.is_symlink() else ():
        marked = any((entry / name).exists() for name in (MARKER, SOURCE))
        if not entry.is_symlink() and (
            entry.is_file() or (any(entry.glob("[!.]*")) and not marked)
        ):
            require_apart([images], [images])


def name_inputs(inputs: Sequence[Path], folder: Path, before: dict[str, str]) -> dict[str, str]:
    """Names each input's subfolder of `images/`, as `ProjectRecord.inputs` has them.

    A single folder needs no subfolder. One that holds something else, which the model of the inputs
    `before` may need, is not taken over.
    """
    if len(inputs) == 1 and inputs[0].is_dir():
        return {"": str(inputs[0])}
    names = [(path.name if path.is_dir() else path.stem).lstrip(".") or "input" for path in inputs]
    uses, named = Counter(map(str.lower, names)), {}
    for name, path in zip(names, inputs, strict=True):
        mark = hashlib.sha256(bytes(path) + b"%d" % (path.is_file() and path.stat().st_size))
        choices = [known for known, old in before.items() if known and old == str(path)]
        choices += [name] * (uses[name.lower()] == 1)
        free = (choice for choice in choices if _may_hold(folder / IMAGES / choice, path))
        named[next(free, f"{name}-{mark.hexdigest()[:6]}")] = str(path)
    return named


def names_in_common_folder(inputs: dict[str, str]) -> Renamings:
    """What `pairs` would call each input's photos, since the user's lists and globs use that."""
    folders = {name: Path(path) for name, path in inputs.items() if name and Path(path).is_dir()}
    if not folders:
        return NOT_RENAMED
    root = common_folder(list(folders.values()))
    below = {
        f"{n}/": "".join(f"{p}/" for p in path.relative_to(root).parts)
        for n, path in folders.items()
    }
    return {start: [other] for start, other in below.items() if other != start}


def _may_hold(place: Path, source: Path) -> bool:
    if not place.exists():
        return True
    return stands_for(place, source) if source.is_dir() else holds_frames_of(place, source)


def gather_photos(
    inputs: dict[str, str], folder: Path, progress: Progress
) -> tuple[Path, list[Frames]]:
    """Returns the photo folder, and the frames that were taken from each video.

    A single input folder is used where it is. Otherwise `images/` gets each video's frames, and a
    link to each folder.
    """
    if "" in inputs:
        return Path(inputs[""]), []
    chapters_given = [recording_of(Path(source)) for source in inputs.values()]
    recordings: dict[object, list[tuple[Path, Path]]] = {}
    for name, source in ((name, Path(source)) for name, source in inputs.items()):
        place = folder / IMAGES / name
        if place.is_symlink() and not place.exists():  # its folder has moved
            place.unlink()
        if source.is_dir():
            link_folder(source.resolve(), place)
        else:  # a later chapter that has frames of its own keeps them, as its model needs them
            recording, chapter = recording_of(source)
            follows = any(other == recording and n < chapter for other, n in chapters_given)
            apart = follows and (place / MARKER).exists()
            recordings.setdefault(source if apart else recording, []).append((source, place))
    videos = []
    for chapters in recordings.values():
        (first, place), *later = sorted(chapters, key=lambda found: recording_of(found[0])[1])
        videos.append(write_frames(first, place, progress, [path for path, _ in later]))
    return folder / IMAGES, videos


def remove_unused(
    folder: Path, former: Collection[tuple[str, str]], needed: Collection[tuple[str, str]]
) -> None:
    """Removes the links and frames of `former` inputs that no model or present input needs.

    Each input is given as its subfolder and its path.
    """
    for name in {name for name, _ in former} - {"", *(name for name, _ in needed)}:
        place = (folder / IMAGES).resolve() / name
        sources = {form for _, path in needed for form in (Path(path), Path(path).resolve())}
        if any(place.is_relative_to(path) or path.is_relative_to(place) for path in sources):
            continue
        if place.is_symlink():
            place.unlink()
        else:
            remove_frames(place)
