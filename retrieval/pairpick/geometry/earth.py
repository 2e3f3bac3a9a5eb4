"""Between GPS positions and metres east, north and up of an origin, on the WGS 84 ellipsoid."""

import numpy as np
import pymap3d

from pairpick_index import Array


def to_metres(places: Array, origin: Array) -> Array:
    """`places` (n, 3) and `origin` are latitude and longitude in degrees, and height in metres."""
    return np.column_stack(pymap3d.geodetic2enu(*places.T, *origin))


def to_places(metres: Array, origin: Array) -> Array:
    """The inverse of `to_metres`."""
    return np.column_stack(pymap3d.enu2geodetic(*metres.T, *origin))
