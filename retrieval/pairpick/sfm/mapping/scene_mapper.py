"""Map one scene: run COLMAP's mapper, and try again wherever its models fall short."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pairpick.core.edges import Edges, components, encode
from pairpick.geometry.poses import angles_between
from pairpick.judging.graph import Finding
from pairpick.sfm.colmap.mapper import (
    FIRST_ANGLE,
    Job,
    adjust_to_gps,
    map_globally,
    map_pairs,
    register,
)
from pairpick.sfm.geometry.frame import find_frame
from pairpick.sfm.geometry.model import WEAK, Model
from pairpick.sfm.mapping.matched import Matched
from pairpick.sfm.mapping.points import add_colours, add_points
from pairpick.sfm.matching import second_try
from pairpick.sfm.matching.cameras import LENS, Lens
from pairpick.sfm.matching.lenses import drift_from_exif, part_cameras, zooming
from pairpick.sfm.matching.tries import budget_of
from pairpick.sfm.matching.views import matched_views
from pairpick.sfm.verdict.assessing import facts_of, photos_of
from pairpick.sfm.verdict.checks import FOCAL_RATIO, has_usual_focals
from pairpick_index import Array

HELD_ERROR = 1.25  # times the error, with the focal length held at EXIF's; more shows EXIF wrong
EARNED = 0.98  # of the model with one lens; the mapper's own runs differ by about the rest
BORNE_OUT = 0.9  # of the matches; sound models reach 0.97, and a higher limit maps some twice
OWN_RUN = 5  # photos of a group that is mapped by itself; smaller ones would make many runs
NEAR_SHOTS, IN_ORDER = 3, 0.75  # the latter: of the photos verify with the next, in a true order
MOST = 0.7  # of a walk's photos; with fewer in its model, the mapper runs again more boldly
CUTS = 2  # each costs a run of the mapper
BRIDGE_POINTS = 20  # to place a photo between two pieces; fewer may join more, less surely
# From so many photos the global mapper is tried first, if each camera has so many. It is quicker,
# and less sure: its model is kept only if it places this share of them.
LARGE, FOR_EACH_CAMERA, PLACED = 500, 20, 0.9
GPS_FLOOR = 0.3  # metres; fixes that are held more tightly would bend a sound model


class SceneMapper:
    """`scene` marks its photos. Models come largest first."""

    def __init__(self, matched: Matched, scene: Array, seed: int) -> None:
        self._matched, self.update, self._scene, self._seed = matched, matched.update, scene, seed
        self.focals_held = self.rig_held = False
        self.ahead: list[tuple[Job, list[Model]]] = []  # `first_jobs` that a cluster has done
        self.zooming: list[str] = []  # photos that a flag keeps in one camera, though it zooms

    def mapped(self) -> list[Model]:
        models = self._with_near_shots(self._well_begun(self._with_true_lenses(self.run_mapper())))
        for more_features in (False, True):
            if self._tried_harder(models, more_features):
                # A photo on few points may be in the wrong place, so it is placed anew.
                firm = [model.only(model.held >= WEAK) for model in models[:1]]
                start = firm[0] if firm and len(firm[0]) > max(2, len(models[0]) / 2) else None
                models = max(self.run_mapper(start), models, key=_worth)
        return self._joined(self._with_remainder(self._with_near_shots(self._unfolded(models))))

    def _with_remainder(self, models: list[Model]) -> list[Model]:
        """When COLMAP goes on from a model, it starts no other."""
        edges, names = self._matched.sound(self._scene).verified, self.update.index.photos.names
        left = ~np.isin(names, [name for model in models for name in model.names])
        rest = edges.take(left[edges.a] & left[edges.b])
        if not models or np.bincount(components(rest, len(names))).max() < OWN_RUN:
            return models
        job = replace(self.job(rest), first_angle=self._widest())
        found = self.update.colmap.call(map_pairs, job)
        return sorted([*models, *(m for m in found if len(m) >= OWN_RUN)], key=len, reverse=True)

    def grown(self, old: list[Model], added: Array) -> list[Model]:
        """`added` marks the new photos. The others have tried harder with each other before."""
        model = self.update.colmap.call(register, self.job(), old[0])
        for more_features in (False, True):
            if self._tried_harder([model, *old[1:]], more_features, old[0].names, added):
                model = self.update.colmap.call(register, self.job(), model)
        if (new := ~np.isin(model.names, old[0].names)).any():
            model = add_colours(self.update, add_points(self.update, self.job(), model, new), new)
        return _with_rest(model, old[1:])

    def filled(self, model: Model) -> Model:
        """Held against bowing by GPS where that is of use, and with all its points."""
        fit = find_frame(model, facts_of(self.update, model))
        if fit.in_metres and (fixes := fit.fixes) and fixes.with_heights:
            error = max(GPS_FLOOR, float(np.median(fit.misses)))
            job = replace(self.job(), gps=(fixes.rows, fixes.metres, error))
            model = self.update.colmap.call(adjust_to_gps, job, model.moved(fit.move))
            return add_points(self.update, job, model)
        return add_points(self.update, self.job(), model)

    def job(self, edges: Edges | None = None) -> Job:
        names, own = self.update.index.photos.names, self._scene & self._matched.outcomes.present
        pairs = self.update.database.pair_ids(
            names, edges or self._matched.sound(self._scene).verified
        )
        pixel, held = self.update.pixel(self._scene), (self.focals_held, self.rig_held)
        return Job(self.update.project, pairs, int(own.sum()), self._seed, pixel, *held)

    def first_jobs(self) -> list[Job]:
        """What `mapped` will first ask of the incremental mapper, and may be done `ahead`."""
        return [job for job, edges, _ in self._groups(None) if not self._is_large(edges)]

    def _groups(self, start: Model | None) -> Iterator[tuple[Job, Edges, Model | None]]:
        """Each large group by itself, since COLMAP's tries at a start can run out on another."""
        edges, angle = self._matched.sound(self._scene).verified, self._widest()
        group = components(edges, len(self._scene))
        sizes, first = np.bincount(group), -1
        if start:
            first = group[photos_of(self.update.index, start)[0]]
        apart = (sizes >= OWN_RUN) & (not self.update.database.rigs())
        runs = np.where(apart[group], group, first if start else sizes.argmax())[edges.a]
        for run in np.unique(runs):
            own = edges.take(runs == run)
            yield replace(self.job(own), first_angle=angle), own, start if run == first else None

    def run_mapper(self, start: Model | None = None) -> list[Model]:
        models = []
        for job, edges, own_start in self._groups(start):
            found = self._all_at_once(job, edges) if not own_start and self._is_large(edges) else []
            if self.ahead and self.ahead[0][0] == job:
                found = self.ahead.pop(0)[1]
            elif not found:
                found = self.update.colmap.call(map_pairs, job, own_start)
            photos, placed = len(np.unique(edges)), sum(map(len, found[:1]))
            following = self.update.index.shots_apart(edges, self._matched.outcomes.verified) == 1
            walk = np.sum(following) >= IN_ORDER * photos
            # Down a street or a corridor, each step is straight ahead and leaves few points.
            if placed <= 2 < photos or (walk and placed < MOST * photos and not start):
                fewest = BRIDGE_POINTS if walk else job.fewest_points
                bolder = replace(job, ahead=True, fewest_points=fewest)
                more = self.update.colmap.call(map_pairs, bolder)
                found = (
                    found if self._matched.review(more).is_folded else max(found, more, key=_worth)
                )
            models += found
        self.ahead = []
        return sorted(models, key=len, reverse=True)

    def _is_large(self, edges: Edges) -> bool:
        database = self.update.database
        images, camera_of = np.unique(self.update.id_pairs(edges)).tolist(), database.camera_ids()
        cameras = {camera_of[image] for image in images}
        return len(images) >= max(LARGE, FOR_EACH_CAMERA * len(cameras)) and not database.rigs()

    def _all_at_once(self, job: Job, edges: Edges) -> list[Model]:
        """The global mapper's model, if that is sound."""
        found = [m.only(m.held >= WEAK) for m in self.update.colmap.call(map_globally, job)]
        if sum(map(len, found)) < PLACED * len(np.unique(edges)):
            return []
        review = self._matched.review(found)
        return found if review.share_borne_out() >= BORNE_OUT and not review.is_folded else []

    def _well_begun(self, models: list[Model]) -> list[Model]:
        """On flat ground the mapper now and then starts from a plane's other pose, and never
        recovers. Its model then contradicts its own matches, and another seed mends that.
        """
        if (
            not models
            or self.zooming
            or self._matched.review(models).share_borne_out() >= BORNE_OUT
        ):
            return models
        self._seed += 1
        return max(models, self.run_mapper() or models, key=_seen)

    def _widest(self) -> float:
        """Degrees that some strong pairs reach. Asked for more, COLMAP tries every pair in vain."""
        sound, angles = self._matched.sound(self._scene), []
        views = matched_views(self.update.database, self.update.index.photos.names, sound)
        strong = np.flatnonzero(sound.inliers >= min(100, sound.inliers.max(initial=1)))
        for row in strong[:: 1 + len(strong) // 200].tolist():
            if pose := sound.pose(row):
                a, b = (view.camera.rays(view.points) for view in views(row))
                angles.append(np.median(angles_between(a @ pose.rotation.T, b)))
        reached = np.degrees(np.percentile(angles, 90)) if angles else FIRST_ANGLE
        return float(np.clip(reached, 3, FIRST_ANGLE))

    def _with_true_lenses(self, models: list[Model]) -> list[Model]:
        if not models:
            return models
        if focals := zooming(self.update, self.job(), models[0]):
            if self.update.options.cameras != "auto" or self.update.options.camera_params:
                self.zooming = list(focals)
                return models
            before = self.update.database.camera_ids()
            part_cameras(self.update, focals, self._scene)
            # More cameras always fit more closely, so they must also keep the photos and points.
            parted = self.run_mapper()
            if _worth(parted) >= EARNED * _worth(models) and _seen(parted) >= EARNED * _seen(
                models
            ):
                return parted
            for image, camera in before.items():
                self.update.database.set_camera(image, camera)
            self.update.database.commit()
        if drift_from_exif(self.update, models[0]) > FOCAL_RATIO:
            # Over flat ground, or with a rolling shutter, the focal length can run away.
            self.focals_held = True
            held, free = self.run_mapper(), models[0]
            if held and len(held[0]) >= 0.9 * len(free):
                if (
                    held[0].mean_error < HELD_ERROR * free.mean_error
                    or not has_usual_focals(free).all()
                ):
                    return held
                for camera in free.cameras:
                    self.update.database.note(LENS, camera, Lens.CORRECTED.name)
            self.focals_held = False
        return models

    def _with_near_shots(self, models: list[Model]) -> list[Model]:
        """One wrong pose makes the judge doubt the true pairs around it, and the model ends there.

        So where the order is true, near shots get a try. A fold would show in the model.
        """
        if not models:
            return models
        index, graph, before = (
            self.update.index,
            self._matched.suspects.graph,
            self._matched.suspects,
        )
        inside = np.isin(index.photos.names, models[0].names)
        rows = before.found.contradicted & (before.found.findings != Finding.FOLDING)
        rows &= (
            self._scene[graph.a]
            & (graph.shots <= NEAR_SHOTS)
            & ~(inside[graph.a] & inside[graph.b])
        )
        following = np.sum(self._scene[graph.a] & (graph.shots == 1))
        if not rows.any() or following < IN_ORDER * self._scene.sum():
            return models
        self._matched.take(before.with_findings(rows, Finding.SOUND))
        more = self.run_mapper(models[0])
        if _worth(more) > _worth(models) + 1 and not self._matched.review(more).is_folded:
            return more
        self._matched.take(before)
        return models

    def _tried_harder(
        self,
        models: list[Model],
        more_features: bool,
        settled: Sequence[str] = (),
        added: Array | None = None,
    ) -> bool:
        """Whether the needy photos have gained matches."""
        update, before = self.update, self._matched.outcomes
        photos, edges = second_try.pairs_to_retry(
            update, before, self._matched.rules, models, settled, self._scene
        )
        if added is not None:
            edges = edges.take(added[edges.a] | added[edges.b])
            photos = photos[np.isin(photos, edges)]
        new = ~np.isin(codes := encode(*edges), before.codes)
        afforded = np.cumsum(new) <= budget_of(self._matched.choice, before) - len(before.codes)
        edges = edges.take((afforded | ~new) & ~np.isin(codes, self._matched.suspects.codes))
        if len(edges.a) == 0:
            return False
        if more_features:
            second_try.add_features(update, photos)
        self._matched.outcomes = second_try.retry(update, edges, before)
        if gained := second_try.has_gained(before, self._matched.outcomes):
            self._matched.judge()
        return gained

    def _unfolded(self, models: list[Model]) -> list[Model]:
        """Where a model is folded, cut it there and map again; and keep what explains more."""
        review = self._matched.review(models)
        for _ in range(CUTS):
            if not review.is_folded:
                break
            before = self._matched.folding, self._matched.suspects
            self._matched.folding = np.union1d(self._matched.folding, review.seam())
            self._matched.judge()
            if (
                after := self._matched.review(cut := self.run_mapper())
            ).explained <= review.explained:
                self._matched.folding, self._matched.suspects = before
                break
            models, review = cut, after
        self._matched.note_cuts()
        self._matched.take(review.findings())
        return models

    def _joined(self, models: list[Model]) -> list[Model]:
        """A video breaks at a quick turn or a bare wall. Where a verified pair of next shots spans
        the break, the order vouches for photos that are placed on fewer points than usual.
        """
        if len(models) < 2:
            return models
        index, (a, b) = self.update.index, self._matched.sound(self._scene).verified
        names = index.photos.names
        inside = np.isin(names, models[0].names)
        beside = np.isin(names, [name for model in models[1:] for name in model.names]) & ~inside
        spanning = Edges(a, b).take(inside[a] & beside[b] | inside[b] & beside[a])
        if not np.any(index.shots_apart(spanning, self._matched.outcomes.verified) <= 1):
            return models
        job = replace(self.job(), fewest_points=BRIDGE_POINTS)
        joined = _with_rest(self.update.colmap.call(register, job, models[0]), models[1:])
        if len(joined) == len(models) or (review := self._matched.review(joined)).is_folded:
            return models
        self._matched.take(review.findings())
        return joined


def _with_rest(largest: Model, others: list[Model]) -> list[Model]:
    return [largest, *(other for other in others if not set(other.names) <= set(largest.names))]


def _worth(models: list[Model]) -> float:
    """The photos of the largest, where one on few points counts for less."""
    return sum(0.5 * np.sum(1 + np.minimum(m.held / WEAK, 1)) for m in models[:1])


def _seen(models: list[Model]) -> int:
    return sum(len(model.observations.point) for model in models[:1])
