"""Geometric verification: a pair's inliers, its two-view configuration and its relative pose."""

from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.geometry import poses
from pairpick.geometry.cameras import PANORAMA, Camera
from pairpick.geometry.poses import Rays, RelativePose
from pairpick_index import Array

MIN_INLIERS = 15  # the fewest inliers that COLMAP's mappers accept for a pair
TOLERANCE = 1.5  # The inlier threshold, in pixels of the image that features were found on.
# A match is *coherent* if at least SHARED of its NEIGHBOURS nearest matches in one photo are also
# among its nearest in the other. RANSAC runs on the coherent matches.
NEIGHBOURS, SHARED = 8, 3
# The fewest inliers that must be coherent. Fewer would fit some pose by chance.
FEWEST_COHERENT = 9
# The most matches that are tested for coherence. The time grows with the square of this.
MOST_COMPARED = 400
# A pair is planar, or a pure rotation, if this share of its inliers fits one homography, or one
# rotation.
FLAT_SHARE = 0.8
# The error allowed in the cheirality test, in radians, where the intrinsics are only rough.
ROUGH = 0.1
# Known intrinsics are doubted if a fundamental matrix has this many times the pose's inliers.
FREE_GAIN = 1.15
# The multiples of a guessed focal length that the test for a pure rotation tries. With a still
# longer focal length, a sideways step along a wall would pass for a rotation.
OTHER_FOCALS = np.geomspace(0.3, 2.5, 60)


class TwoViewConfig(IntEnum):
    """The kind of a pair's two-view geometry. The values are COLMAP's."""

    FAILED = 0
    CALIBRATED = 2
    UNCALIBRATED = 3  # The intrinsics are not known well enough, so the pose is rough.
    PLANAR = 4
    TURN = 5  # A pure rotation, which gives no depth. COLMAP calls it PANORAMIC.


class View(NamedTuple):
    """One photo's camera, and its keypoints in a set of matches."""

    camera: Camera
    points: Array  # (n, 2) pixels of the file
    pixel: float  # file pixels per pixel of the image that features were found on

    def rays(self) -> Rays:
        return Rays.through(self.camera, self.points.astype(float), self.pixel)

    def take(self, rows: Array | slice) -> "View":
        return self._replace(points=self.points[rows])


class Verified(NamedTuple):
    kind: TwoViewConfig
    inliers: Array  # rows of the matches
    pose: RelativePose | None = None
    epipolar: Array | None = None  # (3, 3), between the rays: essential unless UNCALIBRATED
    warp: Array | None = None  # (3, 3) homography between the rays, if PLANAR or TURN


FAILED = Verified(TwoViewConfig.FAILED, np.empty(0, int))


def coherent(a: Array, b: Array) -> Array:
    """Returns the rows of the matches that have much the same neighbours in both photos.

    `a` and `b` are the (n, 2) matched points. The test needs no camera model, so any lens will do.
    """
    rows = np.arange(0, len(a), 1 + len(a) // MOST_COMPARED)
    # SIFT gives some keypoints two orientations. Only one is kept, or they would support each
    # other.
    for side in (a, b):
        rows = rows[np.unique(side[rows] @ np.array([1, 1j]), return_index=True)[1]]
    if len(rows) <= NEIGHBOURS:
        return rows[:0]
    near = True
    for side in (a, b):
        x, y = side[rows].astype(np.float32).T
        squares = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
        near &= squares <= np.partition(squares, NEIGHBOURS, axis=1)[:, NEIGHBOURS, None]
    return np.sort(rows[np.sum(near, axis=1) > SHARED])


def fit_free(a: Rays, b: Rays, tolerance: float = TOLERANCE) -> Array | None:
    """A fundamental matrix between the rays, which holds whatever the focal lengths."""
    ends, limit = poses.on_planes(a, b), tolerance * a.radians_per_pixel()
    if len(ends[0]) >= poses.FEWEST:
        # OpenCV fails an assertion on some degenerate sets, which then don't verify.
        with suppress(cv2.error):
            matrix, _ = cv2.findFundamentalMat(*ends, cv2.USAC_DEFAULT, limit, 0.999, 500)
            return None if matrix is None else matrix[:3]
    return None


def verify(first: View, second: View) -> Verified:
    if len(first.points) < MIN_INLIERS:
        return FAILED
    seeds = coherent(first.points, second.points)
    if len(seeds) < FEWEST_COHERENT:
        return FAILED
    a, b = first.rays(), second.rays()
    known = first.camera.known and second.camera.known
    found = _posed(a, b, seeds, known)
    posed = 0 if found.epipolar is None else np.sum(_near(found.epipolar, a, b))
    if (
        posed * (FREE_GAIN if known else 1.03) < len(a.unit)
        and PANORAMA not in (first.camera.family, second.camera.family)
        and (matrix := fit_free(a.take(seeds), b.take(seeds))) is not None
    ):
        inliers = np.flatnonzero(_near(matrix, a, b))
        # Two more degrees of freedom fit two more matches, right or wrong.
        if len(inliers) - 2 > posed * (FREE_GAIN if known else 1.03):
            kind = found.kind if found.kind == TwoViewConfig.TURN else TwoViewConfig.UNCALIBRATED
            found = Verified(kind, _same_way(found.pose, a, b, inliers), found.pose, matrix)
    distinct = len(np.unique(first.points[found.inliers] @ np.array([1, 1j])))
    if distinct < MIN_INLIERS or np.isin(seeds, found.inliers).sum() < FEWEST_COHERENT:
        return FAILED
    return found


def rough_pose(first: View, second: View) -> RelativePose | None:
    """Fits a pose to matches that are assumed to be inliers, without asking for MIN_INLIERS."""
    step = 1 + len(first.points) // poses.SAMPLED
    a, b = (view.take(slice(None, None, step)).rays() for view in (first, second))
    return _posed(a, b, np.arange(len(a.unit)), True).pose


def _near(matrix: Array, a: Rays, b: Rays) -> Array:
    return poses.epipolar_errors(matrix, a, b) < TOLERANCE


def _same_way(
    pose: RelativePose | None, a: Rays, b: Rays, rows: Array, slack: float = ROUGH
) -> Array:
    """Returns `rows` without the matches that triangulate behind the cameras.

    Such a match can satisfy the epipolar constraint: along a row of similar houses, a window that
    leaves the frame matches the next one as it enters, on the right epipolar line.
    """
    if pose is None or not pose.translation.any():
        return rows
    ahead = poses.in_front(pose, a.take(rows), b.take(rows), slack)
    return rows[ahead] if 2 * ahead.sum() > len(rows) or slack < ROUGH else rows


def _posed(a: Rays, b: Rays, seeds: Array, known: bool) -> Verified:
    """Finds the pose with the most inliers, by RANSAC on the matches `seeds`.

    For a planar scene or a pure rotation the essential matrix is ambiguous, so the homography's two
    poses compete with it.
    """
    own, slack = (a.take(seeds), b.take(seeds)), 4 * TOLERANCE * a.radians_per_pixel()
    warp, flat = poses.fit_plane(*own, 2 * TOLERANCE) or (None, np.zeros(1, bool))
    candidates = []
    if warp is not None and flat.mean() > 0.5:
        plane = own[0].take(flat), own[1].take(flat)
        if flat.mean() >= FLAT_SHARE and _only_turned(*plane, warp, known):
            turn = RelativePose(poses.best_rotation(plane[0].unit, plane[1].unit), np.zeros(3))
            # Any translation direction fits a pure rotation. Refining one also keeps, as inliers,
            # the few matches that show a little parallax.
            some = poses.refine(turn._replace(translation=np.array([1.0, 0, 0])), *own, TOLERANCE)
            near = _near(some.essential, a, b) | poses.fits_warp(warp, a, b, 2 * TOLERANCE)
            near &= poses.fits_warp(warp, a, b, 20 * TOLERANCE)
            return Verified(TwoViewConfig.TURN, np.flatnonzero(near), turn, some.essential, warp)
        candidates = [
            poses.refine(pose, *plane, TOLERANCE, 2) for pose in poses.poses_of_plane(warp)
        ]
    candidates += filter(None, [poses.fit_pose(*own, TOLERANCE)])

    def fitting(pose: RelativePose, a: Rays, b: Rays) -> Array:
        return _same_way(pose, a, b, np.flatnonzero(_near(pose.essential, a, b)), slack)

    if not candidates:
        return FAILED
    # Points off the plane tell its two poses apart. Failing that, the factor prefers the earlier
    # candidate, in which the camera faces the plane more squarely.
    counts = [len(fitting(pose, *own)) * 0.97**place for place, pose in enumerate(candidates)]
    pose = poses.refine(candidates[np.argmax(counts)], a, b, TOLERANCE, 2)
    inliers = fitting(pose, a, b)
    if flat.sum() >= max(poses.FEWEST, FLAT_SHARE * np.isin(seeds, inliers).sum()):
        return Verified(TwoViewConfig.PLANAR, inliers, pose, pose.essential, warp)
    return Verified(
        TwoViewConfig.CALIBRATED if known else TwoViewConfig.UNCALIBRATED,
        inliers,
        pose,
        pose.essential,
    )


def _only_turned(a: Rays, b: Rays, warp: Array, known: bool) -> bool:
    """Whether a pure rotation explains the matches.

    If the intrinsics are guessed, the test uses the focal length under which the homography `warp`
    is closest to a rotation.
    """
    scales = np.ones((1, 3)) if known else OTHER_FOCALS[:, None] ** np.array([-1, -1, 0])
    sizes = np.linalg.svd(scales[:, :, None] * warp / scales[:, None], compute_uv=False)
    scale = scales[np.argmin(sizes[:, 0] / sizes[:, 2])]
    one, two = (
        v / np.linalg.norm(v, axis=1, keepdims=True) for v in (a.unit * scale, b.unit * scale)
    )
    misses = poses.angles_between(one @ poses.best_rotation(one, two).T, two)
    return bool(np.mean(misses < TOLERANCE * b.radians_per_pixel() * scale[0]) >= FLAT_SHARE)
