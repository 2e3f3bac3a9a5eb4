"""Where a query was taken, from where the photos that it matches were."""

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

USED = 4  # answers that make the centre; more lie further off
SOFTNESS = 2.0  # of score, for a factor of e in an answer's weight; less leans on the first
LIKE_PAIRS = 30  # of the index give the radius; more are steadier, and less like the answer
# The radius is this many times the distance that nine in ten of those pairs stay under. A query is
# of another visit, and so lies a little further from its answers than the index's photos do.
REACH = 1.25
STALE = 10.0  # times as far from its partners as they are from theirs, a photo's position is wrong
UNKNOWN_SPACING, GPS_ERROR = 100.0, 5.0  # metres: for a geotag without any neighbour; and of one


class _Spacing(NamedTuple):
    """How far apart the index's confident pairs lie."""

    points: Array  # (photos, 3) with NaN for those whose position is wrong
    group: Array  # (photos,) each one's group
    groups: Array  # (pairs,) sorted; and for each pair its check's logarithm, and its distance
    levels: Array
    distances: Array


class Positions:
    """For (photos, 3) `points` of an index's photos, with NaN for those that have none."""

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
        """From the pairs that match about as well: of the photo's own group, if it has enough."""
        spacing = self._spacing
        start, end = spacing.groups.searchsorted(spacing.group[photo] + np.arange(2))
        own = slice(start, end) if end - start >= LIKE_PAIRS // 3 else slice(None)
        if not len(unlike := np.abs(spacing.levels[own] - np.log(max(check, 1)))):
            return np.nan
        like = np.argpartition(unlike, min(LIKE_PAIRS, len(unlike)) - 1)[:LIKE_PAIRS]
        return REACH * float(np.quantile(spacing.distances[own][like], 0.9))

    def circle(self, found: Ranked, least: float) -> tuple[Array, float] | None:
        """A centre and a radius, by the answers of at least that chance; None if none has a point.

        The radius is NaN if the index has no two photos by which to tell a scale.
        """
        points = self._spacing.points
        rows = np.flatnonzero(~(found.chances < least) & np.isfinite(points[found.photos, 0]))
        if not len(rows):
            return None
        # Between the photos of two places lies neither.
        linked = np.isin(found.photos[rows], self._within.links[found.photos[rows[:1]]].indices)
        rows = rows[self._within.places.together(found.photos[rows])[0] | linked][:USED]
        own, radius = (
            points[found.photos[rows]],
            self._radius(found.photos[rows[0]], found.checks[rows[0]]),
        )
        # Only the answers that agree with the most others count. Of a tie, the better one wins.
        agreeing = ~(np.linalg.norm(own[:, None] - own, axis=2) > 2 * radius)
        weights = np.exp((found.scores[rows] - found.scores[rows].max()).clip(-50) / SOFTNESS)
        return np.average(own, 0, weights * agreeing[agreeing.sum(1).argmax()]), radius


def _stale(edges: Edges, distances: Array, count: int) -> Array:
    """(photos,) bool, as for a fix that was left over from the last place."""
    photo, partner, stale = np.r_[edges.a, edges.b], np.r_[edges.b, edges.a], np.zeros(count, bool)
    if len(paired := np.unique(photo)):
        own = np.zeros(count)
        own[paired] = ndimage.median(np.tile(distances, 2), photo, paired)
        theirs = np.asarray(ndimage.median(own[partner], photo, paired))
        stale[paired] = (own[paired] > STALE * theirs) & (theirs > 0)
    return stale


def position_of(found: Ranked, geotags: Positions, least: float) -> Position | None:
    """None unless an answer of that chance has a geotag."""
    if (circle := geotags.circle(found, least)) is None:
        return None
    latitude, longitude, _ = pymap3d.ecef2geodetic(*circle[0])
    radius = UNKNOWN_SPACING if np.isnan(circle[1]) else np.hypot(circle[1], GPS_ERROR)
    return Position(round(float(latitude), 7), round(float(longitude), 7), round(float(radius), 1))
