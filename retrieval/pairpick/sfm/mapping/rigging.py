"""Find the rig that took a scene's photos, and map them with its cameras held together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.rig import Rig
from pairpick.core.edges import encode
from pairpick.core.errors import PairpickError
from pairpick.geometry.verifying import TwoViewConfig
from pairpick.sfm.backend.mapper import adjust, register
from pairpick.sfm.backend.tried_pairs import TriedPairs
from pairpick.sfm.mapping.scene_mapper import SceneMapper
from pairpick.sfm.mapping.scoring import score
from pairpick.sfm.matching.cameras import LENS, Lens
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.shots import possible_shots
from pairpick.sfm.models.frame import find_frame
from pairpick.sfm.models.model import WEAK, Model, Similarity
from pairpick.sfm.models.rigs import (
    FEWEST_SHOTS,
    Turns,
    along_one_way,
    baselines,
    fit_rig,
    shot_poses,
    with_poses,
)
from pairpick.sfm.verdict.assessing import facts_of
from pairpick_index import Array

# Rounds of rig fitting. Each may register the photos of a further camera.
ROUNDS = 3
# The share of its score that a model must keep under the rig constraint. Constrained cameras always
# fit a little less closely, and those that only happened to move alike fit much less.
RIG_NEEDS = 0.97
# The share of its score that a model must keep when a rig's cameras are also given one centre. If
# the matches show pure rotations between them, RIG_NEEDS applies instead.
ONE_CENTRE_NEEDS = 0.993
# Cameras further apart than this share of the scene's depth are not tried with one centre.
CLEARLY_APART = 0.02


def _outside(model: Model, others: list[Model]) -> list[Model]:
    """Returns the other models, without the photos that `model` has."""
    parts = (other.only(~np.isin(other.names, model.names)) for other in others)
    return [part for part in parts if len(part) >= FEWEST_SHOTS and len(part.points)]


@dataclass
class Rigging:
    builder: DatabaseBuilder
    scenes: Array  # (photos,) each photo's scene
    sound: TriedPairs
    mapper: Callable[[Array], SceneMapper]  # makes a mapper for a (photos,) mask
    held: bool = False  # the cameras' poses in the rig are settled, and are not to be adjusted

    def as_given(self, given: Rig) -> list[Model]:
        """Maps with a rig whose poses are all known. Returns no model if COLMAP can't map it so."""
        before = self.builder.database.camera_ids()
        self._write(rig := Rig(self._shots_of(given), given.poses).known(), [])
        self.held = True
        return self._afresh(rig) or self._undone([], before, [])

    def rigged(self, models: list[Model], given: Rig | None) -> list[Model]:
        """Finds a rig, and returns the models under its constraint, largest first.

        They are returned unchanged if no rig is found, or if it makes them worse.
        """
        present, names, cameras = self.sound.present, self.builder.index.photos.names, 1
        if given:
            tables = [self._shots_of(given)]
        elif models:
            own = present & (self.scenes == self.scenes[self._rows(models[0]) >= 0][0])
            sets = [own] if (own == present).all() else [own, present]
            tables = [t for marks in sets for t in possible_shots(names, np.flatnonzero(marks))]
        for _ in range(ROUNDS if models else 0):
            fitted = [found for shots in tables for found in self._fitted(models, shots)]
            if not fitted:
                break
            rig, model = max(fitted, key=lambda found: (found[0].shots >= 0).sum())
            if len(rig.poses) <= cameras:
                break
            before = self.builder.database.camera_ids(), self.builder.database.rigs()
            if (better := self._with(rig, model)) is None:
                return self._undone(models, *before)
            models, cameras = self._in_place_of(better, models), len(rig.poses)
        return models

    def _shots_of(self, given: Rig) -> Array:
        """Returns the rig's table of shots, with -1 for each photo that is not in the database."""
        return np.where(self.sound.present[given.shots], given.shots, -1)

    def _in_place_of(self, rigged: Model, models: list[Model]) -> list[Model]:
        return [rigged, *_outside(rigged, models)]

    def _fitted(self, models: list[Model], shots: Array) -> Iterator[tuple[Rig, Model]]:
        """Yields the rig that the table `shots` gives, if any, and the model it was fitted in.

        That is the largest model, joined by any other whose cameras took the same path beside it.
        """
        model, turns = models[0], self._turns(shots)
        rig = fit_rig(model, self._rows(model), shots, turns)
        for other in _outside(model, models[1:]):
            ours, theirs = (np.where(shots >= 0, self._rows(m)[shots], -1) for m in (model, other))
            a, b = (rows[:, (rows >= 0).sum(0).argmax()] for rows in (ours, theirs))
            both = np.minimum(a, b) >= 0
            sure = rig or self.builder.index.manifest.rig or self.builder.options.rig_config
            ups = np.array([self._up(own) for own in (model, other)]) if sure else None
            if move := along_one_way(model, a[both], other, b[both], ups):
                joined = model.beside(other.moved(move))
                larger = fit_rig(joined, self._rows(joined), shots, turns)
                if larger and len(larger.poses) > (len(rig.poses) if rig else 1):
                    rig, model = larger, joined
        if rig:
            yield rig, model

    def _up(self, model: Model) -> Array:
        return find_frame(model, facts_of(self.builder, model), gps=False).move.rotation[2]

    def _scene_of(self, rig: Rig) -> Array:
        return np.isin(self.scenes, self.scenes[rig.shots[rig.shots >= 0]])

    def _afresh(self, rig: Rig) -> list[Model]:
        with suppress(PairpickError):  # COLMAP fails if it makes a model that has none of the rig
            return self.mapper(self._scene_of(rig)).run()
        return []

    def to_scale(self, model: Model, given: Rig) -> Model:
        """Scales the model to the units of the rig's file, if that gives any baseline."""
        found, true = baselines(model, self._rows(model), given)
        return (
            model.moved(Similarity(true / found, np.eye(3), np.zeros(3)))
            if true > 0 < found
            else model
        )

    def _rows(self, model: Model) -> Array:
        return model.rows_of(self.builder.index.photos.names)

    def _turns(self, shots: Array) -> Turns:
        """Returns the rotations between those cameras whose matches show a pure rotation.

        For views that were cut from one panorama, the matches alone give these.
        """
        row_of = {
            int(self.sound.codes[n]): n
            for n in np.flatnonzero(self.sound.kinds == TwoViewConfig.TURN)
        }
        found: Turns = {}
        for a, b in zip(*np.triu_indices(shots.shape[1], 1), strict=True):
            ends = shots[(shots[:, [a, b]] >= 0).all(1)][:, [a, b]]
            poses = [
                pose if first < second else pose.inverse()
                for (first, second), code in zip(ends, encode(*ends.T).tolist(), strict=True)
                if code in row_of and (pose := self.sound.pose(int(row_of[code])))
            ]
            if len(poses) >= min(FEWEST_SHOTS, len(ends)) > 0:
                turn = Rotation.from_matrix([pose.rotation for pose in poses]).mean().as_matrix()
                found[int(a), int(b)], found[int(b), int(a)] = turn, turn.T
        return found

    def _write(self, rig: Rig, models: list[Model]) -> None:
        """Writes the rig to the database, with one set of intrinsics for each of its cameras.

        They start from the values that the models have found.
        """
        database, names = self.builder.database, self.builder.index.photos.names
        ids, camera_of, stored = database.ids(), database.camera_ids(), database.cameras()
        images = np.array([ids.get(name, -1) for name in names] + [-1])[rig.shots]
        found = {key: camera for model in models for key, camera in model.cameras.items()}
        lenses = database.notes(LENS)
        others = [
            old for old in database.rigs() if not np.isin(old.shots[old.shots >= 0], images).any()
        ]
        for own in images.T:
            keys = [camera_of[image] for image in own[own >= 0].tolist()]
            lens = sorted((found.get(key, stored[key]) for key in keys), key=lambda c: c.focal)
            key = database.add_camera(replace(lens[len(lens) // 2], known=True))
            database.note(
                LENS, key, lenses.get(keys[0], "").replace("ZOOM", "") or Lens.GUESSED.name
            )
            for image in own[own >= 0].tolist():
                database.set_camera(image, key)
        database.set_rigs([*others, Rig(images, rig.poses)])
        database.commit()

    def _centred(self, model: Model) -> Model:
        assert model.shots is not None
        shot = np.unique(model.shots, return_inverse=True)[1]
        seen = np.bincount(model.observations.photo, minlength=len(model)) + 1e-6
        sums = np.column_stack([np.bincount(shot, seen * axis) for axis in model.centres.T])
        return replace(model, centres=(sums / np.bincount(shot, seen)[:, None])[shot])

    def _undone(
        self,
        models: list[Model],
        cameras: dict[int, int],
        rigs: list[Rig],
    ) -> list[Model]:
        database = self.builder.database
        for image, camera in cameras.items():
            database.set_camera(image, camera)
        database.set_rigs(rigs)
        database.commit()
        return models

    def _with(self, rig: Rig, model: Model) -> Model | None:
        """Returns a model under the rig constraint, or None if that scores too low.

        It is the better of two: `model` with its poses corrected to the rig, and one mapped afresh.
        """
        builder, names = self.builder, self.builder.index.photos.names
        self._write(rig, [model])
        job = (mapper := self.mapper(self._scene_of(rig))).job()
        poses = {names[n]: pose for n, pose in shot_poses(model, self._rows(model), rig).items()}
        ids, camera_of = builder.database.ids(), builder.database.camera_ids()
        start = with_poses(model, sorted({*model.names, *poses}), poses)
        images = np.array([ids[name] for name in start.names])
        keys = np.array([camera_of[image] for image in images.tolist()])
        cameras = builder.database.cameras() | model.cameras
        frames = {
            ids[names[n]]: min(ids[names[m]] for m in shot[shot >= 0])
            for shot in rig.shots
            for n in shot[shot >= 0]
        }
        start = replace(
            start,
            images=images,
            camera_of=keys,
            cameras={key: cameras[key] for key in keys.tolist()},
            shots=np.array([frames.get(image, image) for image in images.tolist()]),
        )
        tries = [builder.colmap.call(register, job, builder.colmap.call(adjust, job, start))]
        if (
            len(tries[0]) < np.sum(self._scene_of(rig) & self.sound.present)
            or tries[0].held.min() < WEAK
        ):
            fresh = self._afresh(rig)[:1]
            tries += [new for new in fresh if new.cameras.keys() >= start.cameras.keys()]

        def scored(found: Model) -> tuple[float, Model]:
            return score(mapper, [found], mapper.matching.suspects), found

        def about_one_centre(found: Model) -> Model:
            """Adjusts the model so that the rig's cameras share one centre.

            Views cut from a panorama do so exactly, which free cameras only approximate.
            """
            holding = replace(job, rig_held=True)
            found = builder.colmap.call(adjust, holding, self._centred(found))
            found = builder.colmap.call(adjust, job, found)  # refines the cameras' rotations
            return builder.colmap.call(adjust, holding, self._centred(found))

        def best_of(found: Iterable[Model]) -> tuple[float, Model]:
            return max(map(scored, found), key=lambda own: own[0])

        reached, best = best_of(builder.colmap.call(adjust, job, found) for found in tries)
        turning = len({camera for camera, _ in self._turns(rig.shots)}) == len(rig.poses)
        apart = np.linalg.norm(rig.poses[:, :3, 3], axis=1).max() / np.nanmedian(model.depths)
        self.held = False
        if turning or apart < CLEARLY_APART:
            central = best_of(map(about_one_centre, tries))
            self.held = bool(central[0] >= (RIG_NEEDS if turning else ONE_CENTRE_NEEDS) * reached)
            reached, best = central if self.held else (reached, best)
        return best if reached >= RIG_NEEDS * scored(model)[0] else None
