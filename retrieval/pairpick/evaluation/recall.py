"""Retrieval as papers measure it: recall@k, mean average precision, and whether chances hold."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.core.options import QueryOptions
from pairpick.core.records import SAME_PLACE
from pairpick.core.results import Progress
from pairpick.evaluation.measures import ranking_metrics
from pairpick.evaluation.truth import Truth
from pairpick.photos.given import name_photos
from pairpick.queries.answering import open_answerer
from pairpick.store.catalog import Index
from pairpick_index import Array

DEPTH = 10  # answers a query, as `query` gives by default
BANDS = 10  # of chance, in the calibration


class Recalled(NamedTuple):
    title: str
    labels: Array  # for each answer, whether it is true
    scores: Array
    metrics: dict[str, Any]


def measure_recall(
    title: str, index: Index, queries: Path, truth: Truth, progress: Progress
) -> Recalled:
    """A query without a true photo is a stranger, and one that can't be read is a miss."""
    asked = [name for name, _ in name_photos(queries, queries, queries)]
    true = truth.true_photos(queries, asked, index.photos)
    options = QueryOptions(k=DEPTH, min_chance=0, root=queries)
    with open_answerer(index, options) as answerer:
        matches = answerer.answer([queries / name for name in true], options, progress)[0].matches
    labels = np.array([match.image in true[match.query] for match in matches])
    hits: dict[str, list[bool]] = {query: [] for query in true if true[query]}
    firsts, folders = dict[str, tuple[float | None, bool]](), defaultdict(list)
    for match, label in zip(matches, labels.tolist(), strict=True):
        hits.get(match.query, []).append(label)
        firsts.setdefault(match.query, (match.chance, label))
    for query in hits:
        folders[query.rpartition("/")[0]].append(query)

    def figures(members: list[str]) -> dict[str, Any]:
        table = np.array([hits[query] + [False] * (DEPTH - len(hits[query])) for query in members])
        precisions = (table.cumsum(1) / np.arange(1, DEPTH + 1) * table).sum(1)
        recalls = (table.cumsum(1) > 0).mean(0).tolist()
        return {
            "queries": len(members),
            "recall": {str(k): recall for k, recall in enumerate(recalls, 1)},
            "map": float(np.mean(precisions / [len(true[query]) for query in members])),
        }

    # Chances, since a score is comparable only among one query's answers. An index without
    # reranking has none, and its scores are plain distances.
    scores = np.array([match.score if match.chance is None else match.chance for match in matches])
    metrics = {"index": title, "model": index.manifest.model, **figures(list(hits))}
    metrics["folders"] = {folder or ".": figures(members) for folder, members in folders.items()}
    metrics["strangers"] = len(true) - len(hits)
    if index.manifest.rerank:
        chances, right = np.array([firsts.get(query, (0, False)) for query in true], float).T
        metrics |= _honesty(chances, right > 0, np.array([query in hits for query in true]))
    if 0 < labels.sum() < len(labels):
        metrics |= ranking_metrics(labels, scores)
    return Recalled(title, labels, scores, metrics)


def _honesty(chances: Array, right: Array, known: Array) -> dict[str, Any]:
    """Of each query's first answer. A share of nothing is None."""

    def share(marks: Array) -> float | None:
        return float(marks.mean()) if len(marks) else None

    answered, band = chances >= SAME_PLACE, np.minimum(chances * BANDS, BANDS - 1).astype(int)
    return {
        "strangers_answered": share(answered[~known]),
        "precision_at_default": share(right[answered]),
        "recall_at_default": share((right & answered)[known]),
        "recall_at_full_precision": share((chances > chances[~right].max(initial=-1))[known]),
        "calibration": [
            {"answers": int(own.sum()), "chance": share(chances[own]), "true": share(right[own])}
            for own in np.unique(band)[:, None] == band
        ],
    }
