"""DINOv2's view of a photo, which holds by night, in snow and from another side, where SIFT fails.

Its token for the whole photo knows what place it is, and its 16 × 16 patches know where in it.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from pairpick.core.records import GRID, PATCHES, PatchLayer
from pairpick.geometry.linear import principal_axes, scatter, spanning_axes, unit
from pairpick_index import Array

# The best four levels for a normal value, and the steps between them. They find as much as floats.
LEVELS, STEPS = np.array([-1.51, -0.453, 0.453, 1.51], np.float32), (-0.98, 0, 0.98)
WIDTH = 128  # of a patch when it is matched; the time grows in step
WHITENING = 0.25  # a power; more lets the noise of the rare directions in
CENTRES, POOLED_WIDTH = 16, 64  # of the VLAD that pools the patches for the search
POOLED_WEIGHT = 1.5  # against the token; more finds the very spot, and fewer far views of a place
VECTOR_WIDTH = 256  # a search's time grows in step; fewer drop true photos from the shortlist
MATCHING = 0.3  # the cosine that unrelated patches reach
AROUND = 2  # patches each way, whose matches must lie alike for a match to count

_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)
_VALUES = LEVELS[np.arange(256)[:, None] >> _SHIFTS & 3]  # the four that each byte holds
_SPOTS = np.stack(np.divmod(np.arange(GRID**2), GRID)).astype(np.int8)  # (2, patches)


class Seen(NamedTuple):
    """A photo's patches, ready to be compared."""

    token: Array  # unit length
    patches: Array  # (GRID², WIDTH) unit rows

    def mirrored(self) -> "Seen":
        """The network hardly tells left from right, so only the patches' places change."""
        return Seen(self.token, self.patches.reshape(GRID, GRID, -1)[:, ::-1].reshape(GRID**2, -1))


def packed(token: Array, patches: Array) -> Array:
    """() PATCHES. The cosine transform spreads the network's few large values over all."""
    turned = dct(patches, norm="ortho")
    rest = turned - (mean := turned.mean(0))
    scales = rest.std(1) + 1e-6
    codes = np.searchsorted(STEPS, rest / scales[:, None]).reshape(len(rest), -1, 4) << _SHIFTS
    return np.array((token, mean, scales, codes.sum(2)), PATCHES)


def _unpacked(stored: Array) -> Array:
    rest = np.take(_VALUES, stored["codes"], axis=0).reshape(GRID**2, -1)
    rest *= stored["scales"].astype(np.float32)[:, None]
    return np.add(rest, stored["mean"].astype(np.float32), out=rest)


def seen(stored: Array, layer: PatchLayer) -> Seen:
    patches = _unpacked(stored) @ layer.axes - layer.offset
    return Seen(stored["token"].astype(np.float32), unit(patches))


def _pooled(photo: Seen, centres: Array) -> Array:
    nearest = (photo.patches @ centres.T - (centres**2).sum(1) / 2).argmax(1)
    owned = np.eye(len(centres), dtype=np.float32)[:, nearest]
    residuals = (owned @ photo.patches - owned.sum(1, keepdims=True) * centres)[:, :POOLED_WIDTH]
    return np.r_[photo.token, np.float32(POOLED_WEIGHT**0.5) * unit(unit(residuals).ravel())]


def vector_of(photo: Seen, layer: PatchLayer) -> Array:
    """A unit vector, by which a photo's shortlist is searched."""
    return unit(_pooled(photo, layer.centres) @ layer.narrowing)


def fit_layer(sample: list[Array]) -> PatchLayer:
    """On a collection's own patches, so that what all of its photos share counts for nothing."""
    from pairpick_index.kinds import cluster_centres

    step = 2 * (len(sample) // 128) + 1  # odd, so that it takes no whole columns
    rows = np.concatenate([_unpacked(stored)[::step] for stored in sample])
    variances, axes = principal_axes(scatter(rows := rows - (mean := rows.mean(0))), WIDTH)
    axes = (axes / (variances / (variances.mean() + 1e-12) + 1e-6) ** WHITENING).astype(np.float32)
    centres = cluster_centres(unit(rows @ axes), CENTRES, 10)
    layer = PatchLayer(axes, mean @ axes, centres, axes[:0])
    pooled = np.array([_pooled(seen(stored, layer), centres) for stored in sample])
    return layer._replace(narrowing=spanning_axes(pooled, VECTOR_WIDTH).astype(np.float16))


def compare(a: Seen, b: Seen) -> tuple[float, float, float]:
    """The tokens' cosine; how many patches match in one arrangement; and how alike they are."""
    cosines = a.patches @ b.patches.T
    partner, back = cosines.argmax(1), cosines.max(0)
    best = cosines[np.arange(len(partner)), partner]
    mutual = np.flatnonzero((best >= back[partner]) & (best > MATCHING))
    moves = _SPOTS[:, partner] - _SPOTS
    agreeing = _NEAR[mutual] & (np.abs(moves[:, mutual, None] - moves[:, None]) <= 1).all(0)
    support = np.count_nonzero(agreeing, axis=1) / ((2 * AROUND + 1) ** 2 - 1)
    aligned = (best[mutual] - MATCHING) @ support / 20
    return float(a.token @ b.token), float(aligned), float(best.mean() + back.mean()) / 2


_NEAR = np.isin(np.abs(_SPOTS[:, :, None] - _SPOTS[:, None]).max(0), range(1, AROUND + 1))
