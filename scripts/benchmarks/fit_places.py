"""Fit an answer's score and chance, and test each set under weights fitted without it.

usage: scripts/benchmark fit_places [PLOT.png]

The score orders the answers that the chance is fitted on. So run this again after changing it.
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from places import PLACES, STRANGERS, folder_of, index_of, photos_in
from scenes import CACHE, SCENES, print_table
from scipy.optimize import minimize
from scipy.special import logsumexp

from pairpick import QueryOptions
from pairpick.comparison.chances import (
    CHECK_WEIGHTS,
    OF_PATCHES,
    PATCH_WEIGHTS,
    PLACE_WEIGHTS,
    SCORE_WEIGHTS,
    likeness,
    place_chances,
)
from pairpick.core.records import SAME_PLACE
from pairpick.core.results import silent
from pairpick.queries.answering import open_answerer
from pairpick.runtime.workers import one_thread_each
from pairpick.store.catalog import read_index
from pairpick.training.calibrating import ANSWERS, NO_CALIBRATION, Answered, ChanceExamples, misfit
from pairpick_index import Array

# Sets that share photos are left out together.
SOURCE = {"half": "gardens", "bonnet": "gardens", "pages": "holidays", "watermark": "holidays"}
SLIGHT = 0.003  # the pull of the weights towards zero, which only steadies the fit
QUICK = 0.25  # the weight of each query's copy without patches, which stands for a quick index
UNRELATED = "conch", "university"  # scenes of which every set is also asked a few photos
BANDS = 0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.01


class Asked(NamedTuple):
    """One query's compared photos."""

    set: str
    own: bool  # it is one of the set's queries, and not an unrelated photo
    likeness: Array
    true: Array
    known: bool
    examples: ChanceExamples
    quick: ChanceExamples


def asked(name: str) -> list[Asked]:
    folder, index, truth = folder_of(name), read_index(index_of(name)), defaultdict(list)
    for query, photo in map(str.split, (folder / "truth.txt").open()):
        truth[query].append(index.photos.names.index(photo))
    queries, found = photos_in(folder / "queries"), []
    # So that a large set weighs only a little more than a small one.
    weight = (100 / len(queries)) ** 0.7
    queries += [("", path) for s in UNRELATED for _, path in photos_in(SCENES[s].images)[::50]]
    with open_answerer(index, QueryOptions()) as answerer, one_thread_each():
        given = {str(row): Path(path).read_bytes() for row, (_, path) in enumerate(queries)}
        records = list(answerer.described(given, silent)[0].values())
        ranked = answerer.queries(records, np.ones(len(index.photos), bool), 20)
        for (query, _), own in zip(queries, ranked, strict=True):
            true, photos = np.array(truth[query], int), own.compared.edges.a
            order = np.argsort(-own.compared["check"], kind="stable")[:ANSWERS]
            by_check = Answered(photos[order], own.measures[order])
            by_check.measures[:, :OF_PATCHES] = np.nan
            both = [
                ChanceExamples.of(a, true, answerer.within.places)
                for a in (Answered.of(own), by_check)
            ]
            for examples, share in zip(both, (1, QUICK), strict=True):
                examples.weights[:] *= weight * share
            facts = bool(query), likeness(own.compared), np.isin(photos, true), len(true) > 0
            found.append(Asked(name, *facts, *both))
    return found


def fit_score(queries: list[Asked]) -> Array:
    """So that a softmax over each query's scores falls on its true photos."""
    known = [query for query in queries if query.true.any() and query.set not in STRANGERS]

    def loss(weights: Array) -> tuple[float, Array]:
        total, slope = 0.01 * weights @ weights, 0.02 * weights
        for query in known:
            for sign, measures in ((1, query.likeness), (-1, query.likeness[query.true])):
                total += sign * (level := logsumexp(scores := measures @ weights))
                slope += sign * np.exp(scores - level) @ measures
        return float(total), slope

    return minimize(loss, np.zeros(len(SCORE_WEIGHTS)), jac=True, method="L-BFGS-B").x


def fit_chance(queries: list[Asked]) -> Array:
    """What is to be added to the present weights, which only start the search."""
    examples = ChanceExamples.join(
        [part for query in queries for part in (query.examples, query.quick)]
    )

    def loss(calibration: Array) -> tuple[float, Array]:
        (value, slope), weights = misfit(calibration, examples), PLACE_WEIGHTS + calibration
        return value + SLIGHT * weights @ weights, slope + 2 * SLIGHT * weights

    return minimize(loss, np.zeros(len(PLACE_WEIGHTS)), jac=True).x


def first_answers(queries: list[Asked], calibration: Array) -> tuple[Array, Array]:
    """Their chances, and which are right."""
    firsts = ChanceExamples.join(
        [ChanceExamples(*(column[:1] for column in q.examples)) for q in queries]
    )
    return place_chances(firsts.measures, calibration), firsts.true > 0


def honesty(queries: list[Asked], calibration: Array) -> list[float | str]:
    """Of first answers: the known queries answered rightly, and the strangers refused."""
    chances, right = first_answers(queries, calibration)
    answered, known = chances >= SAME_PLACE, np.array([query.known for query in queries])
    refused = "" if known.all() else float(np.mean(~answered[~known]))
    return [float((answered & right)[known].mean()), refused]


def draw(curves: dict[str, list[tuple[Array, Array]]], path: str) -> None:
    axes = (figure := Figure((5.6, 4.2), layout="constrained")).subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="As promised")
    for label, parts in curves.items():
        chances, right = map(np.concatenate, zip(*parts, strict=True))
        bands = np.unique(band := np.digitize(chances, BANDS))[:, None] == band
        points = [(chances[own].mean(), right[own].mean()) for own in bands]
        axes.plot(*np.transpose(points), "o-", label=f"{label}: {len(right):,} queries")
    axes.set(xlabel="Chance of the first answer", ylabel="Share of those that is right")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main(everyone: list[Asked], plot: str) -> None:
    rows, curves = [], defaultdict[str, list[tuple[Array, Array]]](list)
    for name in dict.fromkeys(query.set for query in everyone):
        own, source = [q for q in everyone if q.set == name and q.own], SOURCE.get(name, name)
        others = [query for query in everyone if SOURCE.get(query.set, query.set) != source]
        score, chance = fit_score(others), fit_chance(others)
        recall = np.mean([q.true[(q.likeness @ score).argmax()] for q in own if q.known])
        rows.append([name, *honesty(own, NO_CALIBRATION), *honesty(own, chance), float(recall)])
        curves["The tower" if name == "tower" else "All other sets"] += [first_answers(own, chance)]
    without = ["Fitted without it: right", "Refused", "Recall@1"]
    print_table(["Set", "Right", "Refused", *without], rows)
    draw(curves, plot)
    weights = iter(
        np.r_[fit_score(everyone), PLACE_WEIGHTS + fit_chance(everyone)].round(2).tolist()
    )
    for table in (SCORE_WEIGHTS, PATCH_WEIGHTS, CHECK_WEIGHTS):
        print({name: next(weights) for name in table})


if __name__ == "__main__":
    names = [*sorted(path.name for path in PLACES.iterdir() if path.is_dir()), *STRANGERS]
    plot = sys.argv[1] if sys.argv[1:] else str(CACHE / "chance.png")
    main([query for name in names for query in asked(name)], plot)
