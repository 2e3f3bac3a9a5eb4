"""How right the models are, on the scenes with known cameras: medians of three seeds.

usage: scripts/benchmark right_models WAY[,WAY...] [SCENE...]

  reconstruct  `pairpick reconstruct`, on the photos in the order taken
  reversed     the same, with the photos under names in the opposite order
  halved       the same, with every second photo
  shuffled     the same, under names in a random order, and without capture times
  turntable    the same, with each photo's black background replaced by one still, cluttered one
  list         the list from `pairpick pairs`, matched and mapped by plain pycolmap
  order        each photo's next two, likewise
  exhaustive   COLMAP alone, matching every pair

A scene is a posed one, such as books or dinosaur, or a rendered one from rendered.py.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import rendered
from colmap_runs import extract, largest_model, match_list
from PIL import ExifTags, Image
from scenes import POSED, SCENES, print_table, score_model

import pairpick

SEEDS = range(int(os.environ.get("PAIRPICK_BENCHMARK_SEEDS", 3)))
FEATURES = 4096
Run = tuple[dict[str, float], str, str]  # the scores, the verdict, and what was set aside


def reconstructed(scene: Path, scratch: Path) -> Iterator[Run]:
    for seed in SEEDS:
        # Without the last seed's model, which the new one would be held against.
        shutil.rmtree(scratch / "out" / "sparse", ignore_errors=True)
        found = pairpick.reconstruct(scene / "images", scratch / "out", seed=seed)
        said = f"{len(found.look_alikes.pairs)} set aside"
        if (closing := scene / "closing.txt").exists() and (
            lines := closing.read_text().splitlines()
        ):
            lost = set(map(" ".join, found.look_alikes.pairs)) & set(lines)
            said += f", {len(lost)} of {len(lines)} loop closures among them"
        yield score_model(scene, scratch / "out" / "sparse" / "0"), found.verdict, said


def renamed(way: str, scene: Path, scratch: Path) -> Iterator[Run]:
    rows = sorted(line.split(" ", 1) for line in (scene / "poses.txt").read_text().splitlines())
    order = rendered.in_order(len(rows), way)[:: 2 if way == "halved" else 1]
    (scratch / "images").mkdir()
    with (scratch / "poses.txt").open("w") as poses:
        for number, (name, pose) in enumerate(rows[row] for row in order):
            photo = Image.open(scene / "images" / name)
            tags = photo.getexif()
            for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized):
                tags.get_ifd(ExifTags.IFD.Exif).pop(tag, None)
            photo.save(scratch / "images" / f"{number:03}.jpg", quality="keep", exif=tags)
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


def by_colmap(
    scene: Path, scratch: Path, pairs: Path | None = None, said: str = ""
) -> Iterator[Run]:
    extract(scene / "images", database := scratch / "database.db", FEATURES)
    match_list(database, pairs) if pairs else pycolmap.match_exhaustive(database)
    for seed in SEEDS:
        largest_model(database, scene / "images", seed, keep=scratch)
        yield score_model(scene, scratch), "", said


def listed(scene: Path, scratch: Path) -> Iterator[Run]:
    verdict = pairpick.write_pairs(scene / "images", scratch / "pairs.txt")
    said = f"{verdict.pairs} listed, {len(verdict.look_alikes)} left out"
    return by_colmap(scene, scratch, scratch / "pairs.txt", said)


def by_order(scene: Path, scratch: Path) -> Iterator[Run]:
    names = sorted(path.name for path in (scene / "images").iterdir())
    lines = (f"{a} {b}\n" for n, a in enumerate(names) for b in names[n + 1 : n + 3])
    (scratch / "pairs.txt").write_text("".join(lines))
    return by_colmap(scene, scratch, scratch / "pairs.txt")


WAYS: dict[str, Callable[[Path, Path], Iterator[Run]]] = {
    "reconstruct": reconstructed,
    **{way: partial(renamed, way) for way in ("reversed", "halved", "shuffled")},
    "turntable": turntable,
    "list": listed,
    "order": by_order,
    "exhaustive": by_colmap,
}


def measure(way: str, name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as drawn:
        if name in rendered.SCENES:
            closing = rendered.write_scene(name, "in order", Path(drawn))
            Path(drawn, "closing.txt").write_text(
                "".join(" ".join(sorted(p)) + "\n" for p in closing)
            )
        runs = list(WAYS[way](POSED.get(name, Path(drawn)), Path(scratch)))
    medians = [np.median([run[0][m] for run in runs]) for m in ("registered", "right", "auc")]
    each = ", ".join(f"{scores['right']} {verdict}".strip() for scores, verdict, _ in runs)
    return [way, name, int(medians[0]), *medians[1:], each, runs[0][2]]


if __name__ == "__main__":
    if not sys.argv[1:] or set(ways := sys.argv[1].split(",")) - WAYS.keys():
        sys.exit(__doc__)
    rows = (measure(way, name) for way in ways for name in sys.argv[2:] or POSED)
    print_table(["Way", "Scene", "Registered", "Right", "AUC", "Each seed", "Look-alikes"], rows)
