"""The pairs that a run has matched so far, and how it matches more: in rounds, and then harder."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pairpick.colmap.database import DENIED
from pairpick.core.edges import Edges, decode, encode, look_up
from pairpick.core.options import PairOptions
from pairpick.core.records import Features
from pairpick.disambiguation.graph import Finding
from pairpick.pairs.rules import Rules
from pairpick.pairs.selection import ALL_PAIRS_PHOTOS, select_pairs
from pairpick.sfm.backend.tried_pairs import TriedPairs, read_tried_pairs
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.repair import PROMISING, pairs_to_retry, propose
from pairpick.sfm.matching.suspects import Suspects, suspects_in
from pairpick.store.catalog import Index
from pairpick_index import Array

# Pairs a photo in the first round. They are the surest, and enough to hold a scene together and to
# learn from.
FIRST_PER_PHOTO = 3
# Pairs a photo in each later round. Rounds are small, so that each learns from the last.
ROUND_PER_PHOTO = 2
MOST_TRIES_PER_PHOTO = 50  # bounds the work where every photo sees every other
# A round pays off if this share of its pairs verifies, or if it joins groups.
PAYING = 0.05
# Enough verified partners for a photo. More cost matching time, and add little to a model.
ENOUGH = 10
# The mapper runs again only if a second try multiplies some pair's inliers by over this.
GAIN = 1.2
# The topics of the database's notes on pairs that were cut to undo a fold, and on images that have
# been given extra features.
FOLDING, MORE = "folding", "more features"


class PairMatching:
    def __init__(self, builder: DatabaseBuilder, choice: PairOptions) -> None:
        self.builder, self.choice, self.tried_pairs = builder, choice, builder.tried_pairs()
        self.names = builder.index.photos.names
        self.rules = Rules(builder.index, choice, self.tried_pairs.present, self.names)
        # The codes of the pairs on which a model overrules the look-alike judge. Those in `folding`
        # were cut to undo a fold, and those in `cleared` were confirmed.
        self.folding = self.cleared = np.empty(0, np.int64)

    def sound(self, scene: Array | None = None) -> TriedPairs:
        """Returns the pairs for the mapper, which are neither suspected nor denied.

        Given the mask `scene`, it returns only those among its photos.
        """
        codes = np.setdiff1d(self.tried_pairs.codes, np.r_[self.suspects.codes, self.rules.denied])
        a, b = decode(codes)
        return self.tried_pairs.only(codes if scene is None else codes[scene[a] & scene[b]])

    def match(self, known: TriedPairs, asking: Array | None = None, enough: int = ENOUGH) -> None:
        index, match = self.builder.index, self.builder.try_pairs
        self.tried_pairs = run_rounds(index, known, self.choice, match, asking, enough)
        self.judge()

    def judge(self) -> None:
        builder, known = self.builder, (self.tried_pairs, self.rules)
        found = suspects_in(
            builder.database, self.names, builder.index, *known, builder.progress, self.folding
        )
        cleared = np.isin(found.pairs.codes, np.setdiff1d(self.cleared, self.folding))
        self.take(found.with_findings(cleared, Finding.SOUND))

    def take(self, suspects: Suspects) -> None:
        """Adopts these suspects, and hides their pairs in the database.

        The denied pairs are hidden too, as are the pairs of mirrored or excluded photos.
        """
        self.suspects, builder, aside = suspects, self.builder, suspects.codes
        builder.database.forget_notes(DENIED)
        # A user's database keeps mirrored photos, so their pairs must be hidden too.
        if len(self.rules.denied) or builder.mirrored.any():
            a, b = read_tried_pairs(builder.database, self.names, builder.project).verified
            barred = builder.mirrored[a] | builder.mirrored[b]
            denied = np.isin(encode(a, b), self.rules.denied)
            aside = np.union1d(aside, encode(a, b)[barred | denied])
            for pair in builder.database.pair_ids(self.names, (a[denied], b[denied])):
                builder.database.note(DENIED, pair, "")
        builder.note_excluded()
        builder.database.set_aside(builder.database.pair_ids(self.names, decode(aside)))
        builder.database.commit()

    def recall_cuts(self) -> None:
        pairs = self.builder.database.pair_ids(self.names, decode(self.tried_pairs.codes))
        self.folding = self.tried_pairs.codes[
            np.isin(pairs, list(self.builder.database.notes(FOLDING)))
        ]

    def note_cuts(self) -> None:
        self.builder.database.forget_notes(FOLDING)
        for pair in self.builder.database.pair_ids(self.names, decode(self.folding)):
            self.builder.database.note(FOLDING, pair, "")

    def try_harder(
        self, model: Array, scene: Array, more_features: bool, added: Array | None = None
    ) -> bool:
        """Matches harder for the photos outside model 0, and returns whether they gained matches.

        `model` has each photo's model number, or -1. Given the mask `added`, each pair that is
        tried includes one of its photos.
        """
        builder, before = self.builder, self.tried_pairs
        photos, edges = pairs_to_retry(builder.index, before, self.rules, model, scene)
        if added is not None:
            edges = edges.take(added[edges.a] | added[edges.b])
            photos = photos[np.isin(photos, edges)]
        new = ~np.isin(codes := encode(*edges), before.codes)
        afforded = np.cumsum(new) <= budget_of(self.choice, before) - len(before.codes)
        edges = edges.take((afforded | ~new) & ~np.isin(codes, self.suspects.codes))
        if len(edges.a) == 0:
            return False
        if more_features:
            self._add_features(photos)
        stored = builder.tried_pairs()
        inliers = look_up(stored.codes, stored.inliers, encode(*edges), -1)
        builder.match_pairs(edges, "Trying harder", to_beat=inliers)
        self.tried_pairs = after = builder.tried_pairs().only(
            np.union1d(before.codes, encode(*edges))
        )
        if gained := any(after.inliers > GAIN * look_up(before.codes, before.inliers, after.codes)):
            self.judge()
        return gained

    def _add_features(self, photos: Array) -> None:
        """Appends extra features after each photo's own, so that its matches keep their indices."""
        builder, database = self.builder, self.builder.database
        ids, done = database.ids(), database.notes(MORE)
        photos = photos[[ids[self.names[photo]] not in done for photo in photos]]
        found = builder.matcher.more_features([builder.files[photo] for photo in photos])
        for count, (photo, more) in enumerate(zip(photos, found, strict=True), 1):
            image = ids[self.names[photo]]
            parts = database.features(image), *(builder.clear_of_fixed(photo, own) for own in more)
            database.add_features(image, Features(*map(np.concatenate, zip(*parts, strict=True))))
            database.note(MORE, image, "")
            database.commit()
            builder.progress("Finding more features", count, len(photos))


def budget_of(choice: PairOptions, tried_pairs: TriedPairs) -> int:
    return choice.max_pairs or (choice.k or MOST_TRIES_PER_PHOTO) * int(tried_pairs.present.sum())


def run_rounds(
    index: Index,
    tried_pairs: TriedPairs,
    choice: PairOptions,
    match: Callable[[Edges, TriedPairs], TriedPairs],
    asking: Array | None = None,
    enough: float = np.inf,
) -> TriedPairs:
    """Matches pairs in rounds, each chosen by the results of those before.

    `match` tries some pairs, and adds them to the `TriedPairs`. The budget counts earlier tries
    too. Given a (photos,) mask `asking`, every pair includes one of its photos. `enough` is as for
    `propose`.
    """
    photos = int(tried_pairs.present.sum())
    budget = budget_of(choice, tried_pairs)
    rules = Rules(index, choice, tried_pairs.present, index.photos.names)
    rules.asking = asking
    per_photo = FIRST_PER_PHOTO if photos > ALL_PAIRS_PHOTOS else photos
    # Include the look-alikes that were suspected from thumbnails, since the judge of the verified
    # pairs needs the evidence on both sides.
    most = min(budget, per_photo * photos + len(rules.allowed))
    first = replace(choice, k=None, max_pairs=most, keep_look_alikes=True)
    chosen = select_pairs(index, first, tried_pairs.present).pairs
    edges = Edges(chosen.a, chosen.b).take(~np.isin(encode(chosen.a, chosen.b), tried_pairs.codes))
    edges = edges if asking is None else edges.take(asking[edges.a] | asking[edges.b])
    paying = True
    while (left := budget - len(tried_pairs.codes)) > 0:
        if len(edges.a) == 0:
            # Once rounds stop paying off, only unjoined groups and weakly connected photos get more
            # tries.
            most = min(left, ROUND_PER_PHOTO * photos)
            edges = propose(
                index, tried_pairs, rules, most, PROMISING if paying else np.inf, enough
            ).edges
        if len(edges.a) == 0:
            break
        before, tried_pairs = (
            tried_pairs,
            match(edges.take(np.arange(min(left, len(edges.a)))), tried_pairs),
        )
        tried = len(tried_pairs.codes) - len(before.codes)
        gained = len(tried_pairs.verified.a) - len(before.verified.a)
        paying = gained >= PAYING * tried or _joined(before) != _joined(tried_pairs)
        edges = edges.take(np.arange(0))
    return tried_pairs


def _joined(tried_pairs: TriedPairs) -> int:
    """Counts the grouped photos minus the groups, a number that rises with every join."""
    groups = tried_pairs.groups()
    return int((groups >= 0).sum() - groups.max() - 1)
