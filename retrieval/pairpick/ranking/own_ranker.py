"""The ranker for an index's own photos, whose confident pairs also serve to fit fc7."""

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

FITTING_ROUNDS = (1, 3)  # fc7 is fitted before these rounds; each fit costs a new search.
# For each photo, this many partners of its partners are stored unchecked, for large pair budgets.
SECOND_NEIGHBOURS_KEPT = 8
# A group of at least STRAYS photos counts as a scene. To join two scenes, a pair needs a check
# above CONFIDENT by PER_DOUBLING for each doubling of the collection beyond ORDINARY photos. A
# steeper rise would split true scenes.
STRAYS, ORDINARY, PER_DOUBLING = 5, 500, 1.5


@dataclass(frozen=True)
class Collection:
    """The input of `OwnRanker`. Photos are referred to by their numbers in the index."""

    facts: Array
    embeddings: Array
    clips: Clips
    members: Array  # the photos to pair: no blanks or duplicates, and one frame of each burst
    asking: Array  # the members that have yet to look for partners
    nearest: Neighbours  # the nearest neighbours of `asking`, by the embeddings
    # Whether fc7 is to be fitted. If not, `embeddings` have been through an fc7 already.
    fitting: bool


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
        """Nominates loop closures, in round 1 only.

        It searches the embeddings from before fc7, since fc7 has learnt what is already known to be
        near.
        """
        if round > 1:
            return []
        photos, codes = self._photos, self.evidence["code"]
        known = np.r_[codes[~self.evidence.lacks("check", codes)], self.paths()[0]]
        far = photos.embeddings, photos.members, self.asking, photos.clips, known
        return [nominate.by_far_embeddings(*far)]

    def may_pair(self, edges: Edges) -> Array:
        return ~are_opposed(self.handedness, edges)

    def to_compare(self, shortlist: Neighbours) -> Array:
        """Returns the shortlisted and cross-visit pairs, except those that SIFT is sure of."""
        photos, visits = self._photos, find_visits(self.evidence)
        # The search uses the embeddings from before fc7, since the pairs of one visit teach fc7
        # nothing about another.
        across = across_visits(
            photos.embeddings, photos.members, self.asking, visits, self._searcher
        )
        near = from_lists(shortlist.ids[:, :PATCH_SHORTLIST], self.asking)
        linked = self.evidence["code"][are_linked(self.evidence)]
        codes = np.setdiff1d(np.r_[encode(*near), encode(*across)], linked)
        self.evidence.note(codes := codes[self.may_pair(decode(codes))], Nominator.EMBEDDING)
        return codes

    def record(self, codes: Array, found: Checked) -> None:
        """Records checks and their matches. A second check, the closer look, never lowers one."""
        self.evidence.note(codes)
        earlier = self.evidence["check"][np.searchsorted(self.evidence["code"], codes)]
        self.evidence.note(codes, check=np.maximum(earlier, found.checks))
        self._matches.append((codes[found.checks >= CONFIDENT], found.matches))

    def mirror_suspects(self, nearest: Neighbours) -> Array:
        """Also suspects the neighbours in capture order that no chain of firm pairs connects."""
        evidence, asking = self.evidence, self._is_asking
        edges, following = evidence.edges, evidence["nominators"] & Nominator.ORDER > 0
        # A mirror image of a symmetric facade matches firmly too, so a chain ends at any photo that
        # has a flipped pair.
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
        """Adds the likely pairs that were never checked, since a large pair budget can use them."""
        likely = self.best_unchecked(self.paths(), SECOND_NEIGHBOURS_KEPT * self._is_asking)
        for codes, nominator in (
            (nominate.shortlisted(shortlist, self.asking)[0], Nominator.EMBEDDING),
            (encode(*likely), Nominator.NEIGHBOURS),
        ):
            self.evidence.note(codes[self.evidence.lacks("check", codes)], nominator)

    def doubt_weak_joins(self) -> None:
        """Lowers the weak checks that join two scenes to below CONFIDENT.

        The more photos there are, the more pairs of two different scenes pass the check by chance.
        """
        evidence, checks = self.evidence, self.evidence["check"]
        level = CONFIDENT + PER_DOUBLING * math.log2(max(1, evidence.count / ORDINARY))
        sure = checks >= np.where(evidence.near_in_context, CONFIDENT, level)
        scene, (a, b) = components(evidence.edges.take(sure), evidence.count), evidence.edges
        large = np.bincount(scene)[scene] >= STRAYS
        checks[(checks >= CONFIDENT) & (scene[a] != scene[b]) & large[a] & large[b]] = CONFIDENT - 1

    def have_matches(self, codes: Array) -> Array:
        """Returns whether the matches of each of these confident pairs are at hand.

        Pairs from an earlier build are checked again to get them. A pair that only the closer look
        could confirm then has none.
        """

        def known() -> Array:
            return np.concatenate([codes[:0], *(kept for kept, _ in self._matches)])

        if len(old := np.setdiff1d(codes, known())):
            found = self.checker.check(decode(old), "Looking at earlier pairs")
            self._matches.append((old[found.checks >= CONFIDENT], found.matches))
        return np.isin(codes, known())

    def matches(self, code: int) -> Array:
        """Returns a pair's (n, 4) float32 matches: x and y in the first photo, then the second."""
        for codes, matches in self._matches:
            if (row := codes.searchsorted(code)) < len(codes) and codes[row] == code:
                return matches[row, ~np.isnan(matches[row, :, 0])].astype(np.float32)
        raise KeyError(code)
