"""From a database's features to finished models: match, map, try harder, and fill with points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairpick.assessment.frame import find_frame
from pairpick.assessment.verdict import FOCAL_RATIO, has_usual_focals
from pairpick.colmap.mapper import FIRST_ANGLE, Job, adjust_to_gps, map_pairs, register
from pairpick.colmap.outcomes import Outcomes
from pairpick.core.options import PairOptions
from pairpick.geometry.model import WEAK, Model
from pairpick.geometry.poses import angles_between
from pairpick.pairing.context import shots_apart
from pairpick.pairing.edges import Edges, decode, encode
from pairpick.pairing.rules import Rules
from pairpick.reconstruction import second_try
from pairpick.reconstruction.assessing import facts_of
from pairpick.reconstruction.cameras import LENS, Lens
from pairpick.reconstruction.lenses import drift_from_exif, part_cameras, zooming
from pairpick.reconstruction.own_matcher import OwnMatcher
from pairpick.reconstruction.points import add_colours, add_points
from pairpick.reconstruction.suspects import Suspects
from pairpick.reconstruction.tries import budget_of, run_rounds
from pairpick.reconstruction.unfolding import Review
from pairpick.reconstruction.update import DatabaseUpdate
from pairpick.reconstruction.views import matched_views

ENOUGH = 10  # partners; more cost matches, and add little that the epipolar search doesn't
HELD_ERROR = 1.25  # times the error, with the focal length held at EXIF's; more shows EXIF wrong
BORNE_OUT = 0.9  # of the matches; sound models reach 0.97, and a higher limit maps some twice
CUTS = 2  # each costs a run of the mapper
FOLDING = "folding"  # the topic of a database's notes on the pairs that were cut
BRIDGE_POINTS = 20  # to place a photo between two pieces; fewer may join more, less surely
GPS_FLOOR = 0.3  # metres; fixes that are held more tightly would bend a sound model


class Modelling:
    """Call one of `map_afresh`, `grow` and `resume`. Models come largest first."""

    def __init__(self, update: DatabaseUpdate[OwnMatcher], choice: PairOptions, seed: int) -> None:
        self.update, self._choice, self._seed, self._focals_held = update, choice, seed, False
        self.outcomes = update.outcomes()
        self.rules = Rules(update.index, choice, self.outcomes.present, update.index.photos.names)
        self.folding = np.empty(0, np.int64)  # codes of the pairs cut to undo a fold
        self.zooming: Sequence[str] = ()  # photos that a flag keeps in one camera, though it zooms

    def map_afresh(self) -> list[Model]:
        # From no pairs, so that a resumed run tries what a clean one would.
        self._match(self.outcomes.only([]))
        models = self._well_begun(self._with_true_lenses(self._map()))
        for more_features in (False, True):
            if self._tried_harder(models, more_features):
                # A photo on few points may be in the wrong place, so it is placed anew.
                firm = [model.only(model.held >= WEAK) for model in models[:1]]
                start = firm[0] if firm and len(firm[0]) > max(2, len(models[0]) / 2) else None
                models = max(self._map(start), models, key=_worth)
        models = self._joined(self._unfolded(models))
        return [add_colours(self.update, self._filled(model)) for model in models]

    def grow(self, old: list[Model], zooming: Sequence[str]) -> list[Model]:
        """Register the other photos into the largest model, whose cameras stay where they are."""
        self.zooming, names = zooming, self.update.index.photos.names
        self._recall_cuts()
        self._match(self.outcomes, ~np.isin(names, old[0].names))
        model = self.update.colmap.call(register, self.job(), old[0])
        for more_features in (False, True):
            if self._tried_harder([model, *old[1:]], more_features, settled=old[0].names):
                model = self.update.colmap.call(register, self.job(), model)
        if (new := ~np.isin(model.names, old[0].names)).any():
            model = add_colours(self.update, add_points(self.update, self.job(), model, new), new)
        models = _with_rest(model, old[1:])
        self._take(self._review(models).findings())
        return models

    def resume(self, models: list[Model], zooming: Sequence[str]) -> None:
        """For models that are up to date."""
        self.zooming = zooming
        self._recall_cuts()
        self._judge()
        self._take(self._review(models).findings())

    def _recall_cuts(self) -> None:
        database, names = self.update.database, self.update.index.photos.names
        cut = list(database.notes(FOLDING))
        self.folding = self.outcomes.codes[
            np.isin(database.pair_ids(names, decode(self.outcomes.codes)), cut)
        ]

    def job(self) -> Job:
        pairs = self.update.database.pair_ids(self.update.index.photos.names, self.sound().verified)
        photos, pixel = int(self.outcomes.present.sum()), self.update.pixel()
        return Job(self.update.project, pairs, photos, self._seed, pixel, self._focals_held)

    def sound(self) -> Outcomes:
        aside = np.r_[self.suspects.codes, self.rules.denied]
        return self.outcomes.only(np.setdiff1d(self.outcomes.codes, aside))

    def _match(self, known: Outcomes, asking: np.ndarray | None = None) -> None:
        index, match = self.update.index, self.update.try_pairs
        self.outcomes, _ = run_rounds(index, known, self._choice, match, asking, ENOUGH)
        self._judge()

    def _judge(self) -> None:
        self._take(self.update.judge(self.outcomes, self.rules, self.folding))

    def _take(self, suspects: Suspects) -> None:
        self.suspects = suspects
        self.update.set_aside(suspects, self.rules)

    def _review(self, models: list[Model]) -> Review:
        return Review(self.suspects, models, self.update.index.photos.names)

    def _unfolded(self, models: list[Model]) -> list[Model]:
        """Where a model is folded, cut it there and map again; and keep what explains more."""
        review = self._review(models)
        for _ in range(CUTS):
            if not review.is_folded:
                break
            before = self.folding, self.suspects
            self.folding = np.union1d(self.folding, review.seam())
            self._judge()
            if (after := self._review(cut := self._map())).explained <= review.explained:
                self.folding, self.suspects = before
                break
            models, review = cut, after
        database, names = self.update.database, self.update.index.photos.names
        database.forget_notes(FOLDING)
        for pair in database.pair_ids(names, decode(self.folding)):
            database.note(FOLDING, pair, "")
        self._take(review.findings())
        return models

    def _joined(self, models: list[Model]) -> list[Model]:
        """A video breaks at a quick turn or a bare wall. Where a verified pair of next shots spans
        the break, the order vouches for photos that are placed on fewer points than usual.
        """
        if len(models) < 2:
            return models
        index, (a, b) = self.update.index, self.sound().verified
        names = index.photos.names
        inside = np.isin(names, models[0].names)
        beside = np.isin(names, [name for model in models[1:] for name in model.names]) & ~inside
        spanning = Edges(a, b).take(inside[a] & beside[b] | inside[b] & beside[a])
        if not np.any(shots_apart(index, spanning) <= 1):
            return models
        job = replace(self.job(), fewest_points=BRIDGE_POINTS)
        joined = _with_rest(self.update.colmap.call(register, job, models[0]), models[1:])
        if len(joined) == len(models) or (review := self._review(joined)).is_folded:
            return models
        self._take(review.findings())
        return joined

    def _map(self, start: Model | None = None) -> list[Model]:
        return self.update.colmap.call(
            map_pairs, replace(self.job(), first_angle=self._widest()), start
        )

    def _well_begun(self, models: list[Model]) -> list[Model]:
        """On flat ground the mapper now and then starts from a plane's other pose, and never
        recovers. Its model then contradicts its own matches, and another seed mends that.
        """
        if not models or self.zooming or self._review(models).share_borne_out() >= BORNE_OUT:
            return models
        self._seed += 1
        return max(models, self._map() or models, key=lambda found: len(found[0].sightings.point))

    def _widest(self) -> float:
        """Degrees that some strong pairs reach. Asked for more, COLMAP tries every pair in vain."""
        sound, angles = self.sound(), []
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
            part_cameras(self.update, focals)
            return self._map()
        if drift_from_exif(self.update, models[0]) > FOCAL_RATIO:
            # Over flat ground, or with a rolling shutter, the focal length can run away.
            self._focals_held = True
            held, free = self._map(), models[0]
            if held and len(held[0]) >= 0.9 * len(free):
                if (
                    held[0].mean_error < HELD_ERROR * free.mean_error
                    or not has_usual_focals(free).all()
                ):
                    return held
                for camera in free.cameras:
                    self.update.database.note(LENS, camera, Lens.CORRECTED.name)
            self._focals_held = False
        return models

    def _tried_harder(
        self, models: list[Model], more_features: bool, settled: Sequence[str] = ()
    ) -> bool:
        """Whether the needy photos have gained matches."""
        update, before = self.update, self.outcomes
        photos, edges = second_try.pairs_to_retry(update, before, self.rules, models, settled)
        new = ~np.isin(codes := encode(*edges), before.codes)
        afforded = np.cumsum(new) <= budget_of(self._choice, before) - len(before.codes)
        edges = edges.take((afforded | ~new) & ~np.isin(codes, self.suspects.codes))
        if len(edges.a) == 0:
            return False
        if more_features:
            second_try.add_features(update, photos)
        self.outcomes = second_try.retry(update, edges, before)
        if gained := second_try.has_gained(before, self.outcomes):
            self._judge()
        return gained

    def _filled(self, model: Model) -> Model:
        """Held against bowing by GPS where that is of use, and with all its points."""
        fit = find_frame(model, facts_of(self.update, model))
        if fit.in_metres and (fixes := fit.fixes) and fixes.with_heights:
            error = max(GPS_FLOOR, float(np.median(fit.misses)))
            job = replace(self.job(), gps=(fixes.rows, fixes.metres, error))
            model = self.update.colmap.call(adjust_to_gps, job, model.moved(fit.move))
            return add_points(self.update, job, model)
        return add_points(self.update, self.job(), model)


def _with_rest(largest: Model, others: list[Model]) -> list[Model]:
    return [largest, *(other for other in others if not set(other.names) <= set(largest.names))]


def _worth(models: list[Model]) -> float:
    """The photos of the largest, where one on few points counts for less."""
    return sum(0.5 * np.sum(1 + np.minimum(m.held / WEAK, 1)) for m in models[:1])
