"""How well two photos' patches match."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

from pairpick.comparison.overlays import without_common
from pairpick.core.edges import Edges
from pairpick.core.records import GRID, Common, Pooling
from pairpick.core.results import Progress
from pairpick.embedding.patches import Patches, shortened
from pairpick.runtime.workers import Workers, one_thread_each, start_workers
from pairpick.store.catalog import Photos, ShardRows
from pairpick.store.hdf5 import reading
from pairpick.store.shards import read_patches
from pairpick_index import Array

MATCHING = 0.3  # the cosine that unrelated patches reach
# A match is weighted by how many of its neighbours move the same way, within this many patches in
# each direction.
AROUND = 2
# The sigma, in patches, over which `carried` averages the motion. More evens out wrong matches, but
# blurs the edge of a near object.
SMOOTHING = 1.5
CACHED = 256  # Photos whose patches each process caches, at 130 kB each.
COMPARED_AT_ONCE = 128  # pairs in one task

_CELLS = np.stack(np.divmod(np.arange(GRID**2), GRID)).astype(np.int8)  # (2, patches): row, column
_NEAR = np.isin(np.abs(_CELLS[:, :, None] - _CELLS[:, None]).max(0), range(1, AROUND + 1))


# Where a photo's patches are: a shard and a row in it or, for a query, its PATCHES record.
Place = tuple[str, int] | Array


class _PatchReader:
    """Reads patches through an LRU cache. A worker process keeps its reader from task to task."""

    def __init__(self, token: str, folder: Path, pooling: Pooling, common: Common) -> None:
        self._made_from = token, folder, pooling, common

        def ready(stored: Array) -> Patches:
            return without_common(shortened(stored, pooling), common)

        @lru_cache(CACHED)
        def from_shard(shard: str, row: int) -> Patches:
            with reading(folder, shard) as file:
                return ready(read_patches(file, np.array([row]))[0])

        self._ready, self._from_shard = ready, from_shard

    def __call__(self, place: Place) -> Patches:
        return self._from_shard(*place) if isinstance(place, tuple) else self._ready(place)

    def __reduce__(self) -> tuple[object, ...]:
        return _workers_reader, self._made_from


# The readers of a worker process. They are never freed, since the process ends with its command.
_readers: dict[str, _PatchReader] = {}


def _workers_reader(token: str, *rest: Any) -> _PatchReader:
    if token not in _readers:
        _readers[token] = _PatchReader(token, *rest)
    return _readers[token]


@dataclass(frozen=True)
class PatchSource:
    """The patches of an index's photos, and of any `queries`, which are numbered after them."""

    places: ShardRows
    reader: _PatchReader
    queries: Sequence[Array] = ()

    @classmethod
    def of(cls, photos: Photos, pooling: Pooling, common: Common) -> "PatchSource":
        return cls(photos.patch_places, _PatchReader(token_hex(8), photos.folder, pooling, common))

    def __call__(self, photo: int) -> Patches:
        return self.reader(self._place(photo))

    def _place(self, photo: int) -> Place:
        shards, rows = self.places
        if photo >= len(rows):
            return self.queries[photo - len(rows)]
        return shards[rows[photo, 0]], int(rows[photo, 1])

    def compare(self, edges: Edges, flipped: Array, workers: Workers, progress: Progress) -> Array:
        """Returns `compare`'s (pairs, 3) measures, with the second photo mirrored if `flipped`."""
        # Pairs are sorted by their second photo, so that each task needs few of the queries.
        order = np.argsort(edges.b, kind="stable")
        pairs, found = np.column_stack([*edges, flipped])[order], np.empty((len(order), 3))
        parts = np.array_split(pairs, max(workers.count(), len(pairs) // COMPARED_AT_ONCE))
        tasks = (({n: self._place(n) for n in np.unique(p[:, :2]).tolist()}, p) for p in parts)
        # The patches are in the index's local files, so a cluster can't help.
        with one_thread_each(), start_workers() if workers.remote else nullcontext(workers) as near:
            done = 0
            for part in near.map(partial(_compare_pairs, self.reader), tasks):
                found[order[done : done + len(part)]] = part
                progress("Comparing patches", done := done + len(part), len(pairs))
        return found


def _compare_pairs(reader: _PatchReader, task: tuple[dict[int, Place], Array]) -> Array:
    (places, pairs), second = task, lru_cache(1)(lambda photo: reader(task[0][photo]))
    found = [
        compare(second(b).mirrored() if flip else second(b), reader(places[a]))
        for a, b, flip in pairs.tolist()
    ]
    return np.reshape(found, (-1, 3))


def _matched(a: Patches, b: Patches) -> tuple[Array, Array, Array, Array, Array]:
    """Finds the mutual nearest neighbours between two photos' patches.

    Returns the matched patches in `a`, those in `b`, and the matches' weights; then the best cosine
    of every patch in `a`, and of every patch in `b`.
    """
    cosines = a.vectors @ b.vectors.T
    partner, back = cosines.argmax(1), cosines.max(0)
    best = cosines[np.arange(len(partner)), partner]
    mutual = np.flatnonzero((best >= back[partner]) & (best > MATCHING))
    moves = _CELLS[:, partner] - _CELLS
    agreeing = _NEAR[mutual] & (np.abs(moves[:, mutual, None] - moves[:, None]) <= 1).all(0)
    support = np.count_nonzero(agreeing, axis=1) / ((2 * AROUND + 1) ** 2 - 1)
    return mutual, partner[mutual], (best[mutual] - MATCHING) * support, best, back


def carried(a: Patches, b: Patches, points: Array) -> Array:
    """Transfers (n, 2) points from the first photo to the second.

    Points are in fractions of the upright photos' sides. Each moves as the matched patches around
    it do, and becomes NaN if none is near.
    """
    first, second, weights, *_ = _matched(a, b)
    starts, ends = ((_CELLS[::-1, cells].T + 0.5) / GRID for cells in (first, second))
    squares = np.sum((points[:, None] - starts) ** 2, axis=2)
    weights = weights * np.exp(-squares * (GRID / SMOOTHING) ** 2 / 2)
    total = weights.sum(1, keepdims=True)
    return points + weights @ (ends - starts) / np.where(total > 1e-4, total, np.nan)


def compare(a: Patches, b: Patches) -> tuple[float, float, float]:
    """Returns the measures `token`, `aligned` and `resemblance` of EVIDENCE.

    They are the cosine of the class tokens, a weighted count of the spatially consistent patch
    matches, and the mean cosine of each patch with its nearest in the other photo.
    """
    _, _, weights, best, back = _matched(a, b)
    aligned = weights.sum() / 20
    # A common patch is all zeros, and so is left out of the means.
    resemblance = sum(side.sum() / max(1, np.count_nonzero(side)) for side in (best, back)) / 2
    return float(a.token @ b.token), float(aligned), float(resemblance)
