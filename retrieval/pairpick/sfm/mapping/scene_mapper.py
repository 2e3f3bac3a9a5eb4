"""Run COLMAP's mapper on one scene, in the way that `remedies` has settled on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from pairpick.colmap.database import MOVER
from pairpick.core.edges import Edges, components, decode, encode
from pairpick.geometry.poses import angles_between
from pairpick.geometry.verifying import Kind
from pairpick.sfm.colmap.mapper import (
    FIRST_ANGLE,
    Job,
    map_globally,
    map_pairs,
)
from pairpick.sfm.geometry.model import WEAK, Model, model_numbers
from pairpick.sfm.mapping.review import Review
from pairpick.sfm.matching.matched import Matched
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.matching.views import matched_views
from pairpick.sfm.verdict.assessing import photos_of
from pairpick_index import Array

OWN_RUN = 5  # photos of a group that is mapped by itself; smaller ones would make many runs
# From so many photos the global mapper goes first, if each camera has so many. It is quicker, and
# less sure.
LARGE, FOR_EACH_CAMERA = 500, 20


@dataclass(frozen=True)
class Way:
    """How the mapper is run."""

    seed: int
    focals_held: bool = False
    rig_held: bool = False
    globally: bool = True  # for a large group
    from_depth: bool = False  # start from a wide pair whose matches lie on no plane
    ahead: bool = False  # this and the next are as in `Job`, for a model that is begun afresh
    fewest_points: int = WEAK


def review(matched: Matched, models: Sequence[Model], suspects: Suspects | None = None) -> Review:
    """Against the present suspects, unless others are given."""
    names = matched.update.database.names()
    hidden = {names[image] for image in matched.update.database.notes(MOVER)}
    return Review(suspects or matched.suspects, models, matched.names, hidden)


class SceneMapper:
    """`scene` marks its photos. Models come largest first."""

    def __init__(self, matched: Matched, scene: Array, way: Way) -> None:
        self.matched, self.update, self.scene, self.way = matched, matched.update, scene, way
        self.zooming: list[str] = []  # photos that a flag keeps in one camera, though it zooms

    @property
    def edges(self) -> Edges:
        return self.matched.sound(self.scene).verified

    def job(self, edges: Edges | None = None) -> Job:
        own, way = int(np.sum(self.scene & self.matched.outcomes.present)), self.way
        pairs = self.update.database.pair_ids(self.matched.names, edges or self.edges)
        pixel = self.update.pixel(self.scene)
        held = way.focals_held, self.update.options.hold_camera, way.rig_held
        return Job(self.update.project, pairs, own, way.seed, pixel, *held)

    def run(self, start: Model | None = None, edges: Edges | None = None) -> list[Model]:
        """Afresh, or on from `start`; with the sound pairs, or with `edges`."""
        models, call = [], self.update.colmap.call
        for job, own, own_start in self._groups(edges or self.edges, start):
            if not own_start and self.is_large(own):
                models += [model.only(model.held >= WEAK) for model in call(map_globally, job)]
            else:
                models += call(map_pairs, job, own_start)
        return sorted(filter(len, models), key=len, reverse=True)

    def _groups(
        self, edges: Edges, start: Model | None = None
    ) -> Iterator[tuple[Job, Edges, Model | None]]:
        """Each large group by itself, since COLMAP's tries at a start can run out on another."""
        group = components(edges, len(self.scene))
        sizes, first = np.bincount(group), -1
        if start:
            first = group[photos_of(self.update.index, start)[0]]
        apart = (sizes >= OWN_RUN) & (not self.update.database.rigs())
        runs = np.where(apart[group], group, first if start else sizes.argmax())[edges.a]
        for run in np.unique(runs):
            job = self._started(self.job(own := edges.take(runs == run)), own)
            if run == first:
                yield replace(job, first_pair=()), own, start
            else:
                way = self.way
                yield replace(job, ahead=way.ahead, fewest_points=way.fewest_points), own, None

    def is_large(self, edges: Edges) -> bool:
        database = self.update.database
        images, camera_of = np.unique(self.update.id_pairs(edges)).tolist(), database.camera_ids()
        cameras = {camera_of[image] for image in images}
        large = len(images) >= max(LARGE, FOR_EACH_CAMERA * len(cameras))
        return large and self.way.globally and not database.rigs()

    def _started(self, job: Job, edges: Edges) -> Job:
        """With an angle that some strong pairs reach. Asked for more, COLMAP tries every pair."""
        sound = self.matched.outcomes.only(encode(*edges))
        views = matched_views(self.update.database, self.matched.names, sound)
        strong = np.flatnonzero(sound.inliers >= min(100, sound.inliers.max(initial=1)))
        angles = np.zeros(len(sound.codes))
        for row in strong[:: 1 + len(strong) // 200].tolist():
            if pose := sound.pose(row):
                a, b = (view.camera.rays(view.points) for view in views(row))
                angles[row] = np.degrees(np.median(angles_between(a @ pose.rotation.T, b)))
        reached = np.percentile(angles[angles > 0], 90) if angles.any() else FIRST_ANGLE
        job = replace(job, first_angle=float(np.clip(reached, 3, FIRST_ANGLE)))
        deep = np.isin(sound.kinds, (Kind.CALIBRATED, Kind.UNCALIBRATED))
        merit = sound.inliers * np.minimum(angles, FIRST_ANGLE) * deep
        if not (self.way.from_depth and merit.any()):
            return job
        [pair] = self.update.id_pairs(decode(sound.codes[[best := merit.argmax()]]))
        return replace(
            job, first_pair=tuple(pair), first_angle=min(job.first_angle, angles[best] / 2)
        )

    def try_harder(
        self,
        models: list[Model],
        more_features: bool,
        settled: Sequence[str] = (),
        added: Array | None = None,
    ) -> bool:
        """Whether the photos that the largest model lacks, or holds by few points, gain matches."""
        weak = {name for model in models[:1] for name in compress(model.names, model.held < WEAK)}
        numbers = model_numbers(models, self.matched.names)
        numbers[np.isin(self.matched.names, list(weak - set(settled)))] = -1
        return self.matched.try_harder(numbers, self.scene, more_features, added)
