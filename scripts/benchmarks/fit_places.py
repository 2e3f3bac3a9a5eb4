"""Fit the score of an answer, and test it on each set under weights that were fitted without it."""

from typing import NamedTuple

import numpy as np
from places import PLACES, index_of, photos_in
from scenes import print_table
from scipy.optimize import minimize
from scipy.special import logsumexp

from pairpick import QueryOptions
from pairpick.comparison.chances import likeness
from pairpick.queries.answering import open_answerer
from pairpick.runtime.workers import one_thread_each
from pairpick.store.catalog import read_index
from pairpick_index import Array

# Each query's weight in the score's fit. The tower's truth is a whole floor, and not a view.
RANKED = {"gardens": 1.0, "holidays": 1.0, "wxbs": 1.0, "tower": 0.25}


class Asked(NamedTuple):
    """One query's compared photos."""

    set: str
    likeness: Array
    true: Array


def asked(name: str) -> list[Asked]:
    true = {tuple(line.split()) for line in (PLACES / name / "truth.txt").open()}
    index, queries, found = read_index(index_of(name)), photos_in(PLACES / name / "queries"), []
    with open_answerer(index, QueryOptions()) as answerer, one_thread_each():
        readings = answerer.describer.readings([path.read_bytes() for _, path in queries])
        records = [reading.record for reading in readings if reading.record]
        ranked = answerer.queries(records, np.ones(len(index.photos), bool), 20)
        for (query, _), own in zip(queries, ranked, strict=True):
            evidence = own.evidence.take(~np.isnan(own.evidence["token"]))
            labels = [(query, index.photos.names[photo]) in true for photo in evidence.edges.a]
            found.append(Asked(name, likeness(evidence), np.array(labels)))
    return found


def fit_score(queries: list[Asked]) -> Array:
    """So that a softmax over each query's scores falls on its true photos."""
    known = [query for query in queries if query.true.any()]

    def loss(weights: Array) -> float:
        scores = [query.likeness @ weights for query in known]
        misses = (logsumexp(s) - logsumexp(s[q.true]) for s, q in zip(scores, known, strict=True))
        return (
            np.dot([RANKED[query.set] for query in known], list(misses)) + 0.01 * weights @ weights
        )

    return minimize(loss, np.zeros(known[0].likeness.shape[1]), method="L-BFGS-B").x


def recall(queries: list[Asked], weights: Array) -> float:
    known = (query for query in queries if query.true.any())
    return float(np.mean([query.true[(query.likeness @ weights).argmax()] for query in known]))


if __name__ == "__main__":
    sets = {name: asked(name) for name in RANKED}
    weights, rows = fit_score([query for own in sets.values() for query in own]), []
    for name, own in sets.items():
        others = [query for other in sets.keys() - {name} for query in sets[other]]
        rows.append([name, recall(own, weights), recall(own, fit_score(others))])
    print_table(["Set", "Recall@1", "Fitted without it"], rows)
    print("\nSCORE_WEIGHTS =", tuple(weights.round(1).tolist()))
