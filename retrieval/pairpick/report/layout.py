"""Where to draw each photo: on its GPS position, or else near its partners."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pairpick.core.edges import Edges, adjacency, components, from_lists
from pairpick.photos.context import in_space, nearest_known
from pairpick_index import Array

# The pivots of the MDS layout. More place photos a little better, and each costs a walk of the
# graph.
PIVOTS = 24
NEAR_METRES = 500.0  # groups this close share one map, so that the gap between them shows
# A fix this many times the median distance from the middle is wrong, and would shrink the map.
STRAY = 20.0


class MapRegion(NamedTuple):
    """A part of the map that is laid out by GPS, north up."""

    box: list[float]  # its corners on the map
    metres: float  # metres in one unit of the map


class MapLayout(NamedTuple):
    places: Array  # (n, 2) x and y, with y down
    located: Array  # (n,) bool: the photos that lie on their GPS position
    sites: list[MapRegion]


def place_photos(links: Edges, positions: Array) -> MapLayout:
    count, points = len(positions), in_space(positions)
    near = from_lists(nearest_known(points, points, 12))
    near = near.take(np.linalg.norm(points[near.a] - points[near.b], axis=1) < NEAR_METRES)
    site = components(Edges(np.r_[links.a, near.a], np.r_[links.b, near.b]), count)
    sites = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    graph = adjacency(links, np.ones(len(links.a)), count)
    places, located = np.zeros((count, 2)), np.zeros(count, bool)
    x = y = shelf = 0.0
    surveyed = []
    for members in sorted(sites, key=len, reverse=True):
        where = np.zeros((1, 2))
        if len(members) > 1:
            inner, where = graph[members][:, members], _on_the_ground(points[members])
            known = located[members] = ~np.isnan(where[:, 0])
            where = _near_partners(where, known, inner) if known.any() else _by_paths(inner)
        where -= where.min(0)
        where /= (unit := max(where.max(), 1e-9) / math.sqrt(len(members)))
        width, height = where.max(0) + 0.6 + 0.1 * where.max()
        if x + width > 1.9 * math.sqrt(count):
            x, y, shelf = 0, y + shelf, 0
        places[members] = where + np.array([x, y])
        x, shelf = x + width, max(shelf, height)
        if located[members].any():
            box = np.r_[places[members].min(0), places[members].max(0)].tolist()
            surveyed.append(MapRegion(box, unit))
    return MapLayout(places, located, surveyed)


def _on_the_ground(points: Array) -> Array:
    """Metres east and south of the middle; all NaN if the positions don't spread."""
    known = points[~np.isnan(points[:, 0])]
    if len(known) < 2 or np.ptp(known, axis=0).max() < 1:
        return np.full((len(points), 2), np.nan)
    middle = np.median(known, axis=0)
    east = np.array([-middle[1], middle[0], 0]) + 1e-9
    axes = np.stack([east, np.cross(east, middle)])
    where = (points - middle) @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T
    reach = np.linalg.norm(where, axis=1)
    where[reach > max(NEAR_METRES, STRAY * np.nanmedian(reach))] = np.nan
    return where


def _near_partners(where: Array, known: Array, graph: sparse.csr_array) -> Array:
    where = np.where(known[:, None], where, where[known].mean(0))
    partners = graph.sum(1)[:, None]
    free = ~known & (partners[:, 0] > 0)
    for _ in range(50 if free.any() else 0):
        where[free] = (graph @ where)[free] / partners[free]
    scatter = np.random.default_rng(0).normal(0, 0.01 * np.ptp(where, axis=0).max(), where.shape)
    return where + scatter * ~known[:, None]


def _by_paths(graph: sparse.csr_array) -> Array:
    """Lays out a graph by pivot MDS, which preserves hop distances to a few far-flung photos."""
    count, steps = graph.shape[0], list[Array]()
    for _ in range(min(PIVOTS, count)):
        pivot = np.min(steps, axis=0).argmax() if steps else 0
        found = csgraph.shortest_path(graph, unweighted=True, indices=pivot)
        steps.append(np.minimum(found, found[np.isfinite(found)].max() + 2))
    squares = np.square(steps).T
    squares -= squares.mean(0) + squares.mean(1, keepdims=True) - squares.mean()
    axes, sizes, _ = np.linalg.svd(squares, full_matrices=False)
    where = axes[:, :2] * np.sqrt(sizes[:2])
    # Photos with the same steps to every pivot would hide each other.
    return where + np.random.default_rng(0).normal(0, 0.015 * np.ptp(where), where.shape)
