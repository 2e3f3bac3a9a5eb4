"""Overlap boxes on scenes left out of training: the whole image, the matches, and the head.

Real pairs' true boxes surround COLMAP's inliers. A seed draws the test's warped crops, and the
head's start and order; the head's training pairs are the same for all.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from colmap_runs import cached_database
from scenes import CACHE, SCENES, Scene, cached_index, print_table

from pairpick.comparison.overlaps import stored_estimates
from pairpick.comparison.two_photos import by_matches
from pairpick.core.results import silent
from pairpick.evaluation.boxes import score_boxes
from pairpick.evaluation.colmap_labels import colmap_labels
from pairpick.evaluation.labels import boxed_pairs, read_labels, write_labels
from pairpick.evaluation.measures import as_boxes
from pairpick.photos.boxes import WHOLE
from pairpick.photos.decoding import decode_file
from pairpick.photos.features import CLOSER_AREA
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.store.catalog import read_index
from pairpick.training.heads import fitting as overlap_head
from pairpick.training.heads.fitting import Crops, warped_crops
from pairpick.training.heads.head import summaries
from pairpick.training.scenes import SceneSource
from pairpick_index import Array

TRAINING = ("castle", "conch", "lund", "office", "seneca")
TESTING = ("church", "courthouse", "lewis", "liberty", "university")
REAL_PAIRS, WARPED_PAIRS = 100, 20  # a scene; the warped ones for each seed
TRAINING_PAIRS, EPOCHS = 400, 12  # the command's defaults
SEEDS = range(3)
MEASURES = ("mean_iou", "mean_giou", "share_iou_50", "share_iou_75")


def boxes_path(scene: Scene) -> Path:
    path = CACHE / scene.name / "boxes.txt"
    if not path.exists():
        write_labels(path, colmap_labels(cached_database(scene, "verified"), boxes=True))
    return path


@lru_cache(1024)
def pixels(path: Path) -> Array:
    return decode_file(path, CLOSER_AREA).pixels


def real_pairs(scene: Scene) -> tuple[list[Crops], Array]:
    """The pairs, and their boxes as the index gives them."""
    index = read_index(cached_index(scene))
    names = index.photos.names
    pairs, boxes = boxed_pairs(read_labels(boxes_path(scene), names), index.photos.facts)
    rows = np.random.default_rng(0).permutation(len(pairs))[:REAL_PAIRS]
    photos = [[pixels(scene.images / names[photo]) for photo in pair] for pair in pairs[rows]]
    crops = [Crops(a, b, true) for (a, b), true in zip(photos, boxes[rows], strict=True)]
    return crops, as_boxes(stored_estimates(index, *pairs[rows].T))


def warped_pairs(scene: Scene, seed: int) -> list[Crops]:
    random = np.random.default_rng(seed)
    photos = [pixels(scene.images / name) for name in random.choice(scene.names(), WARPED_PAIRS)]
    return [warped_crops(p, (p.shape[1] * 3 // 5, p.shape[0] * 3 // 5), random) for p in photos]


def matched_boxes(pairs: list[Crops]) -> Array:
    with start_workers() as workers, one_thread_each():
        return as_boxes(workers.map(lambda pair: by_matches(pair.a, pair.b), pairs))


def main() -> None:
    network = overlap_head.starting_network((), "auto")
    sources = [SceneSource(SCENES[name].images, boxes_path(SCENES[name])) for name in TRAINING]
    examples = overlap_head.gather_examples(network, sources, TRAINING_PAIRS, 0, silent, print)
    real = [real_pairs(SCENES[name]) for name in TESTING]
    tests = {"real": [pair for pairs, _ in real for pair in pairs]} | {
        f"warped {seed}": [pair for name in TESTING for pair in warped_pairs(SCENES[name], seed)]
        for seed in SEEDS
    }
    scores: dict[tuple[str, str], list[list[float]]] = {}

    def record(method: str, test: str, boxes: Array) -> None:
        found = score_boxes(boxes, np.array([pair.boxes for pair in tests[test]]))
        scores.setdefault((test.split()[0], method), []).append([found[m] for m in MEASURES])

    inputs = {}
    for test, pairs in tests.items():
        record("Whole image", test, np.tile(WHOLE, (len(pairs), 2, 1)))
        record("Consistent matches (default)", test, matched_boxes(pairs))
        inputs[test] = torch.cat([summaries(*network.maps([p.a, p.b]).split(1)) for p in pairs])
    record("The same, on an index's thumbnails", "real", np.concatenate([b for _, b in real]))
    for loss in ("giou", "iou", "mse"):
        for seed in SEEDS:
            head = overlap_head.fit_head(examples, loss, EPOCHS, seed, lambda line: None)
            for test in ("real", f"warped {seed}"):
                boxes, overlapping = head.predict(inputs[test])
                boxes[~overlapping] = np.nan
                record(f"Head, {loss} loss", test, boxes.cpu().numpy())
    print_table(
        ["Pairs", "Boxes", "Mean IoU", "Mean GIoU", "IoU ≥ 0.5", "IoU ≥ 0.75", "Range of mean IoU"],
        (
            [*key, *np.mean(rows, 0).tolist(), float(np.ptp(rows, 0)[0])]
            for key, rows in sorted(scores.items(), key=lambda item: item[0][0])
        ),
    )


if __name__ == "__main__":
    main()
