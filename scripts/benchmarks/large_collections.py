"""The real scenes among thousands of distractors: quality, time and growth.

A distractor is a mirrored crop of one of the scenes' photos. It resembles that photo to any
embedding. It passes the pair check with that photo only where the subject is symmetric.
"""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from scenes import CACHE, SCENES, mean_yield, mixed_folder
from timing import run_pairpick

from pairpick.training.warps import random_window, relit, view_through

SOURCES = [scene.images / name for scene in SCENES.values() for name in scene.names()]
GROWN, ADDED = 4_500, 40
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        growth(Path(temporary))
