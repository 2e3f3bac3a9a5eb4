"""Where a query was taken, from where the photos that it matches were."""

import numpy as np
import pymap3d

from pairpick.core.results import Position
from pairpick.queries.ranked import Ranked
from pairpick.ranking.queries import Searchable
from pairpick_index import Array

USED = 4  # answers; more lie further off, and widen the radius
SOFTNESS = 2.0  # of score, for a factor of e in an answer's weight; less leans on the first
REACH = 1.3  # times the spread; so that the radius holds the truth nine times in ten
UNKNOWN_SPACING, GPS_ERROR = 100.0, 5.0  # metres: for a geotag without any neighbour; and of one


def among(
    found: Ranked, points: Array, within: Searchable, least: float
) -> tuple[Array, float] | None:
    """A centre and a radius, given (photos, 3) points with NaN for those that have none.

    The radius is NaN if the answers have no neighbour with a point, by which to tell a scale.
    """
    rows = np.flatnonzero(~(found.chances < least) & np.isfinite(points[found.photos, 0]))
    if not len(rows):
        return None
    linked = within.links[found.photos[rows[:1]]]
    # Between the photos of two places lies neither.
    here = within.places.together(found.photos[rows])[0] | np.isin(
        found.photos[rows], linked.indices
    )
    rows = rows[here][:USED]
    weights, own = (
        np.exp((found.scores[rows] - found.scores[rows[0]]) / SOFTNESS),
        points[found.photos[rows]],
    )
    centre = np.average(own, axis=0, weights=weights)
    spread = np.average(np.sum((own - centre) ** 2, axis=1), weights=weights)
    # The query may lie as far from a photo as that photo's own best partners do.
    partners = linked.indices[np.argsort(-linked.data, kind="stable")]
    gaps = np.linalg.norm(points[partners] - own[0], axis=1)
    gaps = gaps[np.isfinite(gaps)][:USED]
    return centre, REACH * float(np.sqrt(spread + np.median(gaps) ** 2)) if len(gaps) else np.nan


def position_of(found: Ranked, within: Searchable, least: float) -> Position | None:
    """None unless an answer of that chance has a geotag."""
    if (circle := among(found, within.points, within, least)) is None:
        return None
    latitude, longitude, _ = pymap3d.ecef2geodetic(*circle[0])
    radius = UNKNOWN_SPACING if np.isnan(circle[1]) else np.hypot(circle[1], GPS_ERROR)
    return Position(round(float(latitude), 7), round(float(longitude), 7), round(float(radius), 1))
