"""Between GPS positions and metres east, north and up of an origin, on the WGS 84 ellipsoid."""

import numpy as np

from pairpick_index import Array

RADIUS, ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3


def _curvature(latitude: Array) -> Array:
    return RADIUS / np.sqrt(1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2)


def _from_the_centre(places: Array) -> Array:
    (latitude, longitude), height = np.radians(places[..., :2]).T, places[..., 2]
    ring = (_curvature(latitude) + height) * np.cos(latitude)
    along_axis = (_curvature(latitude) * (1 - ECCENTRICITY_SQUARED) + height) * np.sin(latitude)
    return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), along_axis], -1)


def _axes(origin: Array) -> Array:
    latitude, longitude = np.radians(origin[:2])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.cos(latitude) * np.array([east[1], -east[0], np.tan(latitude)])
    return np.array([east, np.cross(up, east), up])


def to_metres(places: Array, origin: Array) -> Array:
    """`places` (n, 3) and `origin` are latitude and longitude in degrees, and height in metres."""
    return (_from_the_centre(places) - _from_the_centre(origin)) @ _axes(origin).T


def to_places(metres: Array, origin: Array) -> Array:
    """The inverse of `to_metres`."""
    x, y, z = (metres @ _axes(origin) + _from_the_centre(origin)).T
    ring = np.hypot(x, y)
    latitude = np.arctan2(z, ring)
    for _ in range(6):  # each step gains two digits
        latitude = np.arctan2(
            z + ECCENTRICITY_SQUARED * _curvature(latitude) * np.sin(latitude), ring
        )
    height = ring * np.cos(latitude) + z * np.sin(latitude) - RADIUS**2 / _curvature(latitude)
    return np.column_stack([np.degrees(latitude), np.degrees(np.arctan2(y, x)), height])
