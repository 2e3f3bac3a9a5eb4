"""Find the lens of one camera from the matches of a few pairs, before anything is mapped.

Under the right lens, each pair's matches fit one relative pose. Flat ground, or a walk straight
ahead, fits under many. So a lens has to beat the one expected by a margin.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pairpick.geometry import poses
from pairpick.geometry.cameras import FISHEYE, PERSPECTIVE, Camera
from pairpick.geometry.poses import RelativePose
from pairpick.geometry.verifying import FLAT_SHARE, View, coherent, rough_pose
from pairpick_index import Array

# A pair contributes at most about MATCHES matches, and needs FEWEST_MATCHES. Calibration needs
# FEWEST_PAIRS such pairs.
MATCHES, FEWEST_MATCHES, FEWEST_PAIRS = 150, 25, 3
# The scale of the epipolar error, in pixels. It is near the features' own error, so that slight
# distortion shows.
TOLERANCE = 0.7
# The focal lengths that the search starts from, in multiples of the longer side. They are close
# enough together for it to converge from the nearest.
FOCALS = {PERSPECTIVE: np.geomspace(0.35, 4, 8), FISHEYE: np.geomspace(0.25, 0.8, 5)}
FISHEYE_MODEL = "RADIAL_FISHEYE"  # two coefficients fit real lenses; more run wild in a small model
# The relative gain in fit that a lens needs to beat a guess, to beat EXIF, and as a fisheye to beat
# a perspective lens. Lower margins find milder faults, and follow noise.
OVER_GUESS, OVER_EXIF, OVER_PERSPECTIVE = 0.015, 0.08, 0.03
# The radial distortion at the frame's corner beyond which a perspective lens gives way to a fisheye
# that fits as well. Barrel distortion is negative.
BENT = -0.12
# From this fit on, no other lens could win by the margins above and still matter.
GOOD_FIT = 0.85


class LensTrial(NamedTuple):
    fits: Array  # for each pair, a soft inlier ratio, in which smaller errors count for more
    camera: Camera
    distortion: float
    poses: list[RelativePose | None]

    @property
    def fit(self) -> float:
        return float(self.fits.mean())

    def beats(self, other: "LensTrial", margin: float) -> bool:
        """Whether this lens fits better by `margin` in most pairs.

        A few pairs that gain much have only had more luck with their poses.
        """
        return bool(np.percentile(self.fits - other.fits, 35) > margin * other.fit)


def calibrate(expected: Camera, pairs: Sequence[tuple[Array, Array]], pixel: float) -> Camera:
    """Returns the camera that best fits the matches, or `expected` if none is clearly better.

    Each of `pairs` has the (n, 2) points of its unverified matches in both photos. A perspective
    camera may turn out to be a fisheye.
    """
    ends = [np.stack(pair)[:, coherent(*pair)] for pair in pairs]
    ends = [
        pair[:, :: 1 + pair.shape[1] // MATCHES] for pair in ends if pair.shape[1] >= FEWEST_MATCHES
    ]
    usable, ends = len(ends), [pair for pair in ends if not _is_flat(expected, pair, pixel)]
    # Where most pairs are planar, the rest often mix two motions, as on a row of look-alike houses.
    if len(ends) < max(FEWEST_PAIRS, usable / 2):
        return expected
    search = _Search(ends, pixel)
    plain = search.trial(expected, expected.focal, 0)
    if expected.known and plain.fit >= GOOD_FIT:
        return expected
    held, free = search.descend(plain, focal=False), search.best(expected, plain)
    margin = OVER_EXIF if expected.known else OVER_GUESS
    if free.beats(held, margin):
        best = free._replace(camera=replace(free.camera, known=True))
    else:
        best = held if held.beats(plain, OVER_GUESS) else plain
    if expected.family == PERSPECTIVE and free.fit < GOOD_FIT:
        fisheye = search.best(Camera.centred(FISHEYE_MODEL, expected.size, expected.focal, True))
        if fisheye.beats(free, OVER_PERSPECTIVE) or (
            fisheye.fit >= free.fit and _beyond_its_model(free)
        ):
            return fisheye.camera
    return best.camera


def _is_flat(camera: Camera, ends: Array, pixel: float) -> bool:
    """Whether a pair's matches lie on one plane.

    Such a pair fits any focal length, and a search would only follow its noise.
    """
    a, b = (View(camera, points, pixel).rays() for points in ends)
    plane = poses.fit_plane(a, b, 3 * TOLERANCE)
    return plane is not None and plane[1].mean() > FLAT_SHARE


def _beyond_its_model(trial: LensTrial) -> bool:
    """Whether r + k r³ turns back before the corner of the frame, or nearly so."""
    corner = math.hypot(*trial.camera.size) / 2 / trial.camera.focal
    return trial.distortion * corner**2 < BENT


class _Search:
    def __init__(self, pairs: list[Array], pixel: float) -> None:
        self._pairs, self._pixel = pairs, pixel

    def trial(
        self, camera: Camera, focal: float, distortion: float, near: LensTrial | None = None
    ) -> LensTrial:
        """Scores one lens. Starting from the poses of a trial `near` it saves the RANSAC."""
        camera, fits, found = camera.with_lens(focal, distortion), np.zeros(len(self._pairs)), []
        for number, ends in enumerate(self._pairs):
            one, two = (View(camera, points, self._pixel) for points in ends)
            a, b = one.rays(), two.rays()
            if near and (pose := near.poses[number]):
                pose = poses.refine(pose, a, b, 4 * TOLERANCE, 1)
            else:  # with twice the usual tolerance, since the lens may be far off
                pose = rough_pose(*(view._replace(pixel=2 * view.pixel) for view in (one, two)))
            if pose is not None and pose.translation.any():
                pose = poses.refine(pose, a, b, TOLERANCE, 2)
                errors = poses.epipolar_errors(pose.essential, a, b)
                fits[number] = np.mean(1 / (1 + (errors / TOLERANCE) ** 2))
            found.append(pose if fits[number] else None)
        return LensTrial(fits, camera, distortion, found)

    def best(self, camera: Camera, *others: LensTrial) -> LensTrial:
        starts = [self.trial(camera, f * max(camera.size), 0) for f in FOCALS[camera.family]]
        return self.descend(max([*starts, *others], key=lambda trial: trial.fit), focal=True)

    def descend(self, best: LensTrial, focal: bool) -> LensTrial:
        """Runs a compass search over the focal length and the distortion at the corners."""
        longer, corner = max(best.camera.size), math.hypot(*best.camera.size) / 2
        low, high = FOCALS[best.camera.family][[0, -1]] * longer * (0.8, 1.5)
        ways = [(1, 0), (-1, 0)] * focal + [(0, -1), (0, 1)] * (best.camera.family != FISHEYE)
        for step in (1, 0.35, 0.12):
            for zoom, bend in ways:
                for _ in range(4):
                    length = best.camera.focal * 1.18 ** (step * zoom)
                    bent = best.distortion * (corner / best.camera.focal) ** 2 + 0.05 * step * bend
                    if zoom and not low < length < high:
                        break
                    trial = self.trial(best.camera, length, bent * (length / corner) ** 2, best)
                    if trial.fit <= best.fit:
                        break
                    best = trial
        return best
