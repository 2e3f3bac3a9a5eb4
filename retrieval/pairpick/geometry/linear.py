"""Principal axes and whitening, for every projection that pairpick fits."""

import numpy as np

from pairpick_index import Array


def scatter(rows: Array) -> Array:
    """(width, width) float64: the covariance of rows whose mean has been taken off."""
    return (rows.T @ rows).astype(np.float64) / max(1, len(rows))


def principal_axes(spread: Array, count: int) -> tuple[Array, Array]:
    """Returns the `count` largest variances of a covariance matrix, and their axes as columns.

    Each axis is given a fixed sign.
    """
    variances, axes = (part[..., ::-1][..., :count] for part in np.linalg.eigh(spread))
    return np.maximum(variances, 0), axes * np.sign(axes[abs(axes).argmax(0), range(axes.shape[1])])


def spanning_axes(rows: Array, count: int) -> Array:
    """Returns up to `count` principal axes of `rows`, as columns, through their Gram matrix.

    This is much quicker than `principal_axes` when there are fewer rows than dimensions.
    """
    variances, mixtures = principal_axes(rows @ rows.T, count)
    kept = variances > 1e-6 * variances[0]
    return (rows.T @ (mixtures[:, kept] / np.sqrt(variances[kept]))).astype(np.float32)


def whitening(spread: Array, shrinkage: float) -> Array:
    """Returns the symmetric (ZCA) whitening matrix of the covariance `spread`.

    `shrinkage` times the mean variance is first added in every direction.
    """
    variances, axes = principal_axes(spread, len(spread))
    return (axes / np.sqrt(variances + shrinkage * variances.mean() + 1e-12)) @ axes.T


def unit(vectors: Array) -> Array:
    """Normalises to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
