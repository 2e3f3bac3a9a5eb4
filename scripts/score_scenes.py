"""Pair quality on the real scenes: at 5 pairs a photo, and with all scenes in one folder.

usage: score_scenes.py [options of build-index]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scenes import SCENES, mixed_folder, print_table

from pairpick.cli import run

MEASURES = ("yield", "strong", "linked")


def write_pairs(images: Path, pairs: Path, flags: list[str]) -> None:
    if run(["pairs", str(images), "-o", str(pairs), "-k", "5", *flags]):
        sys.exit(1)


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        scores = {}
        for name, scene in SCENES.items():
            write_pairs(scene.images, Path(scratch, name), flags)
            found = scene.score(Path(scratch, name))
            scores[name] = [found[measure] for measure in MEASURES]
        scores["mean"] = np.mean(list(scores.values()), axis=0).tolist()
        write_pairs(mixed_folder(), Path(scratch, "mixed"), flags)
        pairs = [line.split() for line in Path(scratch, "mixed").read_text().splitlines()]
    print_table(["Scene", *MEASURES], ([name, *row] for name, row in scores.items()))
    crossing = sum(a.split("/")[0] != b.split("/")[0] for a, b in pairs)
    print(f"\nIn one folder, {crossing} of {len(pairs)} cross scenes: {crossing / len(pairs):.2%}")


if __name__ == "__main__":
    main(sys.argv[1:])
