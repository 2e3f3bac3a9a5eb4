"""Which of a pair's matches are right, what kind of pair it is, and how its cameras stand."""

from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.geometry import poses
from pairpick.geometry.cameras import PANORAMA, Camera
from pairpick.geometry.poses import Pose, Rays
from pairpick_index import Array

MIN_INLIERS = 15  # what COLMAP's mappers ask of a pair
TOLERANCE = 1.5  # pixels, at the size that features were found at
# A match is coherent if so many of its nearest in one photo are among its nearest in the other.
NEIGHBOURS, SHARED = 8, 3
FEWEST_COHERENT = 9  # of the inliers; fewer fit some pose by chance
MOST_COMPARED = 600  # matches, to find the coherent among; the time grows with the square
FLAT_SHARE = 0.8  # of the inliers fit one homography, or one rotation
FREE_GAIN = 1.15  # times the pose's inliers must fit a fundamental matrix, to doubt the cameras
# Times a guessed one. Under a longer one still, a step past a wall would pass for a turn.
OTHER_FOCALS = np.geomspace(0.3, 2.5, 60)


class Kind(IntEnum):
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
    kind: Kind
    inliers: Array  # rows of the matches
    pose: Pose | None = None
    epipolar: Array | None = None  # (3, 3), between the rays: essential unless UNCALIBRATED
    warp: Array | None = None  # (3, 3), likewise, for a plane or a turn


FAILED = Verified(Kind.FAILED, np.empty(0, int))


def coherent(a: Array, b: Array) -> Array:
    """Rows of the matches whose neighbours go with them, which holds through any lens."""
    rows = np.arange(0, len(a), 1 + len(a) // MOST_COMPARED)
    # SIFT finds some spots at two angles, which would vouch for each other.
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
    found, pose = FAILED, poses.fit_pose(a.take(seeds), b.take(seeds), TOLERANCE)
    if pose is not None:
        pose = poses.refine(pose, a, b, TOLERANCE, 2)
        found = Verified(Kind.CALIBRATED, _fitting(pose, a, b), pose, pose.essential)
    if PANORAMA not in (first.camera.family, second.camera.family) and (
        (matrix := fit_free(a.take(seeds), b.take(seeds))) is not None
    ):
        inliers = np.flatnonzero(poses.epipolar_errors(matrix, a, b) < TOLERANCE)
        known = first.camera.known and second.camera.known
        # Two more degrees of freedom fit two more matches, right or wrong.
        # Matches behind the cameras, as along a row of like houses, say nothing against the pose.
        posed = (
            0 if pose is None else np.sum(poses.epipolar_errors(pose.essential, a, b) < TOLERANCE)
        )
        if len(inliers) - 2 > posed * (FREE_GAIN if known else 1) or (
            not known and len(found.inliers) < posed / 2
        ):
            found = Verified(Kind.UNCALIBRATED, inliers, pose, matrix)
        elif not known and pose is not None:
            found = found._replace(kind=Kind.UNCALIBRATED)
    spots = len(np.unique(first.points[found.inliers] @ np.array([1, 1j])))
    if spots < MIN_INLIERS or np.isin(seeds, found.inliers).sum() < FEWEST_COHERENT:
        return FAILED
    return _if_flat(found, a, b, first.camera.known and second.camera.known)


def rough_pose(first: View, second: View) -> Pose | None:
    """For matches that are taken to be right, however few."""
    step = 1 + len(first.points) // poses.SAMPLED
    a, b = (view.take(slice(None, None, step)).rays() for view in (first, second))
    if (pose := poses.fit_pose(a, b, TOLERANCE)) is None:
        return None
    return _if_flat(Verified(Kind.UNCALIBRATED, np.arange(len(a.unit)), pose), a, b, True).pose


def _fitting(pose: Pose, a: Rays, b: Rays) -> Array:
    slack = 4 * TOLERANCE * a.radians_per_pixel()
    near = poses.epipolar_errors(pose.essential, a, b) < TOLERANCE
    return np.flatnonzero(near & poses.in_front(pose, a, b, slack))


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


def _if_flat(found: Verified, a: Rays, b: Rays, known: bool) -> Verified:
    """A plane or a turn leaves the essential matrix open, so the pose comes from the homography."""
    own_a, own_b = a.take(found.inliers), b.take(found.inliers)
    plane = poses.fit_plane(own_a, own_b, 2 * TOLERANCE)
    if plane is None or plane[1].mean() < FLAT_SHARE:
        return found
    warp, flat = plane
    if _only_turned(own_a.take(flat), own_b.take(flat), warp, known):
        turn = poses.best_rotation(own_a.unit[flat], own_b.unit[flat])
        return found._replace(kind=Kind.TURN, pose=Pose(turn, np.zeros(3)), warp=warp)
    # A plane fits two motions. What stands off it tells them apart; failing that, the first does.
    twins = [poses.refine(pose, own_a, own_b, TOLERANCE, 2) for pose in poses.poses_of_plane(warp)]
    counts = [len(_fitting(pose, own_a, own_b)) * 0.97**n for n, pose in enumerate(twins)]
    if not twins or (found.kind != Kind.UNCALIBRATED and max(counts) < 0.9 * len(flat)):
        return found._replace(kind=Kind.PLANAR, warp=warp)
    return found._replace(kind=Kind.PLANAR, pose=twins[np.argmax(counts)], warp=warp)
