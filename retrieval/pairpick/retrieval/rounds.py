"""Check pairs in rounds. Each teaches fc7, and says for which photos another is worth its time."""

from dataclasses import dataclass

import numpy as np

from pairpick.core.edges import (
    Edges,
    best_per_photo,
    components,
    decode,
    encode,
    from_lists,
    look_up,
)
from pairpick.core.records import CONFIDENT, UNCHECKED, Nominator
from pairpick.retrieval import crowds, nominate
from pairpick.retrieval.check import Checked, Checker
from pairpick.retrieval.context import Clips
from pairpick.retrieval.fitting import fit_fc7, through_fc7
from pairpick.retrieval.nominate import Nomination, Scored
from pairpick.retrieval.searching import Searcher
from pairpick_index import Array

SHORTLIST = 50  # neighbours kept a photo; those left unchecked serve large budgets and repair
# Checks a photo: in the first round by the trunk's vectors, then in each by fc7's and by paths.
BY_TRUNK, BY_FC7, BY_NEIGHBOURS = 4, 2, 4
LIKELY = 8  # the same of partners of partners
ROUNDS = 6  # after the first; each further one finds a few more weak pairs
FITS = (0, 2)  # the rounds before which fc7 is fitted; each such fit costs a search
SIFT = 1  # a crowd is sifted after this round too, which leaves time to find true partners
# A photo goes on while it has under FEW partners, or under ENOUGH and this share of its last
# round's checks were confident. Lower finds more weak partners, for more failed checks.
FEW, ENOUGH, PAYING = 8, 28, 0.2


class Checks:
    """The pairs nominated so far, sorted by code, with the checks of those that have had one."""

    def __init__(self, checker: Checker, count: int) -> None:
        self._checker, self.count = checker, count
        self.codes, self.checks = np.empty(0, np.int64), np.empty(0, np.float32)
        self.nominators = np.empty(0, np.uint8)
        self._matches: list[tuple[Array, Array]] = []  # sorted codes, and `Checked.matches`
        self._mirrored: Scored = self.codes, self.checks  # checks with the mirror image
        self._hands = np.arange(2 * count).reshape(2, count)

    @property
    def confident(self) -> Edges:
        return decode(self.codes[self.checks >= CONFIDENT])

    @property
    def _vouched(self) -> Array:
        """Which pairs are confident, and near in place, time or order too."""
        near = self.nominators & (Nominator.GPS | Nominator.TIME | Nominator.ORDER) > 0
        return near & (self.checks >= CONFIDENT)

    def are_opposed(self, edges: Edges) -> Array:
        """Which pairs are known to have one mirrored photo."""
        return self._hands[0, edges.a] == self._hands[1, edges.b]

    def note(
        self, codes: Array, nominators: Array | np.uint8, checks: Array | float = UNCHECKED
    ) -> None:
        """Add distinct pairs, or add to what is known of them."""
        merged = np.union1d(self.codes, codes)
        self.nominators = look_up(self.codes, self.nominators, merged)
        self.codes, self.checks = merged, look_up(self.codes, self.checks, merged, UNCHECKED)
        rows = np.searchsorted(merged, codes)
        self.nominators[rows] |= nominators
        self.checks[rows] = np.maximum(self.checks[rows], checks)

    def is_checked(self, codes: Array) -> Array:
        return look_up(self.codes, self.checks, codes, UNCHECKED) != UNCHECKED

    def check(self, nominations: list[Nomination], stage: str) -> Array:
        """Returns (photos,) the share of each photo's new checks that were confident."""
        codes, nominators = nominate.merge(nominations)
        self.note(codes, nominators)
        edges = decode(codes := codes[~self.is_checked(codes)])
        self.record(codes, found := self._checker.check(edges, stage))
        return self.degrees(edges.take(found.checks >= CONFIDENT)) / (self.degrees(edges) + 1e-9)

    def record(self, codes: Array, found: Checked) -> None:
        self.note(codes, np.zeros(len(codes), np.uint8), found.checks)
        self._matches.append((codes[found.checks >= CONFIDENT], found.matches))

    def sift_crowd(self, alike: Array, asking: Array) -> Array:
        """Take the confidence from the pairs that `crowds` finds false.

        Returns which pairs have one mirrored photo. The codes `alike` are of checked pairs among
        which a photo's own mirror image would be.
        """
        own = self.confident.take(np.logical_or(*np.isin(self.confident, asking)))
        new = np.setdiff1d(np.r_[encode(*own), alike], self._mirrored[0])
        # Photos that vouched pairs join, as in a flight or a video, have one hand in any case.
        run = components(decode(self.codes[self._vouched]), self.count)
        new = new[np.not_equal(*run[np.array(decode(new))])]
        found = self._checker.check(decode(new), "Looking for mirror images", mirrored=True)
        order = np.argsort(codes := np.r_[self._mirrored[0], new])
        self._mirrored = codes[order], np.r_[self._mirrored[1], found.checks][order]
        mirrored, edges = look_up(*self._mirrored, self.codes), decode(self.codes)
        rows = np.flatnonzero((self.checks >= CONFIDENT) | (mirrored >= 2 * CONFIDENT))
        evidence = self.checks[rows], mirrored[rows], self._vouched[rows]
        self._hands = crowds.find_hands(edges.take(rows), *evidence, self.count)
        self.checks[(opposed := self.are_opposed(edges))] = 0
        rows = np.flatnonzero(self.checks >= CONFIDENT)
        weak = crowds.by_chance(self.confident, self.checks[rows], self._vouched[rows], self.count)
        self.checks[rows[weak]] = CONFIDENT - 1
        return opposed

    def drop(self, rows: Array) -> None:
        self.codes, self.checks = self.codes[~rows], self.checks[~rows]
        self.nominators = self.nominators[~rows]

    def degrees(self, edges: Edges) -> Array:
        return np.bincount(np.concatenate(edges), minlength=self.count)

    def have_matches(self, codes: Array) -> Array:
        """For each of these confident pairs. Those from an earlier build are checked again.

        A pair that only the closer look could confirm then has none.
        """

        def known() -> Array:
            return np.concatenate([codes[:0], *(kept for kept, _ in self._matches)])

        if len(old := np.setdiff1d(codes, known())):
            found = self._checker.check(decode(old), "Looking at earlier pairs")
            self._matches.append((old[found.checks >= CONFIDENT], found.matches))
        return np.isin(codes, known())

    def matches(self, code: int) -> Array:
        """(n, 4) float32, of a pair that has them."""
        for codes, matches in self._matches:
            if (row := codes.searchsorted(code)) < len(codes) and codes[row] == code:
                return matches[row, ~np.isnan(matches[row, :, 0])].astype(np.float32)
        raise KeyError(code)


@dataclass(frozen=True)
class Collection:
    """All by photo number."""

    facts: Array
    embeddings: Array
    clips: Clips
    members: Array  # the photos that are paired for themselves
    asking: Array  # those of them that have yet to look for partners


def find_partners(
    photos: Collection, nearest: Array, checks: Checks, searcher: Searcher, fc7: Array | None
) -> Array:
    """Fills `checks`, and returns fc7, which is fitted on all of them unless given.

    `nearest` has the neighbours of the photos that are asking, by the trunk's vectors.
    """
    members, asking, embeddings = photos.members, photos.asking, photos.embeddings
    active = is_asking = np.isin(np.arange(checks.count), asking)
    context = nominate.by_context(photos.facts, photos.clips.take(members), members)
    first = [(by, edges.take(active[edges.a] | active[edges.b])) for by, edges in context]
    first.append((Nominator.EMBEDDING, from_lists(nearest[:, :BY_TRUNK], asking)))
    checks.check(first, "Checking pairs")

    def best_unchecked(scored: Scored, quota: int) -> Edges:
        new = ~checks.is_checked(scored[0]) & ~checks.are_opposed(decode(scored[0]))
        return best_per_photo(decode(scored[0][new]), scored[1][new], quota * active)

    fitting, crowded, alike = fc7 is None, len(members) > crowds.CROWD, encode(*first[-1][1])
    for number in range(ROUNDS):
        if number == 0 or (fitting and number in FITS):
            fc7 = fit_fc7(embeddings, members, checks.confident) if fitting else fc7
            assert fc7 is not None
            vectors = through_fc7(embeddings, fc7)
            neighbours = searcher.among(vectors, members, asking, SHORTLIST)
            shortlist = nominate.shortlisted(neighbours, asking)
        paths = nominate.paths(checks.codes, checks.checks, checks.count)
        nominations = [
            (Nominator.EMBEDDING, best_unchecked(shortlist, BY_FC7)),
            (Nominator.NEIGHBOURS, best_unchecked(paths, BY_NEIGHBOURS)),
        ]
        if number == 0:  # by the trunk, since fc7 has learnt what is known to be near
            known = np.r_[checks.codes[checks.checks != UNCHECKED], paths[0]]
            far = embeddings, members, asking, photos.clips, known
            nominations.append(nominate.by_far_embeddings(*far))
        paid = checks.check(nominations, f"Checking pairs, round {number + 2}")
        if crowded and number == SIFT:
            checks.sift_crowd(alike, asking)
        held = checks.degrees(checks.confident)
        active = is_asking & ((held < FEW) | ((held < ENOUGH) & (paid >= PAYING)))
    # A large budget also wants the likely pairs that no photo needed checked.
    active = is_asking
    likely = encode(
        *best_unchecked(nominate.paths(checks.codes, checks.checks, checks.count), LIKELY)
    )
    for codes, by in ((shortlist[0], Nominator.EMBEDDING), (likely, Nominator.NEIGHBOURS)):
        checks.note(codes[~checks.is_checked(codes)], np.uint8(by))
    if crowded:
        checks.drop(checks.sift_crowd(alike, asking))
    assert fc7 is not None
    return fit_fc7(embeddings, members, checks.confident) if fitting else fc7
