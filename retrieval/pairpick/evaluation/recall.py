"""Measures retrieval as papers do: recall@k, mean average precision, and calibration."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.core.options import QueryOptions
from pairpick.core.records import Record
from pairpick.core.results import Answers, Match, Progress
from pairpick.evaluation.measures import ranking_metrics
from pairpick.evaluation.truth import Truth
from pairpick.photos.finding import choose_photos
from pairpick.queries.answering import open_answerer
from pairpick.ranking.query_ranker import Searchable
from pairpick.store.catalog import Index
from pairpick_index import Array

# The largest k of recall@k, and how many of each query's answers enter the curves.
DEPTH = 10
BANDS = 10  # bins of chance in the calibration plot

TruePhotos = dict[str, set[str]]  # by query; empty if its place is not in the index
Rankings = dict[str, list[Match]]  # by query; best first


class Recalled(NamedTuple):
    title: str
    labels: Array  # for each answer, whether it is true
    scores: Array
    metrics: dict[str, Any]


def measure_recall(
    title: str, index: Index, queries: Path, truth: Truth, progress: Progress
) -> Recalled:
    """Runs the queries against the index, and measures the answers.

    A query without a true photo is a *stranger*. One that can't be read counts as a miss.
    """
    asked, no_flags = choose_photos(queries)[0], QueryOptions(root=queries)
    paths = [queries / name for name in asked]
    true = truth.true_photos(queries, asked, index.photos)
    with open_answerer(index, no_flags) as answerer:
        # The default answers are asked for separately, since they are not just a prefix of a longer
        # list.
        usual = None
        if index.manifest.rerank:
            usual = _rankings(answerer.answer(paths, no_flags, progress)[0], true)
        depth = max(DEPTH, *map(len, true.values()))
        deep, records = answerer.answer(paths, replace(no_flags, k=depth, min_chance=0), progress)
        ranked = _rankings(deep, true)
        ranks = _true_ranks(ranked, true, records, answerer.within)
    folders = defaultdict(list)
    for query in true:
        folders[query.rpartition("/")[0] or "."].append(query)
    metrics = {"index": title, "model": index.manifest.model, **_figures(list(true), ranks)}
    metrics["folders"] = {
        folder: _figures(members, ranks)
        for folder, members in folders.items()
        if any(query in ranks for query in members)
    }
    metrics["strangers"] = len(true) - len(ranks)
    if usual is not None:
        metrics |= _honesty(usual, ranked, true)
    matches = [match for own in ranked.values() for match in own[:DEPTH]]
    labels = np.array([match.image in true[match.query] for match in matches])
    # Chances, since a score is comparable only among one query's answers. An index without
    # reranking has none, and its scores are plain distances.
    scores = np.array([match.score if match.chance is None else match.chance for match in matches])
    if 0 < labels.sum() < len(labels):
        metrics |= ranking_metrics(labels, scores)
    return Recalled(title, labels, scores, metrics)


def _rankings(answers: Answers, true: TruePhotos) -> Rankings:
    ranked: Rankings = {query: [] for query in true}
    for match in answers.matches:
        ranked.get(match.query, []).append(match)
    return ranked


def _true_ranks(
    ranked: Rankings, true: TruePhotos, records: dict[str, Record], within: Searchable
) -> dict[str, Array]:
    """For each query but the strangers, its true photos' ranks from 1, in rising order.

    The whole index is ranked: after the answers come all other photos, nearest vector first.
    """
    number = {name: n for n, name in enumerate(within.index.photos.names)}
    vectors, ranks = within.index.vectors(), {}
    squares = np.einsum("nd,nd->n", vectors, vectors)
    for query in filter(true.get, true):
        if query not in records:
            ranks[query] = np.array([np.inf])
            continue
        order = np.array([number[match.image] for match in ranked[query]], int)
        wanted = [number[name] for name in true[query]]
        if not np.isin(wanted, order).all():
            distances = squares - 2 * (vectors @ within.vectors_of([records[query]])[0])
            nearest = np.argsort(distances, kind="stable")
            order = np.r_[order, nearest[~np.isin(nearest, order)]]
        ranks[query] = 1 + np.flatnonzero(np.isin(order, wanted))
    return ranks


def _figures(queries: Sequence[str], ranks: dict[str, Array]) -> dict[str, Any]:
    known = [ranks[query] for query in queries if query in ranks]
    found = {str(k): sum(bool(own[0] <= k) for own in known) for k in range(1, DEPTH + 1)}
    return {
        "queries": len(known),
        "recall": {k: hits / len(known) for k, hits in found.items()},
        "recall_all_queries": {k: hits / len(queries) for k, hits in found.items()},
        "map": float(np.mean([np.mean(np.arange(1, len(own) + 1) / own) for own in known])),
    }


def _honesty(usual: Rankings, ranked: Rankings, true: TruePhotos) -> dict[str, Any]:
    """Measures each query's first answer, at the default threshold and with no threshold.

    A share of an empty set is None.
    """

    def share(marks: Array) -> float | None:
        return float(marks.mean()) if len(marks) else None

    def first_is_true(rankings: Rankings) -> Array:
        return np.array([bool(own) and own[0].image in true[q] for q, own in rankings.items()])

    known = np.array([bool(photos) for photos in true.values()])
    answered, right = np.array([bool(own) for own in usual.values()]), first_is_true(usual)
    # An answer comes first under some threshold if its chance is above those of all before it.
    firsts, highest, highest_wrong = [], [], -1.0
    for query, own in ranked.items():
        chances, best = [match.chance or 0.0 for match in own], -1.0
        for match, chance in zip(own, chances, strict=True):
            if chance > best and match.image not in true[query]:
                highest_wrong = max(highest_wrong, chance)
            best = max(best, chance)
        firsts.append(chances[0] if own else 0.0)
        highest.append(best)
    first, held = np.array(firsts), first_is_true(ranked)
    band = np.minimum(first * BANDS, BANDS - 1).astype(int)
    return {
        "strangers_answered": share(answered[~known]),
        "precision_at_default": share(right[answered]),
        "recall_at_default": share(right[known]),
        "recall_at_full_precision": share(np.array(highest)[known] > highest_wrong),
        "calibration": [
            {"answers": int(own.sum()), "chance": share(first[own]), "true": share(held[own])}
            for own in np.unique(band)[:, None] == band
        ],
    }
