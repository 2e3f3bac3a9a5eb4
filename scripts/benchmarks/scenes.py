"""The real scenes that benchmarks run on, their judge, and where slow results are kept."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

import pairpick

if "PAIRPICK_TEST_DATA" not in os.environ:
    sys.exit("Set PAIRPICK_TEST_DATA to the folder that holds scenes/ and score-pairs.")
DATA = Path(os.environ["PAIRPICK_TEST_DATA"]).resolve()
CACHE = Path(os.environ.get("PAIRPICK_BENCHMARK_CACHE", user_cache_path("pairpick") / "benchmarks"))
CACHE.mkdir(parents=True, exist_ok=True)


@dataclass(frozen=True)
class Scene:
    name: str
    images: Path
    verified: Path

    def names(self) -> list[str]:
        return sorted(path.name for path in self.images.iterdir())

    def truth(self) -> set[frozenset[str]]:
        return {frozenset(line.split()[:2]) for line in self.verified.read_text().splitlines()}

    def score(self, pairs: Path, per_photo: int = 5) -> dict[str, float]:
        """Yield, strong and linked of a pair list, from the data's own judge."""
        command = [sys.executable, DATA / "score-pairs", self.images.parent, pairs, str(per_photo)]
        scores: dict[str, float] = json.loads(subprocess.check_output(list(map(str, command))))
        return scores


SCENES = {
    folder.name: Scene(folder.name, folder / "images", folder / "verified.txt")
    for folder in sorted((DATA / "scenes").iterdir())
}
POSED = {path.parent.name: path.parent for path in sorted(DATA.glob("*/*/poses.txt"))}


def _scores(judge: str, scene: Path, model: Path) -> dict[str, float]:
    command = [sys.executable, DATA / judge, scene, model]
    scores: dict[str, float] = json.loads(subprocess.check_output(list(map(str, command))))
    return scores


# From the data's own judges: right and auc; and registered, points, weakest and the distances.
score_model, score_capture = partial(_scores, "score-model"), partial(_scores, "score-capture")


def capture(name: str) -> Path:
    if not (folder := Path(os.environ.get("PAIRPICK_CAPTURES", ""), name) / "images").is_dir():
        sys.exit(f"Set PAIRPICK_CAPTURES to a folder that has {name}, from `get-capture`.")
    return folder.parent


def cached_index(scene: Scene) -> Path:
    """With default settings. Delete it from the cache after a change to the pipeline."""
    pairpick.build_index(scene.images, CACHE / scene.name / "index")
    return CACHE / scene.name / "index"


def mixed_folder(root: Path = CACHE / "mixed") -> Path:
    """Every scene as a subfolder of one folder, as links."""
    for scene in SCENES.values():
        (root / scene.name).mkdir(parents=True, exist_ok=True)
        for name in scene.names():
            if not (root / scene.name / name).exists():
                (root / scene.name / name).symlink_to(scene.images / name)
    return root


def yields_in(pairs: Path) -> dict[str, float]:
    """Each scene gets the first 5 lines a photo that name one of its photos first.

    A pair that leaves the scene uses up its place, and scores nothing.
    """
    lines = [[name.split("/") for name in line.split()] for line in pairs.read_text().splitlines()]
    yields = {}
    for name, scene in SCENES.items():
        own = [(a, b) for a, b in lines if a[0] == name][: 5 * len(scene.names())]
        part = pairs.with_name("part.txt")
        part.write_text("".join(f"{a[1]} {b[1]}\n" for a, b in own if b[0] == name))
        yields[name] = scene.score(part)["yield"]
    return yields


def mean_yield(pairs: Path) -> float:
    return sum(yields_in(pairs).values()) / len(SCENES)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
