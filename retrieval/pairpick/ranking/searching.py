"""Nearest-neighbour search with FAISS, on the GPUs if a search is large enough to gain."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from pairpick.core.errors import PairpickError, warn
from pairpick.runtime.gpu import has_nvidia_driver
from pairpick.runtime.helper import Helper, torch_helper
from pairpick_index import Array, Neighbours, Search

if TYPE_CHECKING:
    from pairpick_index.search import Finder

# The size of a search, in multiplications, from which it goes to a GPU. The CPU needs a second for
# this many, which is as long as CUDA takes to start.
WORTH_A_GPU = 5e10
# An open index is held on the GPU if its vectors have this many values in all. The CPU searches
# fewer in two milliseconds.
WORTH_HOLDING = 5e6
_held: list["Finder"] = []  # inside a helper process, the vectors that it holds on the GPU


class _GpuSearch:
    """Runs FAISS's GPU code in a helper process, since FAISS aborts if CUDA does not start."""

    def __init__(self, device: str) -> None:
        self.device, self._helper = device, Helper("FAISS on the GPU")

    def close(self) -> None:
        self._helper.shutdown()

    @contextmanager
    def _else_on_the_cpu(self) -> Iterator[None]:
        try:
            yield
        except PairpickError as error:
            warn(f"{str(error).partition(';')[0]}, so the search runs on the CPU.")
            self.device = "cpu"


class Searcher(_GpuSearch):
    """Searches for a build, whose vectors change between searches. `last` is the latest result."""

    def __init__(self, kind: str, device: str, always: bool = False) -> None:
        """With `always`, it uses the device however small the search."""
        super().__init__(device)
        self.kind, self.always = kind, always
        self.last: Search | None = None

    def nearest(self, vectors: Array, queries: Array, k: int) -> Neighbours:
        if self.device != "cpu" and (self.always or vectors.size * len(queries) >= WORTH_A_GPU):
            with self._else_on_the_cpu():
                self.last = self._on_gpu(vectors, queries, k)
                return self.last.neighbours
        self.last = _in_faiss(vectors, queries, k, self.kind, gpu=False)
        return self.last.neighbours

    def _on_gpu(self, vectors: Array, queries: Array, k: int) -> Search:
        import faiss

        if self.device == "cuda" and hasattr(faiss, "StandardGpuResources"):
            return self._helper.call(_in_faiss, vectors, queries, k, self.kind, gpu=True)
        found = torch_helper().call(_in_torch, vectors, queries, k, self.device)
        return Search(found, "exact", self.device, 1.0)

    def among(self, vectors: Array, members: Array, asking: Array, k: int) -> Neighbours:
        """The k nearest other `members` of each of `asking`, which are members too."""
        stored = vectors if len(members) == len(vectors) else vectors[members]
        queries = stored if len(asking) == len(members) else vectors[asking]
        found = self.nearest(stored, queries, k + 1)
        ids = np.where(found.ids < 0, -1, members[found.ids])
        return Neighbours(ids, found.distances).without(asking)


class HeldVectors(_GpuSearch):
    """An open index's vectors, on the GPU where that pays. `device` is the value of --device."""

    def __init__(self, vectors: Array, device: str) -> None:
        from pairpick_index.search import Finder

        super().__init__("cpu")
        self._finder = Finder(vectors)
        if device == "cuda" or (device == "auto" and vectors.size >= WORTH_HOLDING):
            with self._else_on_the_cpu():
                self.device = self._helper.call(_hold, vectors) if has_nvidia_driver() else "cpu"

    def nearest(self, queries: Array, k: int, among: Array) -> Neighbours:
        """Does what `Finder.nearest` does, with all the queries in one call."""
        if self.device == "cuda":
            with self._else_on_the_cpu():
                return self._helper.call(_search_held, queries, k, among)
        return self._finder.nearest(queries, k, among)


def _hold(vectors: Array) -> str:
    from pairpick_index.search import Finder

    _held[:] = [Finder(vectors, gpu=True)]
    return _held[0].device


def _search_held(queries: Array, k: int, among: Array) -> Neighbours:
    return _held[0].nearest(queries, k, among)


def _in_faiss(vectors: Array, queries: Array, k: int, kind: str, gpu: bool) -> Search:
    from pairpick_index.search import search

    return search(vectors, queries, k, kind, gpu)


def _in_torch(vectors: Array, queries: Array, k: int, device: str) -> Neighbours:
    """Searches in torch, for a device that FAISS has no GPU build for."""
    from pairpick_index import torch_search

    return torch_search.search(vectors, queries, k, device)
