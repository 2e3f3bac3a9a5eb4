"""Scenes with exact cameras that try the judge of look-alikes, from the demo's renderer."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from pairpick.demo.scene import SIZE, TEXTURE_SIDE, RenderCamera, paint, photograph, walk
from pairpick_index import Array

ORDERS = ("in order", "reversed", "shuffled")
FILM = math.hypot(*SIZE) / math.hypot(36, 24)  # pixels for a millimetre
Rendered = tuple[list[RenderCamera], Array]  # and the murals, (6, side, side, 3)


def _murals(random: np.random.Generator, tiles: int = 1) -> Array:
    """More tiles give a long lens as much detail as a wide one has."""
    painted = [[[paint(random) for _ in range(tiles)] for _ in range(tiles)] for _ in range(6)]
    return np.array([np.vstack([np.hstack(row) for row in face]) for face in painted])


def _looking(
    centre: Sequence[float], yaw: float, focal: float, random: np.random.Generator
) -> RenderCamera:
    turn = Rotation.from_euler("YX", np.array([yaw, 0]) + random.normal(0, 10 / focal, 2))
    return RenderCamera(np.array(centre) + random.normal(0, 0.06, 3), turn.as_matrix(), focal)


def ring(millimetres: int, random: np.random.Generator) -> Rendered:
    """Once round, looking across the yard. Nothing looks alike."""
    focal = millimetres * FILM
    count = max(24, round(math.tau * focal / SIZE[0] * 3.2))
    headings = np.linspace(0, math.tau, count, endpoint=False)
    cameras = [
        _looking((-3.3 * math.sin(h), -2.5, -3.3 * math.cos(h)), h, focal, random) for h in headings
    ]
    return cameras, _murals(random, 1 + millimetres // 45)


def loop(random: np.random.Generator) -> Rendered:
    """The demo's walk, which ends where it began."""
    return walk(36, random), _murals(random)


def street(random: np.random.Generator) -> Rendered:
    """Along two walls and round their corner. The houses differ only in a strip at their feet."""
    murals, house = _murals(random), paint(random)[:, : TEXTURE_SIDE // 4]
    rows = slice(0, int(0.53 * TEXTURE_SIDE))
    murals[1, rows], murals[5, rows] = (
        np.tile(house[:, ::-1], (1, 4, 1))[rows],
        np.tile(house, (1, 4, 1))[rows],
    )
    path: list[tuple[tuple[float, float], float]] = [
        ((x, 2), 0.0) for x in np.arange(-3.5, 1.2, 0.5)
    ]
    path += [((1 + math.sin(t), 1 + math.cos(t)), t) for t in np.linspace(0, math.pi / 2, 11)[1:]]
    path += [((2, z), math.pi / 2) for z in np.arange(0.5, -3.6, -0.5)]
    return [_looking((x, -2.6, z), yaw, 560, random) for (x, z), yaw in path], murals


def copies(side: int, random: np.random.Generator) -> Rendered:
    """One poster on two opposite walls, so that no photo shows both."""
    murals, poster, corner = _murals(random), paint(random, side), (TEXTURE_SIDE - side) // 2
    place = slice(corner + 28, corner + 28 + side), slice(corner, corner + side)
    murals[5][place], murals[4][place] = poster, poster[:, ::-1]
    headings = np.linspace(-0.4, math.pi + 0.4, 22)
    return [
        _looking((1.5 * math.sin(h + 1), -2.2, 1.5 * math.cos(h + 1)), h, 560, random)
        for h in headings
    ], murals


SCENES: dict[str, Callable[[np.random.Generator], Rendered]] = {
    **{f"ring {length} mm": partial(ring, length) for length in (24, 50, 100)},
    "loop": loop,
    "bent street": street,
    "copies": partial(copies, 250),
    "large copies": partial(copies, 330),  # their pairs are the strongest of all
}


def in_order(count: int, order: str) -> list[int]:
    """The photo that gets each name."""
    shuffled = np.random.default_rng(0).permutation(count).tolist()
    return {"reversed": [*range(count)][::-1], "shuffled": shuffled}.get(order, [*range(count)])


def pose_line(name: str, camera: RenderCamera) -> str:
    turn = Rotation.from_matrix(camera.rotation.T)
    pose = *turn.as_quat(scalar_first=True), *-turn.apply(camera.centre)
    return " ".join([name, *map(str, pose)]) + "\n"


def write_scene(name: str, order: str, folder: Path) -> set[frozenset[str]]:
    """`images/` and `poses.txt`. Returns the pairs that truly overlap, and so close the loop."""
    cameras, murals = SCENES[name](np.random.default_rng(0))
    names = {photo: f"{n:03}.jpg" for n, photo in enumerate(in_order(len(cameras), order))}
    (folder / "images").mkdir(parents=True)
    tags, lines = Image.Exif(), []
    tags[ExifTags.Base.Model] = "rendered"
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = round(
        cameras[0].focal / FILM
    )
    for photo, camera in enumerate(cameras):
        pixels = photograph(camera, murals.reshape(-1, *murals.shape[2:]))
        Image.fromarray(pixels).save(folder / "images" / names[photo], quality=95, exif=tags)
        lines.append(pose_line(names[photo], camera))
    (folder / "poses.txt").write_text("".join(lines))
    return {
        frozenset((names[a], names[b]))
        for a, first in enumerate(cameras)
        for b, second in enumerate(cameras)
        if b - a > len(cameras) / 2 and second.sees(first.points(step=16)).mean() > 0.1
    }
