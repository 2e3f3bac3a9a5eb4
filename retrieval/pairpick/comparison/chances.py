"""Turns a pair's evidence into two probabilities: that it shows one place, and that it verifies.

The second is one logistic regression. The first combines two, one for the patches and one for the
SIFT check. Either may prove the place alone, since the network fails on a rotated photo or a bare
field, and SIFT fails by night.
"""

import numpy as np
from scipy.special import expit

from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import strengths
from pairpick.comparison.places import Places, above_noise, levels_of, partners_of, rival_levels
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

# Each weight stands beside the name of its measure. `scripts/benchmark fit_places` fits these three
# tables, and `scripts/benchmark fit_chance` the weights for `sift_measures`.
SCORE_WEIGHTS = {
    "token": 6.67,
    "aligned": 2.6,
    "resemblance": 15.5,
    "faint check": 2.98,
    "firm check": 4.86,
}
PATCH_WEIGHTS = {
    "aligned over rivals": 1.28,
    "aligned": 2.17,
    "resemblance": 16.0,
    "token": -7.08,
    "like places": -26.41,
    "check": 1.21,
    "constant": -1.94,
}
CHECK_WEIGHTS = {
    "check over rivals": 1.76,
    "check over impostors": 0.91,
    "constant": -2.03,
}
# The weights for the columns of `place_measures`. The first OF_PATCHES belong to the regression on
# patches, and the rest to the one on the check.
PLACE_WEIGHTS = np.array([*PATCH_WEIGHTS.values(), *CHECK_WEIGHTS.values()])
OF_PATCHES = len(PATCH_WEIGHTS)
SIFT_WEIGHTS = {
    "log check": 1.51,
    "checked": -0.6,
    "check up to twice confident": 0.19,
    "shared partners": 2.42,
    "cosine of the vectors": -0.03,
    "log rank by the vectors": -0.48,
    "nearness in capture order": 1.4,
    "near by GPS": 0.94,
    "in one group": 1.4,
    "log partners of the weaker photo": 0.89,
    "shared partners, if checked": -1.08,
    "in one firm group": -0.26,
    "any shared partner": 0.03,
    "constant": -4.74,
}
# The fewest photos that count as a visit. The photos of all smaller visits are treated as one
# visit, and so can be each other's rivals.
VISIT = 5
# The class tokens' cosine is raised to at least this, since lower values say nothing more about the
# kind of place.
ONE_KIND = 0.5
# A candidate's score is its chance times (its check plus this many matches). So the chance orders
# the doubtful pairs, and the check orders the sure ones.
CHANCE_WORTH = 10.0


def likeness(evidence: Evidence) -> Array:
    """Returns the (pairs, len(SCORE_WEIGHTS)) measures of an answer's score.

    "token" and "resemblance" find the place, and the others find the nearest view of it.
    """
    check = np.maximum(strengths(evidence.rows), 0)
    # If SIFT is confident of any of a photo's pairs, even a faint check is a sign of a true pair.
    # If not, as by night, a faint check is noise.
    matchable = evidence.best_of_photo(check) >= CONFIDENT
    measures = {
        "token": evidence["token"],
        "aligned": levels_of(evidence.rows)[:, 0],
        "resemblance": evidence["resemblance"],
        "faint check": matchable * np.clip((check - 2) / (BY_CHANCE - 2), 0, 1),
        "firm check": np.log(np.maximum(check / FIRM, 1)),
    }
    return np.column_stack([measures[name] for name in SCORE_WEIGHTS])


def scores_of(evidence: Evidence) -> Array:
    """Scores each pair, higher for a nearer view of one place; NaN unless patches were compared."""
    return likeness(evidence) @ list(SCORE_WEIGHTS.values())


def place_measures(rows: Array, rivals: Array, impostors: Array) -> Array:
    """(pairs, len(PLACE_WEIGHTS)), given each pair's `rival_levels` and `usual_impostors`."""
    aligned, check = levels_of(rows).T
    measures = {
        "aligned over rivals": aligned - rivals[:, 0],
        "aligned": aligned,
        "resemblance": rows["resemblance"],
        # A similar class token without similar patches means another place of the same kind, which
        # is why this measure's weight is negative.
        "token": np.maximum(rows["token"], ONE_KIND),
        # Where a scene's other places usually pass even the check, patches can't tell them apart.
        "like places": np.maximum(impostors - above_noise(BY_CHANCE), 0),
        # Even a check that proves nothing by itself supports the patches.
        "check": check,
        "check over rivals": check - rivals[:, 1],
        "check over impostors": above_noise(np.exp(check)) - impostors,
        "constant": np.ones(len(rows)),
    }
    return np.column_stack([measures[name] for name in (*PATCH_WEIGHTS, *CHECK_WEIGHTS)])


def proofs(measures: Array, calibration: Array) -> Array:
    """(2, pairs) the chances that the patches prove the place, and that the check does.

    A `calibration` is added to the weights, unless it is empty.
    """
    weights = PLACE_WEIGHTS + (calibration if calibration.size else 0)
    terms = np.split(measures * weights, [OF_PATCHES], axis=1)
    return np.nan_to_num(expit([part.sum(1) for part in terms]))


def place_chances(measures: Array, calibration: Array) -> Array:
    return (1 - np.prod(1 - proofs(measures, calibration), axis=0)).astype(np.float32)


def own_chances(evidence: Evidence, places: Places, found: Findings) -> Array:
    """Returns the chance that each of an index's own pairs shows one place.

    It is NaN unless patches were compared. Each photo is treated as a query against its partner's
    visit, and the two directions are averaged. Only photos of that visit are rivals, since to a
    night photo any other night photo is more similar than the true one by day.
    """
    chances = np.where(compared := ~np.isnan(evidence["token"]), np.float32(0), np.float32("nan"))
    evidence, numbers = evidence.take(compared), np.flatnonzero(compared)
    levels = levels_of(evidence.rows)
    # A pair may itself be its photos' best impostor, so the collection's lower quartile stands in
    # for their own impostor levels.
    usual = np.quantile(found.impostors, 0.25)
    visits = np.where(np.bincount(found.visits)[found.visits] >= VISIT, found.visits, -1)
    for photo, rows, partners in partners_of(evidence):
        apart, visit = ~places.together(np.r_[photo, partners]), visits[partners]
        rivals = rival_levels(
            levels[rows], apart[1:, 1:] & apart[0, 1:] & (visit[:, None] == visit)
        )
        measures = place_measures(evidence.rows[rows], rivals, np.full(len(rows), usual))
        chances[numbers[rows]] += place_chances(measures, found.calibration) / 2
    return chances


def cosines(vectors: Array, edges: Edges) -> Array:
    vectors, blocks = unit(vectors), np.array_split(np.stack(edges), 1 + len(edges.a) // 4096, 1)
    return np.concatenate([np.einsum("ij,ij->i", *vectors[block]) for block in blocks])


def sift_measures(evidence: Evidence, vectors: Array, clips: Clips) -> Array:
    """Returns the (pairs, len(SIFT_WEIGHTS)) inputs of the regression on verifying."""
    count, edges, checks = evidence.count, evidence.edges, evidence["check"]
    cosine = cosines(vectors, edges)
    order, rank = np.argsort(-cosine, kind="stable"), np.empty(len(evidence))
    rank[order] = np.minimum(*ranks(edges.take(order), count))
    group, held = components(evidence.confident, count), evidence.degrees(evidence.confident)
    firm = components(edges.take(checks >= FIRM), count)
    paths, checked = look_up(*evidence.paths(), evidence["code"]), checks != UNCHECKED
    measures = {
        "log check": np.log(np.maximum(checks, 1)),
        "checked": checked,
        "check up to twice confident": np.clip(checks, 0, 2 * CONFIDENT) / CONFIDENT,
        "shared partners": np.sqrt(paths),
        "cosine of the vectors": cosine,
        "log rank by the vectors": np.log1p(rank),
        "nearness in capture order": 1 / np.maximum(clips.gaps(edges), 1),
        "near by GPS": (evidence["nominators"] & Nominator.GPS) > 0,
        "in one group": group[edges.a] == group[edges.b],
        "log partners of the weaker photo": np.log1p(np.minimum(held[edges.a], held[edges.b])),
        "shared partners, if checked": np.sqrt(paths) * checked,
        "in one firm group": firm[edges.a] == firm[edges.b],
        "any shared partner": paths > 0,
        "constant": np.ones(len(evidence)),
    }
    return np.stack([measures[name] for name in SIFT_WEIGHTS], axis=1, dtype=np.float32)


def scored(evidence: Evidence, vectors: Array, clips: Clips, overlap: Array) -> Candidates:
    weights = np.array(list(SIFT_WEIGHTS.values()), np.float32)
    chance = expit(sift_measures(evidence, vectors, clips) @ weights)
    checks, nominators = evidence["check"].copy(), evidence["nominators"].copy()
    score = (np.maximum(checks, 0) + CHANCE_WORTH) * chance
    return Candidates(*evidence.edges, score, checks, nominators, chance, overlap)
