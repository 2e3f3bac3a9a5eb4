"""One photo's camera from its matches to a model's points. This runs in a helper process."""

from collections.abc import Sequence

from pairpick.colmap.model import quiet_pycolmap
from pairpick.geometry.cameras import Camera
from pairpick.sfm.backend.arrays import camera_for, camera_from
from pairpick.sfm.models.crops import MOST_ERROR, Placed
from pairpick_index import Array

TRIALS = 2000  # of RANSAC; enough where one match in seven is right
CONVINCING = 0.7  # of the matches fit a known camera, so that no other need be tried
FREE_GAIN = 1.25  # times the inliers, for a free focal length to win over a known camera


def resect(
    pixels: Array, points: Array, known: Sequence[Camera], free: Camera | None, pixel: float
) -> Placed | None:
    """Under the best of the `known` cameras; or under `free`, if that fits clearly more."""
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
