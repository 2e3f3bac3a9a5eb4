"""DINOv2's view of a photo, which holds by night, in snow and from another side, where SIFT fails.

Its token for the whole photo knows what place it is, and its 16 × 16 patches know where in it. They
are stored in two bits a value, and pooled into the photo's embedding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from pairpick.core.records import GRID, PATCHES, Pooling, Record
from pairpick.geometry.linear import principal_axes, scatter, unit
from pairpick_index import Array

# The best four levels for a normal value, and the steps between them. They find as much as floats.
LEVELS, STEPS = np.array([-1.51, -0.453, 0.453, 1.51], np.float32), (-0.98, 0, 0.98)
WIDTH = 128  # of a patch when it is matched; the time grows in step
WHITENING = 0.25  # a power; more lets the noise of the rare directions in
CENTRES = 16  # of the VLAD that pools the patches; more find no more
POOLED_WEIGHT = 1.5  # against the token; more finds the nearest view, and fewer far ones of a place
FITTED_PHOTOS = 512  # more no longer change the pooling

_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)
_VALUES = LEVELS[np.arange(256)[:, None] >> _SHIFTS & 3]  # the four that each byte holds


class Patches(NamedTuple):
    """A photo's patches, ready to be pooled or compared."""

    token: Array  # unit length
    vectors: Array  # (GRID², WIDTH) unit rows, row by row of the photo

    def mirrored(self) -> "Patches":
        """The network hardly tells left from right, so only the patches' places change."""
        grid = self.vectors.reshape(GRID, GRID, -1)
        return Patches(self.token, grid[:, ::-1].reshape(GRID**2, -1))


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


def shortened(stored: Array, pooling: Pooling) -> Patches:
    vectors = _unpacked(stored) @ pooling.axes - pooling.offset
    return Patches(stored["token"].astype(np.float32), unit(vectors))


def pooled(stored: Array, pooling: Pooling) -> Array:
    """The photo's embedding, of unit length: its token beside the VLAD of its patches."""
    (token, vectors), centres = shortened(stored, pooling), pooling.centres
    nearest = (vectors @ centres.T - (centres**2).sum(1) / 2).argmax(1)
    owned = np.eye(len(centres), dtype=np.float32)[:, nearest]
    residuals = (owned @ vectors - owned.sum(1, keepdims=True) * centres)[:, : pooling.kept[0]]
    return unit(np.r_[token, np.float32(POOLED_WEIGHT**0.5) * unit(unit(residuals).ravel())])


def embedding_of(record: Record, pooling: Pooling | None) -> Array:
    """What goes into fc7."""
    if pooling and record.patches is not None:
        return pooled(record.patches, pooling)
    assert record.embedding is not None
    return record.embedding


def fit_pooling(sample: Sequence[Array]) -> Pooling:
    """On a collection's own patches, so that what all of its photos share counts for nothing."""
    from pairpick_index.kinds import cluster_centres

    step = 2 * (len(sample) // 128) + 1  # odd, so that it takes no whole columns
    rows = np.concatenate([_unpacked(stored)[::step] for stored in sample])
    variances, axes = principal_axes(scatter(rows := rows - (mean := rows.mean(0))), WIDTH)
    axes = (axes / (variances / (variances.mean() + 1e-12) + 1e-6) ** WHITENING).astype(np.float32)
    centres = cluster_centres(unit(rows @ axes), CENTRES, 10)
    return Pooling(axes, mean @ axes, centres, np.array([WIDTH]))
