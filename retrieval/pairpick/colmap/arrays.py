"""Between pycolmap's models and pairpick's arrays. These functions run in a helper process."""

from collections.abc import Iterable
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.colmap.model import quiet_pycolmap, read_model
from pairpick.geometry.cameras import Camera
from pairpick.geometry.model import Model, Sightings
from pairpick_index import Array


def camera_from(camera: Any) -> Camera:
    size, params = (camera.width, camera.height), tuple(camera.params.tolist())
    return Camera(camera.model.name, size, params, camera.has_prior_focal_length)


def camera_for(pycolmap: Any, camera: Camera, key: int = 1) -> Any:
    own = pycolmap.Camera(model=camera.model, params=camera.params, camera_id=key)
    (own.width, own.height), own.has_prior_focal_length = camera.size, camera.known
    return own


def as_arrays(found: Any) -> Model:
    images = sorted((i for i in found.images.values() if i.has_pose), key=lambda i: i.name)
    cloud = sorted(found.points3D.items())
    keys = np.array([key for key, _ in cloud], np.uint64)
    points = np.reshape([point.xyz for _, point in cloud], (-1, 3))
    parts = []
    for photo, image in enumerate(images):
        seen, pose = image.get_observation_points2D(), image.cam_from_world().matrix()
        rows = keys.searchsorted(np.array([spot.point3D_id for spot in seen], np.uint64))
        pixels = np.reshape([spot.xy for spot in seen], (-1, 2))
        projected = image.camera.img_from_cam(points[rows] @ pose[:, :3].T + pose[:, 3])
        errors = np.nan_to_num(np.linalg.norm(projected - pixels, axis=1), nan=image.camera.width)
        keypoints = np.array(image.get_observation_point2D_idxs(), int)
        parts.append((np.full(len(rows), photo), rows, keypoints, pixels, errors))
    return Model(
        names=[image.name for image in images],
        images=np.array([image.image_id for image in images]),
        camera_of=np.array([image.camera_id for image in images]),
        cameras={image.camera_id: camera_from(image.camera) for image in images},
        rotations=np.array([image.cam_from_world().rotation.matrix() for image in images]),
        centres=np.array([image.projection_center() for image in images]),
        points=points,
        colours=np.reshape([point.color for _, point in cloud], (-1, 3)).astype(np.uint8),
        sightings=Sightings(*map(np.concatenate, zip(*parts, strict=True))),
    )


def from_arrays(pycolmap: Any, model: Model, project: Path) -> Any:
    """With each photo's keypoints as the database has them now, which may be more than it had."""
    with open_database(project) as database:
        return with_keypoints(pycolmap, model, map(database.keypoints, model.images.tolist()))


def with_keypoints(pycolmap: Any, model: Model, keypoints: Iterable[Array]) -> Any:
    built = pycolmap.Reconstruction()
    for key, camera in model.cameras.items():
        built.add_camera_with_trivial_rig(camera_for(pycolmap, camera, key))
    for photo, (image, own) in enumerate(zip(model.images.tolist(), keypoints, strict=True)):
        turn = model.rotations[photo]
        built.add_image_with_trivial_frame(
            pycolmap.Image(model.names[photo], own.astype(float), model.camera_of[photo], image),
            pycolmap.Rigid3d(pycolmap.Rotation3d(turn), -turn @ model.centres[photo]),
        )
    tracks, seen = [pycolmap.Track() for _ in model.points], model.sightings
    columns = seen.point, model.images[seen.photo], seen.keypoint
    for point, image, keypoint in zip(*(column.tolist() for column in columns), strict=True):
        tracks[point].add_element(image, keypoint)
    for place, track, colour in zip(model.points, tracks, model.colours, strict=True):
        if track.length():
            built.add_point3D(place, track, colour)
    return built


def load_model(folder: Path) -> Model:
    return as_arrays(read_model(folder))


def load_models(folder: Path) -> list[Model]:
    """Those in `folder`/0, 1, ... A subfolder of the user's has no model, or no number."""
    paths = (folder / str(number) for number in count())
    return list(map(load_model, takewhile(lambda path: (path / "images.bin").exists(), paths)))


def save_model(model: Model, project: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with quiet_pycolmap() as pycolmap:
        built = from_arrays(pycolmap, model, project)
        built.update_point_3d_errors()
        built.write(folder)
