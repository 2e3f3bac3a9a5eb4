"""How likely an untried pair is to verify, given the pairs tried around it."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from pairpick.core.edges import adjacency, decode, encode, look_up, two_steps, upper_entries
from pairpick.core.records import Candidates
from pairpick.sfm.colmap.outcomes import Outcomes
from pairpick_index import Array

PHOTOS_AT_ONCE = 512  # bounds the memory
# A logistic regression on the columns of `evidence`, fitted by scripts/benchmark fit_repair.
WEIGHTS = (1.3, -1.02, -1.07, 1.54, 0.16, 0.49, -5.32)


def shared_points(outcomes: Outcomes) -> tuple[Array, Array]:
    """Sorted codes, and how many keypoints of other photos both of a pair's photos match."""
    count = len(outcomes.present)
    seen: list[list[tuple[int, Array]]] = [[] for _ in range(count)]
    for a, b, matches in zip(*decode(outcomes.codes), outcomes.matches, strict=True):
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


def evidence(outcomes: Outcomes, candidates: Candidates) -> tuple[Array, Array]:
    """Sorted codes of the untried pairs with anything in their favour, and (pairs, 7) measures."""
    count, verified = len(outcomes.present), outcomes.verified
    failed, known = (
        decode(outcomes.codes[outcomes.inliers == 0]),
        encode(candidates.a, candidates.b),
    )
    common = two_steps(verified, np.ones(len(verified.a)), count)
    codes = np.setdiff1d(np.union1d(common[0], known), outcomes.codes, assume_unique=True)
    mixed = adjacency(verified, np.ones(len(verified.a)), count) @ adjacency(
        failed, np.ones(len(failed.a)), count
    )
    partners = np.bincount(np.concatenate(verified), minlength=count)
    a, b = decode(codes)
    counts = (
        look_up(*shared_points(outcomes), codes),
        look_up(*common, codes),  # photos that verified with both
        look_up(*upper_entries(mixed + mixed.T), codes),  # with one, and failed with the other
        look_up(known, candidates.score, codes),
        np.minimum(partners[a], partners[b]),
        np.maximum(partners[a], partners[b]),
    )
    return codes, np.column_stack([*map(np.log1p, counts), np.ones(len(codes))])


def chances(outcomes: Outcomes, candidates: Candidates) -> tuple[Array, Array]:
    codes, measures = evidence(outcomes, candidates)
    return codes, expit(measures @ WEIGHTS)
