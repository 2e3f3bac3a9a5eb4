"""Vector search on the CPU and the GPU: arrays in, arrays out. Internal to pairpick.

Importing this package loads neither FAISS nor torch; its modules do.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Neighbours(NamedTuple):
    """Nearest first. A place that could not be filled has id -1 and an infinite distance."""

    ids: Array  # (queries, k) int32
    distances: Array  # (queries, k) float32, Euclidean

    def without(self, own: Array) -> "Neighbours":
        """Drop each query's `own` id from its row, or the last place if absent."""
        # By id, not by position: among equal vectors the query need not come first.
        drop = self.ids == own[:, None]
        drop[:, -1] |= ~drop.any(axis=1)
        shape = (len(self.ids), self.ids.shape[1] - 1)
        return Neighbours(self.ids[~drop].reshape(shape), self.distances[~drop].reshape(shape))


class Search(NamedTuple):
    neighbours: Neighbours
    kind: str
    device: str
    recall: float  # against exact search, on a sample of the queries
