"""Fit the weights with which `repair` judges untried pairs, on replays of `match`.

A replay looks each pair's outcome up in a cached database, instead of matching it. Each scene
is also scored under weights fitted without it, to show that they carry over.
"""

import numpy as np
from colmap_runs import cached_database
from scenes import SCENES, Scene, cached_index, print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from pairpick import PairOptions
from pairpick.colmap.database import open_database
from pairpick.core.edges import Edges, encode
from pairpick.sfm.backend.tried_pairs import TriedPairs, read_tried_pairs
from pairpick.sfm.matching.pair_matching import run_rounds
from pairpick.sfm.matching.repair import evidence
from pairpick.store.catalog import read_index
from pairpick_index import Array


def exhaustive(scene: Scene, names: list[str]) -> TriedPairs:
    with open_database(path := cached_database(scene, "verified")) as database:
        return read_tried_pairs(database, names, path)


def replay(scene: Scene) -> list[TriedPairs]:
    """The outcomes before the first round and after each."""
    index = read_index(cached_index(scene))
    full = exhaustive(scene, index.photos.names)
    known = dict(zip(full.codes.tolist(), full.matches, strict=True))
    states = [full.only([])]

    def look_up(edges: Edges, before: TriedPairs) -> TriedPairs:
        codes = np.union1d(before.codes, encode(*edges))
        matches = [known.get(code, np.empty((0, 2), np.uint32)) for code in codes.tolist()]
        unposed = np.zeros(len(codes)), np.full((len(codes), 7), np.nan), np.zeros(len(codes), bool)
        states.append(TriedPairs(full.present, codes, matches, *unposed))
        return states[-1]

    run_rounds(index, states[0], PairOptions(), look_up)
    return states


def examples(scene: Scene) -> tuple[Array, Array]:
    index = read_index(cached_index(scene))
    true = encode(*exhaustive(scene, index.photos.names).verified)
    rounds = [evidence(state, index.candidates) for state in replay(scene)[1:]]
    codes, measures = map(np.concatenate, zip(*rounds, strict=True))
    return measures, np.isin(codes, true)


def fit(parts: list[tuple[Array, Array]]) -> Array:
    """Every scene counts the same, whatever its size."""
    shares = np.concatenate([np.full(len(true), 1e4 / len(true)) for _, true in parts])
    measures, true = map(np.concatenate, zip(*parts, strict=True))
    model = LogisticRegression(fit_intercept=False, max_iter=1000)
    return model.fit(measures, true, sample_weight=shares).coef_[0]


if __name__ == "__main__":
    found = {name: examples(scene) for name, scene in SCENES.items()}
    weights, rows = fit(list(found.values())), []
    for name, (measures, true) in found.items():
        without = fit([part for other, part in found.items() if other != name])
        rows.append([name, *(roc_auc_score(true, measures @ w) for w in (weights, without))])
    print_table(["Scene", "ROC AUC", "Fitted without it"], rows)
    print("\nWEIGHTS =", tuple(weights.round(2).tolist()))
