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

ANSWERS, LATER = 10, 0.05  # of a query are examples; each after the first weighs so much
PULL = 0.03  # of the weights towards the default ones; less follows a few labels further
# A wrong answer weighs so many right ones. A few labels show only some of the ways to be wrong.
CAUTION = 1.5
SURE = 0.9  # the chance from which a query shows how many of the known ones have labels
SUREST = 0.97  # no default chance is trusted further, or like places could teach nothing
MOST_LABELLED = 0.97  # of the known queries, since even careful labels miss a few
# Of a weight against rivals. The labels of one collection may show no tie, and a fit would then
# stop asking that an answer beats them.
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
    true: Array  # 1 or 0; or, for a query without a label, how likely that is
    weights: Array

    @classmethod
    def join(cls, parts: Sequence["ChanceExamples"]) -> "ChanceExamples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of(cls, answered: Answered, true_photos: Array, places: Places) -> "ChanceExamples":
        """A photo beside a true one may show the place too, and so weighs nothing."""
        true = np.isin(answered.photos, true_photos)
        beside = np.isin(answered.photos, places.around(true_photos).indices)
        weights = np.where(np.arange(len(true)) == 0, 1, LATER) * (true | ~beside)
        return cls(answered.measures, true.astype(float), weights)


def with_doubts(queries: Sequence[ChanceExamples], labelled: Array) -> list[ChanceExamples]:
    """A query without a label is a stranger only as far as the labels are complete.

    Nine in ten of the surest queries are known, so the share of those that has labels tells.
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
    """The likeliest calibration."""

    def loss(calibration: Array) -> tuple[float, Array]:
        value, slope = misfit(calibration, examples)
        return value + PULL * float(calibration @ calibration), slope + 2 * PULL * calibration

    usual = (*PATCH_WEIGHTS.items(), *CHECK_WEIGHTS.items())
    bounds = [(-MOST_LOST * weight if "rivals" in name else None, None) for name, weight in usual]
    return np.asarray(minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x)
