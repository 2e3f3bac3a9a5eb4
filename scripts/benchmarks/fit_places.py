"""Fit the chance that two photos show one place, and test it on each set left out of the fit."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from places import PLACES, index_of, mixed_index, photos_in
from scenes import SCENES, mixed_folder, print_table
from sklearn.linear_model import LogisticRegression

from pairpick import QueryOptions
from pairpick.core.records import Record
from pairpick.retrieval.answering import open_answerer
from pairpick.retrieval.evidence import measures, scores_of
from pairpick.retrieval.localising import Query
from pairpick.runtime.workers import one_thread_each
from pairpick.store.catalog import read_index
from pairpick_index import Array

ANSWERS = 10
UNSURE = 8  # frames; photos of the walk that are nearer than this, yet not true, have no label
BANDS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.01)
Label = Callable[[str, str], bool | None]


class Part(NamedTuple):
    set: str
    measures: Array
    true: Array


class WholePhotos(Query):
    def _find_details(self) -> None:
        """They have a test of their own."""


@cache
def records(folder: Path, step: int) -> dict[str, Record]:
    photos = photos_in(folder)[::step]
    with open_answerer(read_index(index_of("half")), QueryOptions()) as answerer:
        readings = answerer.describer.readings([path.read_bytes() for _, path in photos])
        return {name: r.record for (name, _), r in zip(photos, readings, strict=True) if r.record}


def answers(
    name: str, index: Path, queries: dict[str, Record], label: Label, usable: Label = str.__ne__
) -> Part:
    with open_answerer(read_index(index), QueryOptions()) as answerer, one_thread_each():
        names = answerer.index.photos.names

        def rows(query: str) -> tuple[Array, Array]:
            mask = np.array([usable(query, photo) for photo in names])
            found = WholePhotos(answerer.localiser, queries[query], mask).ranked(ANSWERS)
            labels = np.array([label(query, names[n]) for n in found.photos[:ANSWERS]], float)
            table = measures(found.evidence[:ANSWERS], scores_of(found.evidence).max())
            return table[~np.isnan(labels)], labels[~np.isnan(labels)]

        with ThreadPoolExecutor(2) as pool:
            return Part(name, *map(np.concatenate, zip(*pool.map(rows, queries), strict=True)))


def listed(name: str) -> Label:
    true = {tuple(line.split()) for line in (PLACES / name / "truth.txt").open()}

    def label(query: str, photo: str) -> bool | None:
        if name == "gardens" and (query, photo) not in true:
            a, b = (int(re.findall(r"\d+", own)[-1]) for own in (query, photo))
            return None if abs(a - b) <= UNSURE else False
        return (query, photo) in true

    return label


def parts() -> Iterator[Part]:
    walk, holidays = records(PLACES / "gardens/queries", 2), records(PLACES / "holidays/queries", 1)
    for name in ("gardens", "half"):
        yield answers("gardens", index_of(name), walk, listed("gardens"))
    yield answers("gardens", index_of("half"), holidays, lambda *_: False)
    yield answers("holidays", index_of("holidays"), holidays, listed("holidays"))
    yield answers("wxbs", index_of("wxbs"), records(PLACES / "wxbs/queries", 1), listed("wxbs"))
    true = {frozenset(f"{n}/{p}" for p in pair) for n, s in SCENES.items() for pair in s.truth()}

    def apart(a: str, b: str) -> bool:
        return a.partition("/")[0] != b.partition("/")[0]

    def verified(a: str, b: str) -> bool | None:
        """Photos of one scene may overlap, though SIFT has not verified them."""
        return frozenset((a, b)) in true or (False if apart(a, b) else None)

    for usable in (str.__ne__, apart):
        yield answers("scenes", mixed_index(), records(mixed_folder(), 8), verified, usable)


def fit(chosen: list[Part]) -> Array:
    """A large part counts for less than its size."""
    weights = np.concatenate([np.full(len(p.true), (1000 / len(p.true)) ** 0.5) for p in chosen])
    table, true = (np.concatenate([part[n] for part in chosen]) for n in (1, 2))
    model = LogisticRegression(C=10, max_iter=1000).fit(table[:, :-1], true, weights)
    return np.r_[model.coef_[0], model.intercept_]


if __name__ == "__main__":
    found = list(parts())
    without = {part.set: fit([p for p in found if p.set != part.set]) for part in found}
    chances = np.concatenate([1 / (1 + np.exp(-p.measures @ without[p.set])) for p in found])
    true, band = np.concatenate([part.true for part in found]), np.digitize(chances, BANDS)
    print_table(
        ["Mean chance, fitted without the set", "Share that is true", "Answers"],
        ([chances[band == n].mean(), true[band == n].mean(), np.sum(band == n)] for n in set(band)),
    )
    print("\nWEIGHTS =", tuple(fit(found).round(1).tolist()))
