"""How well two photos' patches match."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pairpick.core.records import GRID, Pooling
from pairpick.embedding.patches import Patches, shortened
from pairpick.store.catalog import Photos

MATCHING = 0.3  # the cosine that unrelated patches reach
AROUND = 2  # patches each way, whose matches must lie alike for a match to count
CACHED = 1024  # photos' patches, at 130 kB each

_CELLS = np.stack(np.divmod(np.arange(GRID**2), GRID)).astype(np.int8)  # (2, patches): row, column
_NEAR = np.isin(np.abs(_CELLS[:, :, None] - _CELLS[:, None]).max(0), range(1, AROUND + 1))


def patch_reader(photos: Photos, pooling: Pooling) -> Callable[[int], Patches]:
    @lru_cache(CACHED)
    def patches_of(photo: int) -> Patches:
        return shortened(photos.patches(np.array([photo]))[0], pooling)

    return patches_of


def compare(a: Patches, b: Patches) -> tuple[float, float, float]:
    """The tokens' cosine; how many patches match in one arrangement; and how alike they are."""
    cosines = a.vectors @ b.vectors.T
    partner, back = cosines.argmax(1), cosines.max(0)
    best = cosines[np.arange(len(partner)), partner]
    mutual = np.flatnonzero((best >= back[partner]) & (best > MATCHING))
    moves = _CELLS[:, partner] - _CELLS
    agreeing = _NEAR[mutual] & (np.abs(moves[:, mutual, None] - moves[:, None]) <= 1).all(0)
    support = np.count_nonzero(agreeing, axis=1) / ((2 * AROUND + 1) ** 2 - 1)
    aligned = (best[mutual] - MATCHING) @ support / 20
    return float(a.token @ b.token), float(aligned), float(best.mean() + back.mean()) / 2
