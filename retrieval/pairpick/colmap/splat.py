"""A model as Gaussian-splatting trainers read it. This runs in a helper process.

3DGS and gsplat take `images/` and `sparse/0` in PINHOLE cameras. 3DGS drops a name's folders and
all after its first dot, so the photos get flat, plain names. nerfstudio takes `transforms.json`.
"""

import json
import re
from collections import Counter
from pathlib import Path
from posixpath import splitext
from typing import Any

import cv2
import numpy as np

from pairpick.colmap.model import quiet_pycolmap
from pairpick.core.errors import PairpickError
from pairpick.photos.decoding import MAX_PIXELS, Unreadable, decode_file
from pairpick.photos.orientation import turn_as_stored
from pairpick.runtime.helper import tell_parent
from pairpick.runtime.outputs import write_bytes, write_lines
from pairpick.runtime.workers import start_workers
from pairpick_index import Array

JPEG_QUALITY = 95  # a splat learns the artefacts of a lower one
POINTS = "sparse_pc.ply"
# COLMAP's camera looks along +z with y down; nerfstudio's along −z with y up.
_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


def write_splat(model_folder: Path, images: Path, folder: Path) -> None:
    with quiet_pycolmap() as pycolmap, start_workers() as workers:
        model = pycolmap.Reconstruction(model_folder)
        posed = sorted((i for i in model.images.values() if i.has_pose), key=lambda i: i.name)
        names = dict(zip([i.image_id for i in posed], _flat([i.name for i in posed]), strict=True))
        done = 0
        for camera_id in sorted({image.camera_id for image in posed}):
            distorted = model.cameras[camera_id]
            pinhole = pycolmap.undistort_camera(pycolmap.UndistortCameraOptions(), distorted)
            members = [image for image in posed if image.camera_id == camera_id]
            sources = _sources(distorted, pinhole)
            tasks = (
                (images / i.name, sources, folder / "images" / names[i.image_id]) for i in members
            )
            for image, _ in zip(members, workers.map(_undistort, tasks), strict=True):
                _move_points(image, distorted, pinhole)
                tell_parent("Undistorting", done := done + 1, len(posed))
            distorted.model, distorted.params = pinhole.model, pinhole.params
            distorted.width, distorted.height = pinhole.width, pinhole.height
        for image in posed:
            image.name = names[image.image_id]
        (folder / "sparse" / "0").mkdir(parents=True)
        model.write(folder / "sparse" / "0")
        model.export_PLY(folder / POINTS)
        scene = {
            "camera_model": "OPENCV",
            "ply_file_path": POINTS,
            "frames": list(map(_frame, posed)),
        }
    write_lines(folder / "transforms.json", [json.dumps(scene, indent=1)])


def _flat(names: list[str]) -> list[str]:
    stems = [re.sub(r"[^\w-]", "_", splitext(name)[0], flags=re.ASCII) for name in names]
    uses = Counter(map(str.lower, stems))
    clash = any(count > 1 for count in uses.values())
    return [f"{n:06}_{stem}.jpg" if clash else f"{stem}.jpg" for n, stem in enumerate(stems)]


def _sources(distorted: Any, pinhole: Any) -> Array:
    """(height, width, 2) float32: where each undistorted pixel lies in the photo, for OpenCV."""
    columns, rows = np.arange(pinhole.width) + 0.5, np.arange(pinhole.height) + 0.5
    sources = np.empty((pinhole.height, pinhole.width, 2), np.float32)
    for row, y in zip(sources, rows, strict=True):
        rays = pinhole.cam_from_img(np.column_stack([columns, np.full_like(columns, y)]))
        row[:] = distorted.img_from_cam(np.column_stack([rays, np.ones(len(rays))])) - 0.5
    return sources


def _undistort(task: tuple[Path, Array, Path]) -> None:
    """With pairpick's decoder, since COLMAP's reads neither HEIC nor RAW."""
    source, sources, target = task
    try:
        photo = decode_file(source, MAX_PIXELS)
    except Unreadable as error:
        raise PairpickError(f"{source}: {error}; put it back, or run again without it.") from error
    pixels = turn_as_stored(photo.pixels, photo.orientation)
    pixels = cv2.remap(pixels, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    settings = cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY
    write_bytes(target, cv2.imencode(".jpg", pixels[..., ::-1], settings)[1].tobytes())


def _move_points(image: Any, distorted: Any, pinhole: Any) -> None:
    if points := list(image.points2D):
        rays = distorted.cam_from_img(np.array([point.xy for point in points]))
        moved = pinhole.img_from_cam(np.column_stack([rays, np.ones(len(rays))]))
        for point, place in zip(points, np.nan_to_num(moved), strict=True):
            point.xy = place


def _frame(image: Any) -> dict[str, Any]:
    camera, to_world = image.camera, np.eye(4)
    to_world[:3] = image.cam_from_world().inverse().matrix()
    return {
        "file_path": f"images/{image.name}",
        "w": camera.width,
        "h": camera.height,
        **dict(zip(("fl_x", "fl_y", "cx", "cy"), camera.params.tolist(), strict=True)),
        "transform_matrix": (to_world @ _TO_OPENGL).tolist(),
    }
