"""From an index's photos to its scored candidates: nominate, check, fit, judge and score."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from pairpick.core.edges import components, decode, encode, look_up
from pairpick.core.options import BuildOptions
from pairpick.core.records import (
    CONFIDENT,
    LIKELY,
    UNCHECKED,
    Candidates,
    Effort,
    Findings,
    FixedContent,
    Nominator,
    PatchLayer,
)
from pairpick.core.results import Progress
from pairpick.geometry.cameras import Camera
from pairpick.geometry.verifying import View
from pairpick.judging.graph import ViewGraph
from pairpick.judging.judge import judge
from pairpick.photos import exif
from pairpick.photos.decoding import read_tags
from pairpick.photos.reading import PhotoFile
from pairpick.retrieval import crowds
from pairpick.retrieval.bank import collection_projection, open_bank
from pairpick.retrieval.check import Checker
from pairpick.retrieval.closer import look_closer, worth_a_look
from pairpick.retrieval.context import Clips, metres_apart
from pairpick.retrieval.duplicates import COMPARED, best_copies, find_originals, originals_first
from pairpick.retrieval.fitting import NO_FC7, through_fc7
from pairpick.retrieval.fixed import find_fixed, free_features
from pairpick.retrieval.growth import Earlier, worth_judging
from pairpick.retrieval.nominate import shortlisted
from pairpick.retrieval.rounds import SHORTLIST, Checks, Collection, find_partners
from pairpick.retrieval.scoring import scored
from pairpick.retrieval.searching import Searcher
from pairpick.retrieval.spots import find_leaders
from pairpick.retrieval.visits import Tied, Tying, find_visits, with_vectors
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick.store.catalog import Photos
from pairpick_index import Array, Neighbours

USUAL_FOCAL = 0.9  # longer sides, where EXIF has none
PRECISION = 0.5  # thumbnail pixels; about the error of a keypoint, as a pixel is at full size


@dataclass(frozen=True)
class Pairing:
    """One run. With `earlier`, only the photos that it lacks look for partners."""

    photos: Photos
    file_of: Callable[[int], PhotoFile]
    options: BuildOptions
    earlier: Earlier | None
    searcher: Searcher
    workers: Workers
    progress: Progress
    effort: Effort
    with_patches: Callable[[Array], Photos]  # as for `Tying`
    confirmed: tuple[Array, Array]  # the codes and checks of the last build's confident pairs

    @property
    def rerank(self) -> bool:
        return self.options.rerank is not False

    def run(self) -> tuple[Findings, Candidates]:
        photos, count = self.photos, len(self.photos)
        self.progress("Searching", 0, 1)
        embeddings, sketches = photos.column("embeddings"), photos.column("sketches")
        originals, members, nearest = self._distinct(embeddings, sketches)
        self.progress("Searching", 1, 1)
        if not self.rerank:
            projection = np.empty(0)
        elif self.earlier:
            projection = self.earlier.index.projection
        else:
            projection = collection_projection(photos, members)
        nothing = FixedContent.none(count), np.empty(0, np.int64), NO_FC7, 0
        findings = Findings(
            originals,
            originals,
            projection,
            *nothing,
            *PatchLayer.none(count),
            np.zeros(count, np.int32),
        )
        if not self.rerank or len(members) < 2:
            codes, score = shortlisted(nearest, members)
            unchecked, unknown = np.array([[UNCHECKED], [np.nan]], np.float32).repeat(len(codes), 1)
            by = np.full(len(codes), Nominator.EMBEDDING, np.uint8)
            if self.effort == Effort.ALL:  # one photo is enough to be queried
                tied = with_vectors(self.with_patches(np.arange(count)), None)
                findings = replace(findings, patch_layer=tied.layer, patch_vectors=tied.vectors)
            return findings, Candidates(*decode(codes), score, unchecked, by, unknown, unknown)
        if not self.options.keep_fixed:
            findings = replace(findings, fixed=find_fixed(photos, members, sketches))
        source = partial(free_features, photos, findings.fixed)
        with open_bank(source, projection, photos.folder) as bank:
            checker = Checker(bank, self.workers, self.searcher.device, self.progress)
            return self._checked(findings, embeddings, members, nearest, checker)

    def _distinct(self, embeddings: Array, sketches: Array) -> tuple[Array, Array, Neighbours]:
        """Each photo's original; those neither blank nor duplicates; their neighbours, if new."""
        facts, count = self.photos.facts, len(self.photos)
        originals = members = np.arange(count, dtype=np.int32)
        before = self.earlier.originals if self.earlier else np.full(count, -1)
        k = COMPARED if self.rerank else SHORTLIST
        rank = originals_first(self.photos.names, facts)
        # Twice, since many copies are each other's nearest neighbours and hide their original.
        for passes_left in (2, 1, 0):
            new = members[before[members] < 0]
            found = self.searcher.among(embeddings, members, new, k)
            if not passes_left:
                break
            suspects = np.full((count, COMPARED + 1), -1)
            if found.ids.size:  # an old photo may be the copy of a new one
                suspects[found.ids[:, 0], 1] = new
            suspects[:, 0], near = before, found.ids[:, :COMPARED]
            suspects[new, 1 : 1 + near.shape[1]] = near
            place, ranked = np.full(count + 1, -1), members[np.argsort(rank[members])]
            place[ranked] = np.arange(len(members))
            leaders = np.arange(count, dtype=np.int32)
            own = find_originals(facts[ranked], sketches[ranked], place[suspects[ranked]])
            leaders[ranked] = ranked[best_copies(own, facts[ranked], partial(self._size, ranked))]
            originals = leaders[originals]
            kept = (leaders[members] == members) & ~facts["blank"][members]
            members = members[kept]
            if kept.all() or not kept.any():
                break
        return originals, members, found if len(members) else Neighbours(*(x[:0] for x in found))

    def _size(self, photos: Array, place: int) -> int:
        with suppress(OSError):
            return self.file_of(photos[place]).path.stat().st_size
        return 0

    def _leaders(
        self, members: Array, fixed: FixedContent, checker: Checker
    ) -> tuple[Array, Array]:
        """Each photo's leader, and the leaders that have not looked for partners before."""
        leaders, new = np.arange(len(self.photos), dtype=np.int32), members
        if self.earlier:
            settled = np.isin(self.earlier.leaders[members], members)
            leaders[members[settled]], new = (
                self.earlier.leaders[members[settled]],
                members[~settled],
            )
        leaders[new] = find_leaders(self.photos, new, fixed, checker)
        return leaders, new[leaders[new] == new]

    def _checked(
        self, found: Findings, embeddings: Array, members: Array, near: Neighbours, checker: Checker
    ) -> tuple[Findings, Candidates]:
        photos, earlier, count = self.photos, self.earlier, len(self.photos)
        leaders, asking = self._leaders(members, found.fixed, checker)
        if earlier or len(asking) < len(members):
            members = members[leaders[members] == members]
            near = self.searcher.among(embeddings, members, asking, COMPARED)
        leaders = leaders[found.originals]
        clips, checks = (
            Clips.of(photos.names, bool(self.options.rig)).take(leaders),
            Checks(checker, count),
        )
        if earlier:
            kept = np.logical_and(*(np.isin(side, members) for side in decode(earlier.codes)))
            old = earlier.candidates.take(kept)
            checks.note(earlier.codes[kept], old.nominators, old.check)
        settled = encode(*checks.confident)
        collection = Collection(photos.facts, embeddings, clips, members, asking)
        given = earlier.index.fc7 if earlier else None
        fc7 = find_partners(collection, near.ids, checks, self.searcher, given)
        vectors = through_fc7(embeddings, fc7)

        def file_of(photo: int) -> PhotoFile:
            return replace(self.file_of(photo), fixed=found.fixed.mask(photo))

        def score(tied: Tied | None) -> Candidates:
            overlap = np.full(len(checks.codes), np.nan, np.float32)
            overlap = look_up(tied.codes, tied.overlap, checks.codes, np.nan) if tied else overlap
            return scored(checks.codes, checks.checks, checks.nominators, vectors, clips, overlap)

        visits, tied = find_visits(decode(checks.codes), checks.checks, count), None
        if self.effort:
            tying = Tying(self.with_patches, checks, self.searcher, self.workers, self.progress)
            before = earlier.tied if earlier else None
            tied = tying.run(self.effort, members, asking, visits, embeddings, before)
            found = replace(found, patch_layer=tied.layer, patch_vectors=tied.vectors)
            if len(members) > crowds.CROWD and len(tied.codes):
                checks.drop(checks.sift_crowd(tied.codes[tied.overlap >= LIKELY], asking))
        with one_thread_each():
            look_alikes = self._look_alikes(checks, clips, settled)
        # What this finds lies between groups, where the judge has no way round to hold it against.
        edges = worth_a_look(score(tied), asking, count)
        least = crowds.least_to_join(edges, checks.confident, count, len(members))
        checks.record(encode(*edges), look_closer(edges, least, file_of, photos.facts, checker))
        self._hold_groups(checks, members)
        changed = earlier.changed if earlier else 0
        found = replace(found, leaders=leaders, look_alikes=look_alikes, fc7=fc7, changed=changed)
        return replace(found, visits=visits[leaders]), score(tied)

    def _hold_groups(self, checks: Checks, members: Array) -> None:
        """A weak pair that once joined two groups still does, whatever other photos come or go."""
        (a, b), group = decode(self.confirmed[0]), components(checks.confident, checks.count)
        lost = (group[a] != group[b]) & np.isin(a, members) & np.isin(b, members)
        if len(members) <= crowds.CROWD:  # in a crowd, it may have been taken back on purpose
            checks.note(self.confirmed[0][lost], np.uint8(0), self.confirmed[1][lost])

    def _look_alikes(self, checks: Checks, clips: Clips, settled: Array) -> Array:
        """Sorted codes. The pairs `settled` keep the finding of the earlier build."""
        edges, facts = checks.confident, self.photos.facts
        codes, sizes = encode(*edges), facts["thumbnail"]

        pairs = np.column_stack(edges)

        @cache
        def camera(photo: int) -> Camera:
            """Of the upright thumbnail."""
            tags, size = read_tags(self.file_of(photo).path), tuple(sizes[photo].tolist())
            stored = tuple(facts["size"][photo].tolist())
            if exif.is_panorama(tags, stored):
                return Camera.panorama(size)
            focal = exif.focal_pixels(tags, stored) / max(stored)
            return Camera.centred(
                "SIMPLE_PINHOLE", size, (focal or USUAL_FOCAL) * max(size), focal > 0
            )

        def views(row: int) -> tuple[View, View]:
            points, (a, b) = checks.matches(codes[row]) + np.float32(0.5), pairs[row].tolist()
            return View(camera(a), points[:, :2], PRECISION), View(
                camera(b), points[:, 2:], PRECISION
            )

        strength = checks.checks[checks.checks >= CONFIDENT]
        before = np.isin(codes, self.earlier.look_alikes if self.earlier else [])
        rows = np.flatnonzero(~before)
        unjudged = ~np.isin(codes[rows], settled)
        rows = rows[worth_judging(edges.take(rows), strength[rows], unjudged, len(facts))]
        rows = rows[checks.have_matches(codes[rows])]
        judged = edges.take(rows)
        graph = ViewGraph(
            len(facts),
            *judged,
            strength=strength[rows],
            shots=clips.within_scenes(edges).gaps(judged),
            metres=metres_apart(facts["position"], *judged),
            views=lru_cache(1024)(lambda row: views(int(rows[row]))),
        )
        new = rows[judge(graph, self.progress).contradicted]
        return np.union1d(codes[before], np.setdiff1d(codes[new], settled))
