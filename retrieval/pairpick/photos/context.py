"""What is known of photos besides their pixels: where they were taken, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymap3d

from pairpick.core.edges import Edges, components
from pairpick.core.names import natural_order, shot_name
from pairpick.core.records import SCENE
from pairpick_index import Array

EARTH_RADIUS = 6_371_000.0  # metres
# A position or time that more photos share than this counts as stuck. A second of video, or a rig's
# burst, has fewer photos.
MOST_REPEATS = 100


def without_stuck(values: Array) -> Array:
    """Copies (n, d) values, with NaN in rows that a stale GPS fix or a reset clock repeats."""
    known = np.flatnonzero(~np.isnan(values).any(axis=1))
    _, kind, uses = np.unique(values[known], axis=0, return_inverse=True, return_counts=True)
    values = values.copy()
    values[known[uses[kind] > MOST_REPEATS]] = np.nan
    return values


def in_space(positions: Array) -> Array:
    """Converts (n, 2) latitudes and longitudes to (n, 3) ECEF metres, which have no date line."""
    return np.column_stack(pymap3d.geodetic2ecef(*without_stuck(positions).T, 0))


def metres_apart(positions: Array, a: Array, b: Array) -> Array:
    """Returns the great-circle distance of each pair of photos; NaN if a position is unknown."""
    points = in_space(positions)
    chord = np.linalg.norm(points[a] - points[b], axis=1)
    return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS), 1))


def nearest_known(points: Array, queries: Array, k: int) -> Array:
    """Returns (queries, k) rows of `points`, nearest first, padded with -1.

    Points and queries that have NaNs take no part.
    """
    from scipy.spatial import KDTree

    known = np.flatnonzero(~np.isnan(points).any(axis=1))
    asked = np.flatnonzero(~np.isnan(queries).any(axis=1))
    found = np.full((len(queries), k), -1)
    if len(known) and len(asked):
        rows = KDTree(points[known]).query(queries[asked], list(range(1, k + 1)))[1]
        found[asked] = np.r_[known, -1][rows]  # the tree answers len(known) for "no more"
    return found


@dataclass(frozen=True)
class Clips:
    """The capture order, as the names give it.

    A *clip* is the photos of one folder, or of one rig. A *shot* is one moment in a clip.
    """

    clip: Array  # (n,) the clip of each photo
    shot: Array  # (n,) counts up along a clip; equal for the photos of one rig shot

    @classmethod
    def of(cls, names: Sequence[str], rig: bool) -> "Clips":
        """`names` are in natural order."""
        shots = list(map(shot_name, names)) if rig else names
        numbers = {s: n for n, s in enumerate(natural_order(list(set(shots))) if rig else shots)}
        clips: dict[str, int] = {}
        clip = [clips.setdefault(shot.rpartition("/")[0], len(clips)) for shot in shots]
        return cls(np.array(clip, int), np.array([numbers[shot] for shot in shots], int))

    def take(self, photos: Array) -> "Clips":
        """Selects `photos`, and renumbers the shots as if no others had been taken.

        Given the array of each photo's burst leader, it makes every burst count as one shot.
        """
        return Clips(self.clip[photos], np.unique(self.shot[photos], return_inverse=True)[1])

    def within_scenes(self, edges: Edges) -> "Clips":
        """Renumbers the shots scene by scene, for scenes whose files are interleaved in name order.

        The scenes are the large connected components of `edges`.
        """
        group = components(edges, len(self.shot))
        scene = np.where(np.bincount(group)[group] >= SCENE, group, -1)
        if len(np.unique(scene[scene >= 0])) < 2:
            return self
        shots = np.column_stack([scene, self.shot])
        return Clips(self.clip, np.unique(shots, axis=0, return_inverse=True)[1].ravel())

    def gaps(self, edges: Edges) -> Array:
        """Returns how many shots apart each pair's photos are; infinite for different clips."""
        gap = np.abs(self.shot[edges.a] - self.shot[edges.b])
        return np.where(self.clip[edges.a] == self.clip[edges.b], gap, np.inf)

    def within(self, shots: int) -> Edges:
        """Every pair of one clip that is at most `shots` apart."""
        order = np.argsort(self.shot, kind="stable")
        found = [Edges(order[:0], order[:0])]
        for step in range(1, len(order)):
            edges = Edges(order[:-step], order[step:])
            if not (near := self.gaps(edges) <= shots).any():
                break
            found.append(edges.take(near))
        return Edges(*map(np.concatenate, zip(*found, strict=True)))
