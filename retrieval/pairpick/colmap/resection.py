"""One photo's camera from its matches to a model's points. This runs in a helper process."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairpick.colmap.arrays import camera_for
from pairpick.colmap.model import quiet_pycolmap
from pairpick.geometry.cameras import Camera
from pairpick_index import Array

MOST_ERROR = 3.0  # pixels that features were found at
TRIALS = 2000  # of RANSAC; enough where one match in seven is right
CONVINCING = 0.7  # of the matches fit a known camera, so that no other need be tried


class Resected(NamedTuple):
    rotation: Array
    centre: Array
    focal: float
    inliers: int  # distinct keypoints


def resect(
    pixels: Array, points: Array, known: Sequence[Camera], free: Camera, pixel: float, gain: float
) -> Resected | None:
    """Under the best of the `known` cameras; or under `free`, if that fits `gain` times as many."""
    best = None
    with quiet_pycolmap() as pycolmap:
        for camera in (*known, free):
            own, searching = camera_for(pycolmap, camera), camera is free
            ransac = {"max_error": MOST_ERROR * pixel, "max_num_trials": TRIALS, "random_seed": 0}
            found = pycolmap.estimate_and_refine_absolute_pose(
                pixels,
                points,
                own,
                {"estimate_focal_length": searching, "ransac": ransac},
                {
                    "refine_focal_length": searching,
                    "refine_extra_params": searching and len(pixels) > 200,
                },
            )
            if found is not None:
                pose, inliers = (
                    found["cam_from_world"],
                    len(np.unique(pixels[found["inlier_mask"]], axis=0)),
                )
                if best is None or inliers > best.inliers * (gain if searching else 1):
                    focal = own.params[0] if searching else camera.focal
                    best = Resected(
                        pose.rotation.matrix(), pose.inverse().translation, focal, inliers
                    )
                if found["inlier_mask"].mean() > CONVINCING:
                    break
    return best
