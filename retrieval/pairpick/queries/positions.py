"""Estimates where a query was taken, from the positions of the photos that it matches."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymap3d
from scipy import ndimage

from pairpick.core.edges import Edges, components
from pairpick.core.records import CONFIDENT
from pairpick.core.results import Position
from pairpick.queries.query import Ranked
from pairpick.ranking.query_ranker import Searchable
from pairpick_index import Array

# How many of the best answers are averaged for the position. Later ones lie further off.
USED = 4
# The softmax temperature of the answers' weights, in units of score. A lower one leans more on the
# first answer.
SOFTNESS = 2.0
# The radius is estimated from this many of the index's pairs, those whose pair checks are nearest
# to the answer's. More give a steadier estimate, from pairs that are less like the answer.
LIKE_PAIRS = 30
# The radius is this multiple of the 90th percentile of those pairs' distances. A query comes from
# another visit, and so lies a little further from its answers than indexed photos do from theirs.
REACH = 1.25
# A photo's position counts as wrong if it lies this many times as far from its partners as they lie
# from their own partners.
STALE = 10.0
# Both are in metres: the radius for a geotag with no neighbour to give a scale, and the error of a
# single geotag.
UNKNOWN_SPACING, GPS_ERROR = 100.0, 5.0


class _Spacing(NamedTuple):
    """How far apart the index's confident pairs lie."""

    points: Array  # (photos, 3) with NaN for those whose position is wrong
    group: Array  # (photos,) each photo's connected component under the confident pairs
    # The last three have shape (pairs,), and are sorted by group. They hold each pair's group, the
    # logarithm of its pair check, and the distance between its two photos.
    groups: Array
    levels: Array
    distances: Array


class Positions:
    """Estimates a query's position from the positions of an index's photos.

    `points` has shape (photos, 3), with NaN for a photo that has no position.
    """

    def __init__(self, points: Array, within: Searchable) -> None:
        self._points, self._within = points, within

    @cached_property
    def _spacing(self) -> _Spacing:
        pairs, points = self._within.index.candidates, self._points.copy()
        pairs = pairs.take(pairs.check >= CONFIDENT)
        group = components(Edges(pairs.a, pairs.b), len(points))
        distances = np.linalg.norm(points[pairs.a] - points[pairs.b], axis=1)
        pairs, distances = pairs.take(np.isfinite(distances)), distances[np.isfinite(distances)]
        stale = _stale(Edges(pairs.a, pairs.b), distances, len(points))
        rows = np.flatnonzero(~(stale[pairs.a] | stale[pairs.b]))
        rows, points[stale] = rows[np.argsort(group[pairs.a[rows]], kind="stable")], np.nan
        return _Spacing(
            points, group, group[pairs.a[rows]], np.log(pairs.check[rows]), distances[rows]
        )

    def _radius(self, photo: int, check: float) -> float:
        """Estimates how far a query lies from `photo`, given the pair check between them.

        It uses the index's pairs that match about as well, and takes them from the photo's own
        group if that has enough.
        """
        spacing = self._spacing
        start, end = spacing.groups.searchsorted(spacing.group[photo] + np.arange(2))
        own = slice(start, end) if end - start >= LIKE_PAIRS // 3 else slice(None)
        if not len(unlike := np.abs(spacing.levels[own] - np.log(max(check, 1)))):
            return np.nan
        like = np.argpartition(unlike, min(LIKE_PAIRS, len(unlike)) - 1)[:LIKE_PAIRS]
        return REACH * float(np.quantile(spacing.distances[own][like], 0.9))

    def circle(self, found: Ranked, least: float) -> tuple[Array, float] | None:
        """Returns a centre and a radius, from the answers whose chance is at least `least`.

        Returns None if none of those answers has a position. The radius is NaN if the index has no
        two photos by which to tell a scale.
        """
        points = self._spacing.points
        rows = np.flatnonzero(~(found.chances < least) & np.isfinite(points[found.photos, 0]))
        if not len(rows):
            return None
        # Use only the answers at the first one's place, since an average of two places would lie at
        # neither.
        linked = np.isin(found.photos[rows], self._within.links[found.photos[rows[:1]]].indices)
        rows = rows[self._within.places.together(found.photos[rows])[0] | linked][:USED]
        own, radius = (
            points[found.photos[rows]],
            self._radius(found.photos[rows[0]], found.checks[rows[0]]),
        )
        # Average only the answers near the one that has the most others near it. In a tie, the
        # better-ranked answer wins.
        agreeing = ~(np.linalg.norm(own[:, None] - own, axis=2) > 2 * radius)
        weights = np.exp((found.scores[rows] - found.scores[rows].max()).clip(-50) / SOFTNESS)
        return np.average(own, 0, weights * agreeing[agreeing.sum(1).argmax()]), radius


def _stale(edges: Edges, distances: Array, count: int) -> Array:
    """Returns a (photos,) mask of wrong positions, such as a GPS fix from the last place."""
    photo, partner, stale = np.r_[edges.a, edges.b], np.r_[edges.b, edges.a], np.zeros(count, bool)
    if len(paired := np.unique(photo)):
        own = np.zeros(count)
        own[paired] = ndimage.median(np.tile(distances, 2), photo, paired)
        theirs = np.asarray(ndimage.median(own[partner], photo, paired))
        stale[paired] = (own[paired] > STALE * theirs) & (theirs > 0)
    return stale


def position_of(found: Ranked, geotags: Positions, least: float) -> Position | None:
    """Returns the query's position, or None if no answer with a chance of `least` has a geotag."""
    if (circle := geotags.circle(found, least)) is None:
        return None
    latitude, longitude, _ = pymap3d.ecef2geodetic(*circle[0])
    radius = UNKNOWN_SPACING if np.isnan(circle[1]) else np.hypot(circle[1], GPS_ERROR)
    return Position(round(float(latitude), 7), round(float(longitude), 7), round(float(radius), 1))
