"""Fits the Siamese fc7 layer on matching pairs, found by the pair check or given as labels.

The contrastive objective draws matching pairs together and pushes other pairs apart. For a linear
layer, with the spread of the other pairs held fixed, it has a closed form: keep the directions in
which photos differ most, relative to how much matching photos differ along them.
"""

import numpy as np

from pairpick.core.edges import Edges
from pairpick.geometry.linear import principal_axes, scatter, spanning_axes, unit, whitening
from pairpick_index import Array

# fc7's output dimensions. More tell more places apart, and search takes proportionally longer.
WIDTH = 128
# The share of the mean variance that is added in every direction before whitening. Less overfits
# the few pairs. More lowers the ROC curve, and puts no more true photos on a query's shortlist.
SHRINKAGE = 0.3
# The dimensions that PCA keeps of a pooled embedding. Search time grows in proportion, and with
# fewer, true photos drop off the shortlist.
POOLED_WIDTH = 256
# A trained fc7 is taken to come from other places if more than this share of the photos' variance
# lies outside its subspace.
UNKNOWN = 0.3
# With fewer matching pairs no fc7 is fitted, since the trunk's own vectors do as well.
FEWEST_PAIRS = 20
MOST_PAIRS, MOST_PHOTOS = 50_000, 20_000  # Larger samples don't change the fit.
# Wider embeddings are first reduced to this by PCA, since the fit's time is cubic in the width.
WIDEST_INPUT = 512
NO_FC7 = np.empty((0, 0), np.float32)


def fit_fc7(embeddings: Array, members: Array, matching: Edges, width: int = WIDTH) -> Array:
    """Returns fc7 as an (embedding width, `width`) matrix, or NO_FC7 if there are too few pairs.

    The layer has no bias, so it may be applied before or after normalising.
    """
    if len(matching.a) < FEWEST_PAIRS:
        return NO_FC7
    sample = embeddings[members[:: -(-len(members) // MOST_PHOTOS)]]
    mean = sample.mean(0)
    spread, basis = sample - mean, np.eye(min(len(mean), WIDEST_INPUT), dtype=np.float32)
    if len(mean) > WIDEST_INPUT:
        rows = spread[:: -(-len(spread) // (2 * WIDEST_INPUT))]
        basis = spanning_axes(rows, WIDEST_INPUT)
    a, b = matching.take(np.arange(0, len(matching.a), -(-len(matching.a) // MOST_PAIRS)))
    apart, together = (scatter(x @ basis) for x in (spread, embeddings[a] - embeddings[b]))
    even = whitening(together, SHRINKAGE)
    layer = basis @ even @ principal_axes(even @ apart @ even, width)[1]
    # In place of a bias, take out the direction that all photos share.
    return (layer - np.outer(mean, mean @ layer) / max(mean @ mean, 1e-12)).astype(np.float32)


def pca_projection(embeddings: Array, trained: Array | None) -> Array:
    """Returns the embeddings' PCA or, given a `trained` fc7, that with the main axes it lacks.

    The added axes let an fc7 that was trained on one place tell the photos of another apart.
    """
    sample = embeddings[:: -(-len(embeddings) // WIDEST_INPUT)]
    if trained is None:
        return spanning_axes(sample, POOLED_WIDTH)
    known, gains, _ = np.linalg.svd(trained, full_matrices=False)
    spread = sample - sample.mean(0)
    unknown = spread - spread @ known @ known.T
    if np.sum(unknown**2) <= UNKNOWN * np.sum(spread**2):
        return trained
    return np.hstack([trained, np.median(gains) * spanning_axes(unknown, WIDTH)])


def through_fc7(embeddings: Array, fc7: Array) -> Array:
    """Applies fc7 and normalises. If `fc7` is empty, returns the embeddings unchanged."""
    return unit(embeddings @ fc7) if fc7.size else embeddings
