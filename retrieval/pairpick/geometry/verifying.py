"""Which of a pair's matches are right, what kind of pair it is, and how its cameras stand."""

from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.geometry import poses
from pairpick.geometry.cameras import PANORAMA, Camera
from pairpick.geometry.poses import Rays, RelativePose
from pairpick_index import Array

MIN_INLIERS = 15  # what COLMAP's mappers ask of a pair
TOLERANCE = 1.5  # pixels, at the size that features were found at
# A match is coherent if so many of its nearest in one photo are among its nearest in the other.
NEIGHBOURS, SHARED = 8, 3
FEWEST_COHERENT = 9  # of the inliers; fewer fit some pose by chance
MOST_COMPARED = 400  # matches, to find the coherent among; the time grows with the square
FLAT_SHARE = 0.8  # of the inliers fit one homography, or one rotation
ROUGH = 0.1  # radians that a pose may be off by, where the cameras are
FREE_GAIN = 1.15  # times the pose's inliers must fit a fundamental matrix, to doubt the cameras
# Times a guessed one. Under a longer one still, a step past a wall would pass for a turn.
OTHER_FOCALS = np.geomspace(0.3, 2.5, 60)


class TwoViewConfig(IntEnum):
    """With COLMAP's numbers."""

    FAILED = 0
    CALIBRATED = 2
    UNCALIBRATED = 3  # the cameras are not known well enough, so the pose is rough
    PLANAR = 4
    TURN = 5  # on the spot, so without depth


class View(NamedTuple):
    """One photo's ends of some matches."""

    camera: Camera
    points: Array  # (n, 2) pixels of the file
    pixel: float  # the side, in those, of a pixel that features were found at

    def rays(self) -> Rays:
        return Rays.through(self.camera, self.points.astype(float), self.pixel)

    def take(self, rows: Array | slice) -> "View":
        return self._replace(points=self.points[rows])


class Verified(NamedTuple):
    kind: TwoViewConfig
    inliers: Array  # rows of the matches
    pose: RelativePose | None = None
    epipolar: Array | None = None  # (3, 3), between the rays: essential unless UNCALIBRATED
    warp: Array | None = None  # (3, 3), likewise, for a plane or a turn


FAILED = Verified(TwoViewConfig.FAILED, np.empty(0, int))


def coherent(a: Array, b: Array) -> Array:
    """Rows of the matches whose neighbours go with them, which holds through any lens."""
    rows = np.arange(0, len(a), 1 + len(a) // MOST_COMPARED)
    # SIFT finds some keypoints at two angles, which would vouch for each other.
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
        with suppress(cv2.error):  # it asserts on some degenerate sets, which don't verify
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
    """For matches that are taken to be right, however few."""
    step = 1 + len(first.points) // poses.SAMPLED
    a, b = (view.take(slice(None, None, step)).rays() for view in (first, second))
    return _posed(a, b, np.arange(len(a.unit)), True).pose


def _near(matrix: Array, a: Rays, b: Rays) -> Array:
    return poses.epipolar_errors(matrix, a, b) < TOLERANCE


def _same_way(
    pose: RelativePose | None, a: Rays, b: Rays, rows: Array, slack: float = ROUGH
) -> Array:
    """Without the matches behind the cameras. Along a row of like houses, a window that leaves the
    frame matches the next one as it enters, on the right epipolar line.
    """
    if pose is None or not pose.translation.any():
        return rows
    ahead = poses.in_front(pose, a.take(rows), b.take(rows), slack)
    return rows[ahead] if 2 * ahead.sum() > len(rows) or slack < ROUGH else rows


def _posed(a: Rays, b: Rays, seeds: Array, known: bool) -> Verified:
    """The pose that most matches fit. On a plane or in a turn the essential matrix is open, so
    the homography's two poses compete with it.
    """
    own, slack = (a.take(seeds), b.take(seeds)), 4 * TOLERANCE * a.radians_per_pixel()
    warp, flat = poses.fit_plane(*own, 2 * TOLERANCE) or (None, np.zeros(1, bool))
    candidates = []
    if warp is not None and flat.mean() > 0.5:
        plane = own[0].take(flat), own[1].take(flat)
        if flat.mean() >= FLAT_SHARE and _only_turned(*plane, warp, known):
            turn = RelativePose(poses.best_rotation(plane[0].unit, plane[1].unit), np.zeros(3))
            # Any baseline fits a turn, and the right one also keeps what little stands off it.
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
    # What stands off a plane tells its poses apart; failing that, the camera faces it squarely.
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
    """Under the cameras as they are or, if those are guesses, under the likeliest focal length."""
    scales = np.ones((1, 3)) if known else OTHER_FOCALS[:, None] ** np.array([-1, -1, 0])
    sizes = np.linalg.svd(scales[:, :, None] * warp / scales[:, None], compute_uv=False)
    scale = scales[np.argmin(sizes[:, 0] / sizes[:, 2])]
    one, two = (
        v / np.linalg.norm(v, axis=1, keepdims=True) for v in (a.unit * scale, b.unit * scale)
    )
    misses = poses.angles_between(one @ poses.best_rotation(one, two).T, two)
    return bool(np.mean(misses < TOLERANCE * b.radians_per_pixel() * scale[0]) >= FLAT_SHARE)
