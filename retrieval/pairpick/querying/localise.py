"""Each query photo's best matches in an index, or none if it shows another place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pairpick.core.records import Nominator, Record
from pairpick.core.results import Progress
from pairpick.pairing import nominate
from pairpick.pairing.bank import open_bank
from pairpick.pairing.candidates import NO_PAIRS, check_and_score
from pairpick.pairing.check import Checker
from pairpick.pairing.duplicates import same_picture
from pairpick.pairing.edges import Edges, encode, from_lists
from pairpick.pairing.fixed import free_features
from pairpick.pairing.nominate import VOTE_LIMIT, count_votes, nearest, similarity
from pairpick.runtime.workers import Workers
from pairpick.store.catalog import Index
from pairpick_index import Array

RECOGNISED = 6.0  # the check that a query's best match must reach; lower lets strangers in
# More than a photo of the index gets, since a query has no second round and no neighbours in order.
QUERY_BY_EMBEDDING = 16
QUERY_BY_VOTES = 20
SAME_PICTURE_SCORE = 1000.0  # above any pair of different pictures


@dataclass(frozen=True)
class Localiser:
    index: Index
    asked_device: str
    torch_device: str
    workers: Workers
    progress: Progress

    def matches(self, records: Sequence[Record], usable: Array, k: int) -> list[dict[int, float]]:
        """For each record, up to k of the `usable` photos with their scores, best first."""
        originals, found = self.index.originals, [dict[int, float]() for _ in records]
        members = np.flatnonzero(usable & ~self.index.photos.facts["blank"])
        # One photo stands for each set of duplicates, so that they can't crowd out the rest.
        targets = np.sort(members[np.unique(originals[members], return_index=True)[1]])
        if len(targets) == 0 or not records:
            return found
        for query, target, score in zip(*self._scored(records, targets, k), strict=True):
            if len(found[query]) < k and not records[query].facts["blank"]:
                found[query][int(target)] = float(score)
        spare = np.setdiff1d(members, targets)
        for scores in found:
            for target, score in list(scores.items()):
                copies = spare[originals[spare] == originals[target]][: k - len(scores)]
                scores |= dict.fromkeys(copies.tolist(), score)
        return [dict(sorted(scores.items(), key=lambda item: -item[1])) for scores in found]

    def _scored(
        self, records: Sequence[Record], targets: Array, k: int
    ) -> tuple[Array, Array, Array]:
        """Queries, photos and scores, best first."""
        photos = self.index.photos
        width = max(2 * k, QUERY_BY_EMBEDDING * (1 if len(targets) <= VOTE_LIMIT else 3))
        asked = np.array([record.embedding for record in records])
        stored = photos.column("embeddings")[targets]
        found = nearest(
            stored, asked, width, "auto", self.asked_device, self.torch_device
        ).neighbours
        query, place = from_lists(found.ids)
        score = similarity(found.distances[found.ids >= 0])
        if self.index.manifest.rerank:
            query, place, score, check = self._checked(records, targets, Edges(query, place), score)
            sketches = photos.column("sketches")[targets]
            same = np.array(
                [
                    same_picture(records[q].sketch, sketches[p][None])[0]
                    for q, p in zip(query, place, strict=True)
                ]
            )
            score += SAME_PICTURE_SCORE * same
            known = np.isin(query, query[same | (check >= RECOGNISED)])
            query, place, score = query[known], place[known], score[known]
        order = np.argsort(-score, kind="stable")
        return query[order], targets[place[order]], score[order]

    def _checked(
        self, records: Sequence[Record], targets: Array, shortlist: Edges, likeness: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Queries, places in `targets`, scores and checks."""
        photos, voting = self.index.photos, len(targets) <= VOTE_LIMIT
        positions = np.array([record.facts["position"] for record in records])
        near = nominate.by_position(photos.facts["position"][targets], positions)
        # The bank holds the targets that are needed, and after them the queries.
        loaded = np.arange(len(targets)) if voting else np.union1d(shortlist.b, near[1].b)
        first = len(loaded)
        nominations = [
            (by, Edges(np.searchsorted(loaded, edges.b), edges.a + first))
            for by, edges in ((Nominator.EMBEDDING, shortlist), near)
        ]
        order = np.argsort(codes := encode(*nominations[0][1]))
        with open_bank(first + len(records)) as bank:
            bank.fill(
                free_features(photos, targets[loaded], self.index.fixed), self.index.projection
            )
            own = ((first + n, r.features) for n, r in enumerate(records) if r.features is not None)
            bank.fill(own, self.index.projection)
            votes = count_votes(bank, self.asked_device != "cpu", first) if voting else NO_PAIRS
            quota = np.where(np.arange(bank.count) < first, 0, QUERY_BY_VOTES)
            found, _ = check_and_score(
                [*nominations, nominate.by_votes(*votes, quota)],
                (codes[order], likeness[order]),
                votes,
                Checker(bank, self.workers, self.torch_device, self.progress),
                look_further=False,
            )
        return found.b - first, loaded[found.a], found.score, found.check
