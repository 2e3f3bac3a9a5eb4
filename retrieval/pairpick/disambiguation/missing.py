"""Matches that should be there and aren't, which needs no capture order.

Two photos of one place agree all over the part that they share. Two look-alikes agree on the
copy, and not around it, though each matches other photos there.
"""

import math
from functools import lru_cache

import numpy as np

from pairpick.disambiguation.graph import ViewGraph
from pairpick.geometry.cameras import Camera
from pairpick.geometry.verifying import View
from pairpick_index import Array

# The grid is sized so that a strong pair has this many matches in each cell. With fewer, cells are
# empty by chance.
PER_CELL = 3.0
SIDES = 4, 12  # the fewest and the most cells along a side of the grid
PROBES = 48  # the matches from which the two photos' overlap is estimated
BLOCK = 32  # pairs at once; they take 10 MB


def missing_shares(graph: ViewGraph) -> Array:
    """Returns each pair's *missing share*, from 0 to 1.

    That is the share of the grid cells in the overlap that have no match in this pair, though they
    have matches in other pairs.
    """
    sample = range(0, len(graph), 1 + len(graph) // 50)
    usual = np.percentile([len(graph.views(row)[0].points) for row in sample], 80)
    side = int(np.clip(math.sqrt(usual / PER_CELL), *SIDES))
    counts = np.zeros((len(graph), 2, side * side), np.uint8)
    shared = np.zeros(counts.shape, bool)
    for start in range(0, len(graph), BLOCK):
        rows = slice(start, start + BLOCK)
        pairs = list(map(graph.views, range(len(graph))[rows]))
        counts[rows] = np.minimum([[cell_counts(view, side) for view in own] for own in pairs], 255)
        shared[rows] = _shared_cells(pairs, side)
    ends = np.column_stack([graph.a, graph.b])
    matchable = np.zeros((graph.photos, side * side), np.uint8)
    np.maximum.at(matchable, ends, counts)
    blocks = np.array_split(np.arange(len(graph)), 1 + len(graph) // 4096)
    return np.concatenate([_missing(counts[r], matchable[ends[r]], shared[r]) for r in blocks])


def _missing(counts: Array, matchable: Array, shared: Array) -> Array:
    """Computes the missing shares of a block of pairs.

    Each cell is weighted by how likely it is to have a match, at the rate of the cells that have
    some.
    """
    found = counts > 0
    rate = counts.sum(2, keepdims=True) / np.maximum((matchable * found).sum(2, keepdims=True), 1)
    due = (1 - np.exp(-rate * matchable)) ** 2 * (shared | found)
    return (due * ~found).sum((1, 2)) / (due.sum((1, 2)) + 1)


def cell_counts(view: View, side: int) -> Array:
    x, y = (view.points * (side / np.array(view.camera.size))).clip(0, side - 1).astype(int).T
    return np.bincount(y * side + x, minlength=side * side)


@lru_cache(1024)
def _cell_rays(camera: Camera, side: int) -> tuple[Array, Array]:
    """Returns each cell's central ray, and the cosine above which a ray is well inside the cell."""
    steps = (np.arange(side) + 0.5) / side
    rays = camera.rays(np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2) * camera.size)
    nearest = np.sort(rays @ rays.T, axis=1)[:, -2]
    return rays, np.cos(0.7 * np.arccos(np.clip(nearest, -1, 1)))


def cells_hit(camera: Camera, rays: Array, side: int) -> Array:
    """(cells,) how many of the unit `rays` fall into each."""
    middles, inside = _cell_rays(camera, side)
    nearness = rays @ middles.T
    cells = nearness.argmax(1)
    return np.bincount(cells[nearness.max(1) > inside[cells]], minlength=side * side)


def _shared_cells(pairs: list[tuple[View, View]], side: int) -> Array:
    """Returns (pairs, 2, cells) bool for each photo's cells that the other photo sees too.

    The cells are transferred by a linear map that is fitted to the matches' rays.
    """
    rays, grids = np.zeros((len(pairs), 2, PROBES, 3)), []
    for row, views in enumerate(pairs):
        step = 1 + len(views[0].points) // PROBES
        own = [view.camera.rays(view.points[::step]) for view in views]
        rays[row, :, : len(own[0])] = own
        grids.append([_cell_rays(view.camera, side) for view in views])
    middles, inside = (np.array([[cells[n] for cells in own] for own in grids]) for n in (0, 1))
    carried = middles @ np.linalg.solve(rays.mT @ rays + 1e-9 * np.eye(3), rays.mT @ rays[:, ::-1])
    carried /= np.linalg.norm(carried, axis=3, keepdims=True) + 1e-12
    return (carried @ middles[:, ::-1].mT > inside[:, ::-1, None]).any(3)
