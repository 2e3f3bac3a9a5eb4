"""The ranker for an index's own photos, which are each other's partners and teach fc7."""

import math
from dataclasses import dataclass

import numpy as np

from pairpick.comparison.check import Checked, Checker
from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import are_flipped, are_opposed, find_handedness
from pairpick.comparison.patches import PatchSource
from pairpick.comparison.places import are_linked
from pairpick.core.edges import Edges, components, decode, encode, from_lists
from pairpick.core.records import BY_CHANCE, CONFIDENT, FIRM, Nominator
from pairpick.embedding.fc7 import NO_FC7, fit_fc7, through_fc7
from pairpick.photos.context import Clips
from pairpick.ranking import nominate
from pairpick.ranking.nominate import Nomination, Scored
from pairpick.ranking.ranker import PATCH_SHORTLIST, SHORTLIST, Ranker
from pairpick.ranking.searching import Searcher
from pairpick.ranking.visits import across_visits, find_visits
from pairpick_index import Array, Neighbours

FITTING_ROUNDS = (1, 3)  # fc7 is fitted before these; each such fit costs a search
SECOND_NEIGHBOURS_KEPT = 8  # a photo; stored unchecked, for large budgets
# Two groups of so many photos are scenes. Among more than ORDINARY photos, a pair that joins two
# needs a check that rises by so much with each doubling. More would split true scenes.
STRAYS, ORDINARY, PER_DOUBLING = 5, 500, 1.5


@dataclass(frozen=True)
class Collection:
    """All by photo number."""

    facts: Array
    embeddings: Array
    clips: Clips
    members: Array  # the photos that are paired for themselves
    asking: Array  # those of them that have yet to look for partners
    nearest: Neighbours  # of those, by the embeddings
    fitting: bool  # fc7 is to be fitted; otherwise the embeddings have been through theirs


class OwnRanker(Ranker):
    def __init__(
        self,
        photos: Collection,
        evidence: Evidence,
        checker: Checker,
        patches_of: PatchSource | None,
        searcher: Searcher,
    ) -> None:
        super().__init__(evidence, photos.asking, checker, patches_of)
        self._photos, self._searcher, self._shortlist = photos, searcher, photos.nearest
        self.fc7, self.vectors, self.handedness = (
            NO_FC7,
            photos.embeddings,
            find_handedness(evidence),
        )
        self._matches: list[tuple[Array, Array]] = []  # sorted codes, and `Checked.matches`

    def nearest(self, round: int) -> Neighbours:
        photos = self._photos
        if round == 1 or (round in FITTING_ROUNDS and photos.fitting):
            self.fit()
            self._shortlist = self._searcher.among(
                self.vectors, photos.members, self.asking, SHORTLIST
            )
        return self._shortlist

    def fit(self) -> None:
        if (photos := self._photos).fitting:
            self.fc7 = fit_fc7(photos.embeddings, photos.members, self.evidence.confident)
            self.vectors = through_fc7(photos.embeddings, self.fc7)

    def by_context(self) -> list[Nomination]:
        photos, asking = self._photos, self._is_asking
        found = nominate.by_context(photos.facts, photos.clips.take(photos.members), photos.members)
        return [(by, edges.take(asking[edges.a] | asking[edges.b])) for by, edges in found]

    def paths(self) -> Scored:
        return self.evidence.paths()

    def from_afar(self, round: int) -> list[Nomination]:
        """By the embeddings, since fc7 has learnt what is known to be near."""
        if round > 1:
            return []
        photos, codes = self._photos, self.evidence["code"]
        known = np.r_[codes[~self.evidence.lacks("check", codes)], self.paths()[0]]
        far = photos.embeddings, photos.members, self.asking, photos.clips, known
        return [nominate.by_far_embeddings(*far)]

    def may_pair(self, edges: Edges) -> Array:
        return ~are_opposed(self.handedness, edges)

    def to_compare(self, shortlist: Neighbours) -> Array:
        """A pair that SIFT is sure of needs no second opinion."""
        photos, visits = self._photos, find_visits(self.evidence)
        # By the embeddings, since the pairs of one visit teach fc7 nothing about another.
        across = across_visits(
            photos.embeddings, photos.members, self.asking, visits, self._searcher
        )
        near = from_lists(shortlist.ids[:, :PATCH_SHORTLIST], self.asking)
        linked = self.evidence["code"][are_linked(self.evidence)]
        codes = np.setdiff1d(np.r_[encode(*near), encode(*across)], linked)
        self.evidence.note(codes := codes[self.may_pair(decode(codes))], Nominator.EMBEDDING)
        return codes

    def record(self, codes: Array, found: Checked) -> None:
        """A later check of a pair is the closer look, which only ever adds."""
        self.evidence.note(codes)
        earlier = self.evidence["check"][np.searchsorted(self.evidence["code"], codes)]
        self.evidence.note(codes, check=np.maximum(earlier, found.checks))
        self._matches.append((codes[found.checks >= CONFIDENT], found.matches))

    def mirror_suspects(self, nearest: Neighbours) -> Array:
        """With the next frames, where no run of firm matches leads from one to the other."""
        evidence, asking = self.evidence, self._is_asking
        edges, following = evidence.edges, evidence["nominators"] & Nominator.ORDER > 0
        # A mirror image of a symmetric facade matches firmly too, so a run ends at any suspect.
        clear = evidence.degrees(edges.take(are_flipped(evidence.rows))) == 0
        firm = evidence.near_in_context & (evidence["check"] >= 2 * FIRM)
        run = components(edges.take(firm & clear[edges.a] & clear[edges.b]), evidence.count)
        following &= (asking[edges.a] | asking[edges.b]) & (evidence["check"] >= BY_CHANCE)
        following &= run[edges.a] != run[edges.b]
        return np.union1d(super().mirror_suspects(nearest), evidence["code"][following])

    def test_mirrors(self, nearest: Neighbours) -> None:
        super().test_mirrors(nearest)
        self.handedness = find_handedness(self.evidence)
        self.evidence["check"][~self.may_pair(self.evidence.edges)] = 0

    def note_unchecked(self, shortlist: Neighbours) -> None:
        """A large budget also wants the likely pairs that no photo needed checked."""
        likely = self.best_unchecked(self.paths(), SECOND_NEIGHBOURS_KEPT * self._is_asking)
        for codes, nominator in (
            (nominate.shortlisted(shortlist, self.asking)[0], Nominator.EMBEDDING),
            (encode(*likely), Nominator.NEIGHBOURS),
        ):
            self.evidence.note(codes[self.evidence.lacks("check", codes)], nominator)

    def doubt_weak_joins(self) -> None:
        """The more photos there are, the more pairs of two scenes pass the check by chance."""
        evidence, checks = self.evidence, self.evidence["check"]
        level = CONFIDENT + PER_DOUBLING * math.log2(max(1, evidence.count / ORDINARY))
        sure = checks >= np.where(evidence.near_in_context, CONFIDENT, level)
        scene, (a, b) = components(evidence.edges.take(sure), evidence.count), evidence.edges
        large = np.bincount(scene)[scene] >= STRAYS
        checks[(checks >= CONFIDENT) & (scene[a] != scene[b]) & large[a] & large[b]] = CONFIDENT - 1

    def have_matches(self, codes: Array) -> Array:
        """For each of these confident pairs. Those from an earlier build are checked again.

        A pair that only the closer look could confirm then has none.
        """

        def known() -> Array:
            return np.concatenate([codes[:0], *(kept for kept, _ in self._matches)])

        if len(old := np.setdiff1d(codes, known())):
            found = self.checker.check(decode(old), "Looking at earlier pairs")
            self._matches.append((old[found.checks >= CONFIDENT], found.matches))
        return np.isin(codes, known())

    def matches(self, code: int) -> Array:
        """(n, 4) float32, of a pair that has them."""
        for codes, matches in self._matches:
            if (row := codes.searchsorted(code)) < len(codes) and codes[row] == code:
                return matches[row, ~np.isnan(matches[row, :, 0])].astype(np.float32)
        raise KeyError(code)
