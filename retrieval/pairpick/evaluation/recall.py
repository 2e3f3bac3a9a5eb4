"""Retrieval as papers measure it: recall@k and mean average precision, over given queries."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.core.options import QueryOptions
from pairpick.core.results import Progress
from pairpick.evaluation.labels import read_query_labels
from pairpick.evaluation.measures import ranking_metrics
from pairpick.photos.given import name_photos
from pairpick.queries.answering import open_answerer
from pairpick.store.catalog import Index
from pairpick_index import Array

DEPTH = 10  # answers a query, as `query` gives by default


class Recalled(NamedTuple):
    title: str
    labels: Array  # for each answer, whether it is true
    scores: Array
    metrics: dict[str, Any]


def measure_recall(
    title: str, index: Index, queries: Path, truth: Path, progress: Progress
) -> Recalled:
    """A query without a true photo is not counted, and one that can't be read is a miss."""
    asked = [name for name, _ in name_photos(queries, queries, queries)]
    true = defaultdict(set)
    for query, photo in zip(*read_query_labels(truth, asked, index.photos.names), strict=True):
        true[asked[query]].add(index.photos.names[photo])
    with open_answerer(index, QueryOptions(min_chance=0, root=queries)) as answerer:
        matches = answerer.answer([queries / name for name in true], DEPTH, progress)[0].matches
    labels = np.array([match.image in true[match.query] for match in matches])
    hits: dict[str, list[bool]] = {query: [] for query in true}
    for match, label in zip(matches, labels.tolist(), strict=True):
        hits[match.query].append(label)
    folders = defaultdict(list)
    for query in true:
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
    metrics = {"index": title, "model": index.manifest.model, **figures(list(true))}
    metrics["folders"] = {folder or ".": figures(members) for folder, members in folders.items()}
    if 0 < labels.sum() < len(labels):
        metrics |= ranking_metrics(labels, scores)
    return Recalled(title, labels, scores, metrics)
