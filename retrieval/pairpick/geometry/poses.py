"""The relative pose of two cameras, fitted on rays, so that any lens will do."""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.geometry.cameras import Camera
from pairpick_index import Array

FEWEST = 8  # the fewest matches that a pose is fitted to
# The least |z| of a unit ray that RANSAC uses. Further from the optical axis, its projection onto
# the image plane is too uncertain.
FACING = 0.25
# The most matches and iterations of one RANSAC. More would help only the hopeless pairs.
SAMPLED, ITERATIONS = 150, 200
STEPS = 4  # Gauss-Newton steps of refinement. The last hardly moves a pose that RANSAC found.
_TURNS = np.cross(np.eye(3), np.eye(3)[:, None])  # the cross-product matrices of the three axes


class Rays(NamedTuple):
    unit: Array  # (n, 3)
    slopes: Array  # (n, 2, 3): each ray's change for a step of one pixel in x, and one in y

    @classmethod
    def through(cls, camera: Camera, points: Array, pixel: float) -> "Rays":
        """Makes the rays through `points`. Errors will be in units of `pixel` file pixels."""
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
    translation: Array  # of unit length, or zero for a pure rotation

    @property
    def essential(self) -> Array:
        x, y, z = self.translation
        return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ self.rotation

    def inverse(self) -> "RelativePose":
        return RelativePose(self.rotation.T, -self.rotation.T @ self.translation)


def _residuals(matrix: Array, a: Rays, b: Rays) -> tuple[Array, Array]:
    """Returns the algebraic epipolar residuals, and the factors that scale them to pixels."""
    line_a, line_b = b.unit @ matrix, a.unit @ matrix.T
    gradient = np.einsum("ijk,ik->ij", a.slopes, line_a) ** 2
    gradient += np.einsum("ijk,ik->ij", b.slopes, line_b) ** 2
    return np.einsum("ij,ij->i", line_b, b.unit), 1 / np.sqrt(
        gradient[:, 0] + gradient[:, 1] + 1e-24
    )


def epipolar_errors(matrix: Array, a: Rays, b: Rays) -> Array:
    """Returns Sampson errors in pixels, under an essential matrix or any other of rank two."""
    return np.abs(np.multiply(*_residuals(matrix, a, b)))


def in_front(pose: RelativePose, a: Rays, b: Rays, slack: float = 0) -> Array:
    """The cheirality test: (n,) bool for the rays that meet in front of both cameras.

    Rays that diverge by less than `slack` radians pass too.
    """
    turned, along = a.unit @ pose.rotation.T, -pose.translation
    lean_a, lean_b = turned @ along, b.unit @ along
    same_side = np.einsum("ij,ij->i", turned, b.unit) > lean_a * lean_b - slack**2
    return same_side & (lean_a > lean_b - slack)


def angles_between(a: Array, b: Array) -> Array:
    """Returns the angles between unit vectors, in radians."""
    return 2 * np.arcsin(np.minimum(np.sqrt(np.vecdot(a - b, a - b)) / 2, 1))


def best_rotation(a: Array, b: Array) -> Array:
    """Returns the rotation that best aligns the rows of `a` with those of `b`, by least squares."""
    left, _, right = np.linalg.svd(b.T @ a)
    return left * (1, 1, np.linalg.det(left @ right)) @ right


def refine(
    pose: RelativePose, a: Rays, b: Rays, tolerance: float, steps: int = STEPS
) -> RelativePose:
    """Refines a pose by Gauss-Newton on the epipolar errors, with a robust loss.

    The weight of a match falls quickly once its error is beyond `tolerance` pixels.
    """
    # A match's residual, and its derivatives by its four pixel coordinates, are each linear in the
    # essential matrix. So their coefficients are computed once, in `table`.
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
    """Projects a sample of the matches onto the planes z = 1, for OpenCV's solvers.

    Rays that point backwards are kept, since they obey the same constraints.
    """
    rows = np.flatnonzero(np.minimum(np.abs(a.unit[:, 2]), np.abs(b.unit[:, 2])) > FACING)
    rows = rows[:: 1 + len(rows) // SAMPLED]
    return a.unit[rows, :2] / a.unit[rows, 2:], b.unit[rows, :2] / b.unit[rows, 2:]


def fit_pose(a: Rays, b: Rays, tolerance: float) -> RelativePose | None:
    """Fits a relative pose by RANSAC on the essential matrix, or returns None.

    Most of the matches should be inliers, within `tolerance` pixels.
    """
    ends, limit = on_planes(a, b), tolerance * a.radians_per_pixel()
    if len(ends[0]) >= FEWEST:
        with suppress(cv2.error):  # OpenCV fails an assertion on some degenerate sets.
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
    """Fits a homography between the rays by RANSAC, and returns it with its (n,) inlier mask."""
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
    """Decomposes a homography into the poses under which the first camera faces the plane.

    The pose that sees the plane most nearly head-on comes first.
    """
    _, turns, shifts, normals = cv2.decomposeHomographyMat(warp, np.eye(3))
    order = sorted(range(len(turns)), key=lambda n: -normals[n][2, 0])
    return [
        RelativePose(turns[n], shifts[n][:, 0] / length)
        for n in order[:2]
        if (length := np.linalg.norm(shifts[n])) > 1e-9 and np.isfinite(turns[n]).all()
    ]
