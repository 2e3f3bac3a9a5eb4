"""A model as seen from above, for the report. This runs in a helper process."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.colmap.model import read_model
from pairpick.core.names import ids_by_name

MOST_POINTS = 15_000  # a browser draws these in a few milliseconds


class Overview(NamedTuple):
    cameras: list[list[float] | None]  # for each photo: x, y, and the x and y of where it looks
    points: list[tuple[float, float, str]]  # x, y and a CSS colour
    bounds: list[list[float]]  # the corners of all but the stray points


def overview(folder: Path, names: Sequence[str]) -> Overview:
    model = read_model(folder)
    posed = [image for image in model.images.values() if image.has_pose]
    rows = ids_by_name({image.name: n for n, image in enumerate(posed)}, names, folder)
    centres = np.array([image.projection_center() for image in posed])
    turns = np.array([image.cam_from_world().rotation.matrix() for image in posed])
    # Cameras mostly move in a level plane, and their own down or their sight points below it.
    middle = centres.mean(0)
    across, along, down = np.linalg.svd(
        np.r_[centres - middle, np.zeros((3, 3))], full_matrices=False
    )[2]
    along = np.cross(down if turns[:, 1:].sum((0, 1)) @ down > 0 else -down, across)
    plane = np.column_stack([across, along]) / max(np.ptp(centres @ across), 1e-9)
    sights = turns[:, 2] @ np.column_stack([across, along])
    cameras = np.hstack([(centres - middle) @ plane, sights]).round(4)
    cloud = list(model.points3D.values())
    cloud = cloud[:: 1 + len(cloud) // MOST_POINTS]
    places = ((np.reshape([point.xyz for point in cloud], (-1, 3)) - middle) @ plane).round(4)
    core = np.r_[cameras[:, :2], np.percentile(places, (3, 97), axis=0) if cloud else places]
    return Overview(
        [cameras[row].tolist() if row >= 0 else None for row in rows],
        [
            (x, y, f"#{bytes(p.color.tolist()).hex()}")
            for (x, y), p in zip(places.tolist(), cloud, strict=True)
        ],
        [core.min(0).tolist(), core.max(0).tolist()],
    )
