"""Shorten SIFT descriptors by a PCA, which makes matching them some 2.5 times as quick."""

import numpy as np

from pairpick.geometry.linear import principal_axes, unit
from pairpick_index import Array

DIMENSIONS = 48  # Dimensions kept of SIFT's 128. The time to match grows in proportion.


def fit_projection(descriptors: Array) -> Array:
    """Fits a half-whitened PCA, as a (129, DIMENSIONS) matrix whose last row is the offset."""
    if len(descriptors) < 2:
        return np.eye(129, DIMENSIONS, dtype=np.float32)
    values = descriptors.astype(np.float64)
    variances, axes = principal_axes(np.cov(values.T), DIMENSIONS)
    matrix = axes / (variances + 1) ** 0.25
    return np.vstack([matrix, -values.mean(0) @ matrix]).astype(np.float32)


def unit_vectors(descriptors: Array, projection: Array) -> Array:
    return unit(descriptors.astype(np.float32) @ projection[:-1] + projection[-1])
