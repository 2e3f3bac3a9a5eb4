"""What mapped models say of the judge's findings."""

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from pairpick.judging.graph import Finding
from pairpick.sfm.geometry.model import Model
from pairpick.sfm.mapping.folds import Evidence
from pairpick.sfm.matching.suspects import Suspects
from pairpick_index import Array


class Review:
    """`names` are the index's photos. In those `hidden`, a mover covers what the model expects."""

    def __init__(
        self,
        suspects: Suspects,
        models: Sequence[Model],
        names: Sequence[str],
        hidden: Collection[str] = (),
    ) -> None:
        self._suspects, self._evidence = suspects, []
        for model in models:
            rows = model.rows_of(names)
            self._evidence.append(Evidence(suspects.graph, suspects.pairs.matches, model, rows))
        clear = ~np.isin(names, list(hidden))
        clear = clear[suspects.graph.a] & clear[suspects.graph.b]
        conflicts = [evidence.conflicts(suspects.found) for evidence in self._evidence]
        conflicts = [rows[clear[rows]] for rows in conflicts]
        folded = [e.folded_photos(rows) for e, rows in zip(self._evidence, conflicts, strict=True)]
        self._folds = list(compress(zip(self._evidence, conflicts, strict=True), folded))
        # Photos in a model, less those in a fold; the largest model's count twice.
        sound = [len(model) - photos for model, photos in zip(models, folded, strict=True)]
        self.explained, self.is_folded = sum(sound) + sum(sound[:1]), bool(self._folds)

    def share_borne_out(self) -> float:
        """By the largest model."""
        return self._evidence[0].share_borne_out(self._suspects.found)

    def seam(self) -> Array:
        """Codes of the pairs to cut, in the largest model that is folded."""
        evidence, conflicts = self._folds[0]
        return self._suspects.pairs.codes[evidence.seam(self._suspects.found, conflicts)]

    def findings(self) -> Suspects:
        """A pair that a model bears out is sound after all. One in a fold or tear is undecided."""
        suspects, found = self._suspects, self._suspects.found
        doubted = np.flatnonzero(found.contradicted & (found.findings != Finding.FOLDING)).tolist()
        cleared = [row for row in doubted if any(e.bears_out(row) for e in self._evidence)]
        suspects = suspects.with_findings(np.array(cleared, int), Finding.SOUND)
        # A step stays in doubt while a rival does, or while no model shows its photos to agree.
        rivalled = found.rivals[suspects.found.contradicted]
        for row in np.setdiff1d(
            np.flatnonzero(found.findings == Finding.UNDECIDED), rivalled
        ).tolist():
            if any(e.bears_out(row) and not e.clashes(row) for e in self._evidence):
                suspects = suspects.with_findings(np.array([row]), Finding.SOUND)
        # Tears are not cut: the true pairs across one are too weak to map by themselves.
        tears = [evidence.tears(found) for evidence in self._evidence]
        for rows in [*(conflicts for _, conflicts in self._folds), *tears]:
            suspects = suspects.with_findings(rows, Finding.UNDECIDED)
        return suspects
