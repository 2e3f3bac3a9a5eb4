"""The real scenes among thousands of distractors: quality, time and growth.

usage: scripts/benchmark large_collections [size|growth ...]

A distractor is a mirrored crop of one of the scenes' photos. It resembles that photo to any
embedding. It passes the pair check with that photo only where the subject is symmetric.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from scenes import CACHE, SCENES, mean_yield, mixed_folder, print_table, yields_in
from timing import run_pairpick

from pairpick.lab.warps import random_window, relit, view_through

SOURCES = [scene.images / name for scene in SCENES.values() for name in scene.names()]
SIZES = (2_000, 20_000)
GROWN, ADDED = 4_000, 40
MIRRORED = "z-mirrored"  # last in name order, so that a pair with a scene's photo starts with that


def distractor(number: int) -> Path:
    if not (path := CACHE / MIRRORED / f"{number:05}.jpg").exists():
        random = np.random.default_rng(number)
        pixels = cv2.flip(cv2.imread(str(SOURCES[random.integers(len(SOURCES))])), 1)
        crop = view_through(pixels, random_window(random, 0.4, 0.9), (480, 360))
        path.parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), relit(crop, random))
    return path


def collection(folder: Path, count: int) -> Path:
    """Links to the scenes, and to as many distractors as make up `count` photos."""
    (mixed_folder(folder) / MIRRORED).mkdir()
    with ThreadPoolExecutor() as pool:
        for path in pool.map(distractor, range(count - len(SOURCES))):
            (folder / MIRRORED / path.name).symlink_to(path)
    return folder


def size(scratch: Path) -> None:
    for count in SIZES:
        pairs = scratch / f"{count}.txt"
        cost = run_pairpick("pairs", collection(scratch / str(count), count), "-o", pairs)
        report = run_pairpick("report", f"{pairs}.pairpick", "-o", pairs.with_suffix(".html")).cpu
        print(f"\n{count} photos: {cost.cpu:.0f} CPU s, {cost.memory:.2f} GB; report {report:.0f}")
        ends = np.char.partition(np.loadtxt(pairs, str), "/")[..., 0]
        leaving = {name: np.mean(ends[ends[:, 0] == name, 1] != name) for name in SCENES}
        rows = [[name, found, leaving[name]] for name, found in yields_in(pairs).items()]
        own = ends[ends[:, 0] != MIRRORED]
        total = ["all", mean_yield(pairs), np.mean(own[:, 0] != own[:, 1])]
        print_table(["Scene", "Yield", "Share that leaves the scene"], [*rows, total])


def growth(scratch: Path) -> None:
    images, pairs = collection(scratch / "grown", GROWN + ADDED), scratch / "grown.txt"
    late = sorted(images.glob("[!z]*/*"))[:: len(SOURCES) // ADDED][:ADDED]
    targets = [path.readlink() for path in late]
    for path in late:
        path.unlink()
    first = run_pairpick("pairs", images, "-o", pairs).wall
    for path, target in zip(late, targets, strict=True):
        path.symlink_to(target)
    added, grown = run_pairpick("pairs", images, "-o", pairs).wall, mean_yield(pairs)
    print(f"{ADDED} more photos: {added:.1f} s, against {first:.1f} s: {added / first:.3f}")
    run_pairpick("pairs", images, "-o", pairs, "--recompute")
    print(f"Mean yield: {grown:.3f} grown, {mean_yield(pairs):.3f} recomputed")


if __name__ == "__main__":
    parts = {"size": size, "growth": growth}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:] or parts:
            parts[part](Path(temporary))
