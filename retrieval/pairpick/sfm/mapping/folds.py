"""Checks a model against the view graph: which pairs it confirms, and whether it is folded.

A model is *folded* when look-alike pairs have made the mapper merge two different places.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from pairpick.core.edges import Edges, adjacency, components
from pairpick.disambiguation.graph import Judgement, ViewGraph
from pairpick.disambiguation.judge import DISAGREEING
from pairpick.disambiguation.loops import AGREEING
from pairpick.disambiguation.missing import cell_counts, cells_hit
from pairpick.sfm.models.model import Model
from pairpick.sfm.verdict.measures import pair_error
from pairpick_index import Array

# About how many pairs are sampled to estimate the share that a model confirms.
SAMPLED = 300
# A model confirms a pair whose median reprojection error is under this, in pixels at the resolution
# of feature extraction.
NEAR = 4.0
# A pair is tested for a conflict if it lacks over MISSING of the matches that its photos should
# share, and has at least STRONG inliers.
MISSING, STRONG = 0.2, 30
# A photo is divided into a grid of SIDE cells a side. A cell counts if at least DUE matches are
# expected in it.
SIDE, DUE = 8, 4.0
# A pair conflicts if over this share of the cells that count have no match. Occlusion empties
# fewer.
CONFLICTING = 0.2
# The largest baseline of a pair that is tested, as a share of the scene's depth. From further
# apart, true pairs miss as many matches.
NEAR_VIEW = 0.4
# The largest ratio between the two photos' depths. Beyond it, one photo has detail that the other
# lacks.
SAME_SCALE = 1.5
# The camera's path between two photos is straight if it is at most this many times their baseline.
# A longer path may have doubled back.
STRAIGHT = 1.5
# A model is folded if over this share of its photos is in a conflict. Fewer are due to a passer-by,
# or to the sun on a wall.
FOLDED = 0.1
# If over REPETITIVE of a model's pairs are look-alikes, a pair that joins two parts needs
# ABOVE_LOOK_ALIKES times the upper quartile of the look-alikes' inliers. A higher factor also
# doubts sound models of repeated houses.
REPETITIVE, ABOVE_LOOK_ALIKES = 0.25, 1.5


class FoldCheck:
    """Checks one model against the view graph.

    `rows` has each photo's row in the model, or -1. `matches` has the keypoint indices of each
    pair's inliers.
    """

    def __init__(
        self, graph: ViewGraph, matches: Sequence[Array], model: Model, rows: Array
    ) -> None:
        self._graph, self._matches, self._model, self._rows = graph, matches, model, rows
        self.inside = np.minimum(rows[graph.a], rows[graph.b]) >= 0

    def bears_out(self, row: int) -> bool:
        """Whether the first photo's 3D points project onto their matches in the second photo."""
        if not self.inside[row]:
            return False
        (a, b), view = (
            self._rows[[self._graph.a[row], self._graph.b[row]]],
            self._graph.views(row)[1],
        )
        return pair_error(self._model, a, b, self._matches[row][:, 0], view) < NEAR

    def share_borne_out(self, found: Judgement) -> float:
        """Returns the share of inliers that lie in pairs which the model confirms.

        It counts the pairs that the mapper was given between the model's photos, and is 1 if there
        are none.
        """
        rows = np.flatnonzero(self.inside & ~found.contradicted)
        rows = rows[:: 1 + len(rows) // SAMPLED]
        failing = np.array([not self.bears_out(row) for row in rows.tolist()], bool)
        matches = self._graph.strength[rows]
        return 1 - matches[failing].sum() / max(1, matches.sum())

    def conflicts(self, found: Judgement) -> Array:
        """Returns the rows of the pairs that conflict with the model.

        The model gives such a pair's photos nearly the same view, yet it projects one photo's
        points where the other plainly shows something else.
        """
        doubted = self.inside & (found.missing > MISSING) & (self._graph.strength >= STRONG)
        rows = np.flatnonzero(doubted & ~found.contradicted).tolist()
        clashing = np.array([row for row in rows if self._is_near(row) and self.clashes(row)], int)
        return clashing[~self._are_passed_straight(found, clashing)]

    def _are_passed_straight(self, found: Judgement, rows: Array) -> Array:
        """Whether the camera went straight from one photo of each pair to the other.

        The path must be made of pairs that match all over the frame. No fold lies on such a path,
        so the missing points must be hidden by something in the foreground.
        """
        ends, centres = self._rows[np.array([self._graph.a, self._graph.b])], self._model.centres
        lengths = np.linalg.norm(centres[ends[0]] - centres[ends[1]], axis=1) + 1e-12
        steps = found.skeleton[(self.inside & (found.missing < DISAGREEING))[found.skeleton]]
        way = adjacency(Edges(*ends[:, steps]), lengths[steps], len(centres))
        walked = [csgraph.dijkstra(way, indices=a)[b] for a, b in ends[:, rows].T]
        return np.array(walked) <= STRAIGHT * lengths[rows]

    def _is_near(self, row: int) -> bool:
        a, b = self._rows[[self._graph.a[row], self._graph.b[row]]]
        near, far = np.sort(self._model.depths[[a, b]])
        apart = np.linalg.norm(self._model.centres[a] - self._model.centres[b])
        return bool(apart < NEAR_VIEW * near and far < SAME_SCALE * near) and self.bears_out(row)

    def clashes(self, row: int) -> bool:
        a, b = self._rows[[self._graph.a[row], self._graph.b[row]]]
        model, view = self._model, self._graph.views(row)[1]
        theirs, own = model.seen_by(a).point, model.seen_by(b)
        rays = (model.points[theirs] - model.centres[b]) @ model.rotations[b].T
        due = cells_hit(model.camera(b), rays / np.linalg.norm(rays, axis=1, keepdims=True), SIDE)
        common = own.pixels[np.isin(own.point, theirs)]
        shared, matched = (
            cell_counts(view._replace(points=p), SIDE) for p in (common, view.points)
        )
        # Scale the expected matches by the rate in the cells that do share points, so that blur or
        # a change of light is no conflict.
        counting = due * min(1, shared.sum() / max(1, due[shared > 0].sum())) >= DUE
        empty = counting & (shared + matched == 0)
        return bool(empty.sum() > max(3, CONFLICTING * counting.sum()))

    def folded_photos(self, conflicts: Array) -> int:
        """Returns how many photos are in those conflicts, or 0 if too few to make a fold."""
        photos = len(np.union1d(self._graph.a[conflicts], self._graph.b[conflicts]))
        return photos * self._make_a_fold(photos)

    def unsure_joins(self, found: Judgement) -> Array:
        """Returns the rows of the doubtful pairs that alone hold large parts of the model together.

        They are in the skeleton (the most trusted spanning forest), yet they match no better than
        look-alikes do, and not all over the frame. No loop can show such a pair to be wrong.
        """
        graph, false = self._graph, self.inside & found.contradicted
        if false.sum() <= REPETITIVE * self.inside.sum():
            return np.empty(0, int)
        level = ABOVE_LOOK_ALIKES * np.percentile(graph.strength[false], 75)
        sure = self.inside & ~false & ((graph.strength > level) | (found.missing < AGREEING))
        part = components(Edges(graph.a[sure], graph.b[sure]), graph.photos)
        sizes, rows = (
            np.bincount(part[self._rows >= 0]),
            found.skeleton[self.inside[found.skeleton]],
        )
        joins = rows[part[graph.a[rows]] != part[graph.b[rows]]]
        return joins if self._make_a_fold(sizes.sum() - sizes.max()) else joins[:0]

    def _make_a_fold(self, photos: int) -> bool:
        return bool(photos > max(2, FOLDED * len(self._model)))

    def seam(self, found: Judgement, conflicts: Array) -> Array:
        """Returns the rows of the pairs that hold a fold together.

        Photos are merged into sides, by the most trusted pairs first, but two photos in conflict
        never go on one side. The seam is the pairs between those sides that the model confirms.
        """
        graph, kept = self._graph, np.flatnonzero(self.inside & ~found.contradicted)
        sides, foes = DisjointSet(range(graph.photos)), defaultdict[int, set[int]](set)
        for a, b in zip(graph.a[conflicts].tolist(), graph.b[conflicts].tolist(), strict=True):
            foes[a].add(b)
            foes[b].add(a)
        between = []
        for row in kept[np.argsort(-found.trust[kept], kind="stable")].tolist():
            a, b = sides[int(graph.a[row])], sides[int(graph.b[row])]
            if a != b and any(sides[foe] == b for foe in foes[a]):
                between.append(row)
            elif sides.merge(a, b):
                foes[sides[a]] = foes[a] | foes[b]
        return np.array(list(filter(self.bears_out, between)), int)
