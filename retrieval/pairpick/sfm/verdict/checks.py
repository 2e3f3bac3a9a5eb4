"""Whether a model is good, doubtful or bad, with reasons that name photos and a remedy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pairpick.core.edges import Edges
from pairpick.core.errors import count
from pairpick.core.results import BAD, DOUBTFUL, GOOD, Reason
from pairpick.geometry.cameras import PERSPECTIVE
from pairpick.sfm.models.frame import Fit
from pairpick.sfm.models.model import WEAK, Model
from pairpick.sfm.verdict import measures
from pairpick.sfm.verdict.measures import Pairs
from pairpick_index import Array

# A fault in this share of the photos spoils the whole model, and not only a part of it.
MANY = 1 / 3
# The least triangulation angle, in degrees. Below it, an error of half a pixel is over a hundredth
# of the depth.
FLAT_ANGLE = 2.0
# The inliers from which a pair is tested against the model. A weaker pair may be a repeated window,
# which the mapper rightly ignores.
STRONG = 60
# A photo is reported if the model contradicts over this share of its inliers. That is more than a
# few repeated windows explain.
OUTWEIGHED = 0.4
# A step of this many times the median is a jump, if its photos match at least half as well as
# usual.
JUMP = 12.0
# The lens model is doubted if the error at the rim is over RIM_RATIO times that in the middle, and
# over RIM_ERROR pixels at the resolution of feature extraction.
RIM_RATIO, RIM_ERROR = 1.8, 0.6
USUAL_FOCALS = 0.25, 12.0  # the range of plausible focal lengths, in multiples of the longer side
# The largest factor between a focal length and the stated one. Over flat ground, a sound model is
# off by up to a third.
FOCAL_RATIO = 1.35
# The largest median distance of the cameras from GPS, in multiples of the fixes' own error.
GPS_MISS = 6.0


@dataclass(frozen=True)
class Assessment:
    model: Model
    pairs: Pairs
    fit: Fit
    pixel: float  # a pixel at the resolution of feature extraction, in pixels of the files
    stated_focals: Array  # (n,) pixels, by EXIF or by the user; or 0
    flags: str = ""  # the user's flags that may have cost matches, such as "--max-pairs"

    @cached_property
    def angles(self) -> Array:
        return measures.triangulation_angles(self.model)

    def reasons(self) -> Iterator[Reason]:
        checks = self._depth, self._points, self._agreement, self._lens, self._gps
        for check in checks:
            yield from check()

    def _on(self, check: str, photos: Array, text: str, remedy: str) -> Iterator[Reason]:
        """`photos` is (n,) bool, and `text` has {} for their count."""
        if photos.any():
            names = [self.model.names[photo] for photo in np.flatnonzero(photos)]
            level = BAD if photos.mean() >= MANY else DOUBTFUL
            yield Reason(check, level, text.format(count(len(names), "photo")), remedy, names)

    def _per_photo(self, weights: Array) -> Array:
        return np.bincount(np.concatenate(self.pairs.edges), np.tile(weights, 2), len(self.model))

    @cached_property
    def without_depth(self) -> Array:
        turning = self._per_photo(self.pairs.inliers * self.pairs.turns)
        # Under a wrong focal length, a pure rotation passes for a translation past a flat scene.
        only_turning = turning > 0.9 * self._per_photo(self.pairs.inliers)
        # If only a few photos purely rotate, they are bursts, which their leaders hold in place.
        only_turning &= only_turning.mean() > 0.5
        return only_turning | ((self.angles < FLAT_ANGLE) & (self.model.held >= WEAK))

    def _depth(self) -> Iterator[Reason]:
        yield from self._on(
            "depth",
            self.without_depth,
            "There is no depth in {}: the camera turned, or moved too little for the distance.",
            "Take photos from spots further apart, walking sideways rather than turning.",
        )

    def _points(self) -> Iterator[Reason]:
        yield from self._on(
            "points",
            (self.model.held < WEAK) & ~self.without_depth & (len(self.model) > 2),
            f"Under {WEAK} points that two more photos see hold {{}} in place.",
            f"Run again without {self.flags}."
            if self.flags
            else "Each place needs to be in three sharp photos; take these again, or add more.",
        )
        if len(self.model) == 2:
            text = "The model has two photos, and no third to check them by."
            yield Reason("points", BAD, text, "Add photos that overlap both.", self.model.names)

    @cached_property
    def _against(self) -> Array:
        """(pairs,) bool: the strong pairs that the model contradicts.

        Pairs that match only in part are exempt, since the model is right to ignore matches to a
        second copy of an object.
        """
        strong = (self.pairs.inliers >= STRONG) & ~self.pairs.in_part
        return measures.contradicted(self.model, self.pairs, strong & ~self.pairs.turns)

    @cached_property
    def _outweighed(self) -> Array:
        inliers = self.pairs.inliers
        counting = inliers * (self._against | ~self.pairs.in_part)
        return self._per_photo(inliers * self._against) > OUTWEIGHED * self._per_photo(counting)

    @property
    def contradicted(self) -> Edges:
        """The contradicted pairs of the photos that a reason names, as rows of the model."""
        a, b = edges = self.pairs.edges
        return edges.take(
            self._against & (self._outweighed[a] | self._outweighed[b] | self.pairs.next_shot)
        )

    def _agreement(self) -> Iterator[Reason]:
        model, pairs, against = self.model, self.pairs, self._against
        remedy = "The report lists those pairs. Mark any that shows two places, and run again."
        yield from self._on(
            "pairs",
            self._outweighed,
            "The cameras contradict many of the verified matches of {}.",
            remedy,
        )
        if (rows := np.flatnonzero(pairs.next_shot & ~pairs.turns)).size >= len(model) / 2:
            a, b = pairs.edges.take(rows)
            steps = np.linalg.norm(model.centres[a] - model.centres[b], axis=1)
            # Measure each step relative to the scene's depth.
            steps /= np.fmin(model.depths[a], model.depths[b])
            well = pairs.inliers[rows] >= np.median(pairs.inliers[rows]) / 2
            jumps = well & (against[rows] | (steps > max(1, JUMP * np.nanmedian(steps))))
            yield from self._on(
                "jumps",
                np.isin(np.arange(len(model)), np.r_[a[jumps], b[jumps]]),
                "The camera jumps between {} that follow each other and match well.",
                remedy,
            )

    def _lens(self) -> Iterator[Reason]:
        model, (middle, rim) = self.model, measures.rim_errors(self.model, self.pixel)
        cameras = [model.camera(photo) for photo in range(len(model))]
        plain = np.array([camera.family == PERSPECTIVE for camera in cameras])
        if plain.any() and middle and rim > max(RIM_ERROR, RIM_RATIO * middle):
            text = f"The error is {rim / middle:.1f} times as large at the frame's edge as within."
            remedy = "Try --camera-model OPENCV, or OPENCV_FISHEYE for a very wide lens."
            yield Reason("edge", DOUBTFUL, text, remedy, [])
        yield from self._on(
            "focal",
            ~has_usual_focals(model) & ~self.without_depth,
            "The focal length of {} is one that no usual lens has.",
            "Give it with --camera-params, or try --cameras single if one lens took them all.",
        )
        focals, stated = np.array([camera.focal for camera in cameras]), self.stated_focals
        ratios = np.where(stated > 0, focals / np.maximum(stated, 1), 1)
        ran = (np.maximum(ratios, 1 / ratios) > FOCAL_RATIO) & plain & ~self.without_depth
        if len(rows := np.flatnonzero(ran & has_usual_focals(model))):
            yield Reason(
                "focal",
                DOUBTFUL,
                f"The focal length of {count(len(rows), 'photo')} has run from "
                f"{np.median(stated[rows]):,.0f} to {np.median(focals[rows]):,.0f} pixels.",
                "If you know the lens, give it with --camera-params and --hold-camera.",
                [model.names[row] for row in rows],
            )

    def _gps(self) -> Iterator[Reason]:
        fixes, misses = self.fit.fixes, self.fit.misses
        if fixes and self.fit.is_bowed:
            yield Reason(
                "bowed",
                DOUBTFUL,
                f"The model is bowed by {self.fit.bow:.1f} m against its GPS positions.",
                "Add some oblique photos, or give the lens by --camera-params and --hold-camera.",
                [],
            )
        elif fixes and np.median(misses) > GPS_MISS * fixes.error:
            worst = fixes.rows[np.argsort(-misses)[: len(misses) // 2]]
            yield Reason(
                "gps",
                DOUBTFUL,
                f"Half of the cameras are over {np.median(misses):.1f} m from their GPS positions.",
                "Compare the model with the map in the report. Either it is bent, or the GPS is.",
                [self.model.names[photo] for photo in worst],
            )


def has_usual_focals(model: Model) -> Array:
    """(n,) bool. Only a perspective camera is doubted."""
    cameras = list(map(model.camera, range(len(model))))
    in_sides = np.array([camera.focal / max(camera.size) for camera in cameras])
    usual = (in_sides > USUAL_FOCALS[0]) & (in_sides < USUAL_FOCALS[1])
    return usual | [camera.family != PERSPECTIVE for camera in cameras]


def verdict_of(reasons: Iterable[Reason]) -> str:
    return max((reason.level for reason in reasons), key=(DOUBTFUL, BAD).index, default=GOOD)


def worst_first(reasons: Sequence[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: reason.level != BAD)
