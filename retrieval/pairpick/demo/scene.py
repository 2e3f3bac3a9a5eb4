"""A courtyard with painted walls, ray-cast from a walk around it."""

import math
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import ExifTags, Image

from pairpick.runtime.outputs import writing
from pairpick_index import Array

HALF_WIDTH, HEIGHT = 5.0, 5.0  # metres; the courtyard is square
TEXTURE_SIDE = 1024
SIZE, FOCAL = (640, 480), 560.0  # pixels
# The video's frame rate. Each frame takes as long to render as a photo.
FRAMES_A_SECOND = 4
MIN_OVERLAP = 0.1  # the share of each photo that the other must see, for a true pair


@dataclass(frozen=True)
class RenderCamera:
    centre: Array  # (3,) with y pointing down, and the ground at y = 0
    rotation: Array  # (3, 3) camera to world
    focal: float = FOCAL

    def points(self, step: int = 1) -> Array:
        """(rows, columns, 3): where each pixel's ray meets a wall, the ground or the roof."""
        u, v = np.meshgrid(*(np.arange(0, s, step, dtype=np.float32) + 0.5 - s / 2 for s in SIZE))
        rays = np.stack([u, v, np.full_like(u, self.focal)], -1) @ self.rotation.T + 1e-9
        bounds = np.where(
            rays > 0, (HALF_WIDTH, 0, HALF_WIDTH), (-HALF_WIDTH, -HEIGHT, -HALF_WIDTH)
        )
        return self.centre + rays * ((bounds - self.centre) / rays).min(-1, keepdims=True)

    def sees(self, points: Array) -> Array:
        """Marks the points inside the frame. The courtyard is convex, so nothing is ever hidden."""
        x, y, z = np.moveaxis((points - self.centre) @ self.rotation, -1, 0)
        return (abs(x) * self.focal < z * SIZE[0] / 2) & (abs(y) * self.focal < z * SIZE[1] / 2)


def paint(random: np.random.Generator, side: int = TEXTURE_SIDE) -> Array:
    """A mural of shapes at many sizes, which gives SIFT corners at every scale."""
    wash = random.integers(60, 200, (4, 4, 3), np.uint8)
    mural = cv2.resize(wash, (side, side), interpolation=cv2.INTER_CUBIC)
    for size in np.geomspace(side / 12, side / 200, 1200):
        centre = random.uniform(0, side, 2)
        colour = (random.integers(-90, 90) + random.normal(0, 30, 3) + wash.mean((0, 1))).tolist()
        corners = centre + random.uniform(-size, size, (random.integers(3, 6), 2))
        cv2.fillConvexPoly(mural, cv2.convexHull(corners.astype(np.int32)), colour, cv2.LINE_AA)
    return cv2.GaussianBlur(mural, (0, 0), 0.8)


def walk(count: int, random: np.random.Generator) -> list[RenderCamera]:
    cameras = []
    for heading in np.linspace(0, 2 * math.pi, count, endpoint=False):
        yaw, pitch = heading + random.normal(0, 0.04), random.normal(-0.1, 0.04)
        turn = cv2.Rodrigues(np.array([0, yaw, 0]))[0] @ cv2.Rodrigues(np.array([pitch, 0, 0]))[0]
        centre = np.array([2 * math.sin(heading + 1.2), -1.7, 2 * math.cos(heading + 1.2)])
        cameras.append(RenderCamera(centre + random.normal(0, 0.1, 3), turn))
    return cameras


def photograph(camera: RenderCamera, murals: Array) -> Array:
    """`murals` are the six faces, one below the other."""
    unit = (camera.points() + np.array([0, HEIGHT / 2, 0]) + HALF_WIDTH) / (2 * HALF_WIDTH)
    outward = (unit - 0.5) * (2, 4 * HALF_WIDTH / HEIGHT, 2)
    axis = np.abs(outward).argmax(-1)
    face = 2 * axis + (np.take_along_axis(outward, axis[..., None], -1)[..., 0] > 0)
    side = murals.shape[1]
    u = np.where(axis == 0, unit[..., 2], unit[..., 0]) * (side - 1)
    v = np.where(axis == 1, unit[..., 2], unit[..., 1]) * (side - 1) + face * side
    return cv2.remap(murals, u.astype(np.float32), v.astype(np.float32), cv2.INTER_LINEAR)


def _film(path: Path, murals: Array) -> None:
    """Films a sixth of the way round, nearer to the middle than the photos were taken."""
    with writing(path) as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", FRAMES_A_SECOND, bit_rate=4_000_000)
        stream.width, stream.height = SIZE
        stream.thread_count = 1  # each thread would code a slice of its own, and so change the file
        for heading in np.linspace(0, math.pi / 3, 3 * FRAMES_A_SECOND):
            centre = np.array([1.7 * math.sin(heading + 1.2), -1.6, 1.7 * math.cos(heading + 1.2)])
            camera = RenderCamera(centre, cv2.Rodrigues(np.array([0, heading, 0]))[0])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(photograph(camera, murals))))
        container.mux(stream.encode())


def render_scene(
    folder: Path, count: int = 48, seed: int = 0, keep: int | None = None, video: Path | None = None
) -> dict[tuple[str, str], float]:
    """Writes the photos. Returns the pairs that truly overlap, each with its share of overlap.

    `keep` cuts the walk short after that many photos. A clip of a later walk is written to `video`.
    """
    random = np.random.default_rng(seed)
    murals = np.concatenate([paint(random) for _ in range(6)])
    cameras = walk(count, random)[:keep]
    count = len(cameras)
    # Shuffled, so that the names give nothing away.
    names = [f"view_{number:03}.jpg" for number in random.permutation(count)]
    tags = Image.Exif()
    tags[ExifTags.Base.Model] = "pairpick demo"
    film_focal = round(FOCAL * math.hypot(36, 24) / math.hypot(*SIZE))
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = film_focal
    for name, camera in zip(names, cameras, strict=True):
        with writing(folder / name) as stream:
            Image.fromarray(photograph(camera, murals)).save(stream, "JPEG", quality=95, exif=tags)
    if video:
        _film(video, murals)
    views = [camera.points(step=16) for camera in cameras]
    shares = {
        (names[i], names[j]): float(
            min(cameras[i].sees(views[j]).mean(), cameras[j].sees(views[i]).mean())
        )
        for i in range(count)
        for j in range(count)
        if names[i] < names[j]
    }
    return {pair: share for pair, share in sorted(shares.items()) if share >= MIN_OVERLAP}
