"""Tie together the visits to a place, and the photos that SIFT leaves alone, by their patches.

A visit is a run of photos that are each other's best partners: one walk, one flight, one night.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import (
    Edges,
    components,
    decode,
    encode,
    from_lists,
    look_up,
    ranks,
    varied,
)
from pairpick.core.records import FIRM, Effort, Nominator, PatchLayer
from pairpick.core.results import Progress
from pairpick.geometry.linear import unit
from pairpick.retrieval import patches
from pairpick.retrieval.evidence import EVIDENCE, chances_of, scores_of
from pairpick.retrieval.rounds import Checks
from pairpick.retrieval.scoring import cosines
from pairpick.retrieval.searching import Searcher
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick.store.catalog import Photos
from pairpick_index import Array

BEST = 3  # partners; a pair that is among both photos' best keeps them in one visit
WELL_TIED = 0.6  # of a visit's photos have a firm partner in a larger one, so they are one
# Of a photo's nearest in other visits, so many in each are compared, up to so many in all. A walk
# with sharp turns is many visits, and all that is by night is nearer than anything by day.
COMPARED = (5, 15), (2, 28)
WITHIN = 10  # nearest, that are compared though in its own visit, unless SIFT has matched them
CHECKED = 3  # the best of those
APART, NEAREST = 32, 96  # the largest visits are searched one by one; the rest in one list
# Pairs that get patches, to see whether a group is of one place with others; or a lone photo.
PROBES, AROUND_LONE = 6, 3
HINT = 0.5  # the chance from which two groups' samples earn patches for the whole groups
MUCH_LARGER = 4  # times the other group; such a one gets them only around where the two meet
# At most so many photos get patches unasked, or this share. Each takes three times as long.
FEWEST_PHOTOS, SHARE = 32, 0.04
EACH = 4  # but no more than so many for each photo that an index gains
WHOLE_PHOTOS = 500  # at most, for whole groups; larger ones get them only around where they meet
FITTED_PHOTOS = 512  # more no longer change the layer


TASK = 256  # pairs or photos at once


class Tied(NamedTuple):
    codes: Array  # sorted, of the pairs whose patches were compared
    overlap: Array  # each one's chance of showing one place
    layer: PatchLayer
    vectors: Array  # (photos, width) float16; zeros for a photo without patches


def find_visits(edges: Edges, checks: Array, count: int) -> Array:
    """(count,) a number for each photo's visit."""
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
        # Into one alone, or a photo between two visits would make them one.
        links = links[tied][np.argsort(-photos[tied], kind="stable")]
        links = links[np.unique(links[:, 0], return_index=True)[1]]
        visit = components(Edges(*links.T), len(sizes))[visit]


def with_vectors(photos: Photos, earlier: Tied | None) -> Tied:
    """For every photo that has patches; under the earlier layer, if there is one."""
    held, count = np.flatnonzero(photos.has_patches), len(photos)
    if earlier is None or not earlier.vectors.size:
        layer, vectors = PatchLayer.none(count)
        if len(held):
            layer = patches.fit_layer(photos.patches(held[:: -(-len(held) // FITTED_PHOTOS)]))
            vectors = np.zeros((count, layer.narrowing.shape[1]), np.float16)
        earlier = Tied(np.empty(0, np.int64), np.empty(0, np.float32), layer, vectors)
    layer = earlier.layer._replace(narrowing=earlier.layer.narrowing.astype(np.float32))
    vectors, new = earlier.vectors.copy(), held[~earlier.vectors[held].any(1)]
    for start in range(0, len(new), TASK):
        stored = photos.patches(part := new[start : start + TASK])
        vectors[part] = [patches.vector_of(patches.seen(own, layer), layer) for own in stored]
    return earlier._replace(vectors=vectors)


@dataclass(frozen=True)
class Tying:
    with_patches: Callable[[Array], Photos]  # has them made for those photos, where it can
    checks: Checks
    searcher: Searcher
    workers: Workers
    progress: Progress

    def run(
        self,
        effort: Effort,
        members: Array,
        asking: Array,
        visit: Array,
        embeddings: Array,
        earlier: Tied | None,
    ) -> Tied:
        """`members` are paired, and those `asking` are new. Pairs of `earlier` are kept."""
        count = len(visit)
        if effort == Effort.ALL:
            return self._tie(np.arange(count), members, asking, visit, earlier)
        if effort == Effort.VISITS:
            several = len(np.unique(visit[members])) > 1
            return self._tie(members[: len(members) * several], members, asking, visit, earlier)
        group = components(self.checks.confident, count)
        # A group that has only grown was probed when it was new.
        new = np.bincount(group[asking], minlength=count) * 2 > np.bincount(group, minlength=count)
        probes = self._probes(group, members, asking[new[group[asking]]], embeddings)
        found = self._tie(probes, members, asking, group, earlier)
        a, b = decode(found.codes[found.overlap >= HINT])
        sizes, apart = np.bincount(group), (group[a] != group[b]) & (new[group[a]] | new[group[b]])
        # A stray needs no more than the partner that it has just found.
        apart &= np.minimum(sizes[group[a]], sizes[group[b]]) > 2
        own, other = np.r_[a[apart], b[apart]], np.r_[b[apart], a[apart]]
        whole = np.unique(group[own[sizes[group[own]] <= MUCH_LARGER * sizes[group[other]]]])
        whole = whole[np.argsort(sizes[whole], kind="stable")]
        whole = whole[np.cumsum(sizes[whole]) <= max(WHOLE_PHOTOS, SHARE * len(asking))]
        first, second = self.checks.confident
        around = np.r_[first[np.isin(second, own)], second[np.isin(first, own)]]
        wanted = members[np.isin(group[members], whole) | np.isin(members, around)]
        if len(np.setdiff1d(np.intersect1d(wanted, asking), probes)) == 0:
            return found
        return self._tie(np.union1d(wanted, probes), members, asking, group, earlier)

    def _probes(self, group: Array, members: Array, asking: Array, embeddings: Array) -> Array:
        """The photos in which each group is most like the others."""
        sizes = np.bincount(group[members], minlength=len(group))
        if len(asking) == 0 or np.count_nonzero(sizes) < 2:
            return members[:0]
        # Less what a group's photos share, such as the dark. A few photos say little of that.
        vectors, means = embeddings - embeddings[members].mean(0), np.zeros_like(embeddings)
        np.add.at(means, group[members], vectors[members])
        vectors = unit(vectors - (means / (sizes[:, None] + 3))[group]).astype(np.float32)
        edges = decode(np.unique(encode(*self._across(vectors, members, asking, group))))
        edges = edges.take(np.argsort(-cosines(vectors, edges), kind="stable"))
        between, small = Edges(group[edges.a], group[edges.b]), sizes <= 2
        turn, lone = np.full(len(edges.a), np.inf), small[between.a] | small[between.b]
        # The groups take turns. Each tries all others before it tries one again.
        rows = np.flatnonzero(~lone)
        rows = rows[np.argsort(~varied(between.a[rows], between.b[rows], 1, 99), kind="stable")]
        rank = np.minimum(*ranks(between.take(rows), len(group)))
        turn[rows[rank < PROBES]] = rank[rank < PROBES]
        rank = np.where(small[np.array(between)], ranks(between, len(group)), np.inf).min(0)
        turn[rank < AROUND_LONE] = rank[rank < AROUND_LONE] + 1.5
        rows = np.argsort(turn, kind="stable")[: np.isfinite(turn).sum()]
        wanted = np.column_stack(edges.take(rows)).ravel()
        first = np.sort(np.unique(wanted, return_index=True)[1])
        most = max(min(FEWEST_PHOTOS, EACH * len(asking)), int(SHARE * len(asking)))
        return np.sort(wanted[first[:most]])

    def _tie(
        self, wanted: Array, members: Array, asking: Array, visit: Array, earlier: Tied | None
    ) -> Tied:
        photos = self.with_patches(wanted)
        tied = with_vectors(photos, earlier)
        if len(members := members[photos.has_patches[members]]) < 2:
            return tied
        if earlier and earlier.vectors.size:  # an old photo asks too, if its patches are new
            asking = members[np.isin(members, asking) | ~earlier.vectors[members].any(1)]
        else:
            asking = members
        vectors, confident = tied.vectors.astype(np.float32), self.checks.confident
        across = encode(*self._across(vectors, members, asking, visit))
        # A few firm pairs can make one visit of two, in which SIFT matches little else.
        near = from_lists(self.searcher.among(vectors, members, asking, WITHIN).ids, asking)
        near = near.take((visit[near.a] == visit[near.b]) & ~self.checks.are_opposed(near))
        within = np.setdiff1d(encode(*near), encode(*confident))
        codes = np.setdiff1d(np.r_[across, within], tied.codes)
        seen = lru_cache(1024)(lambda n: patches.seen(photos.patches(np.array([n]))[0], tied.layer))
        with one_thread_each():
            overlap = np.r_[tied.overlap, self._weighed(codes, seen)]
        order = np.argsort(codes := np.r_[tied.codes, codes])
        return tied._replace(codes=codes[order], overlap=overlap[order])

    def _across(self, vectors: Array, members: Array, asking: Array, visit: Array) -> Edges:
        """Each asking photo's nearest in the other visits."""
        sizes, parts = np.bincount(visit[members], minlength=1), [Edges(members[:0], members[:0])]
        large = np.argsort(-sizes, kind="stable")[:APART]
        large = large[sizes[large] > NEAREST // 2]
        for number in large:
            own, others = asking[visit[asking] == number], members[visit[members] != number]
            if len(own) and len(others):
                ids = self.searcher.nearest(vectors[others], vectors[own], NEAREST).ids
                parts.append(from_lists(np.where(ids < 0, -1, others[ids]), own))
        if len(rest := asking[~np.isin(visit[asking], large)]):
            parts.append(from_lists(self.searcher.among(vectors, members, rest, NEAREST).ids, rest))
        edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
        edges = edges.take((visit[edges.a] != visit[edges.b]) & ~self.checks.are_opposed(edges))
        return edges.take(np.any([varied(edges.a, visit[edges.b], *way) for way in COMPARED], 0))

    def _weighed(self, codes: Array, seen: Callable[[int], patches.Seen]) -> Array:
        """The pairs' chances of overlapping. All become candidates, and the best are checked."""
        edges, found, checks = decode(codes), np.zeros(len(codes), EVIDENCE), self.checks

        def compare(start: int) -> list[tuple[float, ...]]:
            pairs = np.column_stack(edges.take(np.arange(start, min(start + TASK, len(codes)))))
            return [(*patches.compare(seen(a), seen(b)), 0, 0) for a, b in pairs.tolist()]

        starts = range(0, len(codes), TASK)
        work = map if self.workers.remote else self.workers.map
        for start, rows in zip(starts, work(compare, starts), strict=True):
            found[start : start + TASK] = rows
            self.progress("Comparing visits", start + len(rows), len(codes))
        order = np.argsort(-scores_of(found), kind="stable")
        best = order[np.minimum(*ranks(edges.take(order), checks.count)) < CHECKED]
        checks.note(codes, np.uint8(Nominator.PATCHES))
        # Among so many pairs, a few of unrelated photos would pass the check.
        best = best[chances_of(found[best], scores_of(found[best])) >= 0.02]
        checks.check([(Nominator.PATCHES, edges.take(best))], "Checking between visits")
        found["check"] = np.maximum(look_up(checks.codes, checks.checks, codes), 0)
        highest = np.zeros(checks.count)
        np.maximum.at(highest, np.concatenate(edges), np.tile(scores_of(found), 2))
        return chances_of(found, np.minimum(highest[edges.a], highest[edges.b])).astype(np.float32)
