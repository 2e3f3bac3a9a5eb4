"""The relative pose of two cameras, fitted on rays, so that any lens will do."""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.geometry.cameras import Camera
from pairpick_index import Array

FEWEST = 8  # matches that a pose is fitted to
FACING = 0.25  # a ray's z; nearer the side of a lens, its image on a plane is too uncertain
SAMPLED, ITERATIONS = 150, 200  # matches and tries of a RANSAC; more help only the hopeless pairs
STEPS = 4  # of refinement; the last hardly moves a pose that RANSAC found
_TURNS = np.cross(np.eye(3), np.eye(3)[:, None])  # each takes a vector to an axis crossed with it


class Rays(NamedTuple):
    unit: Array  # (n, 3)
    slopes: Array  # (n, 2, 3): how each changes for a step of one pixel across, and one down

    @classmethod
    def through(cls, camera: Camera, points: Array, pixel: float) -> "Rays":
        """`pixel` is the side, in the file's pixels, of those that errors are measured in."""
        steps = np.array([[0, 0], [pixel, 0], [0, pixel]])
        rays = camera.rays((points[:, None] + steps).reshape(-1, 2)).reshape(-1, 3, 3)
        return cls(rays[:, 0], rays[:, 1:] - rays[:, :1])

    def take(self, rows: Array | slice) -> "Rays":
        return Rays(self.unit[rows], self.slopes[rows])

    def radians_per_pixel(self) -> float:
        some = self.slopes[:: 1 + len(self.slopes) // 32]
        return float(np.sqrt(np.vecdot(some, some)).sum()) / (2 * len(some))


class RelativePose(NamedTuple):
    """A point x of the first camera's frame is at rotation @ x + translation in the second's."""

    rotation: Array
    translation: Array  # unit, or zero for a turn on the spot

    @property
    def essential(self) -> Array:
        x, y, z = self.translation
        return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ self.rotation

    def inverse(self) -> "RelativePose":
        return RelativePose(self.rotation.T, -self.rotation.T @ self.translation)


def _residuals(matrix: Array, a: Rays, b: Rays) -> tuple[Array, Array]:
    """Of the epipolar constraint, and what turns each into pixels."""
    line_a, line_b = b.unit @ matrix, a.unit @ matrix.T
    gradient = np.einsum("ijk,ik->ij", a.slopes, line_a) ** 2
    gradient += np.einsum("ijk,ik->ij", b.slopes, line_b) ** 2
    return np.einsum("ij,ij->i", line_b, b.unit), 1 / np.sqrt(
        gradient[:, 0] + gradient[:, 1] + 1e-24
    )


def epipolar_errors(matrix: Array, a: Rays, b: Rays) -> Array:
    """Sampson's, in pixels, under an essential matrix or any other of rank two."""
    return np.abs(np.multiply(*_residuals(matrix, a, b)))


def in_front(pose: RelativePose, a: Rays, b: Rays, slack: float = 0) -> Array:
    """(n,) bool: the rays meet ahead of both cameras, or part by under `slack` radians."""
    turned, along = a.unit @ pose.rotation.T, -pose.translation
    lean_a, lean_b = turned @ along, b.unit @ along
    same_side = np.einsum("ij,ij->i", turned, b.unit) > lean_a * lean_b - slack**2
    return same_side & (lean_a > lean_b - slack)


def angles_between(a: Array, b: Array) -> Array:
    """Of unit vectors, in radians."""
    return 2 * np.arcsin(np.minimum(np.sqrt(np.vecdot(a - b, a - b)) / 2, 1))


def best_rotation(a: Array, b: Array) -> Array:
    """The one that takes the rows of `a` nearest to those of `b`."""
    left, _, right = np.linalg.svd(b.T @ a)
    return left * (1, 1, np.linalg.det(left @ right)) @ right


def refine(
    pose: RelativePose, a: Rays, b: Rays, tolerance: float, steps: int = STEPS
) -> RelativePose:
    """Gauss-Newton on the epipolar errors. Those beyond `tolerance` pixels soon cease to count."""
    # A match's residual, and its four slopes by pixel, are each linear in the essential matrix.
    first, second = np.empty((2, 3, 5, len(a.unit)))
    first[:], second[:] = a.unit.T[:, None], b.unit.T[:, None]
    first[:, 1:3], second[:, 3:] = a.slopes.T, b.slopes.T
    table, (rotation, shift) = (second[:, None] * first).reshape(9, 5, -1), pose
    for _ in range(steps):
        crossed, turned = (shift @ _TURNS.reshape(3, 9)).reshape(3, 3), _TURNS @ rotation
        essential = crossed @ rotation
        terms = (essential.ravel() @ table.reshape(9, -1)).reshape(5, -1)
        squares = terms * terms
        scale = squares[1:].sum(0) + 1e-24
        weights = scale / (scale + squares[0] / tolerance**2) ** 2
        ways = np.concatenate([crossed @ turned, turned - shift[:, None, None] * essential])
        slopes = ways.reshape(6, 9) @ table[:, 0]
        normal = (weighted := slopes * weights) @ slopes.T
        normal.flat[::7] += 1e-9 * normal.trace() + 1e-12
        step = np.linalg.solve(normal, -(weighted @ terms[0]))
        rotation, shift = cv2.Rodrigues(step[:3])[0] @ rotation, shift + step[3:]
        shift /= (shift @ shift) ** 0.5
    return RelativePose(rotation, shift)


def on_planes(a: Rays, b: Rays) -> tuple[Array, Array]:
    """A sample of the rays at z = 1, for OpenCV. Those from behind obey the same constraints."""
    rows = np.flatnonzero(np.minimum(np.abs(a.unit[:, 2]), np.abs(b.unit[:, 2])) > FACING)
    rows = rows[:: 1 + len(rows) // SAMPLED]
    return a.unit[rows, :2] / a.unit[rows, 2:], b.unit[rows, :2] / b.unit[rows, 2:]


def fit_pose(a: Rays, b: Rays, tolerance: float) -> RelativePose | None:
    """For matches of which most are right, within `tolerance` pixels."""
    ends, limit = on_planes(a, b), tolerance * a.radians_per_pixel()
    if len(ends[0]) >= FEWEST:
        with suppress(cv2.error):  # it asserts on some degenerate sets
            matrix, _ = cv2.findEssentialMat(
                *ends, np.eye(3), cv2.USAC_DEFAULT, 0.999, 1.5 * limit, ITERATIONS
            )
            if matrix is not None and np.isfinite(matrix).all():
                *turns, shift = cv2.decomposeEssentialMat(matrix[:3])
                poses = [
                    RelativePose(turn, sign * shift[:, 0]) for turn in turns for sign in (1, -1)
                ]
                pose = max(poses, key=lambda pose: np.count_nonzero(in_front(pose, a, b)))
                return refine(pose, a, b, tolerance)
    return None


def fit_plane(a: Rays, b: Rays, tolerance: float) -> tuple[Array, Array] | None:
    """A homography between the rays, and the (n,) bool that fit it."""
    ends, limit = on_planes(a, b), tolerance * b.radians_per_pixel()
    if len(ends[0]) >= FEWEST:
        with suppress(cv2.error):
            warp, _ = cv2.findHomography(*ends, cv2.USAC_FAST, limit, maxIters=20)
            if warp is not None and np.isfinite(warp).all():
                warp *= np.sign(np.linalg.det(warp))
                return warp, fits_warp(warp, a, b, tolerance)
    return None


def fits_warp(warp: Array, a: Rays, b: Rays, tolerance: float) -> Array:
    carried = a.unit @ warp.T
    carried /= np.linalg.norm(carried, axis=1, keepdims=True) + 1e-12
    return angles_between(carried, b.unit) < tolerance * b.radians_per_pixel()


def poses_of_plane(warp: Array) -> list[RelativePose]:
    """Those under which the first camera faces the plane, the most squarely first."""
    _, turns, shifts, normals = cv2.decomposeHomographyMat(warp, np.eye(3))
    order = sorted(range(len(turns)), key=lambda n: -normals[n][2, 0])
    return [
        RelativePose(turns[n], shifts[n][:, 0] / length)
        for n in order[:2]
        if (length := np.linalg.norm(shifts[n])) > 1e-9 and np.isfinite(turns[n]).all()
    ]
