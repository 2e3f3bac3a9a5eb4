"""Try a fit on labels that it has not seen, so that `train` keeps only what helps.

Each part of the labels is held out in turn. A part is a run of neighbouring queries, since the next
frame would give a query's answer away.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pairpick.comparison.chances import cosines, place_chances
from pairpick.core.edges import Edges, encode
from pairpick.core.records import SAME_PLACE
from pairpick.training.calibrating import NO_CALIBRATION, ChanceExamples, fit_chance
from pairpick_index import Array

FEWEST_QUERIES = 10  # with labels; a fit would pass the trial on fewer by luck
PARTS = 4  # more leave each fit more labels, and take longer in step
MOST_TRIED = 250  # queries of a part, for the vectors' recall; more no longer change it
OTHER_PAIRS = 20_000  # that are drawn for the ROC curve; likewise
RECALL, ROC_AUC = "the vectors' recall", "the vectors' ROC AUC"
RIGHT, STRANGERS = "right answers", "strangers answered"
Fitted = Callable[[Edges], Array]  # gives all photos' vectors after a fit on those pairs


class HeldOutTrial(NamedTuple):
    figures: dict[str, tuple[float, float]]  # each before the fit and after it
    helps: bool


def _parts(count: int) -> Array:
    """The part of each of so many queries."""
    return np.arange(count) * PARTS // max(count, 1)


def try_on_queries(labelled: Edges, indexed: int, before: Array, fitted: Fitted) -> HeldOutTrial:
    """`labelled` has an indexed photo and a query in each pair. `before` has all photos' vectors.

    A query's recall is the share of its n true photos that are among its n nearest. The gain must
    be above its standard error, since another fc7 also changes which impostors an index finds.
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
    """For a scene's own labels. Its fc7 is for photos that have all taught it, so single pairs are
    held out, and not whole photos.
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
    # Its photos gain by the labels themselves too, so it is dropped only for a loss beyond doubt.
    error = np.sqrt(old * (1 - old) / min(len(labelled.a), len(np.unique(encode(*others)))))
    return HeldOutTrial({ROC_AUC: (old, new)}, bool(new >= old - error))


def try_chance(
    queries: Sequence[ChanceExamples], labelled: Array, left_out: Sequence[ChanceExamples]
) -> HeldOutTrial:
    """`left_out` are indexed photos that were asked without their own place."""
    everyone = [*queries, *left_out]
    kinds, parts = np.r_[labelled, np.full(len(left_out), 2)], np.zeros(len(everyone), int)
    for kind in range(3):  # apart, since the strangers may all have a folder of their own
        parts[kinds == kind] = _parts(int(np.sum(kinds == kind)))
    firsts = ChanceExamples.join(
        [ChanceExamples(*(column[:1] for column in own)) for own in everyone]
    )
    before = place_chances(firsts.measures, NO_CALIBRATION) >= SAME_PLACE
    after = before.copy()
    for part in np.unique(parts):
        if seen := [own for own, other in zip(everyone, parts, strict=True) if other != part]:
            chances = place_chances(
                firsts.measures[parts == part], fit_chance(ChanceExamples.join(seen))
            )
            after[parts == part] = chances >= SAME_PLACE
    strangers = (kinds != 1) & (firsts.true < 0.5)

    def shares(weights: Array, among: Array) -> tuple[float, float]:
        first, second = (float(np.mean((own * weights)[among])) for own in (before, after))
        return first, second

    figures = {RIGHT: shares(firsts.true, kinds == 1)}
    figures |= {STRANGERS: shares(strangers, strangers)} if strangers.any() else {}
    # To answer from a chance of 0.7 is to say that three wrong answers cost as much as seven right
    # ones gain. An indexed photo is no true query, so refusing more of those makes up for nothing.
    worth = (firsts.true - SAME_PLACE) * firsts.weights * (kinds < 2)
    no_bolder = after[kinds == 2].sum() <= before[kinds == 2].sum()
    return HeldOutTrial(figures, bool(worth @ after > worth @ before and no_bolder))
