"""What an index's last build found, carried over to its photos as they are numbered now."""

from dataclasses import dataclass

import numpy as np

from pairpick.core.edges import Edges, components, decode, encode, ranks, spanning_forest
from pairpick.store.catalog import Index, Photos
from pairpick_index import Array

# A build starts from scratch once the photos changed since fc7 was fitted are more than
# MOST_CHANGED of the collection, not counting its FIRST_FEW. A higher share saves time, but lets
# the pair list stray further from a clean build's.
MOST_CHANGED, FIRST_FEW = 0.25, 60
# The old pairs for each photo that new pairs are judged against. Each must be checked again to get
# its matches.
OLD_PAIRS = 3


@dataclass(frozen=True)
class Earlier:
    index: Index
    # This and `leaders` are (photos,), with -1 for a new photo, or for one whose original or leader
    # is gone.
    originals: Array
    leaders: Array
    evidence: Array  # the EVIDENCE of the pairs whose photos both remain
    look_alikes: Array
    changed: int  # photos added or removed since fc7 was fitted
    pooled_vectors: Array  # zeros for a new photo


def _numbers_now(index: Index, photos: Photos) -> Array:
    """Returns the present number of each photo of `index`, or -1 if it has changed or gone."""

    def identities(of: Photos) -> list[tuple[str, bytes]]:
        return list(zip(of.names, of.facts["key"].tolist(), strict=True))

    numbers = {photo: number for number, photo in enumerate(identities(photos))}
    return np.array([numbers.get(photo, -1) for photo in identities(index.photos)], np.int32)


def carry_over(index: Index, photos: Photos) -> Earlier | None:
    """Renumbers the last build's findings for `photos`. Returns None if a clean build is better."""
    kept = (now := _numbers_now(index, photos)) >= 0
    changed = index.changed + len(photos) + len(now) - 2 * int(kept.sum())
    if changed > MOST_CHANGED * (len(photos) - FIRST_FEW) or not index.evidence.size:
        return None
    old, new = index.photos.descriptors, photos.descriptors
    if old is not None and new is not None and not np.array_equal(old[kept], new[now[kept]]):
        return None  # fc7 and the candidates rest on vectors that have been replaced
    originals, leaders = np.full((2, len(photos)), -1, np.int32)
    originals[now[kept]], leaders[now[kept]] = now[index.originals[kept]], now[index.leaders[kept]]
    (a, b), (first, second) = decode(index.look_alikes), decode(index.evidence["code"])
    look_alikes = encode(now[a], now[b])[kept[a] & kept[b]]
    evidence = index.evidence[left := kept[first] & kept[second]]
    evidence["code"] = encode(now[first[left]], now[second[left]])
    vectors = np.zeros((len(photos), index.pooled_vectors.shape[1]), np.float16)
    vectors[now[kept]] = index.pooled_vectors[kept]
    return Earlier(index, originals, leaders, evidence, look_alikes, changed, vectors)


def worth_judging(edges: Edges, strength: Array, new: Array, count: int) -> Array:
    """Returns (pairs,) bool for the `new` pairs, and enough old ones nearby to judge them by."""
    near = np.isin(np.arange(count), edges.take(new))
    # A new photo whose old partners are not connected to each other may join look-alikes. So those
    # partners' own partners are included, to give a loop to test against.
    piece = components(edges.take(~new & near[edges.a] & near[edges.b]), count)
    ends = np.hstack([edges.take(new), edges.take(new)[::-1]])
    had = np.isin(ends, edges.take(~new))
    photo, partner = ends[:, ~had[0] & had[1]]
    pieces = np.bincount(np.unique([photo, piece[partner]], axis=1)[0], minlength=count)
    apart = np.isin(np.arange(count), partner[pieces[photo] > 1])
    near[np.concatenate(edges.take(apart[edges.a] | apart[edges.b]))] = True
    rows = np.flatnonzero(~new & near[edges.a] & near[edges.b])
    old = edges.take(rows := rows[np.argsort(-strength[rows], kind="stable")])
    chosen = new.copy()
    chosen[rows] = np.minimum(*ranks(old, count)) < OLD_PAIRS
    chosen[rows[spanning_forest(old, count)]] = True
    return chosen
