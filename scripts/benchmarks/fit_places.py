"""Fit an answer's score and chance, and test each set under weights fitted without it."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from places import PLACES, STRANGERS, folder_of, index_of, photos_in
from scenes import print_table
from scipy.optimize import minimize
from scipy.special import logsumexp

from pairpick import QueryOptions
from pairpick.comparison.chances import likeness, place_chances
from pairpick.core.records import SAME_PLACE
from pairpick.queries.answering import open_answerer
from pairpick.runtime.workers import one_thread_each
from pairpick.store.catalog import read_index
from pairpick.training.calibrating import Examples, examples_of, fit_chance
from pairpick_index import Array

# Each query's weight in the score's fit. The tower's truth is a whole floor, and not a view.
RANKED = {"gardens": 1.0, "holidays": 1.0, "wxbs": 1.0, "tower": 0.25}
# Sets that share photos are left out together.
SOURCE = {"half": "gardens", "bonnet": "gardens", "pages": "holidays", "watermark": "holidays"}
SLIGHT = 0.002  # the pull towards the present weights, which only steadies the fit


class Asked(NamedTuple):
    """One query's compared photos."""

    set: str
    likeness: Array
    true: Array
    known: bool
    examples: Examples


def asked(name: str) -> list[Asked]:
    folder, index, truth = folder_of(name), read_index(index_of(name)), defaultdict(list)
    for query, photo in map(str.split, (folder / "truth.txt").open()):
        truth[query].append(index.photos.names.index(photo))
    queries, found = photos_in(folder / "queries"), []
    with open_answerer(index, QueryOptions()) as answerer, one_thread_each():
        readings = answerer.describer.readings([Path(path).read_bytes() for _, path in queries])
        records = [reading.record for reading in readings if reading.record]
        ranked = answerer.queries(records, np.ones(len(index.photos), bool), 20)
        for (query, _), own in zip(queries, ranked, strict=True):
            true = np.array(truth[query], int)
            examples = examples_of(own, true, answerer.within.places)
            # So that a large set weighs only a little more than a small one.
            examples.weights[:] *= (100 / len(queries)) ** 0.7
            labels = np.isin(own.compared.edges.a, true)
            found.append(Asked(name, likeness(own.compared), labels, len(true) > 0, examples))
    return found


def fit_score(queries: list[Asked]) -> Array:
    """So that a softmax over each query's scores falls on its true photos."""
    known = [query for query in queries if query.true.any() and query.set in RANKED]
    shares = [RANKED[query.set] for query in known]

    def loss(weights: Array) -> float:
        scores = [query.likeness @ weights for query in known]
        misses = [logsumexp(s) - logsumexp(s[q.true]) for s, q in zip(scores, known, strict=True)]
        return float(np.dot(shares, misses) + 0.01 * weights @ weights)

    return minimize(loss, np.zeros(known[0].likeness.shape[1]), method="L-BFGS-B").x


def recall(queries: list[Asked], weights: Array) -> float:
    known = (query for query in queries if query.known)
    return float(np.mean([query.true[(query.likeness @ weights).argmax()] for query in known]))


def honesty(queries: list[Asked], weights: Array) -> list[float | str]:
    """Of first answers: the known queries answered rightly, and the strangers refused."""
    firsts = np.array([query.examples.measures[0] for query in queries])
    answered, known = (
        place_chances(firsts, weights) >= SAME_PLACE,
        np.array([q.known for q in queries]),
    )
    right = answered & [query.examples.true[0] for query in queries]
    return [float(right[known].mean()), "" if known.all() else float(np.mean(~answered[~known]))]


def fitted(queries: list[Asked]) -> tuple[Array, Array]:
    return fit_score(queries), fit_chance(Examples.join([q.examples for q in queries]), SLIGHT, 1)


if __name__ == "__main__":
    names = [*sorted(path.name for path in PLACES.iterdir() if path.is_dir()), *STRANGERS]
    everyone, rows = [query for name in names for query in asked(name)], []
    for name in names:
        own, source = [query for query in everyone if query.set == name], SOURCE.get(name, name)
        score, chance = fitted([q for q in everyone if SOURCE.get(q.set, q.set) != source])
        rows.append([name, *honesty(own, np.empty(0)), *honesty(own, chance), recall(own, score)])
    without = ["Fitted without it: right", "Refused", "Recall@1"]
    print_table(["Set", "Right", "Refused", *without], rows)
    for name, weights in zip(("SCORE_WEIGHTS", "PLACE_WEIGHTS"), fitted(everyone), strict=True):
        print(f"\n{name} =", tuple(weights.round(1).tolist()))
