"""The loop that finds a photo's partners: nominate candidates, check them, and repeat.

Each round's results decide which photos are worth another round. A query goes through the same loop
as an index's own photos, except that it has no neighbours in capture order, and is no other photo's
candidate.
"""

from abc import ABC, abstractmethod

import numpy as np

from pairpick.comparison.check import Checked, Checker
from pairpick.comparison.evidence import Evidence
from pairpick.comparison.mirrors import are_flipped
from pairpick.comparison.patches import PatchSource
from pairpick.core.edges import Edges, best_per_photo, decode, encode, from_lists
from pairpick.core.records import CONFIDENT, Nominator
from pairpick.ranking import nominate
from pairpick.ranking.nominate import Nomination, Scored
from pairpick_index import Array, Neighbours

# The nearest neighbours retrieved for each photo. Those left unchecked serve large pair budgets and
# `repair`.
SHORTLIST = 50
# Pairs checked for each photo: its nearest vectors in the first round; then, in each later round,
# its next nearest vectors, and the photos that it shares partners with.
FIRST_BY_VECTORS, BY_VECTORS, BY_PATHS = 4, 2, 4
ROUNDS = 6  # Rounds after the first. Each further one finds a few more weak pairs.
# A photo goes into another round while it has fewer than FEW confident partners. It goes on up to
# ENOUGH if at least the share PAYING of its last round's checks were confident. A lower share finds
# more weak partners, at the cost of more failed checks.
FEW, ENOUGH, PAYING = 8, 28, 0.2
# The nearest neighbours of each photo whose patches are compared. Each takes about as long as a
# check.
PATCH_SHORTLIST = 20
# Each photo is checked mirrored against this many of its nearest vectors, and this many of its best
# confident partners.
MIRROR_TESTS = 2


class Ranker(ABC):
    """Fills `evidence` for the photos that are `asking`. `patches_of` is None without patches."""

    def __init__(
        self,
        evidence: Evidence,
        asking: Array,
        checker: Checker,
        patches_of: PatchSource | None,
    ) -> None:
        self.evidence, self.asking, self.checker = evidence, asking, checker
        self.patches_of, self._is_asking = patches_of, np.isin(np.arange(evidence.count), asking)

    @abstractmethod
    def nearest(self, round: int) -> Neighbours:
        """The shortlist of each asking photo. Round 0 is the first."""

    @abstractmethod
    def by_context(self) -> list[Nomination]:
        """Neighbours in place, time or order."""

    @abstractmethod
    def paths(self) -> Scored:
        """The pairs that share confident partners."""

    @abstractmethod
    def to_compare(self, shortlist: Neighbours) -> Array:
        """Codes of the pairs whose patches are to be compared."""

    def from_afar(self, round: int) -> list[Nomination]:
        """Any further pairs for that round, which the shortlists would hide."""
        return []

    def may_pair(self, edges: Edges) -> Array:
        return np.ones(len(edges.a), bool)

    def run(self) -> Neighbours:
        """Runs all the rounds, filling `evidence`, and returns the last shortlist."""
        evidence, first = self.evidence, self.nearest(0)
        by_vectors = from_lists(first.ids[:, :FIRST_BY_VECTORS], self.asking)
        self.check([*self.by_context(), (Nominator.EMBEDDING, by_vectors)], "Checking pairs")
        active, shortlist = self._is_asking, first
        for round in range(1, ROUNDS + 1):
            shortlist = self.nearest(round)
            if round > 1 and not active.any():
                continue
            nearest = nominate.shortlisted(shortlist, self.asking)
            nominations = [
                (Nominator.EMBEDDING, self.best_unchecked(nearest, BY_VECTORS * active)),
                (Nominator.NEIGHBOURS, self.best_unchecked(self.paths(), BY_PATHS * active)),
            ]
            paid = self.check(
                nominations + self.from_afar(round), f"Checking pairs, round {round + 1}"
            )
            held = evidence.degrees(evidence.confident)
            active = self._is_asking & ((held < FEW) | ((held < ENOUGH) & (paid >= PAYING)))
            # Mirror images are found early, so that later rounds are spent on true partners.
            if round == 1:
                self.test_mirrors(first)
        self.test_mirrors(first)
        if self.patches_of:
            self.compare(self.to_compare(shortlist))
        return shortlist

    def best_unchecked(self, scored: Scored, quota: Array) -> Edges:
        codes, merit = scored
        new = self.evidence.lacks("check", codes) & self.may_pair(decode(codes))
        return best_per_photo(decode(codes[new]), merit[new], quota)

    def check(self, nominations: list[Nomination], stage: str) -> Array:
        """Returns (photos,) the share of each photo's new checks that were confident."""
        codes, nominators = nominate.merge(nominations)
        self.evidence.note(codes, nominators)
        edges = decode(codes := codes[self.evidence.lacks("check", codes)])
        self.record(codes, found := self.checker.check(edges, stage))
        confident = self.evidence.degrees(edges.take(found.checks >= CONFIDENT))
        return confident / (self.evidence.degrees(edges) + 1e-9)

    def record(self, codes: Array, found: Checked) -> None:
        self.evidence.note(codes, check=found.checks)

    def mirror_suspects(self, nearest: Neighbours) -> Array:
        """Returns the codes of the pairs to check mirrored.

        A network hardly tells left from right, so a mirror image is among a photo's nearest
        vectors.
        """
        sure = self.evidence.take(self.evidence["check"] >= CONFIDENT)
        best = best_per_photo(sure.edges, sure["check"], MIRROR_TESTS * self._is_asking)
        return np.union1d(
            encode(*best), encode(*from_lists(nearest.ids[:, :MIRROR_TESTS], self.asking))
        )

    def test_mirrors(self, nearest: Neighbours) -> None:
        self.check_mirrored(self.mirror_suspects(nearest))

    def check_mirrored(self, codes: Array) -> None:
        codes = codes[self.evidence.lacks("mirror_check", codes)]
        found = self.checker.check(decode(codes), "Looking for mirror images", mirrored=True)
        self.evidence.note(codes, mirror_check=found.checks)

    def compare(self, codes: Array) -> None:
        """Compares the pairs' patches, with one photo mirrored if it matches better that way."""
        self.evidence.note(codes)
        codes, patches_of = codes[self.evidence.lacks("token", codes)], self.patches_of
        flipped = are_flipped(self.evidence.rows[np.searchsorted(self.evidence["code"], codes)])
        assert patches_of
        found = patches_of.compare(
            decode(codes), flipped, self.checker.workers, self.checker.progress
        )
        token, aligned, resemblance = found.T
        self.evidence.note(codes, token=token, aligned=aligned, resemblance=resemblance)
