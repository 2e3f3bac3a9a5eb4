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
from pairpick.geometry.rigs import matrices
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
    frames = np.array([image.frame_id for image in images])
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
        shots=frames if len(np.unique(frames)) < len(frames) else None,
    )


def from_arrays(pycolmap: Any, model: Model, project: Path) -> Any:
    """With each photo's keypoints as the database has them now, which may be more than it had."""
    with open_database(project) as database:
        return with_keypoints(pycolmap, model, map(database.keypoints, model.images.tolist()))


def with_keypoints(pycolmap: Any, model: Model, keypoints: Iterable[Array]) -> Any:
    built = pycolmap.Reconstruction()
    shots = model.images if model.shots is None else model.shots
    poses, rigged = matrices(model.rotations, model.centres), _rig_of(model)
    for key, camera in model.cameras.items():
        built.add_camera(camera_for(pycolmap, camera, key))

    def rigid(pose: Array) -> Any:
        return pycolmap.Rigid3d(pycolmap.Rotation3d(pose[:3, :3]), pose[:3, 3])

    for keys in filter(None, [sorted(rigged), *([key] for key in model.cameras.keys() - rigged)]):
        rig = pycolmap.Rig(rig_id=keys[0])
        rig.add_ref_sensor(built.cameras[keys[0]].sensor_id)
        for key in keys[1:]:
            rig.add_sensor(built.cameras[key].sensor_id, rigid(rigged[key]))
        built.add_rig(rig)
    images, frames = [], dict[int, Any]()
    for photo, (image, own) in enumerate(zip(model.images.tolist(), keypoints, strict=True)):
        key, shot = int(model.camera_of[photo]), int(shots[photo])
        images.append(pycolmap.Image(model.names[photo], own.astype(float), key, image))
        if shot not in frames:
            frames[shot] = pycolmap.Frame(
                frame_id=shot, rig_id=min(rigged) if key in rigged else key
            )
            frames[shot].rig_from_world = rigid(
                np.linalg.inv(rigged.get(key, np.eye(4))) @ poses[photo]
            )
        images[-1].frame_id = shot
        frames[shot].add_data_id(images[-1].data_id)
    for frame in frames.values():
        built.add_frame(frame)
    for image in images:
        built.add_image(image)
    for shot in frames:
        built.register_frame(shot)
    tracks, seen = [pycolmap.Track() for _ in model.points], model.sightings
    columns = seen.point, model.images[seen.photo], seen.keypoint
    for point, image, keypoint in zip(*(column.tolist() for column in columns), strict=True):
        tracks[point].add_element(image, keypoint)
    for place, track, colour in zip(model.points, tracks, model.colours, strict=True):
        if track.length():
            built.add_point3D(place, track, colour)
    return built


def _rig_of(model: Model) -> dict[int, Array]:
    """Each camera of a model's rig from the lowest numbered, which COLMAP's rig is numbered as."""
    if model.shots is None:
        return {}
    poses, shared = matrices(model.rotations, model.centres), np.bincount(model.shots) > 1
    found = {int(model.camera_of[shared[model.shots]].min()): np.eye(4)}
    for shot in [*np.flatnonzero(shared)] * 2:  # twice, since a shot may lack every camera so far
        own = {int(model.camera_of[n]): poses[n] for n in np.flatnonzero(model.shots == shot)}
        for known in list(own.keys() & found)[:1]:
            first = np.linalg.inv(own[known]) @ found[known]
            found = {key: pose @ first for key, pose in own.items()} | found
    return found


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


def save_points(model_folder: Path, path: Path) -> None:
    read_model(model_folder).export_PLY(path)
