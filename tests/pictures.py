"""Small photo files for tests."""

import io
import shutil
from functools import cache

import numpy as np
import tifffile
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from pairpick.demo.scene import RenderCamera, paint, photograph

# What makes the stored pixels from the upright ones, for each EXIF orientation.
STORING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def mural(seed, width=320, height=240):
    pixels = paint(np.random.default_rng(seed), 2 * max(width, height))
    return Image.fromarray(pixels[:height, :width])


def as_stored(image, orientation):
    return image.transpose(STORING[orientation]) if orientation in STORING else image


def exif_with(orientation=None, gps=None, time=None):
    exif = Image.Exif()
    if orientation is not None:
        exif[ExifTags.Base.Orientation] = orientation
    if gps:
        exif.get_ifd(ExifTags.IFD.GPSInfo).update(gps)
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    return exif


def gps_tags(latitude, longitude):
    north, east = "NS"[latitude < 0], "EW"[longitude < 0]
    return {1: north, 2: (abs(latitude), 0.0, 0.0), 3: east, 4: (abs(longitude), 0.0, 0.0)}


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def strip(folder, names, seed=0, step=60):
    """Frames of a pan along a wall: those under 320 / step apart overlap."""
    wall = np.hstack([mural(seed + n, 640, 240) for n in range(2 + len(names) * step // 640)])
    for number, name in enumerate(names):
        save(Image.fromarray(wall[:, number * step :][:, :320]), folder / name, quality=92)
    return folder


def copy_of(folder, target, count=None):
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.iterdir())[:count]:
        shutil.copyfile(path, target / path.name)
    return target


def save_dng(image, path, orientation=1):
    """An RGGB mosaic in linear light."""
    linear = (np.asarray(image) / 255) ** 2.2 * 4095
    rows, columns = np.indices(linear.shape[:2])
    mosaic = linear[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    xyz_to_rgb = (324, -154, -50, -97, 188, 4, 6, -20, 106)
    tags = [
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test camera"),
        (50717, "H", 1, 4095),
        (50721, "2i", 9, [part for value in xyz_to_rgb for part in (value, 100)]),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)
    return path


def likeness(a, b):
    """The correlation of two pictures' grey levels, at a small common size."""
    greys = (Image.fromarray(np.asarray(p)).convert("L").resize((48, 36)) for p in (a, b))
    return np.corrcoef([np.ravel(grey) for grey in greys])[0, 1]


def encoded(image, **options):
    image.save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


@cache
def murals():
    random = np.random.default_rng(0)
    return np.concatenate([paint(random) for _ in range(6)])


@cache
def _view(way):
    turn = Rotation.from_euler("YX", [0.785 - 0.12 * way, -0.1 + 0.08 * np.sin(2 * way)])
    centre = np.array([1 + 0.7 * way, -1.7 + 0.3 * np.cos(2 * way), 1 - 0.7 * way])
    camera = RenderCamera(centre, turn.as_matrix())
    return camera, photograph(camera, murals())


def render(count, step=0.4):
    """A walk past a corner of the demo's courtyard, in steps of so many metres; and its photos."""
    views = [_view(way) for way in step * np.arange(count) - 2]
    return [camera for camera, _ in views], [pixels.copy() for _, pixels in views]
