"""Array operations on sparse sets of photo pairs. Nothing here is N×N."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pairpick_index import Array


class Edges(NamedTuple):
    a: Array
    b: Array

    def take(self, rows: Array) -> "Edges":
        return Edges(self.a[rows], self.b[rows])


def encode(a: Array, b: Array) -> Array:
    """Returns each unordered pair's *code*: an int64 with the lower photo number in its high half.

    Sets of pairs are passed around as arrays of codes, which can be sorted and intersected.
    """
    return np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b)


def decode(codes: Array) -> Edges:
    return Edges((codes >> 32).astype(np.int32), (codes & 0xFFFFFFFF).astype(np.int32))


def from_lists(partners: Array, owners: Array | None = None) -> Edges:
    """Turns (n, k) neighbour lists into edges, leaving out entries of -1.

    Row i holds the partners of photo `owners[i]`, or of photo i if there are no `owners`.
    """
    photo, place = np.nonzero(partners >= 0)
    return Edges(photo if owners is None else owners[photo], partners[photo, place])


def look_up(codes: Array, values: Array, wanted: Array, missing: float = 0) -> Array:
    """Looks up each code of `wanted` in the sorted `codes`, and returns its value or `missing`."""
    if len(codes) == 0:
        return np.full(len(wanted), missing, values.dtype)
    rows = np.minimum(np.searchsorted(codes, wanted), len(codes) - 1)
    return np.where(codes[rows] == wanted, values[rows], missing).astype(values.dtype)


def ranks(edges: Edges, count: int) -> tuple[Array, Array]:
    """Returns each edge's rank among the edges of its photo `a`, and among those of its `b`.

    The edges must be sorted best first. Rank 0 is a photo's best edge.
    """
    ends = np.stack(edges, axis=1).ravel()
    places = np.arange(len(ends), dtype=np.int32)
    # Converting to CSR is a counting sort, which takes linear time, unlike argsort.
    by_photo = sparse.csr_array(
        (np.ones(len(ends), np.int8), (ends, places)), shape=(count, max(1, len(ends)))
    )
    rank = np.empty(len(ends), np.int32)
    rank[by_photo.indices] = places - np.repeat(by_photo.indptr[:-1], np.diff(by_photo.indptr))
    return rank[0::2], rank[1::2]


def varied(photo: Array, kind: Array, each: int, most: int) -> Array:
    """Marks each photo's `most` best rows, taking at most `each` rows of any one `kind`.

    The rows must be sorted best first.
    """

    def places(keys: Array) -> Array:
        order = np.argsort(keys, kind="stable")
        return (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order]))[np.argsort(order)]

    kept = places(photo.astype(np.int64) << 32 | kind) < each
    kept[kept] = places(photo[kept]) < most
    return kept


def best_per_photo(edges: Edges, merit: Array, quota: Array) -> Edges:
    """The edges among the `quota[photo]` best of either of their photos."""
    edges = edges.take(np.argsort(-merit, kind="stable"))
    rank_a, rank_b = ranks(edges, len(quota))
    return edges.take((rank_a < quota[edges.a]) | (rank_b < quota[edges.b]))


def adjacency(edges: Edges, weights: Array, count: int) -> sparse.csr_array:
    one_way = sparse.csr_array((weights.astype(np.float32), edges), shape=(count, count))
    return one_way + one_way.T


def two_steps(edges: Edges, weights: Array, count: int) -> tuple[Array, Array]:
    """Sorted codes of the pairs with a partner in common, and the summed weight of those paths."""
    links = adjacency(edges, weights, count)
    return upper_entries(links @ links)


def upper_entries(matrix: sparse.csr_array) -> tuple[Array, Array]:
    """Sorted codes and values above the diagonal."""
    upper = sparse.triu(matrix, 1, format="csr")
    upper.sort_indices()
    rows = np.repeat(np.arange(upper.shape[0]), np.diff(upper.indptr))
    return encode(rows, upper.indices), upper.data


def components(edges: Edges, count: int) -> Array:
    """(count,) the number of each photo's connected component."""
    graph = sparse.csr_array((np.ones(len(edges.a), bool), edges), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def spanning_forest(edges: Edges, count: int) -> Array:
    """Returns the sorted row numbers of the maximum spanning forest.

    The edges must be distinct, and sorted best first.
    """
    weights = np.arange(1, len(edges.a) + 1, dtype=np.float64)
    graph = sparse.csr_array((weights, edges), shape=(count, count))
    return np.sort(csgraph.minimum_spanning_tree(graph, overwrite=True).data).astype(np.int64) - 1


def number_by_size(labels: Array, originals: Array | None = None) -> Array:
    """Renumbers component labels by size, so that group 0 is the largest.

    A photo whose component holds nothing else, or only its own duplicates, gets -1.
    """
    pictures = encode(
        labels, len(labels) + (np.arange(len(labels)) if originals is None else originals)
    )
    sizes = np.bincount(labels) * (np.bincount(decode(np.unique(pictures)).a) > 1)
    place = np.argsort(np.argsort(-sizes, kind="stable"))
    return np.where(sizes[labels] > 1, place[labels], -1)


def members_of(groups: Array, names: Sequence[str]) -> list[list[str]]:
    members: list[list[str]] = [[] for _ in range(groups.max(initial=-1) + 1)]
    for photo in np.flatnonzero(groups >= 0).tolist():
        members[groups[photo]].append(names[photo])
    return members
