"""From a photo folder to a COLMAP database that is ready for the mapper."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from pairpick.atomic import write_lines
from pairpick.colmap.database import open_database
from pairpick.errors import PairpickError
from pairpick.export.formats import require_holdable
from pairpick.export.projects import ids_by_name
from pairpick.helper import Helper
from pairpick.indexing.build import build
from pairpick.indexing.options import BuildOptions
from pairpick.pairing.edges import Edges
from pairpick.pairing.options import PairOptions
from pairpick.photos.choosing import choose_photos
from pairpick.progress import Progress
from pairpick.repairing.outcomes import Outcomes, read_outcomes
from pairpick.repairing.repair import Standing
from pairpick.repairing.rounds import Round, run_rounds
from pairpick.store.catalog import Index, open_index

_COLMAP = "pairpick.colmap.matching"


@dataclass(frozen=True)
class Matched:
    rounds: list[Round]
    after: Standing


def match(
    images: Path,
    project: Path,
    index: Path,
    options: BuildOptions,
    choice: PairOptions,
    max_features: int,
    progress: Progress,
) -> Matched:
    if project.resolve().is_relative_to(images.resolve()):
        raise PairpickError(f"{project} is inside the photo folder; keep the database outside it.")
    listed = None if options.image_list is None else Path(options.image_list)
    names = choose_photos(images, options.include, options.exclude, listed)[0]
    require_holdable("colmap", names, "Rename the files, or match a tree from --safe-names DIR.")
    with closing(Helper("COLMAP")) as colmap:
        colmap.call(f"{_COLMAP}:require")
        _require_same_photos(project, names)
        build(images, index, options, progress)
        opened = open_index(index)
        with _claim(project, index):
            masks = "" if options.masks is None else str(Path(options.masks).absolute())
            _extract(colmap, project, opened, max_features, masks, progress)
            return _match_in_rounds(colmap, project, opened, choice, progress)


def _require_same_photos(project: Path, names: list[str]) -> None:
    """Photos that the database has under another prefix must not go in a second time."""
    if project.exists() and project.stat().st_size:
        with open_database(project) as database:
            theirs = {name: id for id, name in database.names().items()}
        if theirs:
            try:
                ids_by_name(theirs, names, project)
            except PairpickError as error:
                cause = str(error).partition(". Add --")[0].partition(". Make the")[0]
                raise PairpickError(
                    f"{cause}. Give the database's own photo folder, or a new database."
                ) from error


@contextmanager
def _claim(project: Path, index: Path) -> Iterator[None]:
    project.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(index / "match.lock", timeout=0):
            yield
    except Timeout as error:
        raise PairpickError(f"Another pairpick is matching {project}; wait for it.") from error


def _with_features(project: Path) -> set[str]:
    if not project.exists() or project.stat().st_size == 0:
        return set()
    with open_database(project) as database:
        done = database.with_features()
        return {name for id, name in database.names().items() if id in done}


def _extract(
    colmap: Helper, project: Path, index: Index, most: int, masks: str, progress: Progress
) -> None:
    done = _with_features(project)
    if lacking := [name for name in index.photos.names if name not in done]:
        # In one call, since COLMAP shares a camera only among the photos of one.
        progress("Extracting COLMAP's features", 0, len(lacking))
        paths = {"database": str(project.absolute()), "images": index.manifest.images}
        colmap.call(f"{_COLMAP}:extract", **paths, names=lacking, most=most, masks=masks)
        progress("Extracting COLMAP's features", len(lacking), len(lacking))
    if not _with_features(project):
        raise PairpickError(f"COLMAP can read no photo in {index.manifest.images}; use JPEG files.")


def _match_in_rounds(
    colmap: Helper, project: Path, index: Index, choice: PairOptions, progress: Progress
) -> Matched:
    names, done = index.photos.names, _with_features(project)
    present = np.array([name in done for name in names])
    outcomes = replace(read_outcomes(project, names), present=present)

    def try_pairs(edges: Edges) -> Outcomes:
        nonlocal outcomes
        progress("Matching", len(outcomes.codes), len(outcomes.codes) + len(edges.a))
        with tempfile.TemporaryDirectory() as scratch:
            pairs = Path(scratch, "pairs.txt")
            write_lines(pairs, (f"{names[a]} {names[b]}" for a, b in zip(*edges, strict=True)))
            colmap.call(f"{_COLMAP}:match_list", database=str(project.absolute()), pairs=str(pairs))
        outcomes = replace(read_outcomes(project, names), present=present)
        progress("Matching", len(outcomes.codes), len(outcomes.codes))
        return outcomes

    rounds = list(run_rounds(index, outcomes, choice, try_pairs))
    return Matched(rounds, Standing.of(outcomes, names))
