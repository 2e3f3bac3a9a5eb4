"""Nearest neighbours with FAISS, exact or through inverted lists, in blocks of queries."""

from contextlib import suppress
from typing import Any

import faiss
import numpy as np

from pairpick_index import Array, Neighbours, Search
from pairpick_index.gpu import MAX_K, to_gpus
from pairpick_index.kinds import build_lists, choose_kind, sample_rows

# Queries in one block. The block is halved when a GPU's memory runs out, but not below LEAST_BLOCK,
# since on smaller blocks the CPU is as quick.
BLOCK, LEAST_BLOCK = 16_384, 256
RECALL_SAMPLE = 500  # Queries on which recall is measured. Each costs an exact search.
# The recall to reach on that sample. It leaves a margin for a recall of 0.95 on all queries.
RECALL_GOAL = 0.97


def search(vectors: Array, queries: Array, k: int, kind: str = "auto", gpu: bool = False) -> Search:
    """The k nearest `vectors` (n, d) of each of `queries` (m, d), both float32.

    With `gpu`, FAISS ends the process if CUDA does not start.
    """
    k = min(k, len(vectors))
    if kind == "auto":
        # Building lists only pays when there are many queries.
        kind = choose_kind(*vectors.shape) if len(queries) > 4 * RECALL_SAMPLE else "exact"
    if kind == "exact" or len(queries) == 0:
        neighbours, device = _exact(vectors, queries, k, gpu)
        return Search(neighbours, kind, device, 1.0)
    lists = Lists(vectors, k, compressed=kind == "compressed", gpu=gpu)
    recall = lists.tune(sample_rows(queries, RECALL_SAMPLE, seed=1))
    return Search(lists.search(queries), kind, lists.device, recall)


class Finder:
    """Vectors that are loaded once, to be searched for one query after another."""

    def __init__(self, vectors: Array, gpu: bool = False) -> None:
        # The vectors are kept in half precision, since most of a single query's time goes into
        # reading them all: 10 ms for 100,000 vectors.
        self._index = faiss.IndexScalarQuantizer(vectors.shape[1], faiss.ScalarQuantizer.QT_fp16)
        self._index.add(vectors)
        self._on_gpu = _flat_on_gpus(vectors, 1) if gpu else None
        self.device = "cpu" if self._on_gpu is None else "cuda"

    def nearest(self, queries: Array, k: int, among: Array) -> Neighbours:
        """Returns each query's k nearest among the vectors that the (n,) bool `among` marks."""
        k = min(k, len(among))
        # A GPU index can't filter by id, so it fetches extra neighbours, and the unmarked ones are
        # dropped afterwards.
        fetched = min(k + int(np.sum(~among)), len(among))
        if self._on_gpu is not None and fetched <= MAX_K:
            squared, ids = self._on_gpu.search(queries, fetched)
            ids = np.where(among[ids], ids, -1)
            kept = np.argsort(ids < 0, axis=1, kind="stable")[:, :k]
            return _neighbours(*(np.take_along_axis(part, kept, 1) for part in (squared, ids)))
        marks = np.packbits(among, bitorder="little")
        chosen = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(marks))
        return _neighbours(*self._index.search(queries, k, params=chosen))


def _flat_on_gpus(vectors: Array, k: int) -> Any | None:
    with suppress(RuntimeError):  # the vectors do not fit in GPU memory
        if (index := to_gpus(faiss.IndexFlatL2(vectors.shape[1]), k)) is not None:
            index.add(vectors)
        return index
    return None


def _exact(vectors: Array, queries: Array, k: int, gpu: bool) -> tuple[Neighbours, str]:
    if gpu and (on_gpu := _flat_on_gpus(vectors, k)) is not None:
        with suppress(RuntimeError):  # the GPU's memory has run out
            return _neighbours(*on_gpu.search(queries, k)), "cuda"
    return _neighbours(*faiss.knn(queries, vectors, k)), "cpu"


def _neighbours(squared: Array, ids: Array) -> Neighbours:
    distances = np.where(ids < 0, np.float32(np.inf), np.sqrt(np.maximum(squared, 0)))
    return Neighbours(ids.astype(np.int32), distances)


class Lists:
    """An inverted-list index, searched for k neighbours."""

    def __init__(
        self,
        vectors: Array,
        k: int,
        compressed: bool = False,
        gpu: bool = False,
    ) -> None:
        self._vectors, self._k = np.ascontiguousarray(vectors), k
        # Distances between compressed vectors only give a shortlist of twice the size, which is
        # then reranked with the uncompressed vectors.
        self._fetch = 2 * k if compressed else k
        self._index = build_lists(self._vectors, compressed, gpu)
        self._lists = faiss.extract_index_ivf(self._index)
        self._on_gpu = to_gpus(self._index, self._fetch) if gpu else None
        self.device = "cpu" if self._on_gpu is None else "cuda"

    def probe(self, count: int) -> None:
        self._lists.nprobe = count
        if self._on_gpu is not None:
            faiss.GpuParameterSpace().set_index_parameter(self._on_gpu, "nprobe", count)

    def tune(self, sample: Array) -> float:
        """Probe the fewest lists that reach the recall goal on `sample`; return that recall."""
        truth = _exact(self._vectors, sample, self._k, gpu=False)[0].ids
        probes, most = 1, min(self._lists.nlist, MAX_K)
        while True:
            self.probe(probes)
            found = self.search(sample).ids
            recall = float(np.mean([np.isin(t, f) for t, f in zip(truth, found, strict=True)]))
            if recall >= RECALL_GOAL or probes == most:
                return recall
            probes = min(most, probes + max(1, probes // 2))

    def search(self, queries: Array) -> Neighbours:
        ids = np.empty((len(queries), self._k), np.int32)
        distances = np.empty((len(queries), self._k), np.float32)
        order = self._by_list(queries)
        start, block = 0, BLOCK
        while start < len(queries):
            rows = order[start : start + block]
            try:
                ids[rows], distances[rows] = self._search_block(queries[rows])
                start += block
            except RuntimeError:  # the GPU's memory ran out
                if self._on_gpu is None:
                    raise
                if (block := block // 2) < LEAST_BLOCK:
                    self._on_gpu, self.device, block = None, "cpu", BLOCK
        return Neighbours(ids, distances)

    def _by_list(self, queries: Array) -> Array:
        """Orders the queries so that successive ones read the same lists, which stay in cache."""
        if queries is not self._vectors or self._on_gpu is not None:
            return np.arange(len(queries))
        lists: Any = self._lists.invlists
        sizes = {number: lists.list_size(number) for number in range(self._lists.nlist)}
        return np.concatenate(
            [faiss.rev_swig_ptr(lists.get_ids(n), size) for n, size in sizes.items() if size]
        )

    def _search_block(self, queries: Array) -> Neighbours:
        index = self._index if self._on_gpu is None else self._on_gpu
        squared, ids = index.search(queries, self._fetch)
        if self._fetch == self._k:
            return _neighbours(squared, ids)
        pointers = map(faiss.swig_ptr, (squared, queries, self._vectors, ids))
        faiss.fvec_L2sqr_by_idx(*pointers, queries.shape[1], len(queries), self._fetch)
        best = np.argsort(np.where(ids < 0, np.inf, squared), axis=1, kind="stable")[:, : self._k]
        return _neighbours(np.take_along_axis(squared, best, 1), np.take_along_axis(ids, best, 1))
