"""The real scenes among thousands of distractors: quality, time, memory and growth.

A distractor is a mirrored crop of one of the scenes' photos. It resembles that photo to any
embedding. It passes the pair check with that photo only where the subject is symmetric.
"""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from scenes import CACHE, SCENES, mean_yield, mixed_folder, print_table
from timing import Cost, run_pairpick

from pairpick.training.heads.warps import random_window, relit, view_through

SOURCES = [scene.images / name for scene in SCENES.values() for name in scene.names()]
SIZES, ADDED = (4_500, 20_000), 40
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


def measure(scratch: Path, count: int) -> tuple[Cost, Cost, float]:
    """The first run, a run after a few photos more, and the mean yield after both."""
    images, pairs = collection(scratch / "photos", count + ADDED), scratch / "pairs.txt"
    late = sorted(images.glob("[!z]*/*"))[:: len(SOURCES) // ADDED][:ADDED]
    for path in late:
        path.rename(scratch / f"{path.parent.name}--{path.name}")
    first = run_pairpick("pairs", images, "-o", pairs)
    (images / "later").mkdir()
    for path in scratch.glob("*--*"):
        path.rename(images / "later" / path.name)
    added = run_pairpick("pairs", images, "-o", pairs)
    pairs.write_text(re.sub(r"later/(\w+)--", r"\1/", pairs.read_text()))
    return first, added, mean_yield(pairs)


if __name__ == "__main__":
    costs = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as temporary:
            first, added, found = measure(Path(temporary), size)
        costs.append(first)
        header = ["Photos", "Wall (s)", "CPU (s)", "Peak memory (GB)", "Yield", "40 more: CPU (s)"]
        print_table(header, [[size, *first[:3], found, added.cpu]])
        sys.stdout.flush()
    wall, cpu, _ = np.divide(costs[1][:3], costs[0][:3])
    print(f"The larger takes {wall:.2f} times the wall time, and {cpu:.2f} times the CPU time.")
