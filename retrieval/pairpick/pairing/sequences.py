"""Photos as clips: each folder is one, in natural name order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pairpick.pairing.edges import Edges
from pairpick.photos.finding import natural_order
from pairpick_index import Array


def shot_name(name: str) -> str:
    """In a rig, `walk/left/7.jpg` and `walk/right/7.jpg` are both the shot `walk/7.jpg`."""
    *folders, file = name.split("/")
    return "/".join([*folders[:-1], file])


@dataclass(frozen=True)
class Clips:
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

    def gaps(self, edges: Edges) -> Array:
        """Shots from one photo to the other; infinite between clips."""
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
