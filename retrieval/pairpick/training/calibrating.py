"""Fit the chance of an answer to queries whose true photos are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pairpick.comparison.chances import (
    CHECK_WEIGHTS,
    OF_PATCHES,
    PATCH_WEIGHTS,
    PLACE_WEIGHTS,
    place_chances,
    proofs,
    scores_of,
)
from pairpick.comparison.places import Places
from pairpick.queries.query import Query
from pairpick_index import Array

# A query's first ANSWERS answers are training examples. Each after the first has the weight LATER.
ANSWERS, LATER = 10, 0.05
# The L2 penalty that pulls the weights towards the default ones. A smaller one follows a few labels
# further.
PULL = 0.03
# The weight of a wrong answer, relative to a right one. A few labels show only some of the ways to
# be wrong.
CAUTION = 1.5
# Queries with at least this chance are used to estimate how complete the labels are.
SURE = 0.9
# The cap on a default chance. Without it, look-alike places could teach nothing.
SUREST = 0.97
# The cap on the labels' estimated completeness, since even careful labels miss a few queries.
MOST_LABELLED = 0.97
# The largest share of a weight against rivals that the fit may remove. The labels of one collection
# may show no tie between places, and a fit would then stop asking that an answer beats its rivals.
MOST_LOST = 0.75
NO_CALIBRATION = np.empty(0)


class Answered(NamedTuple):
    """A query's first answers, best first."""

    photos: Array
    measures: Array  # (answers, len(PLACE_WEIGHTS))

    @classmethod
    def of(cls, query: Query) -> "Answered":
        order = np.lexsort((-query.compared["check"], -np.nan_to_num(scores_of(query.compared))))
        return cls(query.compared.edges.a[order[:ANSWERS]], query.measures[order[:ANSWERS]])


class ChanceExamples(NamedTuple):
    measures: Array  # (answers, len(PLACE_WEIGHTS))
    true: Array  # 1 or 0; or, for a query without a label, the probability of being true
    weights: Array

    @classmethod
    def join(cls, parts: Sequence["ChanceExamples"]) -> "ChanceExamples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of(cls, answered: Answered, true_photos: Array, places: Places) -> "ChanceExamples":
        """Labels a query's answers.

        A photo next to a true one may show the place too, so it gets no weight.
        """
        true = np.isin(answered.photos, true_photos)
        beside = np.isin(answered.photos, places.around(true_photos).indices)
        weights = np.where(np.arange(len(true)) == 0, 1, LATER) * (true | ~beside)
        return cls(answered.measures, true.astype(float), weights)


def with_doubts(queries: Sequence[ChanceExamples], labelled: Array) -> list[ChanceExamples]:
    """Gives soft labels to the unlabelled queries, since the labels may be incomplete.

    Nine in ten of the surest queries show an indexed place. So the share of them that has labels
    estimates how complete the labels are.
    """
    chances = [place_chances(query.measures, NO_CALIBRATION) for query in queries]
    firsts = np.array([own[0] for own in chances])
    surest = firsts >= min(max(SURE, np.quantile(firsts, 0.75)), firsts.max())
    complete = min(MOST_LABELLED, labelled[surest].mean() / SURE)
    chances = [np.minimum(own, SUREST) for own in chances]
    return [
        query if has_label else query._replace(true=own * (1 - complete) / (1 - own[0] * complete))
        for query, has_label, own in zip(queries, labelled, chances, strict=True)
    ]


def misfit(calibration: Array, examples: ChanceExamples) -> tuple[float, Array]:
    """The examples' negative log-likelihood, and its gradient."""
    both = proofs(examples.measures, calibration)
    chance = np.clip(1 - np.prod(1 - both, axis=0), 1e-6, 1 - 1e-6)
    right, wrong = examples.weights * [examples.true, CAUTION * (1 - examples.true)]
    of_proof = both[(np.arange(len(PLACE_WEIGHTS)) >= OF_PATCHES).astype(int)]
    slope = (wrong - right * (1 - chance) / chance) @ (
        of_proof.T * np.nan_to_num(examples.measures)
    )
    return float(-right @ np.log(chance) - wrong @ np.log(1 - chance)), slope


def fit_chance(examples: ChanceExamples) -> Array:
    """Returns the offsets to the default weights that maximise the penalised likelihood."""

    def loss(calibration: Array) -> tuple[float, Array]:
        value, slope = misfit(calibration, examples)
        return value + PULL * float(calibration @ calibration), slope + 2 * PULL * calibration

    usual = (*PATCH_WEIGHTS.items(), *CHECK_WEIGHTS.items())
    bounds = [(-MOST_LOST * weight if "rivals" in name else None, None) for name, weight in usual]
    return np.asarray(minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x)
