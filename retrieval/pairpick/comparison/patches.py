"""How well two photos' patches match."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pairpick.comparison.common import without_common
from pairpick.core.records import GRID, Common, Pooling
from pairpick.embedding.patches import Patches, shortened
from pairpick.store.catalog import Photos
from pairpick_index import Array

MATCHING = 0.3  # the cosine that unrelated patches reach
AROUND = 2  # patches each way, whose matches must lie alike for a match to count
SMOOTHING = 1.5  # patches; more evens out wrong matches, and blurs the edge of a near object
CACHED = 1024  # photos' patches, at 130 kB each

_CELLS = np.stack(np.divmod(np.arange(GRID**2), GRID)).astype(np.int8)  # (2, patches): row, column
_NEAR = np.isin(np.abs(_CELLS[:, :, None] - _CELLS[:, None]).max(0), range(1, AROUND + 1))


def patch_reader(photos: Photos, pooling: Pooling, common: Common) -> Callable[[int], Patches]:
    @lru_cache(CACHED)
    def patches_of(photo: int) -> Patches:
        return without_common(shortened(photos.patches(np.array([photo]))[0], pooling), common)

    return patches_of


def _matched(a: Patches, b: Patches) -> tuple[Array, Array, Array, Array, Array]:
    """The mutual matches' patches in each photo, and their weights; each patch's best cosine."""
    cosines = a.vectors @ b.vectors.T
    partner, back = cosines.argmax(1), cosines.max(0)
    best = cosines[np.arange(len(partner)), partner]
    mutual = np.flatnonzero((best >= back[partner]) & (best > MATCHING))
    moves = _CELLS[:, partner] - _CELLS
    agreeing = _NEAR[mutual] & (np.abs(moves[:, mutual, None] - moves[:, None]) <= 1).all(0)
    support = np.count_nonzero(agreeing, axis=1) / ((2 * AROUND + 1) ** 2 - 1)
    return mutual, partner[mutual], (best[mutual] - MATCHING) * support, best, back


def carried(a: Patches, b: Patches, points: Array) -> Array:
    """Where (n, 2) points of the first photo lie in the second, in shares of the upright photos.

    Each moves as the matching patches around it do. NaN where none is near.
    """
    first, second, weights, *_ = _matched(a, b)
    starts, ends = ((_CELLS[::-1, cells].T + 0.5) / GRID for cells in (first, second))
    squares = np.sum((points[:, None] - starts) ** 2, axis=2)
    weights = weights * np.exp(-squares * (GRID / SMOOTHING) ** 2 / 2)
    total = weights.sum(1, keepdims=True)
    return points + weights @ (ends - starts) / np.where(total > 1e-4, total, np.nan)


def compare(a: Patches, b: Patches) -> tuple[float, float, float]:
    """The tokens' cosine; how many patches match in one arrangement; and how alike they are."""
    _, _, weights, best, back = _matched(a, b)
    aligned = weights.sum() / 20
    # A common patch is all zeros, and so is left out of the means.
    resemblance = sum(side.sum() / max(1, np.count_nonzero(side)) for side in (best, back)) / 2
    return float(a.token @ b.token), float(aligned), float(resemblance)
