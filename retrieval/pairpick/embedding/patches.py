"""DINOv2's tokens, which still match by night, in snow and from another side, where SIFT fails.

The class token identifies the place, and the 16 × 16 patch tokens the position within it. The
patches are stored in two bits a value, and pooled by VLAD into the photo's embedding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from pairpick.core.records import GRID, PATCHES, Pooling, Record
from pairpick.geometry.linear import principal_axes, scatter, unit
from pairpick_index import Array

# The optimal four levels for quantising a standard normal value, and the thresholds between them.
# Retrieval with them is as good as with floats.
LEVELS, STEPS = np.array([-1.51, -0.453, 0.453, 1.51], np.float32), (-0.98, 0, 0.98)
WIDTH = 128  # A patch's dimensions after PCA. The time to match grows in proportion.
# Each PCA axis is divided by its variance to this power. A higher one lets in the noise of the
# low-variance directions.
WHITENING = 0.25
CENTRES = 16  # VLAD centres for pooling the patches. More don't improve retrieval.
# The VLAD's weight in the embedding, relative to the class token's. More favours the nearest view
# of a place, and finds fewer of its distant views.
POOLED_WEIGHT = 1.5
FITTED_PHOTOS = 512  # Photos that the pooling is fitted on. More don't change it.

_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)
_VALUES = LEVELS[np.arange(256)[:, None] >> _SHIFTS & 3]  # the four values that each byte encodes


class Patches(NamedTuple):
    """A photo's patches, ready to be pooled or compared."""

    token: Array  # unit length
    vectors: Array  # (GRID², WIDTH) unit rows, row by row of the photo

    def mirrored(self) -> "Patches":
        """Flips the grid. The vectors stay, since the network hardly tells left from right."""
        grid = self.vectors.reshape(GRID, GRID, -1)
        return Patches(self.token, grid[:, ::-1].reshape(GRID**2, -1))


def packed(token: Array, patches: Array) -> Array:
    """Quantises a photo's tokens into one PATCHES record.

    A cosine transform first spreads the network's few large values over all dimensions.
    """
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
    """Returns the input of fc7: the pooled patches if there are any, or else the embedding."""
    if pooling and record.patches is not None:
        return pooled(record.patches, pooling)
    assert record.embedding is not None
    return record.embedding


def fit_pooling(sample: Sequence[Array]) -> Pooling:
    """Fits the PCA and the VLAD centres on a sample of PATCHES records.

    They are fitted on the collection itself, so that what all its photos share counts for nothing.
    """
    from pairpick_index.kinds import cluster_centres

    # The step is odd, so that the sample does not keep to the same columns of the grid.
    step = 2 * (len(sample) // 128) + 1
    rows = np.concatenate([_unpacked(stored)[::step] for stored in sample])
    variances, axes = principal_axes(scatter(rows := rows - (mean := rows.mean(0))), WIDTH)
    axes = (axes / (variances / (variances.mean() + 1e-12) + 1e-6) ** WHITENING).astype(np.float32)
    centres = cluster_centres(unit(rows @ axes), CENTRES, 10)
    return Pooling(axes, mean @ axes, centres, np.array([WIDTH]))
