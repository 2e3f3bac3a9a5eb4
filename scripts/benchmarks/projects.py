"""Growing a project, and locating photos in it. Every fourth photo is withheld at first.

usage: scripts/benchmark projects [CAPTURE...]

PAIRPICK_CAPTURES is as for full_size.py. Distances are shares of the cameras' extent.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pycolmap
from scenes import DATA, POSED, SCENES, capture, print_table
from scipy.spatial.transform import Rotation
from timing import run_pairpick, run_python

import pairpick
from pairpick import LocateOptions
from pairpick.photos.reading import PhotoFile
from pairpick.runtime.workers import one_thread_each
from pairpick.sfm.backend.arrays import load_model
from pairpick.sfm.matching.matcher import FEATURES, find_in_file
from pairpick_index import Array

STRANGERS, LAST = 100, 10
SAME_PLACE = {"castle19": "castle"}


def centres(project: Path) -> dict[str, Array]:
    model = load_model(project / "sparse/0")
    return dict(zip(model.names, model.centres, strict=True))


def strangers(name: str) -> list[Path]:
    others = (scene for scene in SCENES.values() if scene.name != SAME_PLACE.get(name))
    photos = [path for scene in others for path in sorted(scene.images.iterdir())]
    return [photos[n] for n in np.linspace(0, len(photos) - 1, STRANGERS).astype(int)]


def measure(name: str, scratch: Path) -> list[object]:
    photos, (images, out) = (
        sorted((capture(name) / "images").iterdir()),
        (scratch / "in", scratch / "out"),
    )
    withheld = photos[2::4]
    images.mkdir()

    def run_with(more: list[Path]) -> float:
        for path in more:
            shutil.copyfile(path, images / path.name)
        return run_pairpick("reconstruct", images, "-o", out).cpu

    first, before = run_with([path for path in photos if path not in withheld]), centres(out)
    with pairpick.open_project(out) as project:
        false = sum(pose.centre is not None for pose in project.locate(strangers(name)))
        start, poses = time.perf_counter(), [project.locate(path)[0] for path in withheld]
        locating = (time.perf_counter() - start) / len(withheld)
    with one_thread_each():
        start = time.perf_counter()
        features = [find_in_file(PhotoFile(path), FEATURES) for path in withheld[:5]]
        finding = (time.perf_counter() - start) / len(features)
    # Where there are many, the last few come by themselves, to time a small addition.
    earlier = run_with(withheld[:-LAST]) if withheld[:-LAST] else 0
    growing, after = run_with(withheld[-LAST:]), centres(out)
    extent = np.linalg.norm(np.ptp(list(after.values()), axis=0))
    moved = max(np.linalg.norm(after[photo] - centre) for photo, centre in before.items()) / extent
    near = sum(
        pose.centre is not None
        and pose.name in after
        and np.linalg.norm(pose.centre - after[pose.name]) < 0.01 * extent
        for pose in poses
    )
    times = f"{first:.0f}, {earlier:.0f}, {growing:.0f}"
    return [
        name,
        f"{len(after)} of {len(photos)}",
        f"{moved:.0e}",
        times,
        growing / first,
        f"{near} of {len(poses)}",
        false,
        locating / finding,
    ]


def in_plain_colmap(scratch: Path) -> None:
    """castle's withheld photos, against their surveyed cameras."""
    photos, images = sorted(SCENES["castle"].images.iterdir()), scratch / "in"
    images.mkdir()
    for path in set(photos) - set(photos[2::4]):
        shutil.copyfile(path, images / path.name)
    run_python(DATA / "colmap-way", images, scratch / "out", "SIMPLE_RADIAL")
    true = {}
    for name, *numbers in map(str.split, (POSED["castle"] / "poses.txt").open()):
        pose = np.array(numbers, float)
        true[name] = -Rotation.from_quat(pose[:4], scalar_first=True).inv().apply(pose[4:])
    mapped = centres(scratch / "out")
    move = pycolmap.estimate_sim3d(list(mapped.values()), [true[name] for name in mapped])
    poses = pairpick.locate(scratch / "out/sparse/0", photos[2::4], LocateOptions(images=images))
    off = [np.linalg.norm(move * p.centre - true[p.name]) if p.centre else np.inf for p in poses]
    extent = np.linalg.norm(np.ptp(list(true.values()), axis=0))
    print(
        f"In COLMAP's own model, {len(off)} photos lie within {max(off) / extent:.2%} of its extent"
    )


def measure_afresh(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        return measure(name, Path(scratch))


if __name__ == "__main__":
    header = [
        "Capture",
        "Registered",
        "Moved",
        "CPU of the runs (s)",
        "Last / first",
        "Located",
        "Strangers",
        "Locate / features",
    ]
    print_table(header, map(measure_afresh, sys.argv[1:] or ["castle19", "monstree"]))
    with tempfile.TemporaryDirectory() as temporary:
        in_plain_colmap(Path(temporary))
