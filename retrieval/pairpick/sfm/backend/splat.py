"""A model as Gaussian-splatting trainers read it. This runs in a helper process.

3DGS and gsplat take `images/` and `sparse/0` in PINHOLE cameras. 3DGS drops a name's folders and
all after its first dot, so the photos get flat, plain names. nerfstudio takes `transforms.json`.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from posixpath import splitext
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.model import quiet_pycolmap
from pairpick.geometry.cameras import FISHEYE, PANORAMA, Camera
from pairpick.photos.reading import PhotoFile
from pairpick.runtime.helper import tell_parent
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import camera_for, camera_from, load_model, with_keypoints
from pairpick.sfm.backend.undistorting import Cut, mask_name, shared_levels, write_cuts
from pairpick.sfm.models.model import Model, Observations
from pairpick_index import Array

# The clockwise quarter turns that stand a photo upright, by EXIF orientation.
QUARTERS = {6: 1, 3: 2, 8: 3}
POINTS = "sparse_pc.ply"
# The largest angle from the optical axis in a fisheye's pinhole crop. Beyond it, a pinhole
# projection smears the pixels.
WIDEST = math.radians(52)
# The cube faces that are cut from a panorama, as yaw and pitch in degrees.
FACES = ((0, 0), (90, 0), (180, 0), (270, 0), (0, 90), (0, -90))
# COLMAP's camera looks along +z with y down; nerfstudio's along −z with y up.
_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


class _View(NamedTuple):
    """A pinhole picture that is cut from a camera's photos."""

    camera: Camera
    turn: Array  # (3, 3) the rotation from the original camera's frame to this view's


def write_splat(
    model_folder: Path, files: Mapping[str, PhotoFile], turns: Mapping[str, int], folder: Path
) -> None:
    """Writes the folder for splat trainers.

    `files` and their EXIF orientations, `turns`, are keyed by the model's image names.
    """
    with quiet_pycolmap() as pycolmap, start_workers() as workers:
        model = load_model(model_folder)
        own = [files[name] for name in model.names]
        kinds = [(model.camera(n), turns[name]) for n, name in enumerate(model.names)]
        views = {kind: _upright_views(pycolmap, *kind) for kind in dict.fromkeys(kinds)}
        cut = [(photo, view) for photo, kind in enumerate(kinds) for view in views[kind]]
        flat, done = _as_seen_by(pycolmap, model, cut), 0
        first = np.searchsorted([photo for photo, _ in cut], np.arange(len(model)))
        masked = any(file.mask or file.fixed is not None for file in own)
        levels = shared_levels(own, workers)
        for kind in views:
            sources = [_sources(camera_for(pycolmap, kind[0]), view) for view in views[kind]]
            tasks = (
                (own[photo], list(map(Cut, flat.names[first[photo] :][: len(sources)], sources)))
                for photo in range(len(model))
                if kinds[photo] == kind
            )
            for _ in workers.map(lambda task: write_cuts(*task, levels, masked, folder), tasks):
                tell_parent("Undistorting", done := done + 1, len(model))
        built = with_keypoints(pycolmap, flat, (flat.seen_by(n).pixels for n in range(len(flat))))
        built.update_point_3d_errors()
        (folder / "sparse" / "0").mkdir(parents=True)
        built.write(folder / "sparse" / "0")
        built.export_PLY(folder / POINTS)
    frames = [_frame(flat, photo, masked) for photo in range(len(flat))]
    scene = {"camera_model": "OPENCV", "ply_file_path": POINTS, "frames": frames}
    write_lines(folder / "transforms.json", [json.dumps(scene, indent=1)])


def _upright_views(pycolmap: Any, camera: Camera, orientation: int) -> list[_View]:
    """Returns a camera's pinhole views, rotated upright.

    A mirroring EXIF orientation is ignored: a photo in a model is no mirror image, so that tag is
    wrong.
    """
    views = _views(pycolmap, camera)
    for _ in range(QUARTERS.get(orientation, 0) * (camera.family != PANORAMA)):
        (own, turn), (width, height) = views[0], views[0].camera.size
        across, down, x, y = own.params
        turned = Camera("PINHOLE", (height, width), (down, across, height - y, x), own.known)
        views = [_View(turned, np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]) @ turn)]
    return views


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
    """Returns a model that has one image for each pinhole view in `cut`."""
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
        Observations(*map(np.concatenate, zip(*parts, strict=True))),
    )


def _flat(names: list[str]) -> list[str]:
    stems = [re.sub(r"[^\w-]", "_", splitext(name)[0], flags=re.ASCII) for name in names]
    uses = Counter(map(str.lower, stems))
    clash = any(count > 1 for count in uses.values())
    return [f"{n:06}_{stem}.jpg" if clash else f"{stem}.jpg" for n, stem in enumerate(stems)]


def _sources(distorted: Any, view: _View) -> Array:
    """Returns the map for `cv2.remap`: where each of the view's pixels lies in the photo.

    It is float32, of shape (height, width, 2).
    """
    columns, rows = (np.arange(side) + 0.5 for side in view.camera.size)
    sources = np.empty((len(rows), len(columns), 2), np.float32)
    for row, y in zip(sources, rows, strict=True):
        rays = view.camera.rays(np.column_stack([columns, np.full_like(columns, y)]))
        row[:] = distorted.img_from_cam(rays @ view.turn) - 0.5
    return sources


def _frame(model: Model, photo: int, masked: bool) -> dict[str, Any]:
    camera, to_world = model.camera(photo), np.eye(4)
    to_world[:3] = np.column_stack([model.rotations[photo].T, model.centres[photo]])
    return {
        "file_path": f"images/{model.names[photo]}",
        **({"mask_path": f"masks/{mask_name(model.names[photo])}"} if masked else {}),
        **dict(
            zip(("w", "h", "fl_x", "fl_y", "cx", "cy"), (*camera.size, *camera.params), strict=True)
        ),
        "transform_matrix": (to_world @ _TO_OPENGL).tolist(),
    }
