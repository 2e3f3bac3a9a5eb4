"""How well an index tells matching pairs from others, and how good its overlap boxes are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from pairpick.comparison.overlaps import stored_estimates
from pairpick.core.edges import encode, look_up
from pairpick.core.options import PairOptions
from pairpick.evaluation.boxes import score_boxes
from pairpick.evaluation.labels import Labels, Sample, boxed_pairs
from pairpick.pairs.selection import select_pairs
from pairpick.photos.boxes import Estimate
from pairpick.store.catalog import Index
from pairpick_index import Array

BUDGETS = (1, 2, 3, 5, 7, 10, 15, 20, 25)  # pairs a photo


@dataclass(frozen=True)
class Measured:
    title: str
    index: Index
    distances: Array  # the embedding distances of the sample's pairs
    unfitted: Array  # the same before the index's own fc7
    scores: Array
    metrics: dict[str, Any]


def ranking_metrics(labels: Array, scores: Array) -> dict[str, float]:
    return {
        "roc_auc": float(roc_auc_score(labels, scores)),
        "average_precision": float(average_precision_score(labels, scores)),
    }


def _distances(vectors: Array, sample: Sample) -> Array:
    blocks = np.array_split(np.arange(len(sample.a)), 1 + len(sample.a) // 4096)
    return np.concatenate(
        [np.linalg.norm(vectors[sample.a[r]] - vectors[sample.b[r]], axis=1) for r in blocks]
    ).astype(float)


def measure(title: str, index: Index, sample: Sample, truth: Labels) -> Measured:
    distances = _distances(index.vectors(), sample)
    unfitted = _distances(index.photos.embeddings(index.pooling), sample)
    scores = _full_scores(index, sample, distances)
    metrics = {
        "index": title,
        "model": index.manifest.model,
        **ranking_metrics(sample.labels, -distances),
        "before_fit": ranking_metrics(sample.labels, -unfitted),
        "pair_score": ranking_metrics(sample.labels, scores),
        "positives": int(sample.labels.sum()),
        "negatives": int((sample.labels == 0).sum()),
        "positives_listed": len(truth.codes),
        "recall_by_budget": _recall_by_budget(index, truth),
    }
    if boxes := measure_boxes(index, truth):
        metrics["overlap"] = boxes
    return Measured(title, index, distances, unfitted, scores, metrics)


def _full_scores(index: Index, sample: Sample, distances: Array) -> Array:
    """Returns each pair's score. Those never nominated rank after all candidates, by distance."""
    if not index.manifest.rerank:
        return -distances
    candidates, a, b = index.candidates, index.leaders[sample.a], index.leaders[sample.b]
    stored = look_up(encode(candidates.a, candidates.b), candidates.score, encode(a, b), np.nan)
    stored[a == b] = candidates.score.max(initial=1)
    return np.where(np.isnan(stored), -distances, stored)


def _recall_by_budget(index: Index, truth: Labels) -> list[dict[str, float]]:
    """Measures recall at every budget from one list, since a smaller budget's is a prefix."""
    chosen = select_pairs(index, PairOptions(k=BUDGETS[-1])).pairs
    found = np.r_[0, np.cumsum(np.isin(encode(chosen.a, chosen.b), truth.codes))]
    sizes = {k: min(k * len(index.photos), len(chosen)) for k in BUDGETS}
    return [
        {"pairs_per_photo": k, "pairs": size, "recall": int(found[size]) / len(truth.codes)}
        for k, size in sizes.items()
    ]


def as_boxes(estimates: Iterable[Estimate | None]) -> Array:
    """(pairs, 2, 4), with NaN where no overlap was found."""
    return np.array([np.full((2, 4), np.nan) if e is None else e.boxes for e in estimates])


def measure_boxes(index: Index, truth: Labels) -> dict[str, float] | None:
    pairs, true = boxed_pairs(truth, index.photos.facts)
    if len(pairs) == 0 or not index.manifest.rerank:
        return None
    return score_boxes(as_boxes(stored_estimates(index, *pairs.T)), true)
