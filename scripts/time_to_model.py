"""Wall time from photos to a finished model: `pairpick match`, the vocabulary tree, all pairs.

usage: time_to_model.py [SCENE]
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pycolmap
from colmap_runs import MAX_FEATURES, extract, largest_model, vocabulary_tree
from peers import PARTNERS
from scenes import SCENES, Scene, print_table
from timing import run_pairpick

from pairpick.colmap.outcomes import read_outcomes


def rows(scene: Scene, scratch: Path) -> Iterator[list[object]]:
    tree = pycolmap.VocabTreePairingOptions(vocab_tree_path=vocabulary_tree(), num_images=PARTNERS)
    matchers: dict[str, Callable[[Path], object]] = {
        "pairpick match": lambda database: run_pairpick(
            "match", scene.images, "--project", database, "--max-features", MAX_FEATURES
        ),
        "Vocabulary tree": lambda database: pycolmap.match_vocabtree(
            database, pairing_options=tree
        ),
        "Exhaustive": pycolmap.match_exhaustive,
    }
    start = time.perf_counter()
    extract(scene.images, scratch / "features.db")
    extraction = time.perf_counter() - start
    for name, match in matchers.items():
        shutil.copy(scratch / "features.db", database := scratch / name)
        start = time.perf_counter()
        match(database)
        matched = time.perf_counter()
        photos = largest_model(database, scene.images, seed=0)
        seconds = extraction, matched - start, time.perf_counter() - matched
        outcomes = read_outcomes(database, scene.names())
        pairs = len(outcomes.codes), len(outcomes.verified.a)
        yield [name, *pairs, *map(round, seconds), round(sum(seconds)), photos]


if __name__ == "__main__":
    stages = [f"{stage} (s)" for stage in ("Extraction", "Pairs and matching", "Mapper", "Total")]
    with tempfile.TemporaryDirectory() as folder:
        found = rows(SCENES[sys.argv[1] if sys.argv[1:] else "seneca"], Path(folder))
        print_table(["Method", "Tried", "Verified", *stages, "Largest model"], found)
