"""Hold a mapped model against the pairs: which it bears out, and whether it is folded."""

from collections.abc import Sequence

import numpy as np

from pairpick.geometry.model import Model
from pairpick.geometry.poses import angles_between
from pairpick.judging.graph import Finding, Findings, ViewGraph
from pairpick.judging.judge import NEAR_VIEW
from pairpick.judging.skeleton import Skeleton
from pairpick_index import Array

TESTED = 4  # matches of a pair must have a point of the model, for it to say anything
NEAR = 4.0  # pixels that features were found at
CONFLICTING, STRONG = 0.35, 40  # the share missing; and matches, with fewer of which that is noise
DOUBTED_STEP = 0.15  # likewise, of the step that joins the two sides of a fold
SAME_SCALE = 1.5  # a ratio of distances; beyond it, one photo has detail that the other lacks
FOLDED = 0.1  # of a model's photos are in a conflict; fewer are a passer-by, or the sun on a wall


class Evidence:
    """`rows` has each photo's row of the model, or -1; `matches` has each pair's keypoints."""

    def __init__(
        self, graph: ViewGraph, matches: Sequence[Array], model: Model, rows: Array
    ) -> None:
        self._graph, self._matches, self._model, self._rows = graph, matches, model, rows
        self.inside = np.minimum(rows[graph.a], rows[graph.b]) >= 0

    def _points(self, row: int) -> tuple[Array, Array]:
        """The matches whose first end has a point, and the rays to it from both cameras."""
        a, b = self._rows[[self._graph.a[row], self._graph.b[row]]]
        seen, model = self._model.seen_by(a), self._model
        _, own, rows = np.intersect1d(seen.keypoint, self._matches[row][:, 0], return_indices=True)
        return rows, model.points[seen.point[own]] - model.centres[[a, b], None]

    def bears_out(self, row: int) -> bool:
        """Whether the first photo's points lie where the second has their matches."""
        if not self.inside[row] or len((found := self._points(row))[0]) < TESTED:
            return False
        (matches, (_, rays)), photo = found, self._rows[self._graph.b[row]]
        view, camera = self._graph.views(row)[1], self._model.camera(photo)
        matched = camera.rays(view.points[matches]) @ self._model.rotations[photo]
        misses = angles_between(matched, rays / np.linalg.norm(rays, axis=1, keepdims=True))
        return bool(np.median(misses) * camera.focal < NEAR * view.pixel)

    def conflicts(self, found: Findings) -> Array:
        """Rows of the pairs that the model takes for nearly one view, though much is missing:
        it puts one photo's points where the other plainly shows something else.
        """

        def nearly_one_view(row: int) -> bool:
            rays = self._points(row)[1]
            lengths = np.linalg.norm(rays, axis=2, keepdims=True)
            apart = np.median(angles_between(*rays / lengths))
            return apart < NEAR_VIEW and abs(np.log(np.median(np.divide(*lengths)))) < np.log(
                SAME_SCALE
            )

        doubted = self.inside & (found.missing > CONFLICTING) & (self._graph.strength >= STRONG)
        rows = np.flatnonzero(doubted & ~found.contradicted).tolist()
        rows = [row for row in rows if self.bears_out(row) and nearly_one_view(row)]
        skeleton = Skeleton(self._graph, found.skeleton if rows else found.skeleton[:0])

        def has_weak_step(row: int) -> bool:
            """Where each step between two photos agrees all over, parallax has hidden the rest."""
            way = skeleton.way(self._graph.a[row], self._graph.b[row])
            return way is not None and found.missing[skeleton.row[way.steps]].max() > DOUBTED_STEP

        return np.array(list(filter(has_weak_step, rows)), int)

    def folded_photos(self, conflicts: Array) -> int:
        """How many are in those conflicts; or 0, if too few to make a fold."""
        photos = len(np.union1d(self._graph.a[conflicts], self._graph.b[conflicts]))
        return photos * (photos > max(2, FOLDED * len(self._model)))


def seam(graph: ViewGraph, found: Findings, conflicts: Array) -> Array:
    """Rows of the pairs that hold the fold together: all those across the step of the skeleton
    that the conflicts' ways share, and that is the least trusted.
    """
    skeleton, blame = Skeleton(graph, found.skeleton), np.zeros(graph.photos)
    for row in conflicts.tolist():
        if way := skeleton.way(graph.a[row], graph.b[row]):
            blame[way.steps[found.trust[skeleton.row[way.steps]].argmin()]] += 1
    beyond = skeleton.beyond(int(blame.argmax()))
    return np.flatnonzero(
        (beyond[graph.a] != beyond[graph.b]) & (found.findings <= Finding.UNDECIDED)
    )
