"""How right the models are, on the scenes with known cameras: medians of three seeds.

usage: right_models.py WAY [SCENE...]

  reconstruct  `pairpick reconstruct`
  shuffled     the same, with the photos under names in a random order
  turntable    the same, with each photo's black background replaced by one still, cluttered one
  list         the list from `pairpick pairs`, matched and mapped by plain pycolmap
  exhaustive   COLMAP alone, matching every pair
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pycolmap
from colmap_runs import extract, largest_model, match_list
from scenes import POSED, SCENES, print_table, score_model

import pairpick

SEEDS = range(3)
FEATURES = 4096
Run = tuple[dict[str, float], str]  # the scores, and what pairpick said


def reconstructed(scene: Path, scratch: Path) -> Iterator[Run]:
    for seed in SEEDS:
        found = pairpick.reconstruct(scene / "images", scratch / "out", seed=seed).look_alikes
        said = f"{len(found.pairs)} set aside" + ", warned" * found.unsure
        yield score_model(scene, scratch / "out" / "sparse" / "0"), said


def shuffled(scene: Path, scratch: Path) -> Iterator[Run]:
    (scratch / "images").mkdir()
    rows = [line.split(" ", 1) for line in (scene / "poses.txt").read_text().splitlines()]
    with (scratch / "poses.txt").open("w") as poses:
        for number, row in enumerate(np.random.default_rng(0).permutation(len(rows))):
            name, pose = rows[row]
            shutil.copyfile(scene / "images" / name, scratch / "images" / f"{number:03}.jpg")
            print(f"{number:03}.jpg", pose, file=poses)
    return reconstructed(scratch, scratch)


def paste_on_backdrop(scene: Path, folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    shutil.copyfile(scene / "poses.txt", folder / "poses.txt")
    clutter = cv2.imread(str(min(SCENES["office"].images.iterdir())))
    for path in (scene / "images").iterdir():
        photo = cv2.imread(str(path))
        shape = cv2.morphologyEx(np.uint8(photo.max(2) > 30), cv2.MORPH_CLOSE, np.ones((9, 9)))
        pasted = np.where(shape[..., None], photo, cv2.resize(clutter, photo.shape[1::-1]))
        cv2.imwrite(str(folder / "images" / path.name), pasted)


def turntable(scene: Path, scratch: Path) -> Iterator[Run]:
    paste_on_backdrop(scene, scratch)
    return reconstructed(scratch, scratch)


def by_colmap(scene: Path, scratch: Path, pairs: Path | None = None) -> Iterator[Run]:
    extract(scene / "images", database := scratch / "database.db", FEATURES)
    match_list(database, pairs) if pairs else pycolmap.match_exhaustive(database)
    for seed in SEEDS:
        largest_model(database, scene / "images", seed, keep=scratch)
        yield score_model(scene, scratch), ""


def listed(scene: Path, scratch: Path) -> Iterator[Run]:
    verdict = pairpick.write_pairs(scene / "images", scratch / "pairs.txt")
    for scores, _ in by_colmap(scene, scratch, scratch / "pairs.txt"):
        yield scores, f"{verdict.pairs} listed, {len(verdict.look_alikes)} left out"


WAYS = {
    "reconstruct": reconstructed,
    "shuffled": shuffled,
    "turntable": turntable,
    "list": listed,
    "exhaustive": by_colmap,
}


def measure(way: str, name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        runs = list(WAYS[way](POSED[name], Path(scratch)))  # type: ignore[operator]
    medians = [np.median([scores[m] for scores, _ in runs]) for m in ("registered", "right", "auc")]
    return [name, int(medians[0]), *medians[1:], runs[0][1]]


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in WAYS:
        sys.exit(__doc__)
    rows = (measure(sys.argv[1], name) for name in sys.argv[2:] or POSED)
    print_table(["Scene", "Registered", "Right", "AUC", "Look-alikes"], rows)
