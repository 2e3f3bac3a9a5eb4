"""How much of each scene's verified.txt `pairpick match` finds, and how many pairs it tries."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from colmap_runs import MAX_FEATURES, cached_database
from scenes import SCENES, Scene, cached_index, print_table

from pairpick.cli import run
from pairpick.colmap.outcomes import read_outcomes


def match(scene: Scene, scratch: Path) -> list[float]:
    shutil.copy(cached_database(scene, "features"), database := scratch / f"{scene.name}.db")
    flags = ["--project", database, "--index", cached_index(scene), "--max-features", MAX_FEATURES]
    if run(list(map(str, ["match", scene.images, *flags]))):
        sys.exit(1)
    names, truth = scene.names(), scene.truth()
    outcomes = read_outcomes(database, names)
    found = [(names[a], names[b]) for a, b in zip(*outcomes.verified, strict=True)]
    (scratch / "found.txt").write_text("".join(f"{a} {b}\n" for a, b in found))
    linked = scene.score(scratch / "found.txt", len(names))["linked"]
    share = len(truth & set(map(frozenset, found))) / len(truth)
    return [len(truth), len(outcomes.codes), share, linked, len(outcomes.codes) / len(truth)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = {name: match(scene, Path(folder)) for name, scene in SCENES.items()}
    means = ["mean", "", "", *np.mean(list(rows.values()), axis=0)[2:]]
    header = ["Scene", "In verified.txt", "Tried", "Share found", "Linked", "Tried / verified"]
    print_table(header, [*([name, *row] for name, row in rows.items()), means])
