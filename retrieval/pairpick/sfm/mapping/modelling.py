"""From a database's features to finished models: one for each scene, and a rig's held together."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pairpick.core.edges import decode, from_lists
from pairpick.core.options import PairOptions
from pairpick.sfm.mapping.points import add_colours, add_points
from pairpick.sfm.mapping.remedies import Remedy, grow_scene, improved, map_scene
from pairpick.sfm.mapping.rigging import Rigging
from pairpick.sfm.mapping.scene_mapper import MapperSettings, SceneMapper, model_findings
from pairpick.sfm.mapping.straightening import on_gps
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.movers import drop_movers
from pairpick.sfm.matching.pair_matching import ENOUGH, PairMatching
from pairpick.sfm.matching.scenes import find_scenes
from pairpick.sfm.matching.shots import read_rig
from pairpick.sfm.models.frame import Fit, find_frame
from pairpick.sfm.models.model import Model, model_numbers
from pairpick.sfm.verdict.assessing import facts_of, photos_of
from pairpick_index import Array

# Enough verified partners for a photo that is registered into an existing model, where it moves no
# other camera.
ENOUGH_TO_JOIN = 6
# Observations a photo that `best_fit` samples. More take longer, and give the same answer.
SAMPLED = 200
# A fresh model must score this many times the grown one, to be worth moving the cameras.
CLEARLY = 1.005
# If over this share of the photos is added, they need as many partners as in a first run, to hold
# each other in place.
FEW = 0.2


class Modelling:
    """Call one of `map_afresh`, `grow` and `resume`. Models come largest first."""

    def __init__(self, builder: DatabaseBuilder, choice: PairOptions, seed: int) -> None:
        self.builder, self.matching, self._seed = builder, PairMatching(builder, choice), seed
        self._names, path = builder.index.photos.names, builder.options.rig_config
        self.rig = None if path is None else read_rig(Path(path), self._names)
        self.scenes = np.zeros(len(self._names), int)
        self.zooming: list[str] = []  # as `SceneMapper.zooming`, for all scenes
        self.unmoved: list[Model] = []  # the old models whose cameras growth has left in place
        self._rig_held = self.rig is not None and bool(np.isfinite(self.rig.poses).all())

    def map_afresh(self) -> list[Model]:
        matching = self.matching
        self.builder.database.set_rigs([])
        # Start from no pairs, so that a resumed run tries the same ones as a clean run.
        matching.match(matching.tried_pairs.only([]))
        if drop_movers(self.builder):
            matching.match(self.builder.tried_pairs().only(matching.tried_pairs.codes))
        scenes = list(self._find_scenes())
        rigging = Rigging(self.builder, self.scenes, matching.sound(), self._mapper)
        if not (self.rig and self._rig_held):
            models = rigging.rigged(self._mapped(scenes), self.rig)
        else:  # the rig's file has every pose, so no model is needed to find them
            models = rigging.as_given(self.rig)
            placed = model_numbers(models, self._names) >= 0
            models += self._mapped(scene for scene in scenes if not placed[scene].any())
        self._rig_held = rigging.held
        models = list(map(self._finished, models))
        if self.rig:
            models = [rigging.to_scale(model, self.rig) for model in models]
        return self._reviewed(models)

    def grow(
        self,
        old: list[Model],
        good: Sequence[bool],
        zooming: Sequence[str],
        new: Array,
        lost: Array,
    ) -> list[Model]:
        """Register other photos into each scene's largest model, whose cameras stay where they are.

        If that model was not `good`, the scene is mapped afresh too, and the better one is kept.
        A scene without a model is mapped, if it has some of the photos marked `new`, or some
        that have `lost` their model.
        """
        self.zooming, models = list(zooming), []
        self.matching.recall_cuts()
        asking = ~np.isin(self._names, [name for model in old for name in model.names])
        few = asking.sum() < FEW * len(asking)
        self.matching.match(self.matching.tried_pairs, asking, ENOUGH_TO_JOIN if few else ENOUGH)
        for scene in self._find_scenes():
            rows = [n for n, own in enumerate(old) if scene[photos_of(self.builder.index, own)[0]]]
            if rows:
                models += self._grown(scene, [old[n] for n in rows], good[rows[0]], new)
            elif (new | lost)[scene].any():
                models += map(self._finished, self._mapped([scene]))
        return self._reviewed(models)

    def _grown(self, scene: Array, old: list[Model], good: bool, added: Array) -> list[Model]:
        builder, mapper = self.builder, self._mapper(scene)
        model, *rest = grow_scene(mapper, old, added)
        if (new := ~np.isin(model.names, old[0].names)).any():
            model = add_colours(builder, add_points(builder, mapper.job(), model, new), new)
        models = grown = [model, *rest]
        if not good:
            models = improved(mapper, grown, [Remedy(self._afresh, needs=CLEARLY)])
        self.unmoved += old if models is grown else []
        return models

    def _afresh(self, mapper: SceneMapper, _: list[Model]) -> list[Model]:
        """Maps a scene from scratch, restoring the pairs that were cut to unfold its model."""
        folding = self.matching.folding
        self.matching.folding = folding[~mapper.scene[decode(folding).a]]
        self.matching.judge()
        return list(map(self._finished, self._mapped([mapper.scene])))

    def resume(self, models: list[Model], zooming: Sequence[str]) -> None:
        """Restores the state that goes with models that are up to date, and maps nothing."""
        self.zooming = list(zooming)
        self.matching.recall_cuts()
        self.matching.judge()
        self._find_scenes()
        self._reviewed(models)

    def _find_scenes(self) -> Iterator[Array]:
        """Sets `scenes`, and yields a (photos,) mask for each scene."""
        shots = self.rig.shots if self.rig else np.empty((0, 1), int)
        tied = from_lists(shots, shots.max(1))
        self.scenes = find_scenes(self.builder.index, self.matching.sound().verified, tied)
        return (self.scenes == number for number in np.unique(self.scenes))

    def _scene_of(self, model: Model) -> Array:
        """Returns a mask of the model's scene. A rig may join several scenes that share no view."""
        return np.isin(self.scenes, self.scenes[photos_of(self.builder.index, model)])

    def _mapper(self, scene: Array) -> SceneMapper:
        settings = MapperSettings(self._seed, rig_held=self._rig_held)
        return SceneMapper(self.matching, scene, settings)

    def _mapped(self, scenes: Iterable[Array]) -> list[Model]:
        models = []
        for mapper in map(self._mapper, scenes):
            models += map_scene(mapper)
            self.zooming += mapper.zooming
        return sorted(models, key=len, reverse=True)

    def _finished(self, model: Model) -> Model:
        job, model = on_gps(self._mapper(self._scene_of(model)), model)
        return add_colours(self.builder, add_points(self.builder, job, model))

    def best_fit(self, model: Model) -> Fit:
        """Returns how well the model could fit its GPS if all its cameras were free to move.

        A sample of its points is enough to tell.
        """
        step = 1 + len(model.observations.point) // (SAMPLED * len(model))
        sample = model.only(np.ones(len(model), bool), step)
        freed = on_gps(self._mapper(self._scene_of(model)), sample, may_change=False)[1]
        return find_frame(freed, facts_of(self.builder, freed))

    def _reviewed(self, models: list[Model]) -> list[Model]:
        for scene in map(self._scene_of, models):
            self.scenes[scene] = self.scenes[scene].min()
        # This removes the cameras that were tried and are unused.
        self.builder.database.remove_images(())
        self.matching.take(model_findings(self.matching, models).findings())
        return sorted(models, key=len, reverse=True)
