"""Fit the chance of an answer to queries whose true photos are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pairpick.comparison.chances import OF_PATCHES, PLACE_WEIGHTS, proofs, scores_of
from pairpick.comparison.places import Places
from pairpick.queries.ranked import Query
from pairpick_index import Array

ANSWERS, LATER = 10, 0.05  # of a query are examples; each after the first weighs so much
PULL = 0.1  # of the weights towards the default ones; less follows a few labels further
# A wrong answer weighs so many right ones. A few labels show only some of the ways to be wrong.
CAUTION = 1.5
# The least of each weight. The labels of one collection may never show a tie, and without these a
# fit would stop asking that an answer beats its rivals and impostors.
LEAST = (2.5, 1, 0, 0, None, None, None, 2, 0, None)


class Examples(NamedTuple):
    measures: Array  # (answers, len(PLACE_WEIGHTS))
    true: Array
    weights: Array

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def examples_of(query: Query, true_photos: Array, places: Places) -> Examples:
    """Best first. A photo beside a true one may show the place too, and so weighs nothing."""
    order = np.lexsort((-query.compared["check"], -np.nan_to_num(scores_of(query.compared))))
    photos = query.compared.edges.a[order := order[:ANSWERS]]
    true = np.isin(photos, true_photos)
    beside = np.isin(photos, places.around(true_photos).indices)
    weights = np.where(np.arange(len(order)) == 0, 1, LATER) * (true | ~beside)
    return Examples(query.measures[order], true, weights)


def fit_chance(examples: Examples, pull: float = PULL, caution: float = CAUTION) -> Array:
    """The likeliest weights for `place_measures`."""
    measures, start = np.nan_to_num(examples.measures), np.array(PLACE_WEIGHTS)
    costs = examples.weights * np.where(examples.true, 1, caution)
    proof_of = (np.arange(len(start)) >= OF_PATCHES).astype(int)

    def loss(weights: Array) -> tuple[float, Array]:
        both = proofs(examples.measures, weights)
        chance = np.clip(1 - np.prod(1 - both, axis=0), 1e-6, 1 - 1e-6)
        misfit = -costs @ np.log(np.where(examples.true, chance, 1 - chance))
        slope = costs * (1 - examples.true / chance) @ (both[proof_of].T * measures)
        return misfit + pull * np.sum((weights - start) ** 2), slope + 2 * pull * (weights - start)

    return np.asarray(minimize(loss, start, jac=True, bounds=[(low, None) for low in LEAST]).x)
