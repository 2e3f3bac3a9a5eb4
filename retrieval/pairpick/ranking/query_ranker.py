"""The ranker for queries: new photos, which are numbered after those of the index."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from pairpick.comparison.bank import Bank, WithQueries, compact
from pairpick.comparison.check import Checker
from pairpick.comparison.evidence import PATH_PARTNERS, Evidence
from pairpick.comparison.mirrors import are_flipped, strengths
from pairpick.comparison.patches import PatchSource
from pairpick.comparison.places import Places, usual_impostors
from pairpick.core.edges import Edges, adjacency, encode, from_lists
from pairpick.core.records import BY_CHANCE, Nominator, Record
from pairpick.embedding.fc7 import through_fc7
from pairpick.embedding.patches import embedding_of
from pairpick.photos.context import in_space
from pairpick.ranking.nominate import BY_GPS, Nomination, Scored
from pairpick.ranking.ranker import PATCH_SHORTLIST, SHORTLIST, Ranker
from pairpick.ranking.searching import HeldVectors
from pairpick.store.catalog import Index
from pairpick_index import Array, Neighbours


class Searchable:
    """What every query needs of an index. Several threads may share it."""

    def __init__(self, index: Index, bank: Bank, finder: HeldVectors) -> None:
        self.index, self.bank, self.finder = index, bank, finder
        photos, count = index.photos, len(index.photos)
        self.points = in_space(photos.facts["position"])
        self.places, pooling = Places(index.place_links, index.leaders), index.pooling
        self.impostors = usual_impostors(index.impostors, self.places)
        self.patches_of = PatchSource.of(photos, pooling, index.fixed.common) if pooling else None
        known = Evidence(count)
        known.note(encode(index.candidates.a, index.candidates.b), check=index.candidates.check)
        frames = np.flatnonzero(index.leaders != index.originals)
        bursts = adjacency(Edges(frames, index.leaders[frames]), np.full(len(frames), 0.5), count)
        self.links = known.links() + bursts

    def vectors_of(self, records: Sequence[Record]) -> Array:
        embeddings = (embedding_of(record, self.index.pooling) for record in records)
        # Vectors are computed one by one, so that none depends on the other queries in the batch.
        return np.array([through_fc7(np.array([own]), self.index.fc7)[0] for own in embeddings])


class QueryRanker(Ranker):
    """Finds at least `k` answers for each query, among the photos that `usable` marks."""

    def __init__(
        self, within: Searchable, records: Sequence[Record], usable: Array, k: int, checker: Checker
    ) -> None:
        index, first = within.index, len(within.index.photos)
        self._within, self.records, self._usable, self._k = within, records, usable, k
        self.vectors = within.vectors_of(records)
        self.shortlist = within.finder.nearest(self.vectors, max(SHORTLIST, k), usable)
        features = [record.features for record in records if record.features is not None]
        self.slots = np.array([compact(own, index.projection) for own in features])
        own = [record.patches for record in records if record.patches is not None]
        super().__init__(
            Evidence(first + len(records), queries=len(records)),
            first + np.arange(len(records)),
            replace(checker, bank=WithQueries(within.bank, first, self.slots)),
            within.patches_of and replace(within.patches_of, queries=own),
        )

    def nearest(self, round: int) -> Neighbours:
        return self.shortlist

    def by_context(self) -> list[Nomination]:
        places = in_space(np.array([record.facts["position"] for record in self.records]))
        located = np.flatnonzero(self._usable & np.isfinite(self._within.points[:, 0]))
        nearest = np.full((len(places), BY_GPS), -1)
        for row in np.flatnonzero(np.isfinite(places[:, 0])):
            metres = np.linalg.norm(self._within.points[located] - places[row], axis=1)
            nearest[row, : len(located)] = located[np.argsort(metres, kind="stable")[:BY_GPS]]
        return [(Nominator.GPS, from_lists(nearest, self.asking))]

    def paths(self) -> Scored:
        first = len(self._usable)
        own = self.evidence.links(PATH_PARTNERS * self._is_asking)[first:, :first]
        found = sparse.coo_array(own @ self._within.links)
        usable = self._usable[found.col]
        return encode(found.col, first + found.row)[usable], found.data[usable]

    def to_compare(self, shortlist: Neighbours) -> Array:
        """Every answer needs its patches compared, to be ranked among the others."""
        near = from_lists(shortlist.ids[:, : max(PATCH_SHORTLIST, self._k)], self.asking)
        matching = self.evidence["code"][strengths(self.evidence.rows) >= BY_CHANCE]
        return np.union1d(encode(*near), matching)

    def test_mirrors(self, nearest: Neighbours) -> None:
        """If one of a query's candidates matches better mirrored, checks the others so too."""
        super().test_mirrors(nearest)
        edges, near = self.evidence.edges, from_lists(nearest.ids[:, :PATCH_SHORTLIST], self.asking)
        mirrored = edges.b[are_flipped(self.evidence.rows)]
        suspects = encode(*near.take(np.isin(near.a, mirrored)))
        self.check_mirrored(np.union1d(suspects, self.evidence["code"][np.isin(edges.b, mirrored)]))
