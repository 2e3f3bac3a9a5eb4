"""Pair quality on the real scenes: at 5 pairs a photo, and with all scenes in one folder.

usage: scripts/benchmark score_scenes [options of build-index]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scenes import SCENES, Scene, mixed_folder, print_table

from pairpick.cli import run
from pairpick.core.edges import Edges, encode, ranks
from pairpick.store.catalog import read_index
from pairpick_index import Array

MEASURES = ("yield", "strong", "linked")


def write_pairs(images: Path, pairs: Path, flags: list[str]) -> None:
    if run(["pairs", str(images), "-o", str(pairs), "-k", "5", *flags]):
        sys.exit(1)


def unexplained(scene: Scene, pairs: Path) -> float:
    """Strong, among the best partners that are no look-alikes and have no frame of a spot."""
    index = read_index(Path(f"{pairs}.pairpick"))
    number = {name: row for row, name in enumerate(index.photos.names)}

    def table(path: Path) -> Array:
        rows = map(str.split, path.read_text().splitlines())
        return np.array([[number[a], number[b], *map(int, rest)] for a, b, *rest in rows])

    a, b, inliers = table(scene.verified).T
    edges = Edges(a, b).take(np.argsort(-inliers, kind="stable"))
    times = (np.array(ranks(edges, len(number))) < 5).sum(0)  # best for one photo, or for both
    in_spot = np.bincount(index.leaders)[index.leaders] > 1
    codes = encode(*edges)
    times *= ~(np.isin(codes, index.look_alikes) | in_spot[edges.a] | in_spot[edges.b])
    return float(np.average(np.isin(codes, encode(*table(pairs).T)), weights=times))


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        scores = {}
        for name, scene in SCENES.items():
            write_pairs(scene.images, Path(scratch, name), flags)
            found = scene.score(Path(scratch, name))
            scores[name] = [found[measure] for measure in MEASURES]
            scores[name].append(unexplained(scene, Path(scratch, name)))
        scores["mean"] = np.mean(list(scores.values()), axis=0).tolist()
        write_pairs(mixed_folder(), Path(scratch, "mixed"), flags)
        pairs = [line.split() for line in Path(scratch, "mixed").read_text().splitlines()]
    print_table(
        ["Scene", *MEASURES, "strong, of the rest"], ([name, *row] for name, row in scores.items())
    )
    crossing = sum(a.split("/")[0] != b.split("/")[0] for a, b in pairs)
    print(f"\nIn one folder, {crossing} of {len(pairs)} cross scenes: {crossing / len(pairs):.2%}")


if __name__ == "__main__":
    main(sys.argv[1:])
