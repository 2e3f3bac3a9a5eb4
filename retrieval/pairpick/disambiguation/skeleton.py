"""The most trusted spanning forest, with a rough camera pose and a few depths for each photo.

It is not a reconstruction: each photo is placed from its parent by one pair alone, its *step*, so
errors add up along a path.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pairpick.disambiguation.graph import ViewGraph
from pairpick.geometry.poses import RelativePose, angles_between, best_rotation
from pairpick.geometry.verifying import rough_pose
from pairpick_index import Array

SAMPLES = 64  # The matches of a pair that give depths. A depth look-up's time grows in proportion.
LEAST_PARALLAX = math.radians(1.5)  # with less, a pair's own depths are noise
# The largest factor by which a photo's median depth may differ between two of its pairs.
CHANGE = 1.6
# The longest path that is tested, in pairs. The drift along a longer one would excuse anything.
LONGEST_WAY = 3000


def turn_angle(rotation: Array) -> float:
    return math.acos(max(-1.0, min(1.0, (rotation.trace() - 1) / 2)))


class SkeletonPath(NamedTuple):
    photos: list[int]  # from one end to the other
    steps: list[int]  # for each pair on it, the photo that it places


class Skeleton:
    def __init__(self, graph: ViewGraph, rows: Array) -> None:
        count, self._graph = graph.photos, graph
        self.pose: Callable[[int], RelativePose | None] = lru_cache(1 << 16)(
            lambda row: graph.pose(row) or rough_pose(*graph.views(row))
        )
        self._lead = lru_cache(1024)(self._leading)
        self.rotations = np.tile(np.eye(3), (count, 1, 1))  # camera from world
        # `windings` sums the changes of viewing direction from the root, as rotation vectors.
        self.centres, self.windings = np.zeros((2, count, 3))
        self.parent, self.level, self.row = [-1] * count, [0] * count, np.full(count, -1)
        # The size of the step to each photo, in radians: the change of viewing direction plus the
        # median parallax.
        self.size = np.zeros(count)
        self.blind = np.zeros(count, bool)  # whether that step has no relative pose
        # For each photo, (k, 3) rays in the world's frame and (k,) distances along them.
        self._depths = [(np.array([[0.0, 0.0, 1.0]]), np.ones(1))] * count
        links = sparse.csr_array((rows + 1, (graph.a[rows], graph.b[rows])), shape=(count, count))
        links = links + links.T
        for root in np.unique(csgraph.connected_components(links)[1], return_index=True)[
            1
        ].tolist():
            waiting = [root]
            for photo in waiting:
                span = slice(links.indptr[photo], links.indptr[photo + 1])
                for other, row in zip(
                    links.indices[span].tolist(), links.data[span] - 1, strict=True
                ):
                    if other != self.parent[photo]:
                        self._place(other, photo, int(row))
                        waiting.append(other)

    def rays(self, row: int, most: int, matches: Array | slice = slice(None)) -> list[Array]:
        """Returns rays for up to `most` of a pair's `matches`, in each camera's frame."""
        views = [view.take(matches) for view in self._graph.views(row)]
        return [view.camera.rays(view.points[:: 1 + len(view.points) // most]) for view in views]

    def _leading(self, row: int, start: int) -> dict[complex, complex]:
        """Maps a pair's keypoints in the photo `start` to their matches in the other photo.

        A keypoint is identified by its position, as x + iy.
        """
        ends = [(view.points @ np.array([1, 1j])).tolist() for view in self._graph.views(row)]
        return dict(zip(*ends[:: 1 if self._graph.a[row] == start else -1], strict=True))

    def confirmed(self, row: int, way: SkeletonPath) -> Array:
        """Returns the pair's matches that a track along `way` also gives. This needs no poses."""
        starts, ends = (
            (view.points @ np.array([1, 1j])).tolist() for view in self._graph.views(row)
        )
        carried = list(enumerate(starts))
        for step, photo in zip(way.steps, way.photos, strict=False):
            leading = self._lead(int(self.row[step]), photo)
            if not (
                carried := [
                    (n, leading[keypoint]) for n, keypoint in carried if keypoint in leading
                ]
            ):
                break
        return np.array([n for n, keypoint in carried if keypoint == ends[n]], int)

    def depths(self, photo: int, rays: Array) -> tuple[Array, Array]:
        """Estimates the depth along each world-frame ray from the photo's nearest known depths.

        Also returns each ray's cosine with the nearest ray of known depth.
        """
        known, depths = self._depths[photo]
        nearness = rays @ known.T
        # The median of the three nearest is taken, so that one wrong match is outvoted.
        near = np.argsort(-nearness, axis=1)[:, :3]
        return np.sort(depths[near], axis=1)[:, near.shape[1] // 2], nearness.max(1)

    def _place(self, photo: int, parent: int, row: int) -> None:
        self.parent[photo], self.level[photo], self.row[photo] = parent, self.level[parent] + 1, row
        forward, pose = self._graph.a[row] == parent, self.pose(row)
        own, new = self.rays(row, SAMPLES)[:: 1 if forward else -1]
        self.blind[photo] = pose is None
        if pose is None:
            pose = RelativePose(best_rotation(own, new), np.zeros(3))
        elif not forward:
            pose = pose.inverse()
        self.rotations[photo] = turn = pose.rotation @ self.rotations[parent]
        own, new, heading = own @ self.rotations[parent], new @ turn, -pose.translation @ turn
        parallax = angles_between(own, new)
        # The depths follow from the law of sines, for a baseline of 1.
        far, near = (
            np.sqrt(1 - (r @ heading) ** 2 + 1e-9) / np.sin(parallax + 1e-4) for r in (new, own)
        )
        known, nearness = self.depths(parent, own)
        # The baseline is scaled so that this pair's depths agree with the parent's known ones.
        # Where the two hardly overlap, the ratio of their median depths keeps it in bounds.
        usual = np.median(self._depths[parent][1]) / np.median(far)
        baseline = np.median((known / far)[nearness >= np.median(nearness)])
        baseline = np.clip(baseline, usual / CHANGE, usual * CHANGE) * heading.any()
        self.centres[photo] = self.centres[parent] + baseline * heading
        if np.median(parallax) > LEAST_PARALLAX and baseline > 0:
            usual = np.median(near)
            self._depths[photo] = new, baseline * np.clip(near, usual / 8, usual * 8)
            if self.level[photo] == 1:  # the root has had no depths of its own
                self._depths[parent] = own, baseline * far
        else:
            self._depths[photo] = (
                new,
                np.linalg.norm(own * known[:, None] - baseline * heading, axis=1),
            )
        sights = self.rotations[[parent, photo], 2]
        self.windings[photo] = self.windings[parent] + np.cross(*sights)
        self.size[photo] = angles_between(*sights) + np.median(parallax)

    def way(self, a: int, b: int) -> SkeletonPath | None:
        up, down, parent, level = [a], [b], self.parent, self.level
        while a != b:
            if level[a] >= level[b]:
                up.append(a := parent[a])
            else:
                down.append(b := parent[b])
            if a < 0 or b < 0 or len(up) > LONGEST_WAY:
                return None
        return SkeletonPath(up + down[-2::-1], up[:-1] + down[-2::-1])
