"""Shorten SIFT descriptors by a PCA, which makes matching them some 2.5 times as quick."""

import numpy as np

from pairpick.geometry.linear import principal_axes, unit
from pairpick_index import Array

DIMENSIONS = 48  # of SIFT's 128; the time to match grows in step


def fit_projection(descriptors: Array) -> Array:
    """(129, DIMENSIONS): PCA, half whitened, with the offset that centres it as the last row."""
    if len(descriptors) < 2:
        return np.eye(129, DIMENSIONS, dtype=np.float32)
    values = descriptors.astype(np.float64)
    variances, axes = principal_axes(np.cov(values.T), DIMENSIONS)
    matrix = axes / (variances + 1) ** 0.25
    return np.vstack([matrix, -values.mean(0) @ matrix]).astype(np.float32)


def unit_vectors(descriptors: Array, projection: Array) -> Array:
    return unit(descriptors.astype(np.float32) @ projection[:-1] + projection[-1])
