"""A model as Gaussian-splatting trainers read it. This runs in a helper process.

3DGS and gsplat take `images/` and `sparse/0` in PINHOLE cameras. 3DGS drops a name's folders and
all after its first dot, so the photos get flat, plain names. nerfstudio takes `transforms.json`.
"""

import json
import math
import re
from collections import Counter
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.arrays import as_arrays, camera_for, camera_from, with_keypoints
from pairpick.colmap.model import quiet_pycolmap
from pairpick.core.errors import PairpickError
from pairpick.geometry.cameras import FISHEYE, PANORAMA, Camera
from pairpick.geometry.model import Model, Sightings
from pairpick.photos.decoding import MAX_PIXELS, Unreadable, decode_file
from pairpick.photos.orientation import turn_as_stored
from pairpick.runtime.helper import tell_parent
from pairpick.runtime.outputs import write_bytes, write_lines
from pairpick.runtime.workers import start_workers
from pairpick_index import Array

JPEG_QUALITY = 95  # a splat learns the artefacts of a lower one
POINTS = "sparse_pc.ply"
WIDEST = math.radians(52)  # off the axis, in a fisheye's crop; beyond, a pinhole smears the pixels
# A panorama's views, by their turns in degrees about the vertical and then upwards.
FACES = ((0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90))
# COLMAP's camera looks along +z with y down; nerfstudio's along −z with y up.
_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


class _View(NamedTuple):
    """A pinhole picture that is cut from a camera's photos."""

    camera: Camera
    turn: Array  # (3, 3) its frame from that camera's


def write_splat(model_folder: Path, images: Path, folder: Path) -> None:
    with quiet_pycolmap() as pycolmap, start_workers() as workers:
        model = as_arrays(pycolmap.Reconstruction(model_folder))
        views = {key: _views(pycolmap, camera) for key, camera in model.cameras.items()}
        cut = [(n, view) for n, key in enumerate(model.camera_of.tolist()) for view in views[key]]
        flat, done = _as_seen_by(pycolmap, model, cut), 0
        for key, camera in model.cameras.items():
            sources = [_sources(camera_for(pycolmap, camera), view) for view in views[key]]
            photos = np.flatnonzero(model.camera_of == key).tolist()
            targets: dict[int, list[Path]] = {photo: [] for photo in photos}
            for (photo, _), name in zip(cut, flat.names, strict=True):
                targets.get(photo, []).append(folder / "images" / name)
            tasks = ((images / model.names[photo], sources, targets[photo]) for photo in photos)
            for _ in workers.map(_undistort, tasks):
                tell_parent("Undistorting", done := done + 1, len(model))
        built = with_keypoints(pycolmap, flat, (flat.seen_by(n).pixels for n in range(len(flat))))
        built.update_point_3d_errors()
        (folder / "sparse" / "0").mkdir(parents=True)
        built.write(folder / "sparse" / "0")
        built.export_PLY(folder / POINTS)
    frames = [_frame(flat, photo) for photo in range(len(flat))]
    scene = {"camera_model": "OPENCV", "ply_file_path": POINTS, "frames": frames}
    write_lines(folder / "transforms.json", [json.dumps(scene, indent=1)])


def _views(pycolmap: Any, camera: Camera) -> list[_View]:
    if camera.family == PANORAMA:
        side = camera.size[0] // 4
        face = Camera.centred("PINHOLE", (side, side), side / 2, True)
        return [
            _View(face, Rotation.from_euler("YX", turn, degrees=True).as_matrix().T)
            for turn in FACES
        ]
    if camera.family == FISHEYE:
        rim = camera.rays(np.array(camera.size) * [[1, 0.5], [0.5, 1]])
        half = camera.focal * np.tan(np.minimum(np.arccos(rim[:, 2]), WIDEST))
        return [
            _View(
                Camera.centred("PINHOLE", (int(2 * half[0]), int(2 * half[1])), camera.focal, True),
                np.eye(3),
            )
        ]
    pinhole = pycolmap.undistort_camera(
        pycolmap.UndistortCameraOptions(), camera_for(pycolmap, camera)
    )
    return [_View(camera_from(pinhole), np.eye(3))]


def _as_seen_by(pycolmap: Any, model: Model, cut: list[tuple[int, _View]]) -> Model:
    """With a photo for each view of each of its own."""
    parts, keys = [], dict[Camera, int]()
    for number, (photo, view) in enumerate(cut):
        seen, own = model.seen_by(photo), camera_for(pycolmap, model.camera(photo))
        rays = np.reshape(own.cam_ray_from_img(seen.pixels), (-1, 3)) @ view.turn.T
        pixels = camera_for(pycolmap, view.camera).img_from_cam(rays)
        rows = np.flatnonzero(
            ((pixels >= 0) & (pixels <= view.camera.size)).all(1) & (rays[:, 2] > 0)
        )
        parts.append(
            (
                np.full(len(rows), number),
                seen.point[rows],
                np.arange(len(rows)),
                pixels[rows],
                seen.errors[rows],
            )
        )
        keys.setdefault(view.camera, len(keys) + 1)
    photos = [photo for photo, _ in cut]
    return Model(
        _flat([model.names[photo] for photo in photos]),
        np.arange(1, len(cut) + 1),
        np.array([keys[view.camera] for _, view in cut]),
        {key: camera for camera, key in keys.items()},
        np.array([view.turn @ model.rotations[photo] for photo, view in cut]),
        model.centres[photos],
        model.points,
        model.colours,
        Sightings(*map(np.concatenate, zip(*parts, strict=True))),
    )


def _flat(names: list[str]) -> list[str]:
    stems = [re.sub(r"[^\w-]", "_", splitext(name)[0], flags=re.ASCII) for name in names]
    uses = Counter(map(str.lower, stems))
    clash = any(count > 1 for count in uses.values())
    return [f"{n:06}_{stem}.jpg" if clash else f"{stem}.jpg" for n, stem in enumerate(stems)]


def _sources(distorted: Any, view: _View) -> Array:
    """(height, width, 2) float32: where each of the view's pixels lies in the photo, for OpenCV."""
    columns, rows = (np.arange(side) + 0.5 for side in view.camera.size)
    sources = np.empty((len(rows), len(columns), 2), np.float32)
    for row, y in zip(sources, rows, strict=True):
        rays = view.camera.rays(np.column_stack([columns, np.full_like(columns, y)]))
        row[:] = distorted.img_from_cam(rays @ view.turn) - 0.5
    return sources


def _undistort(task: tuple[Path, list[Array], list[Path]]) -> None:
    """With pairpick's decoder, since COLMAP's reads neither HEIC nor RAW."""
    source, maps, targets = task
    try:
        photo = decode_file(source, MAX_PIXELS)
    except Unreadable as error:
        raise PairpickError(f"{source}: {error}; put it back, or run again without it.") from error
    stored = turn_as_stored(photo.pixels, photo.orientation)
    for sources, target in zip(maps, targets, strict=True):
        pixels = cv2.remap(stored, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        settings = cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY
        write_bytes(target, cv2.imencode(".jpg", pixels[..., ::-1], settings)[1].tobytes())


def _frame(model: Model, photo: int) -> dict[str, Any]:
    camera, to_world = model.camera(photo), np.eye(4)
    to_world[:3] = np.column_stack([model.rotations[photo].T, model.centres[photo]])
    return {
        "file_path": f"images/{model.names[photo]}",
        **dict(
            zip(("w", "h", "fl_x", "fl_y", "cx", "cy"), (*camera.size, *camera.params), strict=True)
        ),
        "transform_matrix": (to_world @ _TO_OPENGL).tolist(),
    }
