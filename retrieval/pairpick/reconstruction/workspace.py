"""The folder that `reconstruct` fills, and one photo folder made from any mix of inputs."""

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.names import is_photo_name
from pairpick.core.results import Frames, Progress
from pairpick.runtime.outputs import sole_writer, write_lines
from pairpick.runtime.overwriting import require_outside

DATABASE, SPARSE, SPLAT, REPORT, INDEX, IMAGES = OUTPUTS = (
    "database.db",
    "sparse",
    "splat",
    "report.html",
    "index",
    "images",
)
_MARKER, _LOCK = ".pairpick-reconstruction", ".pairpick-lock"


def require_inputs(inputs: Sequence[Path], folder: Path) -> list[Path]:
    """The distinct inputs, once it is clear that `folder` can be filled with nothing lost."""
    if not inputs:
        raise PairpickError("There is nothing to reconstruct; give photo folders or videos.")
    for path in inputs:
        if not path.exists():
            raise PairpickError(f"{path} does not exist; give a photo folder or a video.")
        if path.is_file() and is_photo_name(path.name):
            raise PairpickError(f"{path} is one photo; give the folder that holds the photos.")
        if folder.resolve().is_relative_to(path.resolve()):
            raise PairpickError(f"{folder} is inside the photo folder {path}; write it elsewhere.")
        for name in (SPARSE, SPLAT, INDEX):
            if path.resolve().is_relative_to(folder.resolve() / name):
                raise PairpickError(f"{path} would be replaced by the output; choose another -o.")
    require_outside(folder, [])
    if folder.exists() and not folder.is_dir():
        raise PairpickError(f"{folder} is a file; give a folder to write to.")
    theirs = [name for name in OUTPUTS if name != IMAGES and (folder / name).exists()]
    if theirs and not (folder / _MARKER).exists():
        raise PairpickError(
            f"{folder / theirs[0]} is not from `reconstruct`, and would be replaced; choose a new "
            "folder. `pairpick map` maps a database of your own."
        )
    return list({path.resolve(): path for path in inputs}.values())


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    write_lines(folder / _MARKER, [])
    with sole_writer(folder / _LOCK, f"reconstructing into {folder}"):
        yield


def gather_photos(
    inputs: Sequence[Path], folder: Path, progress: Progress
) -> tuple[Path, list[Frames]]:
    """One folder is used where it is. Else `images/` gets a subfolder for each input: a video's
    frames, or a link to a photo folder.
    """
    if len(inputs) == 1 and inputs[0].is_dir():
        return inputs[0], []
    from pairpick.photos.video import MARKER, write_frames

    images = folder / IMAGES
    if any(path.resolve().is_relative_to(images.resolve()) for path in inputs) or (
        images.exists() and not (images / _MARKER).exists() and any(images.glob("[!.]*"))
    ):
        raise PairpickError(f"{images} is needed for frames and links; choose a new folder for -o.")
    write_lines(images / _MARKER, [])
    wanted = dict(zip(_subfolders(inputs), inputs, strict=True))
    for entry in images.iterdir():
        if entry.is_symlink():
            entry.unlink()
        elif (entry / MARKER).exists() and not (
            entry.name in wanted and wanted[entry.name].is_file()
        ):
            shutil.rmtree(entry)  # the frames of a video that is no longer an input
    videos = []
    for name, path in wanted.items():
        if path.is_dir():
            (images / name).symlink_to(path.resolve(), target_is_directory=True)
        else:
            videos.append(write_frames(path, images / name, progress))
    return images, videos


def _subfolders(inputs: Sequence[Path]) -> list[str]:
    """Each input's own name; where two are alike, with a mark of its place."""
    paths = [Path(os.path.abspath(path)) for path in inputs]
    names = [(path.name if path.is_dir() else path.stem).lstrip(".") or "input" for path in paths]
    uses = Counter(map(str.lower, names))
    return [
        name if uses[name.lower()] == 1 else f"{name}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}"
        for name, path in zip(names, paths, strict=True)
    ]
