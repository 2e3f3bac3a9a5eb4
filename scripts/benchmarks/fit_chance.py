"""Fit the weights that give each candidate its chance of verifying, and test the calibration.

Each scene is judged under weights fitted without it. The weights come from the index of all scenes
in one folder, with and without distractors, so that they also know the pairs that cross scenes.
"""

import numpy as np
from large_collections import MIRRORED, collection
from scenes import CACHE, SCENES, mixed_folder, print_table
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pairpick
from pairpick.comparison.chances import SIFT_WEIGHTS, sift_measures
from pairpick.comparison.evidence import Evidence
from pairpick.core.edges import encode
from pairpick.core.records import FIRM
from pairpick.embedding.networks import QUICK_NETWORK
from pairpick.photos.context import Clips
from pairpick.store.catalog import Index, read_index
from pairpick_index import Array

DISTRACTED = 5000  # photos, the scenes' among them
BOUNDS = (0, 0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.01)
TRUE = {frozenset(f"{s.name}/{n}" for n in pair) for s in SCENES.values() for pair in s.truth()}


def examples(index: Index) -> tuple[Array, Array, Array]:
    """The candidates' measures, whether each verifies, and its two photos' scenes."""
    found, names = index.candidates, np.array(index.photos.names)
    evidence = Evidence(len(names), index.evidence)
    evidence = evidence.take(np.isin(evidence["code"], encode(found.a, found.b)))
    clips = Clips.of(index.photos.names, rig=False).take(index.leaders)
    table = sift_measures(evidence, index.vectors(), clips)
    pairs = np.column_stack([names[found.a], names[found.b]])
    true = np.array([frozenset(pair) in TRUE for pair in pairs.tolist()])
    scenes = np.char.partition(pairs, "/")[..., 0]
    # Distractors have no labels among themselves, and a symmetric facade does match its mirror.
    known = (scenes[:, 0] != MIRRORED) & ((scenes[:, 1] != MIRRORED) | (found.check < FIRM))
    return table[known], true[known], scenes[known]


def fit(table: Array, true: Array) -> Array:
    return LogisticRegression(fit_intercept=False, max_iter=2000).fit(table, true).coef_[0]


def report(indexes: list[Index]) -> None:
    table, true, scenes = map(np.concatenate, zip(*map(examples, indexes), strict=True))
    chance = np.zeros(len(true))
    for name in SCENES:
        others, own = (scenes != name).all(1), scenes[:, 0] == name
        chance[own] = expit(table[own] @ fit(table[others], true[others]))
    band = np.digitize(chance, BOUNDS)
    bands = (band == number for number in np.unique(band))
    print_table(
        ["Pairs", "Mean chance", "Share verified"],
        ([int(rows.sum()), chance[rows].mean(), true[rows].mean()] for rows in bands),
    )
    weights = fit(table, true).astype(float).round(2).tolist()
    print("\nSIFT_WEIGHTS =", dict(zip(SIFT_WEIGHTS, weights, strict=True)))


if __name__ == "__main__":
    opened = []
    for include in ((), *SCENES):
        options = pairpick.BuildOptions(model=QUICK_NETWORK, include=include, recompute=True)
        pairpick.build_index(mixed_folder(), path := CACHE / f"chance-{include or 'all'}", options)
        opened.append(read_index(path))
    if not (images := CACHE / "distracted").exists():
        collection(images, DISTRACTED)
    path, options = (
        CACHE / "chance-distracted",
        pairpick.BuildOptions(model=QUICK_NETWORK, recompute=True),
    )
    pairpick.build_index(images, path, options)
    report([*opened, read_index(path)])
