"""The camera of a photo that may be a crop, whose principal point can lie anywhere."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import OptimizeResult, least_squares
from scipy.spatial.transform import Rotation

from pairpick.geometry.cameras import Camera
from pairpick_index import Array

# A photo counts as a crop if a free principal point leaves at most this share of the error.
BETTER = 0.9
# The largest uncertainty of a crop's camera centre, as a share of the distance to its points.
MOST_DOUBT = 0.01
# The errors of a model's points are correlated, so more matches than this make a pose no surer.
INDEPENDENT = 100
# The inlier threshold, in pixels at the resolution of feature extraction.
MOST_ERROR = 3.0
_ALL = slice(None)


class Placed(NamedTuple):
    rotation: Array
    centre: Array
    camera: Camera
    fitting: Array  # (matches,) bool: the inliers


def allowing_for_crop(
    placed: Placed, pixels: Array, points: Array, pixel: float, focal: float, tagged: bool
) -> Placed | None:
    """Returns `placed`, or a camera with an off-centre principal point if that fits better.

    Returns None if the pose is too uncertain. `placed` has a SIMPLE_RADIAL camera. `focal` is that
    of the model's photos nearby. A photo that is `tagged` with a focal length of its own is taken
    to be uncropped, where nothing says otherwise.
    """
    camera, depth = placed.camera, np.median(np.linalg.norm(points - placed.centre, axis=1))

    def misses(values: Array, rows: Array | slice = _ALL) -> Array:
        """Returns the reprojection residuals.

        `values` are a rotation vector, a translation in units of `depth`, and the intrinsics.
        """
        turn = Rotation.from_rotvec(values[:3]).as_matrix() @ placed.rotation
        seen = (points[rows] - placed.centre - depth * values[3:6]) @ turn.T
        plane = seen[:, :2] / seen[:, 2:]
        bent = plane * (1 + values[9] * (plane**2).sum(1, keepdims=True))
        return (values[6] * bent + values[7:9] - pixels[rows]) / pixel

    def refined(values: Array, steps: int) -> OptimizeResult:
        def flat(values: Array) -> Array:
            return misses(values, fitting).ravel()

        return least_squares(flat, values, loss="soft_l1", x_scale="jac", max_nfev=steps)

    def error(values: Array) -> float:
        return float(np.minimum(np.linalg.norm(misses(values), axis=1), MOST_ERROR)[fitting].mean())

    def cut_at(x: float, y: float) -> Array:
        matrix, ends = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]]), (points, pixels)
        _, turn, shift = cv2.solvePnP(
            *(e[fitting] for e in ends), matrix, None, flags=cv2.SOLVEPNP_EPNP
        )
        rotation = Rotation.from_rotvec(turn[:, 0])
        moved = -rotation.inv().apply(shift[:, 0]) - placed.centre
        turned = rotation * Rotation.from_matrix(placed.rotation.T)
        return np.r_[turned.as_rotvec(), moved / depth, focal, x, y, 0]

    # For a crop, the centred camera is too poor a start, so off-centre starts are tried too.
    start, fitting = np.r_[np.zeros(6), camera.params], placed.fitting
    cuts = (cut_at(*middle) for middle in product(*np.outer(camera.size, (-0.3, 0.2, 0.8, 1.3))))
    trials = (refined(values, 8).x for values in (start, min(cuts, key=error)))
    values = min(trials, key=error)
    for _ in range(3):  # each round adds the matches that have become inliers
        fit = refined(values, 30)
        values, fitting = fit.x, fitting | (np.linalg.norm(misses(fit.x), axis=1) < MOST_ERROR)
    spread = np.linalg.pinv(fit.jac.T @ fit.jac, 1e-30)[3:6, 3:6].trace()
    sure = error(values) * np.sqrt(spread * max(1, fitting.sum() / INDEPENDENT)) < MOST_DOUBT
    if error(values) > BETTER * error(start) and (sure or tagged):
        return placed
    if not sure:
        return None
    return Placed(
        Rotation.from_rotvec(values[:3]).as_matrix() @ placed.rotation,
        placed.centre + depth * values[3:6],
        replace(camera, params=tuple(values[6:].tolist())),
        np.linalg.norm(misses(values), axis=1) < MOST_ERROR,
    )
