"""A rig: cameras that keep their relative poses from shot to shot."""

from typing import NamedTuple

import numpy as np

from pairpick_index import Array


class Rig(NamedTuple):
    shots: Array  # (shots, cameras) photo numbers, or -1
    poses: Array  # (cameras, 4, 4) each camera from the first camera; NaN where unknown

    def known(self) -> "Rig":
        kept = np.isfinite(self.poses[:, 0, 0])
        shots, poses = self.shots[:, kept], self.poses[kept]
        return Rig(shots[(shots >= 0).any(1)], poses @ np.linalg.inv(poses[0]))
