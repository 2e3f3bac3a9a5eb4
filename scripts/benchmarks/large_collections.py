"""The real scenes among thousands of distractors: quality, time and growth.

usage: scripts/benchmark large_collections [size|growth|one ...]

A distractor is a mirrored crop of one of the scenes' photos. It resembles that photo to any
embedding. It passes the pair check with that photo only where the subject is symmetric.
"""

import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from scenes import CACHE, SCENES, mean_yield, mixed_folder, print_table, yields_in
from timing import run_pairpick

import pairpick
from pairpick.training.warps import random_window, relit, view_through

SOURCES = [scene.images / name for scene in SCENES.values() for name in scene.names()]
SIZE = 20_000
GROWN, ADDED = 4_500, 40
SMALL = ("church", "courthouse", "lewis", "liberty")  # 327 photos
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
    pairs = scratch / "large.txt"
    cost = run_pairpick("pairs", collection(scratch / "large", SIZE), "-o", pairs)
    print(f"\n{SIZE} photos: {cost.cpu:.0f} CPU s, {cost.memory:.2f} GB")
    ends = np.char.partition(np.loadtxt(pairs, str), "/")[..., 0]
    leaving = {name: np.mean(ends[ends[:, 0] == name, 1] != name) for name in SCENES}
    rows = [[name, found, leaving[name]] for name, found in yields_in(pairs).items()]
    own = ends[ends[:, 0] != MIRRORED]
    total = ["all", mean_yield(pairs), np.mean(own[:, 0] != own[:, 1])]
    print_table(["Scene", "Yield", "Share that leaves the scene"], [*rows, total])


def growth(scratch: Path) -> None:
    images, pairs = collection(scratch / "grown", GROWN + ADDED), scratch / "grown.txt"
    late = sorted(images.glob("[!z]*/*"))[:: len(SOURCES) // ADDED][:ADDED]
    for path in late:
        path.rename(scratch / f"{path.parent.name}--{path.name}")
    first = run_pairpick("pairs", images, "-o", pairs)
    (images / "later").mkdir()
    for path in scratch.glob("*--*"):
        path.rename(images / "later" / path.name)
    added = run_pairpick("pairs", images, "-o", pairs).wall
    print(f"{GROWN} photos: {first.cpu:.0f} CPU s, {first.memory:.2f} GB")
    print(f"{ADDED} more: {added:.1f} s, against {first.wall:.1f} s: {added / first.wall:.3f}")
    pairs.write_text(re.sub(r"later/(\w+)--", r"\1/", pairs.read_text()))
    print(f"Mean yield once grown: {mean_yield(pairs):.3f}")


def one(scratch: Path) -> None:
    """In this process, so without start-up. A photo of each scene is added in turn."""
    for name in SMALL:
        shutil.copytree(SCENES[name].images, scratch / "small" / name)
    late = [sorted((scratch / "small" / name).iterdir())[20] for name in SMALL]
    for number, path in enumerate(late):
        path.rename(scratch / f"{number}.late")

    def seconds(images: Path) -> float:
        start = time.perf_counter()
        pairpick.write_pairs(images, scratch / f"{images.parent.name}-{images.name}.txt")
        return time.perf_counter() - start

    seconds(SCENES["lund"].images)  # which loads the libraries and the networks
    first, added = seconds(scratch / "small"), []
    for number, path in enumerate(late):
        (scratch / f"{number}.late").rename(path)
        added.append(seconds(scratch / "small"))
    each = ", ".join(f"{took:.2f}" for took in added)
    print(f"One more photo: {each} s, against {first:.1f} s: {np.mean(added) / first:.3f}")


if __name__ == "__main__":
    parts = {"size": size, "growth": growth, "one": one}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for part in sys.argv[1:] or parts:
            parts[part](Path(temporary))
