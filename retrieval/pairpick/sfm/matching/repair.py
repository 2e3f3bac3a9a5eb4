"""Which pairs to try next: those most likely to verify, or to mend or strengthen a model."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from pairpick.core.edges import (
    Edges,
    adjacency,
    components,
    decode,
    encode,
    look_up,
    ranks,
    two_steps,
    upper_entries,
)
from pairpick.core.records import Candidates
from pairpick.pairs.rules import Rules
from pairpick.pairs.selection import with_stand_ins
from pairpick.sfm.backend.tried_pairs import TriedPairs
from pairpick.sfm.matching.scenes import BETWEEN_MODELS
from pairpick.store.catalog import Index
from pairpick_index import Array

PHOTOS_AT_ONCE = 512  # bounds the memory
# A logistic regression on the columns of `evidence`, fitted by scripts/benchmark fit_repair.
WEIGHTS = (1.3, -1.02, -1.07, 1.54, 0.16, 0.49, -5.32)
PROMISING = 0.18  # the least chance of verifying for which a pair is tried on its own merit
FEW_VERIFIED = 3  # a photo with fewer verified partners is weakly held
WEAK_FAILURES = 6  # failed pairs after which such a photo is given up
ALONE_FAILURES = 15  # failed pairs after which a photo with no verified partner is given up
# A group is given up after this many failed pairs to other groups, times the square root of its
# size.
CUT_FAILURES = 50
REASONS = ("across cuts", "around weakly held photos", "between neighbours of neighbours")
# Pairs a photo that get a second try. Each costs about nine first tries, or twenty with more
# features.
RETRIED = 8
# A second try goes to at most FEWEST_PHOTOS photos or SHARE of the scene, whichever is more.
# Extracting their extra features takes four times as long as the first extraction.
FEWEST_PHOTOS, SHARE = 16, 0.08
# The score that a pair gains for being at most two shots apart. More would outrank true matches.
NEAR_WORTH = 2.0


def shared_points(tried_pairs: TriedPairs) -> tuple[Array, Array]:
    """Returns sorted pair codes, and how many keypoints of third photos both photos match."""
    count = len(tried_pairs.present)
    seen: list[list[tuple[int, Array]]] = [[] for _ in range(count)]
    for a, b, matches in zip(*decode(tried_pairs.codes), tried_pairs.matches, strict=True):
        if len(matches):
            seen[a].append((b, matches[:, 0]))
            seen[b].append((a, matches[:, 1]))
    total = sparse.csr_array((count, count), dtype=np.float32)
    for start in range(0, count, PHOTOS_AT_ONCE):
        photos = range(start, min(count, start + PHOTOS_AT_ONCE))
        if parts := [(photo, *observation) for photo in photos for observation in seen[photo]]:
            keys = np.concatenate(
                [photo << 32 | keypoints.astype(np.int64) for photo, _, keypoints in parts]
            )
            points = np.unique(keys, return_inverse=True)[1]
            partners = np.repeat([part[1] for part in parts], [len(part[2]) for part in parts])
            ones, shape = np.ones(len(points), np.float32), (points.max() + 1, count)
            observations = sparse.csr_array((ones, (points, partners)), shape=shape)
            total += observations.T @ observations
    return upper_entries(total)


def evidence(tried_pairs: TriedPairs, candidates: Candidates) -> tuple[Array, Array]:
    """Returns the sorted codes of the untried pairs that have anything in their favour.

    It also returns their (pairs, 7) inputs to the logistic regression.
    """
    count, verified = len(tried_pairs.present), tried_pairs.verified
    failed, known = (
        decode(tried_pairs.codes[tried_pairs.inliers == 0]),
        encode(candidates.a, candidates.b),
    )
    common = two_steps(verified, np.ones(len(verified.a)), count)
    codes = np.setdiff1d(np.union1d(common[0], known), tried_pairs.codes, assume_unique=True)
    mixed = adjacency(verified, np.ones(len(verified.a)), count) @ adjacency(
        failed, np.ones(len(failed.a)), count
    )
    partners = np.bincount(np.concatenate(verified), minlength=count)
    a, b = decode(codes)
    counts = (
        look_up(*shared_points(tried_pairs), codes),
        look_up(*common, codes),  # photos that verified with both
        # Photos that verified with one of the two, and failed with the other.
        look_up(*upper_entries(mixed + mixed.T), codes),
        look_up(known, candidates.score, codes),
        np.minimum(partners[a], partners[b]),
        np.maximum(partners[a], partners[b]),
    )
    return codes, np.column_stack([*map(np.log1p, counts), np.ones(len(codes))])


def chances(tried_pairs: TriedPairs, candidates: Candidates) -> tuple[Array, Array]:
    codes, measures = evidence(tried_pairs, candidates)
    return codes, expit(measures @ WEIGHTS)


@dataclass(frozen=True)
class Proposal:
    edges: Edges  # most valuable first
    reasons: Array  # indices into REASONS

    def by_reason(self) -> dict[str, int]:
        return dict(Counter(REASONS[reason] for reason in np.sort(self.reasons)))


def propose(
    index: Index,
    tried_pairs: TriedPairs,
    rules: Rules,
    most: int,
    least_chance: float = PROMISING,
    enough: float = np.inf,
) -> Proposal:
    """Proposes up to `most` untried pairs.

    Two photos that have `enough` verified partners each, and one in common, gain nothing from being
    paired.
    """
    count = len(tried_pairs.present)
    candidates, leaders, _ = with_stand_ins(index, tried_pairs.present)
    codes, chance = chances(tried_pairs, candidates)
    # A duplicate adds no viewpoint, so it is only paired with its leader. A burst's other frames
    # get just enough other leaders to register, in case they do have a baseline.
    copy = leaders != np.arange(count)
    partners = np.bincount(np.concatenate(tried_pairs.verified), minlength=count)
    wanting = copy & (index.originals == np.arange(count)) & (partners < FEW_VERIFIED)
    a, b = decode(codes)
    kept = (~copy[a] | wanting[a]) & (~copy[b] | wanting[b]) & ~(copy[a] & copy[b])
    kept &= leaders[a] != leaders[b]
    twins = np.setdiff1d(encode(leaders[copy], np.flatnonzero(copy)), tried_pairs.codes)
    codes, chance = np.r_[twins, codes[kept]], np.r_[np.ones(len(twins)), chance[kept]]
    order = np.argsort(-chance, kind="stable")
    order = order[rules.permit(*decode(codes[order]))]
    edges, chance = decode(codes[order]), chance[order]

    failed = decode(tried_pairs.codes[tried_pairs.inliers == 0])
    tries = WEAK_FAILURES - np.bincount(np.concatenate(failed), minlength=count)
    tries = np.where(copy, np.minimum(tries, FEW_VERIFIED - partners), tries)
    tries *= partners < FEW_VERIFIED
    tying, leading = leaders[edges.a] == leaders[edges.b], ~copy[edges.a] & ~copy[edges.b]
    promising = (chance >= least_chance) & (tying | leading)
    common = two_steps(tried_pairs.verified, np.ones(len(tried_pairs.verified.a)), count)[0]
    sated = np.minimum(partners[edges.a], partners[edges.b]) >= enough
    promising &= ~(sated & np.isin(encode(*edges), common))
    cut = _across_cuts(edges, failed, components(tried_pairs.verified, count))
    # Each reason is a queue, and the queues take turns, so that a small budget serves them all.
    queues = cut, _within(edges, tries), np.flatnonzero(promising)
    turns = np.argsort(np.concatenate([np.arange(len(q)) for q in queues]), kind="stable")
    rows = np.concatenate(queues)[turns]
    rows = rows[np.sort(np.unique(rows, return_index=True)[1])][:most]
    reasons = np.select([np.isin(rows, queue) for queue in queues[:2]], [0, 1], 2)
    return Proposal(edges.take(rows), reasons)


def _within(edges: Edges, quota: Array) -> Array:
    """Returns the rows of the edges within either end's quota, with each end's best first.

    `edges` must be in order of merit.
    """
    rank_a, rank_b = ranks(edges, len(quota))
    rank = np.minimum(
        np.where(rank_a < quota[edges.a], rank_a, np.inf),
        np.where(rank_b < quota[edges.b], rank_b, np.inf),
    )
    return np.argsort(rank, kind="stable")[: np.isfinite(rank).sum()]


def _across_cuts(edges: Edges, failed: Edges, group: Array) -> Array:
    """Every group but the largest gets tries at the others, until too many have failed."""
    sizes = np.bincount(group)
    lost = failed.take(group[failed.a] != group[failed.b])
    spent = np.bincount(group[np.concatenate(lost)], minlength=len(sizes))
    quota = np.where(sizes > 1, CUT_FAILURES * np.sqrt(sizes), ALONE_FAILURES) - spent
    quota[sizes.argmax()] = 0
    rows = np.flatnonzero(group[edges.a] != group[edges.b])
    return rows[_within(Edges(group[edges.a[rows]], group[edges.b[rows]]), quota)]


def pairs_to_retry(
    index: Index, tried_pairs: TriedPairs, rules: Rules, model: Array, scene: Array
) -> tuple[Array, Edges]:
    """Chooses the most promising photos outside model 0, and their likeliest pairs, tried or not.

    `model` has the number of each photo's model, or -1.
    """
    needy = (model != 0) & scene & tried_pairs.present & ~index.photos.facts["blank"]
    needy &= index.originals == np.arange(len(model))
    if not needy.any():
        return np.flatnonzero(needy), decode(tried_pairs.codes[:0])
    known, (untried, chance) = index.candidates, chances(tried_pairs, index.candidates)
    codes = np.union1d(np.union1d(encode(known.a, known.b), tried_pairs.codes), untried)
    merit = look_up(encode(known.a, known.b), known.score, codes) + 10 * look_up(
        untried, chance, codes
    )
    merit += look_up(tried_pairs.codes, tried_pairs.inliers, codes)
    a, b = decode(codes)
    apart = np.minimum(model[a], model[b]) < 0
    apart |= (model[a] != model[b]) & (merit >= BETWEEN_MODELS)
    merit += NEAR_WORTH * (index.shots_apart(Edges(a, b), tried_pairs.verified) <= 2)
    rows = np.flatnonzero((needy[a] | needy[b]) & apart & scene[a] & scene[b] & rules.permit(a, b))
    edges = decode(codes[rows[np.argsort(-merit[rows], kind="stable")]])
    photos = np.array(list(dict.fromkeys(np.column_stack(edges).ravel().tolist())), int)
    photos = photos[needy[photos]][: max(FEWEST_PHOTOS, int(SHARE * scene.sum()))]
    rank_a, rank_b = ranks(edges, len(model))
    wanted = np.isin(edges.a, photos) & (rank_a < RETRIED)
    return photos, edges.take(wanted | (np.isin(edges.b, photos) & (rank_b < RETRIED)))
