"""From an index's photos to its scored candidates: nominate, check, fit, judge and score."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from pairpick.comparison.bank import collection_projection, open_bank
from pairpick.comparison.bursts import find_leaders
from pairpick.comparison.chances import own_chances, scored, scores_of
from pairpick.comparison.check import Checker
from pairpick.comparison.duplicates import (
    COPY_SUSPECTS,
    best_copies,
    find_originals,
    originals_first,
)
from pairpick.comparison.evidence import Evidence
from pairpick.comparison.fixed import find_fixed, free_features, unfree_part
from pairpick.comparison.mirrors import mirrored_photos
from pairpick.comparison.patches import PatchSource
from pairpick.comparison.places import Places, find_impostors, find_links
from pairpick.comparison.second_check import look_closer, worth_a_look
from pairpick.core.edges import decode, encode
from pairpick.core.options import BuildOptions
from pairpick.core.records import (
    EVIDENCE,
    UNCHECKED,
    Candidates,
    Findings,
    FixedContent,
    Nominator,
    Pooling,
)
from pairpick.core.results import Progress
from pairpick.embedding.checkpoints import Layers
from pairpick.embedding.fc7 import NO_FC7, pca_projection, through_fc7
from pairpick.embedding.patches import FITTED_PHOTOS, fit_pooling
from pairpick.photos.context import Clips
from pairpick.photos.reading import PhotoFile
from pairpick.ranking.growth import Earlier
from pairpick.ranking.look_alikes import find_look_alikes
from pairpick.ranking.nominate import shortlisted
from pairpick.ranking.own_ranker import Collection, OwnRanker
from pairpick.ranking.ranker import SHORTLIST
from pairpick.ranking.searching import Searcher
from pairpick.ranking.visits import find_visits
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick.store.catalog import Photos
from pairpick_index import Array, Neighbours


@dataclass(frozen=True)
class Pairing:
    """One run of finding candidate pairs. With `earlier`, only new photos look for partners."""

    photos: Photos
    file_of: Callable[[int], PhotoFile]
    options: BuildOptions
    earlier: Earlier | None
    searcher: Searcher
    workers: Workers
    progress: Progress
    has_patches: bool
    trained: Layers | None  # from a checkpoint, in place of what the collection would fit

    @property
    def rerank(self) -> bool:
        return self.options.rerank is not False

    @property
    def _trained_fc7(self) -> Array | None:
        """The checkpoint's fc7. It has none if its labels did not improve on the index's own."""
        return self.trained.fc7 if self.trained and self.trained.fc7.size else None

    def run(self) -> tuple[Findings, Candidates]:
        photos, count = self.photos, len(self.photos)
        self.progress("Searching", 0, 1)
        (pooling, fc7, embeddings), sketches = self._embedded(), photos.column("sketches")
        originals, members, nearest = self._distinct(embeddings, sketches)
        self.progress("Searching", 1, 1)
        if not self.rerank:
            projection = np.empty(0)
        elif self.earlier:
            projection = self.earlier.index.projection
        else:
            projection = collection_projection(photos, members)
        findings = Findings(
            originals=originals,
            leaders=originals,
            mirrored=np.zeros(count, bool),
            visits=np.zeros(count, np.int32),
            projection=projection,
            fixed=FixedContent.none(count),
            look_alikes=np.empty(0, np.int64),
            pooling=pooling,
            fc7=fc7,
            place_links=np.empty(0, np.int64),
            impostors=np.zeros(count, np.float32),
            calibration=self.trained.calibration if self.trained else np.empty(0),
            changed=0,
            pooled_vectors=self._to_store(embeddings),
            evidence=np.empty(0, EVIDENCE),
        )
        if not self.rerank or len(members) < 2:
            codes, score = shortlisted(nearest, members)
            unchecked, unknown = np.array([[UNCHECKED], [np.nan]], np.float32).repeat(len(codes), 1)
            by = np.full(len(codes), Nominator.EMBEDDING, np.uint8)
            return findings, Candidates(*decode(codes), score, unchecked, by, unknown, unknown)
        if not self.options.keep_fixed:
            with one_thread_each():
                findings = replace(findings, fixed=find_fixed(photos, members, sketches, pooling))
        source = partial(free_features, photos, findings.fixed)
        with open_bank(source, projection, photos.folder) as bank:
            checker = Checker(bank, self.workers, self.searcher.device, self.progress)
            return self._checked(findings, embeddings, members, nearest, checker)

    @one_thread_each()  # for FAISS's k-means, whose sums also depend on its threads
    def _embedded(self) -> tuple[Pooling | None, Array, Array]:
        """Returns the pooling, a projection, and the embeddings after both.

        The projection is the part of fc7 that needs no checked pairs: a PCA, a checkpoint's layer,
        or the earlier build's.
        """
        photos, trained = self.photos, self._trained_fc7
        if self.earlier:
            pooling, fc7 = self.earlier.index.pooling, self.earlier.index.fc7
            if pooling:
                vectors = self.earlier.pooled_vectors.astype(np.float32)
                if len(new := np.flatnonzero(~vectors.any(1))):
                    vectors[new] = through_fc7(photos.embeddings(pooling, new), fc7)
                return pooling, fc7, vectors
            return None, fc7, through_fc7(photos.embeddings(None), fc7)
        pooling = self.trained.pooling if self.trained else None
        if self.has_patches and not pooling:
            sample = np.arange(0, len(photos), -(-len(photos) // FITTED_PHOTOS))
            pooling = fit_pooling(photos.patches(sample))
        embeddings = photos.embeddings(pooling)
        fc7 = pca_projection(embeddings, trained) if pooling or trained is not None else NO_FC7
        return pooling, fc7, through_fc7(embeddings, fc7)

    def _to_store(self, vectors: Array) -> Array:
        """Returns the vectors to store. Without patches, the records give them quickly enough."""
        return vectors[:, : None if self.has_patches else 0].astype(np.float16)

    def _distinct(self, embeddings: Array, sketches: Array) -> tuple[Array, Array, Neighbours]:
        """Finds the duplicates.

        Returns each photo's original, the photos that are neither blank nor duplicates, and the
        nearest neighbours of the new ones among those.
        """
        facts, count = self.photos.facts, len(self.photos)
        originals = members = np.arange(count, dtype=np.int32)
        before = self.earlier.originals if self.earlier else np.full(count, -1)
        k = COPY_SUSPECTS if self.rerank else SHORTLIST
        rank = originals_first(self.photos.names, facts)
        # Duplicates are looked for twice, since many copies of one photo are each other's nearest
        # neighbours, and hide their original. The last pass only searches.
        for passes_left in (2, 1, 0):
            new = members[before[members] < 0]
            found = self.searcher.among(embeddings, members, new, k)
            if not passes_left:
                break
            suspects = np.full((count, COPY_SUSPECTS + 1), -1)
            if found.ids.size:  # an old photo may be the copy of a new one
                suspects[found.ids[:, 0], 1] = new
            suspects[:, 0], near = before, found.ids[:, :COPY_SUSPECTS]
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
            near = self.searcher.among(embeddings, members, asking, COPY_SUSPECTS)
        leaders = leaders[found.originals]
        clips = Clips.of(photos.names, bool(self.options.rig)).take(leaders)
        evidence = Evidence(count, earlier.evidence if earlier else None)
        evidence = evidence.take(np.logical_and(*np.isin(evidence.edges, members)))
        settled, fitting = encode(*evidence.confident), not earlier and self._trained_fc7 is None
        collection = Collection(photos.facts, embeddings, clips, members, asking, near, fitting)
        patches_of = (
            PatchSource.of(photos, found.pooling, found.fixed.common) if found.pooling else None
        )
        ranker = OwnRanker(collection, evidence, checker, patches_of, self.searcher)
        ranker.note_unchecked(ranker.run())
        ranker.fit()

        def file_of(photo: int) -> PhotoFile:
            [(_, features)] = photos.features(np.array([photo]))
            mask = unfree_part(found.fixed, photo, features, photos.facts["thumbnail"][photo])
            return replace(self.file_of(photo), fixed=mask)

        def possible() -> Evidence:
            return evidence.take(ranker.may_pair(evidence.edges))

        ranker.doubt_weak_joins()
        suspected = earlier.look_alikes if earlier else settled
        # The closer look only finds pairs between groups, which close no loop that the judge of
        # look-alikes could test them against. So the two run side by side, and the other cores are
        # busy while the judge uses one.
        so_far = scored(known := possible(), ranker.vectors, clips, known["token"] * np.nan)
        edges = worth_a_look(so_far, asking, count)
        with one_thread_each():
            closer = look_closer(edges, file_of, photos.facts, checker)
            look_alikes = find_look_alikes(
                ranker,
                photos.facts,
                lambda photo: self.file_of(photo).path,
                clips,
                settled,
                suspected,
            )
            ranker.record(encode(*edges), closer())
        ranker.doubt_weak_joins()
        layers = [layer for layer in (found.fc7, ranker.fc7) if layer.size]
        fc7 = reduce(np.matmul, layers) if layers else NO_FC7
        links = find_links(known := possible(), scores_of(known), leaders)
        found = replace(
            found,
            place_links=links,
            impostors=find_impostors(known, places := Places(links, leaders)),
            leaders=leaders,
            mirrored=mirrored_photos(ranker.handedness)[leaders],
            visits=find_visits(evidence)[leaders],
            look_alikes=look_alikes,
            fc7=fc7,
            changed=earlier.changed if earlier else 0,
            pooled_vectors=self._to_store(ranker.vectors),
            evidence=evidence.rows,
        )
        return found, scored(known, ranker.vectors, clips, own_chances(known, places, found))
