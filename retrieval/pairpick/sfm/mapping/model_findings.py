"""Revises the look-alike findings of `disambiguation.judge` by what the mapped models show."""

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from pairpick.disambiguation.graph import Finding
from pairpick.sfm.mapping.folds import FoldCheck
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.models.model import Model
from pairpick_index import Array


class ModelFindings:
    """Checks several models against the view graph.

    `names` are the index's photos. In those named in `hidden`, a moving object covers points that
    the model expects, so their pairs make no conflict.
    """

    def __init__(
        self,
        suspects: Suspects,
        models: Sequence[Model],
        names: Sequence[str],
        hidden: Collection[str] = (),
    ) -> None:
        self._suspects, self._models = suspects, []
        for model in models:
            rows = model.rows_of(names)
            self._models.append(FoldCheck(suspects.graph, suspects.pairs.matches, model, rows))
        clear = ~np.isin(names, list(hidden))
        clear = clear[suspects.graph.a] & clear[suspects.graph.b]
        conflicts = [own.conflicts(suspects.found) for own in self._models]
        conflicts = [rows[clear[rows]] for rows in conflicts]
        # For each model, how many of its photos are in a fold.
        self.folded = [e.folded_photos(r) for e, r in zip(self._models, conflicts, strict=True)]
        self._folds = list(compress(zip(self._models, conflicts, strict=True), self.folded))
        self.is_folded = bool(self._folds)

    def bears_out(self, rows: Array) -> Array:
        """For each of those pairs, whether any model confirms it."""
        return np.array([any(e.bears_out(row) for e in self._models) for row in rows], bool)

    def share_borne_out(self) -> float:
        """Returns the share of the inliers that the largest model confirms."""
        return self._models[0].share_borne_out(self._suspects.found)

    def seam(self) -> Array:
        """Codes of the pairs to cut, in the largest model that is folded."""
        model, conflicts = self._folds[0]
        return self._suspects.pairs.codes[model.seam(self._suspects.found, conflicts)]

    def findings(self) -> Suspects:
        """Returns the revised findings.

        A contradicted pair that a model confirms is sound after all. A pair in a fold is undecided.
        """
        suspects, found = self._suspects, self._suspects.found
        doubted = np.flatnonzero(found.contradicted & (found.findings != Finding.FOLDING))
        suspects = suspects.with_findings(doubted[self.bears_out(doubted)], Finding.SOUND)
        # An undecided pair stays so while a contradicted pair casts doubt on it, or while no model
        # shows its photos to agree.
        rivalled = found.rivals[suspects.found.contradicted]
        for row in np.setdiff1d(
            np.flatnonzero(found.findings == Finding.UNDECIDED), rivalled
        ).tolist():
            if any(e.bears_out(row) and not e.clashes(row) for e in self._models):
                suspects = suspects.with_findings(np.array([row]), Finding.SOUND)
        unsure = [own.unsure_joins(suspects.found) for own in self._models]
        for rows in [*(conflicts for _, conflicts in self._folds), *unsure]:
            suspects = suspects.with_findings(rows, Finding.UNDECIDED)
        return suspects
