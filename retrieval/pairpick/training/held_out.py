"""Cross-validates a fit, so that `train` keeps only what helps.

Each fold of the labels is held out in turn. A fold is a run of neighbouring queries, since the next
frame would give a query's answer away.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pairpick.comparison.chances import cosines, place_chances
from pairpick.core.edges import Edges, encode
from pairpick.core.records import SAME_PLACE
from pairpick.training.calibrating import NO_CALIBRATION, ChanceExamples, fit_chance, misfit
from pairpick_index import Array

# The fewest labelled queries. With fewer, a fit would pass validation by luck.
FEWEST_QUERIES = 10
# The number of folds. More leave each fit more labels, and take proportionally longer.
PARTS = 4
# The most queries of a fold on which the vectors' recall is measured. More do not change it.
MOST_TRIED = 250
# Negative pairs that are drawn for the ROC curve. More do not change it.
OTHER_PAIRS = 20_000
# The held-out log-likelihood that a fitted chance must gain. Less would keep a fit that only ties.
LEAST_GAIN = 1.0
RECALL, ROC_AUC = "the vectors' recall", "the vectors' ROC AUC"
RIGHT, STRANGERS = "right answers", "strangers answered"
Fitted = Callable[[Edges], Array]  # gives all photos' vectors after a fit on those pairs


class HeldOutTrial(NamedTuple):
    figures: dict[str, tuple[float, float]]  # each before the fit and after it
    helps: bool


def _parts(count: int) -> Array:
    """Assigns each of `count` queries to a fold, in contiguous runs."""
    return np.arange(count) * PARTS // max(count, 1)


def try_on_queries(labelled: Edges, indexed: int, before: Array, fitted: Fitted) -> HeldOutTrial:
    """Cross-validates fc7 on labelled queries.

    Each pair in `labelled` has an indexed photo and a query. `before` has all photos' vectors
    before the fit. A query's recall is the share of its n true photos that are among its n nearest.
    The gain must be above its standard error, since another fc7 also changes which impostors (the
    best matches from other places) an index finds.
    """
    queries, recalls = np.unique(labelled.b), []
    for part in np.unique(parts := _parts(len(queries))):
        held = queries[parts == part]
        both = before, fitted(labelled.take(~np.isin(labelled.b, held)))
        for query in held[:: -(-len(held) // MOST_TRIED)]:
            true = labelled.a[labelled.b == query]
            nearest = (np.argsort(-(own[:indexed] @ own[query]))[: len(true)] for own in both)
            recalls.append([np.isin(own, true).mean() for own in nearest])
    gains, (old, new) = np.diff(recalls), np.mean(recalls, axis=0).tolist()
    return HeldOutTrial(
        {RECALL: (old, new)}, bool(gains.mean() > gains.std() / np.sqrt(len(gains)))
    )


def try_on_pairs(labelled: Edges, before: Array, fitted: Fitted) -> HeldOutTrial:
    """Cross-validates fc7 on a scene's own labels.

    That fc7 will be used on the photos that it was fitted on, so single pairs are held out, and not
    whole photos.
    """
    random, areas = np.random.default_rng(0), []
    others = Edges(*random.integers(len(before), size=(2, OTHER_PAIRS)))
    others = others.take((others.a != others.b) & ~np.isin(encode(*others), encode(*labelled)))
    if not len(others.a):  # every pair matches, so there is nothing to tell apart
        return HeldOutTrial({}, False)
    for part in np.unique(parts := random.permutation(_parts(len(labelled.a)))):
        held, both = labelled.take(parts == part), (before, fitted(labelled.take(parts != part)))
        ranked = ((cosines(own, held), np.sort(cosines(own, others))) for own in both)
        areas.append([rest.searchsorted(true).mean() / len(rest) for true, rest in ranked])
    old, new = np.mean(areas, axis=0).tolist()
    # The scene's photos also gain from the labels themselves, so the fit is dropped only if it
    # loses by more than the standard error.
    error = np.sqrt(old * (1 - old) / min(len(labelled.a), len(np.unique(encode(*others)))))
    return HeldOutTrial({ROC_AUC: (old, new)}, bool(new >= old - error))


def try_chance(
    queries: Sequence[ChanceExamples], labelled: Array, left_out: Sequence[ChanceExamples]
) -> HeldOutTrial:
    """Cross-validates the calibration of the chance.

    `left_out` are indexed photos that were queried with their own place left out.
    """
    everyone = [*queries, *left_out]
    kinds, parts = np.r_[labelled, np.full(len(left_out), 2)], np.zeros(len(everyone), int)
    # Split each kind into folds separately, since the unlabelled queries may all be in one folder.
    for kind in range(3):
        parts[kinds == kind] = _parts(int(np.sum(kinds == kind)))
    firsts = ChanceExamples.join(
        [ChanceExamples(*(column[:1] for column in own)) for own in everyone]
    )
    before = place_chances(firsts.measures, NO_CALIBRATION) >= SAME_PLACE
    after, gain = before.copy(), 0.0
    for part in np.unique(parts):
        if seen := [own for own, other in zip(everyone, parts, strict=True) if other != part]:
            fitted, held = fit_chance(ChanceExamples.join(seen)), parts == part
            after[held] = place_chances(firsts.measures[held], fitted) >= SAME_PLACE
            # The `left_out` photos are no true queries, so fitting them better earns nothing.
            asked = ChanceExamples(*(column[held & (kinds < 2)] for column in firsts))
            gain += misfit(NO_CALIBRATION, asked)[0] - misfit(fitted, asked)[0]
    strangers = (kinds != 1) & (firsts.true < 0.5)

    def shares(weights: Array, among: Array) -> tuple[float, float]:
        first, second = (float(np.mean((own * weights)[among])) for own in (before, after))
        return first, second

    figures = {RIGHT: shares(firsts.true, kinds == 1)}
    figures |= {STRANGERS: shares(strangers, strangers)} if strangers.any() else {}
    # The likelihood decides, since counts of answers over one threshold are too noisy among so few.
    no_bolder = after[kinds == 2].sum() <= before[kinds == 2].sum()
    return HeldOutTrial(figures, bool(gain > LEAST_GAIN and no_bolder))
