"""Carries an earlier run's models over to a database whose photos have changed since."""

from dataclasses import replace

import numpy as np

from pairpick.colmap.database import Database
from pairpick.sfm.models.model import Model

# A model that has less than this share of its photos left is mapped afresh.
LASTING = 0.5


def carried_over(database: Database, models: list[Model]) -> list[Model]:
    """Returns the models under their photos' present names.

    Photos that are gone, or whose features have changed, are dropped.
    """
    names, camera_of, cameras = database.names(), database.camera_ids(), database.cameras()

    def lasts(model: Model, photo: int) -> bool:
        image, seen = int(model.images[photo]), model.seen_by(photo)
        if camera_of.get(image) != model.camera_of[photo]:
            return False
        keypoints, camera = database.keypoints(image), cameras[camera_of[image]]
        return (
            (camera.model, camera.size) == (model.camera(photo).model, model.camera(photo).size)
            and seen.keypoint.max(initial=0) < len(keypoints)
            and np.allclose(keypoints[seen.keypoint], seen.pixels, atol=0.01)
        )

    kept = []
    for model in models:
        left = model.only(np.array([lasts(model, photo) for photo in range(len(model))]))
        if len(left) >= max(min(3, len(model)), LASTING * len(model)):
            kept.append(replace(left, names=[names[image] for image in left.images.tolist()]))
    return kept
