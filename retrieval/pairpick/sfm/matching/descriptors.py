"""Match two photos' descriptors: freely, near expected places, or along epipolar lines."""

import numpy as np
from scipy.spatial import KDTree

from pairpick.geometry.matching import Nearest, nearest
from pairpick_index import Array

# Lowe's ratio. A looser one finds more on repeated texture, and leaves RANSAC more outliers.
RATIO = 0.85
# How many features share one search window in guided matching. Fewer make the window narrower, at
# the cost of more calls.
GUIDED_BLOCK = 96
GUIDED_RATIO = 0.9  # looser than RATIO, since a match must also lie on its epipolar line
# The least cosine similarity of a guided match. Within a narrow window, less similar descriptors
# win by chance.
GUIDED_SIMILARITY = 0.72
# The ratio and the least cosine for `match_near`, whose window the network's patches predict for
# night photos.
NEAR_RATIO, NEAR_SIMILARITY = 0.9, 0.5


def _distinct(found: Nearest, ratio: float, least: float = -1) -> Array:
    partner, best, second, mutual = (part[0] for part in found)
    kept = np.flatnonzero(mutual & (1 - best < ratio**2 * (1 - second)) & (best > least))
    return np.column_stack([kept, partner[kept]])


def match(a: Array, b: Array) -> Array:
    """Returns the (n, 2) indices of the mutual nearest unit vectors that pass the ratio test."""
    if min(len(a), len(b)) < 2:
        return np.empty((0, 2), int)
    return _distinct(nearest(a[None], b[None]), RATIO)


def match_near(a: Array, b: Array, expected: Array, places: Array, reach: float) -> Array:
    """As `match`, but each of `a` is compared only with features near its `expected` position.

    `places` are the positions of `b`, and `reach` is the search radius.
    """
    known = np.flatnonzero(np.isfinite(expected[:, 0]))
    near = KDTree(expected[known]).sparse_distance_matrix(
        KDTree(places), reach, output_type="ndarray"
    )
    i, j = known[near["i"]], near["j"]
    cosines = np.einsum("ij,ij->i", a[i], b[j])
    order = np.lexsort((-cosines, i))
    i, j, cosines = i[order], j[order], cosines[order]
    first, best_of_b = np.flatnonzero(np.diff(i, prepend=-1)), np.full(len(b), -1, cosines.dtype)
    np.maximum.at(best_of_b, j, cosines)
    second = np.where(np.r_[i, -1][first + 1] == i[first], np.r_[cosines, 0][first + 1], 0)
    best = cosines[first]
    kept = (best >= best_of_b[j[first]]) & (1 - best < NEAR_RATIO**2 * (1 - second))
    return np.column_stack([i, j])[first[kept & (best > NEAR_SIMILARITY)]]


def match_in_torch(
    vectors: dict[int, Array], pairs: list[tuple[int, int]], device: str
) -> list[Array]:
    """As `match`, for many pairs. Each photo's vectors go to the device once, and nothing is
    fetched from it until all pairs are under way.
    """
    import torch

    held = {key: torch.tensor(own[None], device=device) for key, own in vectors.items()}
    able = [(a, b) for a, b in pairs if min(len(vectors[a]), len(vectors[b])) >= 2]
    found = {(a, b): nearest(held[a], held[b], torch, len(vectors[a])) for a, b in able}
    return [
        _distinct(Nearest(*(part.cpu().numpy() for part in found[pair])), RATIO)
        if pair in found
        else np.empty((0, 2), int)
        for pair in pairs
    ]


def match_along_planes(
    vectors: tuple[Array, Array], rays: tuple[Array, Array], baseline: Array, tolerance: float
) -> Array:
    """As `match`, but guided by known poses. The rays and the baseline are in one frame.

    A match must lie in an epipolar plane, within `tolerance` radians. Features are sorted by the
    angle of their planes, so a block of them needs comparing with only a short run of the other
    photo's.
    """
    if min(map(len, rays)) < 2:
        return np.empty((0, 2), int)
    along = baseline / np.linalg.norm(baseline)
    across = np.linalg.svd(along[None])[2][1:]
    flat = [side @ across.T @ np.array([1, 1j]) for side in rays]
    middle = flat[0].mean().conj() + 1e-9  # so that angles wrap round behind the camera
    angles = [np.angle(side * middle) for side in flat]
    first, second = map(np.argsort, angles)
    sorted_a, sorted_b = angles[0][first], angles[1][second]
    reach = tolerance / np.maximum(np.abs(flat[0][first]), 0.1)

    def window(rows: slice) -> slice:
        ends = (sorted_a[rows] - reach[rows]).min(), (sorted_a[rows] + reach[rows]).max()
        start, stop = sorted_b.searchsorted(ends).tolist()
        start = max(0, min(start, len(sorted_b) - GUIDED_BLOCK))
        # The window has at least GUIDED_BLOCK features, or the ratio test would have no rivals.
        return slice(start, max(stop, start + GUIDED_BLOCK))

    found = nearest(vectors[0][None, first], vectors[1][None, second], np, GUIDED_BLOCK, window)
    rows = _distinct(found, GUIDED_RATIO, GUIDED_SIMILARITY)
    a, b = first[rows[:, 0]], second[rows[:, 1]]
    off_plane = np.abs((flat[0][a] * flat[1][b].conj()).imag) / (
        np.hypot(np.abs(flat[0][a]), np.abs(flat[1][b])) + 1e-12
    )
    # Two rays meet in front of both cameras only if the first leans more along the baseline.
    meeting = rays[0][a] @ along > rays[1][b] @ along - tolerance
    return np.column_stack([a, b])[(off_plane < tolerance) & meeting]
