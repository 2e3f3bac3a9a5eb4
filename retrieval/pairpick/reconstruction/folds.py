"""Look for look-alikes among a database's verified pairs, which would fold the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from pairpick.colmap.database import Database, open_database
from pairpick.colmap.outcomes import Outcomes, outcomes_in
from pairpick.core.options import PairOptions
from pairpick.core.results import LookAlikes, Progress, silent
from pairpick.pairing.context import Clips
from pairpick.pairing.edges import Edges, decode, encode
from pairpick.pairing.look_alikes import evidence, find_suspects, is_unsure
from pairpick.pairing.motion import Ends, centred
from pairpick.pairing.rules import Rules
from pairpick.store.catalog import Index
from pairpick_index import Array

CACHED_PHOTOS = 4096  # whose keypoints stay in memory, at some 50 kB each


@dataclass(frozen=True)
class Suspects:
    codes: Array  # strongest first
    unsure: bool = False

    @property
    def edges(self) -> Edges:
        return decode(self.codes)

    def named(self, names: Sequence[str]) -> LookAlikes:
        pairs = zip(*self.edges, strict=True)
        return LookAlikes([(names[a], names[b]) for a, b in pairs], self.unsure)


def suspects_in(
    database: Database,
    names: Sequence[str],
    index: Index,
    outcomes: Outcomes,
    rules: Rules,
    progress: Progress = silent,
) -> Suspects:
    """`names` are the index's photos as the database spells them."""
    outcomes = outcomes.only(np.setdiff1d(outcomes.codes, rules.denied))
    rows, edges = np.flatnonzero(outcomes.inliers), outcomes.verified
    if rules.keep_look_alikes or len(rows) == 0:
        return Suspects(outcomes.codes[:0])
    ids, cameras, camera_of = database.ids(), database.cameras(), database.camera_ids()
    sizes, focals = np.ones((len(names), 2), np.float32), np.ones(len(names))
    for photo in np.flatnonzero(outcomes.present).tolist():
        camera = cameras[camera_of[ids[names[photo]]]]
        sizes[photo], focal = camera.size, camera.focal if camera.known else np.nan
        focals[photo] = focal / sizes[photo].max()

    @lru_cache(CACHED_PHOTOS)
    def points(photo: int) -> Array:
        return centred(database.keypoints(ids[names[photo]]), sizes[photo])

    def ends(row: int) -> Ends:
        first, second = outcomes.matches[rows[row]].T
        return points(edges.a[row])[first], points(edges.b[row])[second]

    clips = Clips.of(index.photos.names, index.manifest.rig).take(index.leaders)
    inliers, positions = outcomes.inliers[rows], index.photos.facts["position"]
    trust, codes = evidence(edges, inliers, clips, positions), encode(*edges)
    suspect = find_suspects(edges, trust, ends, focals, progress) & ~np.isin(codes, rules.allowed)
    order = np.argsort(-inliers, kind="stable")
    unsure = is_unsure(edges, inliers, suspect, clips, positions)
    return Suspects(codes[order[suspect[order]]], unsure)


def read_verified(
    project: Path,
    names: Sequence[str],
    index: Index,
    choice: PairOptions,
    progress: Progress = silent,
) -> tuple[Outcomes, Rules, Suspects]:
    with open_database(project) as database:
        outcomes = outcomes_in(database, names, project)
        rules = Rules(index, choice, outcomes.present, names)
        return outcomes, rules, suspects_in(database, names, index, outcomes, rules, progress)
