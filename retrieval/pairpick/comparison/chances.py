"""From the table of evidence to a pair's two chances: of showing one place, and of verifying.

The second is a logistic regression. The first is two, for the patches and for the check. Either
may prove the place: the network is lost on a turned photo or a bare field, and SIFT by night.
"""

import numpy as np
from scipy.special import expit

from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import strengths
from pairpick.comparison.places import UNRELATED, Places, levels_of, partners_of, rival_levels
from pairpick.core.edges import Edges, components, look_up, ranks
from pairpick.core.records import (
    BY_CHANCE,
    CONFIDENT,
    FIRM,
    UNCHECKED,
    Candidates,
    Findings,
    Nominator,
)
from pairpick.geometry.linear import unit
from pairpick.photos.context import Clips
from pairpick_index import Array

# For the columns of `likeness`, `place_measures` and `sift_measures`. `scripts/benchmark
# fit_places` fits the first two, and `scripts/benchmark fit_chance` the last. The check's weight
# in the score is half as much again as fitted, which tells like floors apart.
SCORE_WEIGHTS = (8.6, 4.2, 13.7, 3.9, 4.8)
PLACE_WEIGHTS = (2.5, 1.2, 1.3, 17.5, -9.5, -17.7, -2.6, 2.0, 1.2, -2.7)
OF_PATCHES = 7  # the first so many of those are the patches', and the rest the check's
SIFT_WEIGHTS = (
    *(1.51, -0.6, 0.19, 2.42, -0.03, -0.48, 1.4, 0.94, 1.4, 0.89, -1.08, -0.26, 0.03, -4.74),
)
VISIT = 5  # photos; those of smaller visits are loose photos, and all rival each other
ONE_KIND = 0.5  # the cosine of tokens, below which it no longer tells kinds of place apart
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


def place_measures(rows: Array, rivals: Array, impostors: Array) -> Array:
    """(pairs, len(PLACE_WEIGHTS)), given the levels of each pair's rivals and impostors."""
    (aligned, check), impostors = levels_of(rows).T, np.fmax(impostors, UNRELATED)
    others_check, one = np.maximum(rivals, impostors)[:, 1], np.ones(len(rows))
    by_patches = (
        aligned - rivals[:, 0],
        aligned - impostors[..., 0],
        aligned,
        rows["resemblance"],
        # A like token without like patches is another place of the same kind.
        np.maximum(rows["token"], ONE_KIND),
        # Where other places pass even the check, patches can't tell them apart.
        np.maximum(others_check - np.log(BY_CHANCE / 4), 0),
        one,
    )
    return np.column_stack([*by_patches, check - others_check, check, one])


def proofs(measures: Array, weights: Array) -> Array:
    """(2, pairs) the chances that the patches prove the place, and that the check does."""
    terms = np.split(measures * (weights if weights.size else PLACE_WEIGHTS), [OF_PATCHES], axis=1)
    return np.nan_to_num(expit([part.sum(1) for part in terms]))


def place_chances(measures: Array, weights: Array) -> Array:
    """With the default weights, if none are given."""
    return (1 - np.prod(1 - proofs(measures, weights), axis=0)).astype(np.float32)


def own_chances(evidence: Evidence, places: Places, found: Findings) -> Array:
    """For an index's own pairs; NaN unless patches were compared.

    Each photo is a query to its partner's visit. The photos of its own visit are no rivals, since
    by night any other night photo is nearer than the true one by day.
    """
    chances = np.where(compared := ~np.isnan(evidence["token"]), np.float32(0), np.float32("nan"))
    evidence, numbers = evidence.take(compared), np.flatnonzero(compared)
    levels = levels_of(evidence.rows)
    # A pair may itself be its photos' best impostor, so the collection's usual one stands in.
    usual = np.quantile(found.impostors, 0.25, axis=0)
    visits = np.where(np.bincount(found.visits)[found.visits] >= VISIT, found.visits, -1)
    for photo, rows, partners in partners_of(evidence):
        apart, visit = ~places.together(np.r_[photo, partners]), visits[partners]
        rivals = rival_levels(
            levels[rows], apart[1:, 1:] & apart[0, 1:] & (visit[:, None] == visit)
        )
        measures = place_measures(evidence.rows[rows], rivals, usual)
        chances[numbers[rows]] += place_chances(measures, found.calibration) / 2
    return chances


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


def scored(evidence: Evidence, vectors: Array, clips: Clips, overlap: Array) -> Candidates:
    chance = expit(sift_measures(evidence, vectors, clips) @ np.array(SIFT_WEIGHTS, np.float32))
    checks, nominators = evidence["check"].copy(), evidence["nominators"].copy()
    score = (np.maximum(checks, 0) + CHANCE_WORTH) * chance
    return Candidates(*evidence.edges, score, checks, nominators, chance, overlap)
