"""A visit is a run of photos that are each other's best partners: one walk, flight or night.

Its photos are more similar to each other than to any photo of another visit, so the other visits
need a search of their own.
"""

import numpy as np

from pairpick.comparison.evidence import Evidence
from pairpick.core.edges import Edges, components, from_lists, ranks, varied
from pairpick.core.records import FIRM
from pairpick.ranking.searching import Searcher
from pairpick_index import Array

BEST = 3  # Two photos are in one visit if each is among this many best partners of the other.
# A visit is merged into another if this share of its photos have a firm partner there.
WELL_TIED = 0.6
# Each pair of numbers is a quota on a photo's nearest neighbours in other visits: how many are
# compared from any one visit, and how many in all. A photo that meets either quota is compared. The
# limit for one visit matters because a walk with sharp turns is many visits, and to a night photo
# every other night photo is nearer than any by day.
COMPARED_ACROSS_VISITS = (5, 15), (2, 28)
# The APART largest visits are each searched against the rest, and the smaller ones share one
# search. Each search retrieves NEAREST neighbours for a photo.
APART, NEAREST = 32, 96


def find_visits(evidence: Evidence) -> Array:
    """(photos,) a number for each one's visit."""
    edges, checks, count = evidence.edges, evidence["check"], evidence.count
    firm = np.flatnonzero(checks >= FIRM)
    edges = edges.take(firm[np.argsort(-checks[firm], kind="stable")])
    rank = np.array(ranks(edges, count))
    visit = components(edges.take(rank.max(0) < BEST), count)
    photo, partner = np.r_[edges.a, edges.b], np.r_[edges.b, edges.a]
    while True:
        sizes = np.bincount(visit)
        reached = np.unique(np.column_stack([photo, visit[partner]]), axis=0)
        links, photos = np.unique(
            np.column_stack([visit[reached[:, 0]], reached[:, 1]]), axis=0, return_counts=True
        )
        tied = (photos >= WELL_TIED * sizes[links[:, 0]]) & (links[:, 0] != links[:, 1])
        if not tied.any():
            return visit.astype(np.int32)
        # Each visit is merged into only one other, or a photo between two visits would join them.
        links = links[tied][np.argsort(-photos[tied], kind="stable")]
        links = links[np.unique(links[:, 0], return_index=True)[1]]
        visit = components(Edges(*links.T), len(sizes))[visit]


def across_visits(
    vectors: Array, members: Array, asking: Array, visit: Array, searcher: Searcher
) -> Edges:
    """Each asking photo's nearest in the other visits."""
    sizes, parts = np.bincount(visit[members], minlength=1), [Edges(members[:0], members[:0])]
    large = np.argsort(-sizes, kind="stable")[:APART]
    large = large[sizes[large] > NEAREST // 2]
    for number in large:
        own, others = asking[visit[asking] == number], members[visit[members] != number]
        if len(own) and len(others):
            ids = searcher.nearest(vectors[others], vectors[own], NEAREST).ids
            parts.append(from_lists(np.where(ids < 0, -1, others[ids]), own))
    if len(rest := asking[~np.isin(visit[asking], large)]):
        parts.append(from_lists(searcher.among(vectors, members, rest, NEAREST).ids, rest))
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    edges = edges.take(visit[edges.a] != visit[edges.b])
    return edges.take(
        np.any([varied(edges.a, visit[edges.b], *way) for way in COMPARED_ACROSS_VISITS], 0)
    )
