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


def proj_pipelines(origin: list[float]) -> dict[str, str]:
    """For PROJ, from those metres: to longitude, latitude and height; and to the origin's UTM."""
    latitude, longitude, height = origin
    zone, south = int((longitude + 180) // 6) % 60 + 1, bool(latitude < 0)
    start = (
        f"+proj=pipeline +ellps=WGS84 +step +inv +proj=topocentric +lat_0={latitude} "
        f"+lon_0={longitude} +h_0={height} +step +inv +proj=cart +step"
    )
    return {
        "to_wgs84": f"{start} +proj=unitconvert +xy_in=rad +xy_out=deg",
        "to_utm": f"{start} +proj=utm +zone={zone}" + " +south" * south,
        "utm": f"EPSG:{32600 + 100 * south + zone}",
    }
