"""Wall time from photos to a finished model: `pairpick reconstruct`, and COLMAP's own way.

usage: time_to_model.py [SCENE...]

COLMAP's way is SIFT, the vocabulary tree and the incremental mapper. Its time leaves out Python's
start-up and the training of the tree; pairpick's is that of the whole command.
"""

import sys
import tempfile
import time
from pathlib import Path

import pycolmap
from colmap_runs import extract, largest_model, vocabulary_tree
from peers import PARTNERS
from scenes import SCENES, Scene, print_table
from timing import run_pairpick


def compare(scene: Scene, scratch: Path) -> list[object]:
    tree = pycolmap.VocabTreePairingOptions(vocab_tree_path=vocabulary_tree(), num_images=PARTNERS)
    ours = run_pairpick("reconstruct", scene.images, "-o", scratch / "ours")
    registered = pycolmap.Reconstruction(scratch / "ours" / "sparse" / "0").num_reg_images()
    database, start = scratch / "theirs.db", time.perf_counter()
    extract(scene.images, database)
    pycolmap.match_vocabtree(database, pairing_options=tree)
    photos = largest_model(database, scene.images, seed=0)
    seconds = time.perf_counter() - start
    ratio = ours.wall / seconds
    return [scene.name, round(ours.wall), registered, ours.memory, round(seconds), photos, ratio]


def compare_afresh(name: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        return compare(SCENES[name], Path(folder))


if __name__ == "__main__":
    header = [
        "Scene",
        "pairpick (s)",
        "Registered",
        "Peak (GB)",
        "COLMAP (s)",
        "Registered",
        "Ratio",
    ]
    print_table(header, map(compare_afresh, sys.argv[1:] or ["seneca", "lewis", "courthouse"]))
