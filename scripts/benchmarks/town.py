"""A town of painted houses on painted ground, rendered from a drone's flight with exact cameras."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from rendered import pose_line
from scipy.spatial.transform import Rotation

from pairpick.demo.scene import Camera, paint
from pairpick_index import Array

SIZE, FOCAL = (480, 360), 420.0  # pixels
BLOCK, FLYING = 80.0, 45.0  # metres: the side of a block of four houses, and the drone's height
ALONG, ACROSS = 9.0, 20.0  # metres between photos, for overlaps of about 75 % and 60 %
Face = tuple[Array, Array]  # its (4, 3) corners, with z pointing down; and its picture


@lru_cache(64)
def _block(column: int, row: int) -> list[Face]:
    """The ground, then each house's walls and roof."""
    random = np.random.default_rng((column + 9, row + 9))
    square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], float)
    faces = [((square + np.array([column, row, 0])) * BLOCK, paint(random, 768))]
    pictures = paint(random, 768).reshape(2, 384, 2, 384, 3).swapaxes(1, 2)
    for x, y in product(range(2), repeat=2):
        corner = np.array([column + x / 2, row + y / 2, 0]) * BLOCK + (*random.uniform(4, 14, 2), 0)
        floor, own = corner + square * random.uniform(14, 22, 3), pictures[y, x]
        roof = floor - (0, 0, random.uniform(5, 14))
        for side in range(4):
            wall = np.array([floor[side - 1], floor[side], roof[side], roof[side - 1]])
            faces.append((wall, own[96 * side :][:96, 192:]))
        faces.append((roof, own[:192, :192]))
    return faces


def _in_drawing_order(camera: Camera) -> Iterator[Face]:
    column, row = (camera.centre[:2] // BLOCK).astype(int).tolist()
    blocks = [_block(column + x, row + y) for x, y in product((-1, 0, 1), repeat=2)]
    yield from (block[0] for block in blocks)
    houses = [block[start : start + 5] for block in blocks for start in range(1, len(block), 5)]
    for house in sorted(houses, key=lambda h: -math.dist(h[4][0].mean(0)[:2], camera.centre[:2])):
        for corners, picture in house:
            outward = np.cross(corners[3] - corners[0], corners[1] - corners[0])
            if outward @ (camera.centre - corners[0]) > 0:
                yield corners, picture


def photograph(camera: Camera) -> Array:
    pixels = np.zeros((*SIZE[::-1], 3), np.uint8)
    lens = np.array([[FOCAL, 0, (SIZE[0] - 1) / 2], [0, FOCAL, (SIZE[1] - 1) / 2], [0, 0, 1]])
    for corners, picture in _in_drawing_order(camera):
        seen = (corners - camera.centre) @ camera.rotation @ lens.T
        spots = seen[:, :2] / seen[:, 2:]
        if (spots.max(0) > 0).all() and (spots.min(0) < SIZE).all():
            sides = (seen[[1, 3]] - seen[0]) / (np.array(picture.shape[1::-1])[:, None] - 1)
            warp = np.column_stack([*sides, seen[0]])
            cv2.warpPerspective(picture, warp, SIZE, pixels, borderMode=cv2.BORDER_TRANSPARENT)
    return pixels


def write_town(folder: Path, count: int) -> None:
    """`images/` and `poses.txt`, of a square flown back and forth. There is no GPS."""
    (folder / "images").mkdir(parents=True)
    random, lines, tags = np.random.default_rng(0), [], Image.Exif()
    tags[ExifTags.Base.Model] = "rendered"
    film_focal = round(FOCAL * math.hypot(36, 24) / math.hypot(*SIZE))
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = film_focal
    length = round(math.sqrt(count * ACROSS / ALONG))
    for number in range(count):
        strip, step = divmod(number, length)
        place = strip * ACROSS, (length - 1 - step if strip % 2 else step) * ALONG, -FLYING
        turn = Rotation.from_euler("ZXY", random.normal((math.pi * strip, 0.1, 0), 0.04))
        camera = Camera(place + random.normal(0, 1, 3), turn.as_matrix(), FOCAL)
        path = folder / f"images/{number:04}.jpg"
        Image.fromarray(photograph(camera)).save(path, quality=92, exif=tags)
        lines.append(pose_line(path.name, camera))
    (folder / "poses.txt").write_text("".join(lines))
