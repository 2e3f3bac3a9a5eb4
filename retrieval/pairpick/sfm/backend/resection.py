"""Estimates a photo's absolute pose from 2D-3D matches. This runs in a helper process."""

from collections.abc import Sequence

from pairpick.colmap.model import quiet_pycolmap
from pairpick.geometry.cameras import Camera
from pairpick.sfm.backend.arrays import camera_for, camera_from
from pairpick.sfm.models.crops import MOST_ERROR, Placed
from pairpick_index import Array

# The most RANSAC iterations. They are enough where one match in seven is an inlier.
TRIALS = 2000
# If a known camera reaches this inlier ratio, no other camera is tried.
CONVINCING = 0.7
# A camera with a free focal length needs this many times the inliers of a known camera to win.
FREE_GAIN = 1.25


def resect(
    pixels: Array, points: Array, known: Sequence[Camera], free: Camera | None, pixel: float
) -> Placed | None:
    """Estimates the pose with each of the `known` cameras, and returns the best.

    The camera `free`, whose focal length is estimated too, wins only with clearly more inliers.
    """
    best = None
    with quiet_pycolmap() as pycolmap:
        for camera in filter(None, (*known, free)):
            own, searching = camera_for(pycolmap, camera), camera is free
            ransac = {"max_error": MOST_ERROR * pixel, "max_num_trials": TRIALS, "random_seed": 0}
            bending = searching and len(pixels) > 200
            found = pycolmap.estimate_and_refine_absolute_pose(
                pixels,
                points,
                own,
                {"estimate_focal_length": searching, "ransac": ransac},
                {"refine_focal_length": searching, "refine_extra_params": bending},
            )
            if found is not None:
                pose, fitting = found["cam_from_world"], found["inlier_mask"]
                gain = FREE_GAIN if searching else 1
                if best is None or fitting.sum() > gain * best.fitting.sum():
                    centre = pose.inverse().translation
                    best = Placed(pose.rotation.matrix(), centre, camera_from(own), fitting)
                if fitting.mean() > CONVINCING:
                    break
    return best
