"""From the table of evidence to a pair's two chances: of showing one place, and of verifying.

Both are logistic regressions.
"""

import numpy as np
from scipy.special import expit

from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import strengths
from pairpick.core.edges import Edges, components, look_up, ranks
from pairpick.core.records import BY_CHANCE, CONFIDENT, FIRM, UNCHECKED, Candidates, Nominator
from pairpick.geometry.linear import unit
from pairpick.photos.context import Clips
from pairpick_index import Array

SAME_PLACE = 0.7  # the chance from which a photo is an answer; lower lets strangers in
# For the columns of `likeness`, `place_measures` and `sift_measures`. `scripts/benchmark
# fit_places` fits the first two, and `scripts/benchmark fit_chance` the last.
SCORE_WEIGHTS = (8.6, 4.2, 13.7, 3.9, 3.2)
PLACE_WEIGHTS = (2.9, 15.8, 4.5, -0.06, 5.5, -10.6)
SIFT_WEIGHTS = (
    *(1.51, -0.6, 0.19, 2.42, -0.03, -0.48, 1.4, 0.94, 1.4, 0.89, -1.08, -0.26, 0.03, -4.74),
)
# Without patches, for the last two measures. They put SAME_PLACE at a check of 6.
CHECK_WEIGHTS = (6.0, -1.58)
CHANCE_WORTH = 10.0  # matches; so the chance orders the doubtful pairs, and the check the sure ones


def likeness(evidence: Evidence) -> Array:
    """(pairs, len(SCORE_WEIGHTS)). The first and third find the place, and the rest the view."""
    check = np.maximum(strengths(evidence.rows), 0)
    # Where SIFT verifies some photo, it leaves a trace on every true one. By night, that is noise.
    matchable = evidence.best_of_photo(check) >= CONFIDENT
    columns = (
        evidence["token"],
        np.log(evidence["aligned"] + 0.05),
        evidence["resemblance"],
        matchable * np.clip((check - 2) / (BY_CHANCE - 2), 0, 1),
        np.log(np.maximum(check / FIRM, 1)),
    )
    return np.column_stack(columns)


def scores_of(evidence: Evidence) -> Array:
    """Higher for a nearer view of one place; NaN unless patches were compared."""
    return likeness(evidence) @ SCORE_WEIGHTS


def place_measures(evidence: Evidence) -> Array:
    """(pairs, len(PLACE_WEIGHTS))."""
    rows, scores = evidence.rows, scores_of(evidence)
    columns = (
        rows["token"],
        np.sqrt(rows["aligned"]),
        rows["resemblance"],
        evidence.best_of_photo(scores) - scores,
        np.log(np.maximum(strengths(rows) / 4, 1)),
        np.ones(len(rows)),
    )
    return np.column_stack(columns)


def place_chances(evidence: Evidence) -> Array:
    """A firm check stands by itself: the network is lost on a turned photo or a bare field."""
    table = place_measures(evidence)
    alone = np.isnan(evidence["token"]) | (strengths(evidence.rows) >= FIRM)
    by_check = np.where(alone, table[:, -2:] @ CHECK_WEIGHTS, -np.inf)
    return expit(np.fmax(table @ PLACE_WEIGHTS, by_check)).astype(np.float32)


def cosines(vectors: Array, edges: Edges) -> Array:
    vectors, blocks = unit(vectors), np.array_split(np.stack(edges), 1 + len(edges.a) // 4096, 1)
    return np.concatenate([np.einsum("ij,ij->i", *vectors[block]) for block in blocks])


def sift_measures(evidence: Evidence, vectors: Array, clips: Clips) -> Array:
    """(pairs, len(SIFT_WEIGHTS))."""
    count, edges, checks = evidence.count, evidence.edges, evidence["check"]
    cosine = cosines(vectors, edges)
    order, rank = np.argsort(-cosine, kind="stable"), np.empty(len(evidence))
    rank[order] = np.minimum(*ranks(edges.take(order), count))
    group, held = components(evidence.confident, count), evidence.degrees(evidence.confident)
    firm = components(edges.take(checks >= FIRM), count)
    paths, checked = look_up(*evidence.paths(), evidence["code"]), checks != UNCHECKED
    columns = (
        np.log(np.maximum(checks, 1)),
        checked,
        np.clip(checks, 0, 2 * CONFIDENT) / CONFIDENT,
        np.sqrt(paths),
        cosine,
        np.log1p(rank),
        1 / np.maximum(clips.gaps(edges), 1),
        (evidence["nominators"] & Nominator.GPS) > 0,
        group[edges.a] == group[edges.b],
        np.log1p(np.minimum(held[edges.a], held[edges.b])),
        np.sqrt(paths) * checked,
        firm[edges.a] == firm[edges.b],
        paths > 0,
        np.ones(len(evidence)),
    )
    return np.stack(columns, axis=1, dtype=np.float32)


def scored(evidence: Evidence, vectors: Array, clips: Clips) -> Candidates:
    chance = expit(sift_measures(evidence, vectors, clips) @ np.array(SIFT_WEIGHTS, np.float32))
    checks, nominators = evidence["check"].copy(), evidence["nominators"].copy()
    overlap = np.where(np.isnan(evidence["token"]), np.float32(np.nan), place_chances(evidence))
    score = (np.maximum(checks, 0) + CHANCE_WORTH) * chance
    return Candidates(*evidence.edges, score, checks, nominators, chance, overlap)
