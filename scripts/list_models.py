"""COLMAP's largest model from pairpick's default budget, against exhaustive matching.

usage: list_models.py [SCENE...]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from colmap_runs import cached_database, largest_model, match_list
from scenes import CACHE, SCENES, Scene, print_table

import pairpick

SEEDS = range(3)


def exhaustive_models(scene: Scene) -> list[int]:
    path = CACHE / scene.name / "exhaustive-models.json"
    if not path.exists():
        database = cached_database(scene, "exhaustive")
        path.write_text(json.dumps([largest_model(database, scene.images, seed) for seed in SEEDS]))
    return json.loads(path.read_text())


def compare(scene: Scene) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        index, pairs, database = (Path(scratch, name) for name in ("index", "pairs", "database"))
        pairpick.build_index(scene.images, index)
        verdict = pairpick.export_pairs(index, pairs)
        shutil.copy(cached_database(scene, "features"), database)
        match_list(database, pairs)
        ours = [largest_model(database, scene.images, seed) for seed in SEEDS]
    theirs = exhaustive_models(scene)
    share = verdict.pairs / (verdict.images * (verdict.images - 1) / 2)
    return [scene.name, verdict.pairs, share, ours, theirs, median(ours) / median(theirs)]


if __name__ == "__main__":
    names = sys.argv[1:] or ["castle", "lewis", "courthouse", "seneca"]
    header = ["Scene", "Pairs", "Share of all", "Largest model", "Exhaustive", "Ratio of medians"]
    print_table(header, (compare(SCENES[name]) for name in names))
