"""Runs COLMAP's mapper on one scene, with the settings that `remedies.py` has chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from pairpick.colmap.database import MOVER
from pairpick.core.edges import Edges, components, decode, encode
from pairpick.geometry.poses import angles_between
from pairpick.geometry.verifying import TwoViewConfig
from pairpick.sfm.backend.mapper import (
    FIRST_ANGLE,
    Job,
    map_globally,
    map_pairs,
)
from pairpick.sfm.mapping.model_findings import ModelFindings
from pairpick.sfm.matching.pair_matching import PairMatching
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.matching.views import matched_views
from pairpick.sfm.models.model import WEAK, Model, model_numbers
from pairpick.sfm.verdict.assessing import photos_of
from pairpick_index import Array

# A group of at least this many photos is mapped by itself. A lower limit would make many runs.
OWN_RUN = 5
# The global mapper goes first if there are at least LARGE photos, and FOR_EACH_CAMERA photos a
# camera. It is quicker than the incremental mapper, and less reliable.
LARGE, FOR_EACH_CAMERA = 500, 20


@dataclass(frozen=True)
class MapperSettings:
    """How the mapper is run."""

    seed: int
    focals_held: bool = False
    rig_held: bool = False
    globally: bool = True  # use the global mapper for a large group
    from_depth: bool = False  # start from a wide-baseline pair whose matches are not planar
    ahead: bool = False  # this and the next are as in `Job`, for a model that is begun afresh
    fewest_points: int = WEAK


def model_findings(
    matching: PairMatching, models: Sequence[Model], suspects: Suspects | None = None
) -> ModelFindings:
    """Checks the models against the matching's present suspects, unless others are given."""
    names = matching.builder.database.names()
    hidden = {names[image] for image in matching.builder.database.notes(MOVER)}
    return ModelFindings(suspects or matching.suspects, models, matching.names, hidden)


class SceneMapper:
    """Maps the photos in the (photos,) mask `scene`. Models come largest first."""

    def __init__(self, matching: PairMatching, scene: Array, settings: MapperSettings) -> None:
        self.matching, self.builder, self.scene, self.settings = (
            matching,
            matching.builder,
            scene,
            settings,
        )
        # The photos that a flag keeps in one shared camera, although their lens zooms.
        self.zooming: list[str] = []

    @property
    def edges(self) -> Edges:
        return self.matching.sound(self.scene).verified

    def job(self, edges: Edges | None = None) -> Job:
        own, settings = int(np.sum(self.scene & self.matching.tried_pairs.present)), self.settings
        pairs = self.builder.database.pair_ids(self.matching.names, edges or self.edges)
        pixel = self.builder.pixel(self.scene)
        held = settings.focals_held, self.builder.options.hold_camera, settings.rig_held
        return Job(self.builder.project, pairs, own, settings.seed, pixel, *held)

    def run(self, start: Model | None = None, edges: Edges | None = None) -> list[Model]:
        """Maps from scratch or from `start`, with `edges` or else with the sound pairs."""
        models, call = [], self.builder.colmap.call
        for job, own, own_start in self._groups(edges or self.edges, start):
            if not own_start and self.is_large(own):
                models += [model.only(model.held >= WEAK) for model in call(map_globally, job)]
            else:
                models += call(map_pairs, job, own_start)
        return sorted(filter(len, models), key=len, reverse=True)

    def _groups(
        self, edges: Edges, start: Model | None = None
    ) -> Iterator[tuple[Job, Edges, Model | None]]:
        """Yields a job for each large connected group, with its pairs and any model to continue.

        In one job, COLMAP could use up its initialisation trials on another group.
        """
        group = components(edges, len(self.scene))
        sizes, first = np.bincount(group), -1
        if start:
            first = group[photos_of(self.builder.index, start)[0]]
        apart = (sizes >= OWN_RUN) & (not self.builder.database.rigs())
        runs = np.where(apart[group], group, first if start else sizes.argmax())[edges.a]
        for run in np.unique(runs):
            job = self._started(self.job(own := edges.take(runs == run)), own)
            if run == first:
                yield replace(job, first_pair=()), own, start
            else:
                settings = self.settings
                yield (
                    replace(job, ahead=settings.ahead, fewest_points=settings.fewest_points),
                    own,
                    None,
                )

    def is_large(self, edges: Edges) -> bool:
        database = self.builder.database
        images, camera_of = np.unique(self.builder.id_pairs(edges)).tolist(), database.camera_ids()
        cameras = {camera_of[image] for image in images}
        large = len(images) >= max(LARGE, FOR_EACH_CAMERA * len(cameras))
        return large and self.settings.globally and not database.rigs()

    def _started(self, job: Job, edges: Edges) -> Job:
        """Sets the job's initial triangulation angle to one that some strong pairs reach.

        If asked for a wider angle, COLMAP tries every pair.
        """
        sound = self.matching.tried_pairs.only(encode(*edges))
        views = matched_views(self.builder.database, self.matching.names, sound)
        strong = np.flatnonzero(sound.inliers >= min(100, sound.inliers.max(initial=1)))
        angles = np.zeros(len(sound.codes))
        for row in strong[:: 1 + len(strong) // 200].tolist():
            if pose := sound.pose(row):
                a, b = (view.camera.rays(view.points) for view in views(row))
                angles[row] = np.degrees(np.median(angles_between(a @ pose.rotation.T, b)))
        reached = np.percentile(angles[angles > 0], 90) if angles.any() else FIRST_ANGLE
        job = replace(job, first_angle=float(np.clip(reached, 3, FIRST_ANGLE)))
        deep = np.isin(sound.kinds, (TwoViewConfig.CALIBRATED, TwoViewConfig.UNCALIBRATED))
        merit = sound.inliers * np.minimum(angles, FIRST_ANGLE) * deep
        if not (self.settings.from_depth and merit.any()):
            return job
        [pair] = self.builder.id_pairs(decode(sound.codes[[best := merit.argmax()]]))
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
        """Matches harder for the photos that the largest model lacks, or holds by few points.

        Returns whether they gained matches.
        """
        weak = {name for model in models[:1] for name in compress(model.names, model.held < WEAK)}
        numbers = model_numbers(models, self.matching.names)
        numbers[np.isin(self.matching.names, list(weak - set(settled)))] = -1
        return self.matching.try_harder(numbers, self.scene, more_features, added)
