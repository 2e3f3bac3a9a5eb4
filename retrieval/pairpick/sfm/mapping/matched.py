"""The pairs that a run has matched so far, and what the judge and the models say of them."""

import numpy as np

from pairpick.colmap.database import MOVER
from pairpick.core.edges import decode
from pairpick.core.options import PairOptions
from pairpick.pairs.rules import Rules
from pairpick.sfm.colmap.outcomes import Outcomes
from pairpick.sfm.geometry.model import Model
from pairpick.sfm.mapping.unfolding import Review
from pairpick.sfm.matching.own_matcher import OwnMatcher
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.matching.tries import run_rounds
from pairpick.sfm.matching.update import DatabaseUpdate
from pairpick_index import Array

ENOUGH = 10  # partners; more cost matches, and add little that the epipolar search doesn't
ENOUGH_TO_JOIN = 6  # the same for a photo that joins a model, and so moves no other camera
FOLDING = "folding"  # the topic of a database's notes on the pairs that were cut


class Matched:
    def __init__(self, update: DatabaseUpdate[OwnMatcher], choice: PairOptions) -> None:
        self.update, self.choice, self.outcomes = update, choice, update.outcomes()
        self.rules = Rules(update.index, choice, self.outcomes.present, update.index.photos.names)
        self.folding = np.empty(0, np.int64)  # codes of the pairs cut to undo a fold

    def sound(self, scene: Array | None = None) -> Outcomes:
        """Those for the mapper; among the photos that `scene` marks, if given."""
        codes = np.setdiff1d(self.outcomes.codes, np.r_[self.suspects.codes, self.rules.denied])
        a, b = decode(codes)
        return self.outcomes.only(codes if scene is None else codes[scene[a] & scene[b]])

    def match(self, known: Outcomes, asking: Array | None = None, enough: int = ENOUGH) -> None:
        index, match = self.update.index, self.update.try_pairs
        self.outcomes, _ = run_rounds(index, known, self.choice, match, asking, enough)
        self.judge()

    def judge(self) -> None:
        self.take(self.update.judge(self.outcomes, self.rules, self.folding))

    def take(self, suspects: Suspects) -> None:
        self.suspects = suspects
        self.update.set_aside(suspects, self.rules)

    def review(self, models: list[Model]) -> Review:
        names = self.update.database.names()
        hidden = {names[image] for image in self.update.database.notes(MOVER)}
        return Review(self.suspects, models, self.update.index.photos.names, hidden)

    def recall_cuts(self) -> None:
        database, names = self.update.database, self.update.index.photos.names
        cut = list(database.notes(FOLDING))
        self.folding = self.outcomes.codes[
            np.isin(database.pair_ids(names, decode(self.outcomes.codes)), cut)
        ]

    def note_cuts(self) -> None:
        database, names = self.update.database, self.update.index.photos.names
        database.forget_notes(FOLDING)
        for pair in database.pair_ids(names, decode(self.folding)):
            database.note(FOLDING, pair, "")
