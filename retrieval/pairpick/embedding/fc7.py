"""Fit the Siamese fc7 layer on matching pairs: a collection's own checked ones, or labelled ones.

The contrastive objective draws matching pairs together and pushes the others apart. For a linear
layer with the others' spread held fixed it has a closed form: keep the directions in which photos
differ most, measured against how much matching photos differ along them.
"""

import numpy as np

from pairpick.core.edges import Edges
from pairpick.geometry.linear import principal_axes, scatter, spanning_axes, unit, whitening
from pairpick_index import Array

WIDTH = 128  # of fc7; wider tells more places apart, and takes longer to search in step
# This share of the mean variance is added in every direction. Less overfits the few pairs. More
# lowers the ROC curve, and puts no more true photos on a query's shortlist.
SHRINKAGE = 0.3
POOLED_WIDTH = 256  # a search's time grows in step; fewer drop true photos from the shortlist
UNKNOWN = 0.3  # of the photos' variance lies outside an fc7 that was trained on other places
FEWEST_PAIRS = 20  # with fewer, the trunk's own vectors do as well
MOST_PAIRS, MOST_PHOTOS = 50_000, 20_000  # more no longer change the fit
WIDEST_INPUT = 512  # a wider trunk is cut to this by PCA first, since the fit's time is cubic
NO_FC7 = np.empty((0, 0), np.float32)


def fit_fc7(embeddings: Array, members: Array, matching: Edges, width: int = WIDTH) -> Array:
    """(trunk's width, fc7's). It has no bias, so it may come before or after normalising."""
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
    """The axes that these photos lie along; or a `trained` fc7, with any such axes that it lacks.

    So an fc7 that was trained on one place still tells the photos of another apart.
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
    """Unit vectors; without an fc7, the embeddings as they are."""
    return unit(embeddings @ fc7) if fc7.size else embeddings
