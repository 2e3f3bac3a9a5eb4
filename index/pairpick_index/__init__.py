"""Vector search on the CPU and the GPU: arrays in, arrays out. Internal to pairpick.

Importing this package loads neither FAISS nor torch; its modules do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")


class Neighbours(NamedTuple):
    """Each query's neighbours, nearest first. A missing one has id -1 and an infinite distance."""

    ids: Array  # (queries, k) int32
    distances: Array  # (queries, k) float32, Euclidean

    def without(self, own: Array) -> "Neighbours":
        """Drops each query's `own` id from its row, or the last entry if that id is absent."""
        # The query is found by its id, since among equal vectors it need not come first.
        drop = self.ids == own[:, None]
        drop[:, -1] |= ~drop.any(axis=1)
        shape = (len(self.ids), self.ids.shape[1] - 1)
        return Neighbours(self.ids[~drop].reshape(shape), self.distances[~drop].reshape(shape))


class Search(NamedTuple):
    neighbours: Neighbours
    kind: str
    device: str
    recall: float  # This is measured against exact search, on a sample of the queries.


def in_batches(work: Callable[[slice], T], count: int, size: int) -> list[T]:
    """Calls `work` on successive slices of range(count), each of at most `size` items.

    The size is halved whenever a GPU's memory runs out.
    """
    results: list[T] = []
    start = 0
    while start < count:
        try:
            results.append(work(slice(start, min(start + size, count))))
            start += size
        except RuntimeError as error:
            # CUDA raises a subclass; Apple's backend says it only in the message.
            if "out of memory" not in str(error) or size == 1:
                raise
            size //= 2
    return results
