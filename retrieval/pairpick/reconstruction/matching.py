"""From a photo folder to a COLMAP database that is ready for the mapper."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from pairpick.colmap import sift
from pairpick.colmap.database import open_database
from pairpick.colmap.outcomes import Outcomes, read_outcomes
from pairpick.core.errors import PairpickError
from pairpick.core.names import ids_by_name
from pairpick.core.options import PairOptions
from pairpick.core.results import Progress, Round, Standing
from pairpick.pairing.edges import Edges, encode
from pairpick.pairing.selection import ALL_PAIRS_PHOTOS, Rules, select_pairs
from pairpick.reconstruction.repair import propose
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import write_lines
from pairpick.store.catalog import Index

FIRST_PER_PHOTO = 3  # sure pairs, enough to hold a scene together and to learn from
ROUND_PER_PHOTO = 2  # small rounds, so that each learns from the last
MOST_TRIES_PER_PHOTO = 50  # bounds the work where every photo sees every other
PAYING = 0.05  # of a round's pairs must verify, unless it joins groups


def require_same_photos(project: Path, names: list[str]) -> None:
    """Photos that the database has under another prefix must not go in a second time."""
    if project.exists() and project.stat().st_size:
        with open_database(project) as database:
            theirs = {name: id for id, name in database.names().items()}
        if theirs:
            remedy = "Give the database's own photo folder, or a new database."
            ids_by_name(theirs, names, project, remedy)


@contextmanager
def claim_database(project: Path, index: Path) -> Iterator[None]:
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


def extract_lacking(
    colmap: Helper, project: Path, index: Index, most: int, masks: str, progress: Progress
) -> None:
    done = _with_features(project)
    if lacking := [name for name in index.photos.names if name not in done]:
        # In one call, since COLMAP shares a camera only among the photos of one.
        progress("Extracting COLMAP's features", 0, len(lacking))
        database = str(project.absolute())
        colmap.call(sift.extract, database, index.manifest.images, lacking, most, masks)
        progress("Extracting COLMAP's features", len(lacking), len(lacking))
    if not _with_features(project):
        raise PairpickError(f"COLMAP can read no photo in {index.manifest.images}; use JPEG files.")


def match_in_rounds(
    colmap: Helper, project: Path, index: Index, choice: PairOptions, progress: Progress
) -> Standing:
    names, done = index.photos.names, _with_features(project)
    present = np.array([name in done for name in names])
    outcomes = replace(read_outcomes(project, names), present=present)

    def try_pairs(edges: Edges) -> Outcomes:
        nonlocal outcomes
        progress("Matching", len(outcomes.codes), len(outcomes.codes) + len(edges.a))
        with tempfile.TemporaryDirectory() as scratch:
            pairs = Path(scratch, "pairs.txt")
            write_lines(pairs, (f"{names[a]} {names[b]}" for a, b in zip(*edges, strict=True)))
            colmap.call(sift.match_list, str(project.absolute()), str(pairs))
        outcomes = replace(read_outcomes(project, names), present=present)
        progress("Matching", len(outcomes.codes), len(outcomes.codes))
        return outcomes

    rounds = list(run_rounds(index, outcomes, choice, try_pairs))
    return replace(outcomes.standing(names), rounds=rounds)


def run_rounds(
    index: Index, outcomes: Outcomes, choice: PairOptions, match: Callable[[Edges], Outcomes]
) -> Iterator[Round]:
    """`match` tries pairs, and returns all outcomes so far. The budget counts earlier tries."""
    photos = int(outcomes.present.sum())
    budget = choice.max_pairs or MOST_TRIES_PER_PHOTO * photos
    rules = Rules(index, choice, outcomes.present, index.photos.names)
    per_photo = FIRST_PER_PHOTO if photos > ALL_PAIRS_PHOTOS else photos
    first = replace(choice, max_pairs=min(budget, per_photo * photos + len(rules.allowed)))
    chosen = select_pairs(index, first, outcomes.present).pairs
    edges = Edges(chosen.a, chosen.b).take(~np.isin(encode(chosen.a, chosen.b), outcomes.codes))
    paying = True
    while (left := budget - len(outcomes.codes)) > 0:
        if len(edges.a) == 0:
            # Once rounds stop paying, only the cuts and weakly held photos use up their tries.
            most = min(left, ROUND_PER_PHOTO * photos)
            edges = propose(index, outcomes, rules, most, *(() if paying else (np.inf,))).edges
        if len(edges.a) == 0:
            return
        before, outcomes = outcomes, match(edges.take(np.arange(min(left, len(edges.a)))))
        tried = len(outcomes.codes) - len(before.codes)
        if tried == 0:  # COLMAP passes over these pairs, and would again
            return
        gained = len(outcomes.verified.a) - len(before.verified.a)
        yield Round(tried, gained)
        paying = gained >= PAYING * tried or _joined(before) != _joined(outcomes)
        edges = edges.take(np.arange(0))


def _joined(outcomes: Outcomes) -> int:
    """Photos in groups, less the groups: it rises with every join."""
    groups = outcomes.groups()
    return int((groups >= 0).sum() - groups.max() - 1)
