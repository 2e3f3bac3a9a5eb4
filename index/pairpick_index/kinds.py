"""Which kind of FAISS index suits a collection, and how each is built."""

import math
from typing import Any

import faiss
import numpy as np

from pairpick_index import Array
from pairpick_index.gpu import built_on_gpus

# Search is exact up to this product of vectors and dimensions, at which finding the neighbours of
# every vector takes seconds.
EXACT_LIMIT = 25_000 * 512
# Above this product the index is compressed. A flat IVF index holds a float32 copy of the vectors,
# which is 3 GB at this size.
IVF_LIMIT = 1_500_000 * 512
# A compressed index keeps this many dimensions of each vector, at one byte each. With fewer, it
# loses more of the true neighbours.
COMPRESSED_DIMENSIONS = 512
TRAINING_PER_LIST = 40  # Training vectors for each inverted list; FAISS wants at least 39.


def choose_kind(count: int, dimensions: int) -> str:
    if count * min(dimensions, 1024) <= EXACT_LIMIT:
        return "exact"
    wide = dimensions > 2 * COMPRESSED_DIMENSIONS
    return "compressed" if wide or count * dimensions > IVF_LIMIT else "ivf"


def sample_rows(vectors: Array, count: int, seed: int = 0) -> Array:
    rows = np.random.default_rng(seed).choice(len(vectors), min(count, len(vectors)), replace=False)
    return vectors[np.sort(rows)]


def build_lists(vectors: Array, compressed: bool = False, gpu: bool = False) -> Any:
    """A filled IVF index with about 4 √n lists."""
    count, dimensions = vectors.shape
    lists = max(1, min(round(4 * math.sqrt(count)), count // TRAINING_PER_LIST))
    recipe = f"IVF{lists},{'SQ8' if compressed else 'Flat'}"
    training = sample_rows(vectors, lists * TRAINING_PER_LIST)
    if compressed and min(dimensions, len(training)) > COMPRESSED_DIMENSIONS:
        recipe = f"PCA{COMPRESSED_DIMENSIONS},{recipe}"
    index = faiss.index_factory(dimensions, recipe)
    clustering = faiss.extract_index_ivf(index).cp
    clustering.niter, clustering.min_points_per_centroid = 8, 1
    # Unit vectors get spherical k-means. A centroid inside the sphere would be near all of them, so
    # its list would swell, and every query would probe it.
    clustering.spherical = np.allclose(np.linalg.norm(training, axis=1), 1, atol=0.01)
    if gpu and (built := built_on_gpus(faiss.clone_index(index), training, vectors)) is not None:
        return built
    index.train(training)
    index.add(vectors)
    return index


def cluster_centres(vectors: Array, count: int, iterations: int, seed: int = 0) -> Array:
    """(count, dimensions) k-means centres."""
    kmeans = faiss.Kmeans(
        vectors.shape[1], count, niter=iterations, seed=seed, min_points_per_centroid=1
    )
    kmeans.train(vectors)
    return kmeans.centroids
