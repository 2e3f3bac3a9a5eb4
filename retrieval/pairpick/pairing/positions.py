"""Distances between GPS positions."""

import numpy as np

from pairpick_index import Array

EARTH_RADIUS = 6_371_000.0  # metres


def in_space(positions: Array) -> Array:
    """(n, 2) degrees as (n, 3) metres from the Earth's centre, where there is no date line."""
    latitude, longitude = np.radians(positions).T
    ring = np.cos(latitude)
    return EARTH_RADIUS * np.stack(
        [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], axis=1
    )


def metres_apart(positions: Array, a: Array, b: Array) -> Array:
    """Along the ground; NaN where either position is unknown."""
    points = in_space(positions)
    chord = np.linalg.norm(points[a] - points[b], axis=1)
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS), 1))


def nearest_known(points: Array, queries: Array, k: int) -> Array:
    """(queries, k) rows of `points`, nearest first; -1 where either has NaNs."""
    from scipy.spatial import KDTree

    known = np.flatnonzero(~np.isnan(points).any(axis=1))
    asked = np.flatnonzero(~np.isnan(queries).any(axis=1))
    found = np.full((len(queries), k), -1)
    if len(known) and len(asked):
        rows = KDTree(points[known]).query(queries[asked], list(range(1, k + 1)))[1]
        found[asked] = np.r_[known, -1][rows]  # the tree answers len(known) for "no more"
    return found
