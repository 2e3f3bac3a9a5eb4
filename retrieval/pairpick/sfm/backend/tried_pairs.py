"""The pairs that a COLMAP database has tried, by an index's photo numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pairpick.colmap.database import Database
from pairpick.core.edges import Edges, components, decode, encode, members_of, number_by_size
from pairpick.core.names import ABSENT, ids_by_name
from pairpick.core.results import Standing
from pairpick.geometry.poses import RelativePose
from pairpick_index import Array


@dataclass(frozen=True)
class TriedPairs:
    present: Array  # (photos,) bool: in the database
    codes: Array  # the sorted codes of every pair tried; see `core.edges.encode`
    matches: list[Array]  # each pair's (inliers, 2) keypoint indices; empty if it failed to verify
    kinds: Array  # each pair's two-view configuration, as COLMAP numbers them
    poses: Array  # (pairs, 7) relative poses, as in `TriedPair`
    swapped: Array  # (pairs,) bool: the stored pose is first from second, and so needs inverting

    @property
    def inliers(self) -> Array:
        return np.fromiter(map(len, self.matches), int, len(self.matches))

    @property
    def verified(self) -> Edges:
        return decode(self.codes[self.inliers > 0])

    def only(self, codes: Array | list[int]) -> "TriedPairs":
        rows = np.flatnonzero(np.isin(self.codes, codes))
        matches = [self.matches[row] for row in rows]
        return TriedPairs(
            self.present,
            self.codes[rows],
            matches,
            self.kinds[rows],
            self.poses[rows],
            self.swapped[rows],
        )

    def pose(self, row: int) -> RelativePose | None:
        if not np.isfinite(values := self.poses[row]).all():
            return None
        turn = Rotation.from_quat(values[:4], scalar_first=True).as_matrix()
        pose = RelativePose(turn, values[4:] / (np.linalg.norm(values[4:]) or 1))
        return pose.inverse() if self.swapped[row] else pose

    def groups(self, originals: Array | None = None) -> Array:
        """(photos,) each photo's group under the verified pairs, or -1."""
        return number_by_size(components(self.verified, len(self.present)), originals)

    def standing(self, names: list[str], originals: Array) -> Standing:
        groups = self.groups(originals)
        return Standing(
            tried=len(self.codes),
            verified=len(self.verified.a),
            groups=np.bincount(groups[groups >= 0]).tolist(),
            members=members_of(groups, names),
            without_partner=[names[n] for n in np.flatnonzero(self.present & (groups < 0))],
            not_in_project=[names[n] for n in np.flatnonzero(~self.present)],
        )


def read_tried_pairs(database: Database, names: Sequence[str], project: Path) -> TriedPairs:
    ids = ids_by_name(database.ids(), names, project)
    photo_of = {id: photo for photo, id in enumerate(ids.tolist()) if id != ABSENT}
    tried = [p for p in database.tried_pairs() if p.id_a in photo_of and p.id_b in photo_of]
    a, b = np.array([(photo_of[p.id_a], photo_of[p.id_b]) for p in tried], int).reshape(-1, 2).T
    codes = encode(a, b)
    order = np.argsort(codes)
    matches = [tried[row].inliers[:, :: 1 if a[row] < b[row] else -1] for row in order]
    kinds, poses = (
        np.array([p.kind for p in tried], int),
        np.reshape([p.pose for p in tried], (-1, 7)),
    )
    return TriedPairs(
        ids != ABSENT, codes[order], matches, kinds[order], poses[order], (a > b)[order]
    )
