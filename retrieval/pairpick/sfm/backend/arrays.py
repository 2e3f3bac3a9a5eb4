"""Converts between pycolmap's reconstructions and `Model`. This runs in a helper process."""

import struct
import tempfile
from collections.abc import Iterable, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.colmap.model import MODEL_FILES, quiet_pycolmap, read_model
from pairpick.core.names import matches_any
from pairpick.geometry.cameras import Camera
from pairpick.sfm.models.model import Model, Observations
from pairpick.sfm.models.rigs import matrices
from pairpick_index import Array

_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype(
    [("id", "<i8"), ("place", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("track", "<u8")]
)


def camera_from(camera: Any) -> Camera:
    size, params = (camera.width, camera.height), tuple(camera.params.tolist())
    return Camera(camera.model.name, size, params, camera.has_prior_focal_length)


def camera_for(pycolmap: Any, camera: Camera, key: int = 1) -> Any:
    own = pycolmap.Camera(model=camera.model, params=camera.params, camera_id=key)
    (own.width, own.height), own.has_prior_focal_length = camera.size, camera.known
    return own


def _keypoints_in(folder: Path) -> dict[int, Array]:
    """Reads each image's keypoints from `images.bin`, by image id."""
    data, start, by_image = (folder / "images.bin").read_bytes(), 8, {}
    for _ in range(*struct.unpack_from("<Q", data)):
        [image], start = struct.unpack_from("<I", data, start), data.index(0, start + 64) + 1
        [length] = struct.unpack_from("<Q", data, start)
        by_image[image] = np.frombuffer(data, _KEYPOINT, length, start + 8)
        start += 8 + by_image[image].nbytes
    return by_image


def _points_in(folder: Path) -> Array:
    """Reads the points from `points3D.bin`, in the order of their ids."""
    data, start, heads = (folder / "points3D.bin").read_bytes(), 8, []
    for _ in range(*struct.unpack_from("<Q", data)):
        heads.append(head := data[start : start + _POINT.itemsize])
        start += len(head) + 8 * int.from_bytes(head[-8:], "little")
    cloud = np.frombuffer(b"".join(heads), _POINT)
    return cloud[np.argsort(cloud["id"])]


def as_arrays(found: Any, scratch: Path) -> Model:
    """Converts a pycolmap reconstruction to a `Model`.

    It goes through COLMAP's binary files, which are read several times as fast as pycolmap's
    objects.
    """
    found.write(scratch)
    images = sorted((i for i in found.images.values() if i.has_pose), key=lambda i: i.name)
    by_image, cloud, parts = _keypoints_in(scratch), _points_in(scratch), []
    keys, points = cloud["id"].copy(), cloud["place"].copy()
    for photo, image in enumerate(images):
        own, pose = by_image[image.image_id], image.cam_from_world().matrix()
        keypoints = np.flatnonzero(own["point"] >= 0)
        rows, pixels = keys.searchsorted(own["point"][keypoints]), own["pixel"][keypoints]
        projected = image.camera.img_from_cam(points[rows] @ pose[:, :3].T + pose[:, 3])
        errors = np.nan_to_num(np.linalg.norm(projected - pixels, axis=1), nan=image.camera.width)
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
        colours=cloud["colour"].copy(),
        observations=Observations(*map(np.concatenate, zip(*parts, strict=True))),
        shots=frames if len(np.unique(frames)) < len(frames) else None,
    )


def from_arrays(pycolmap: Any, model: Model, project: Path) -> Any:
    """Converts a `Model` to a pycolmap reconstruction, with the keypoints in the database.

    A photo may have more keypoints there than it had when the model was made.
    """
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
    tracks, seen = [pycolmap.Track() for _ in model.points], model.observations
    columns = seen.point, model.images[seen.photo], seen.keypoint
    for point, image, keypoint in zip(*(column.tolist() for column in columns), strict=True):
        tracks[point].add_element(image, keypoint)
    for place, track, colour in zip(model.points, tracks, model.colours, strict=True):
        if track.length():
            built.add_point3D(place, track, colour)
    return built


def _rig_of(model: Model) -> dict[int, Array]:
    """Returns the (4, 4) pose of each camera in a model's rig, by camera id.

    The poses are relative to the camera with the lowest id, which is also the id of COLMAP's rig.
    """
    if model.shots is None:
        return {}
    poses, shared = matrices(model.rotations, model.centres), np.bincount(model.shots) > 1
    found = {int(model.camera_of[shared[model.shots]].min()): np.eye(4)}
    # Two passes, since a shot may have none of the cameras whose poses are known so far.
    for shot in [*np.flatnonzero(shared)] * 2:
        own = {int(model.camera_of[n]): poses[n] for n in np.flatnonzero(model.shots == shot)}
        for known in list(own.keys() & found)[:1]:
            first = np.linalg.inv(own[known]) @ found[known]
            found = {key: pose @ first for key, pose in own.items()} | found
    return found


def load_model(folder: Path) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        return as_arrays(read_model(folder), Path(scratch))


def load_models(folder: Path) -> list[Model]:
    """Loads the models in `folder`/0, 1, ...

    A subfolder of the user's own is not loaded, since it has no model or no number.
    """
    paths = (folder / str(number) for number in count())
    return list(map(load_model, takewhile(lambda path: (path / "images.bin").exists(), paths)))


def save_model(model: Model, project: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with quiet_pycolmap() as pycolmap:
        built = from_arrays(pycolmap, model, project)
        built.update_point_3d_errors()
        built.write(folder)


def save_without(source: Path, names: set[str], globs: Sequence[str], folder: Path) -> None:
    """Write the model in `source` without some photos, if it has any of them."""
    model = read_model(source)
    images = [i for i in model.images.values() if i.name in names or matches_any(i.name, globs)]
    if frames := {image.frame_id for image in images}:
        for frame in frames:
            model.deregister_frame(frame)
        model.tear_down()
        folder.mkdir(parents=True, exist_ok=True)
        for name in MODEL_FILES:  # each may be a link to the file that is in use
            (folder / name).unlink(missing_ok=True)
        model.write(folder)


def save_points(model_folder: Path, path: Path) -> None:
    read_model(model_folder).export_PLY(path)
