"""Siamese training, tested on a scene left out, and on the other half of a scene's own photos.

usage: scripts/benchmark leave_one_out [scenes|halves ...]

Training sees bag-of-words labels alone. Checkpoints stay in the cache, and a rerun uses them.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bow_labels import labels_path
from scenes import CACHE, SCENES, Scene, cached_index, print_table
from timing import run_pairpick

import pairpick
from pairpick import BuildOptions, PairOptions
from pairpick.lab.evaluation.labels import read_labels, sample_pairs
from pairpick.lab.evaluation.measures import measure
from pairpick.store.catalog import read_index

FIVE = [SCENES[name] for name in ("seneca", "university", "courthouse", "liberty", "lewis")]
# Sized for two cores. `tuned` runs at its defaults.
RUNS: dict[str, list[object]] = {
    "paper, 0 epochs": ["--recipe", "paper", "--epochs", 0, "--margin", 1],
    "paper": ["--recipe", "paper", "--epochs", 1, "--max-positives", 100],
    "tuned, 0 epochs": ["--epochs", 0],
    "tuned": [],
}
FOLDER = CACHE / "training"


def trained(title: str, run: str, scenes: Sequence[tuple[Path, Path]]) -> Path:
    """`scenes` are photo folders with their label files."""
    path = FOLDER / f"{title}-{run}.safetensors"
    if not path.exists():
        arguments = [part for images, labels in scenes for part in (images, "--labels", labels)]
        run_pairpick("train", *arguments, "-o", path, "--validation", 0, *RUNS[run])
    return path


def indexed(images: Path, title: str, model: Path | str, rerank: bool = False) -> Path:
    index = FOLDER / f"{title}-{Path(model).stem}-{'checked' if rerank else 'plain'}"
    pairpick.build_index(images, index, BuildOptions(model=model, rerank=rerank))
    return index


def roc_auc(path: Path, truth: Path) -> float:
    """As `evaluate` takes it: of the pair score, which without reranking is the distance."""
    index = read_index(path)
    labels = read_labels(truth, index.photos.names)
    sample = sample_pairs(labels.codes, len(index.photos), 1.0, np.random.default_rng(0))
    return measure("", index, sample, labels).metrics["pair_score"]["roc_auc"]


def pair_scores(scene: Scene, index: Path) -> list[float]:
    pairpick.export_pairs(index, FOLDER / "pairs.txt", pairs=PairOptions(k=5))
    scores = scene.score(FOLDER / "pairs.txt")
    return [scores[name] for name in ("yield", "strong", "linked")]


def print_with_means(title: str, rows: dict[str, list[float]]) -> None:
    header = [title, *(scene.name for scene in FIVE), "mean"]
    print_table(header, ([name, *row, np.mean(row)] for name, row in rows.items()))


class Fold(NamedTuple):
    areas: dict[str, dict[str, float]]  # ROC AUC by truth, then by model
    scores: dict[str, list[float]]  # yield, strong and linked by model


def fold_without(scene: Scene) -> Fold:
    others = [(other.images, labels_path(other)) for other in FIVE if other != scene]
    checkpoints = {run: trained(f"without-{scene.name}", run, others) for run in RUNS}
    models = {"resnet18": "resnet18", **checkpoints, "dinov2-small": "dinov2-small"}
    indexes = {name: indexed(scene.images, scene.name, m) for name, m in models.items()}  # type: ignore[arg-type]
    indexes["Full pair score"] = cached_index(scene)
    truths = {"verified.txt": scene.verified, "bag-of-words labels": labels_path(scene)}
    areas = {
        title: {name: roc_auc(index, truth) for name, index in indexes.items()}
        for title, truth in truths.items()
    }
    exported = {
        "resnet18 --no-rerank": indexes["resnet18"],
        "tuned --no-rerank": indexes["tuned"],
        "resnet18": indexes["Full pair score"],
        "tuned": indexed(scene.images, scene.name, checkpoints["tuned"], rerank=True),
    }
    fold = Fold(areas, {name: pair_scores(scene, index) for name, index in exported.items()})
    print(f"without {scene.name}: {fold}", file=sys.stderr)  # a fold takes minutes
    return fold


def print_folds(folds: Sequence[Fold]) -> None:
    for truth, models in folds[0].areas.items():
        table = {name: [fold.areas[truth][name] for fold in folds] for name in models}
        print_with_means(f"ROC AUC against {truth}", table)
    means = ([name, *np.mean([f.scores[name] for f in folds], axis=0)] for name in folds[0].scores)
    print_table(["Model", "Yield", "Strong", "Linked"], means)


def scenes_left_out() -> None:
    print_folds([fold_without(scene) for scene in FIVE])


def part_of(scene: Scene, title: str, names: set[str], labels: Path) -> tuple[Path, Path]:
    """Links to some photos, and the labels among them."""
    folder = FOLDER / f"{scene.name}-{title}"
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name in names - {path.name for path in (folder / "images").iterdir()}:
        (folder / "images" / name).symlink_to(scene.images / name)
    lines = [line for line in labels.read_text().splitlines() if set(line.split()[:2]) <= names]
    (folder / "labels.txt").write_text("\n".join(lines))
    return folder / "images", folder / "labels.txt"


def own_halves() -> None:
    areas: dict[str, list[float]] = {}
    for scene in FIVE:
        names = np.random.default_rng(0).permutation(scene.names()).tolist()
        seen = part_of(scene, "seen", set(names[::2]), labels_path(scene))
        images, truth = part_of(scene, "unseen", set(names[1::2]), scene.verified)
        runs = "tuned, 0 epochs", "tuned"
        checkpoints = {run: trained(f"half-of-{scene.name}", run, [seen]) for run in runs}
        for name, model in {"resnet18": "resnet18", **checkpoints}.items():
            index = indexed(images, f"{scene.name}-unseen", model)  # type: ignore[arg-type]
            areas.setdefault(name, []).append(roc_auc(index, truth))
    print_with_means("ROC AUC on half a scene", areas)


if __name__ == "__main__":
    parts = {"scenes": scenes_left_out, "halves": own_halves}
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:] or parts:
        parts[part]()
