"""What the judge is given, and what it finds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pairpick.geometry.poses import RelativePose
from pairpick.geometry.verifying import View
from pairpick_index import Array


@dataclass(frozen=True)
class ViewGraph:
    """Each array has a row a pair."""

    photos: int
    a: Array
    b: Array
    strength: Array  # about the number of matches
    shots: Array  # from one photo to the other in capture order; infinite where there is none
    metres: Array  # between their GPS positions, or NaN
    views: Callable[[int], tuple[View, View]]  # a row's matches
    pose: Callable[[int], RelativePose | None] = lambda _: None  # where it is known already

    def __len__(self) -> int:
        return len(self.a)

    def take(self, rows: Array) -> "ViewGraph":
        """Of those pairs, with their photos numbered afresh."""
        photos, ends = np.unique(np.stack([self.a[rows], self.b[rows]]), return_inverse=True)
        (a, b), numbers = ends.reshape(2, -1), rows.tolist()
        return ViewGraph(
            len(photos),
            a,
            b,
            self.strength[rows],
            self.shots[rows],
            self.metres[rows],
            lambda row: self.views(numbers[row]),
            lambda row: self.pose(numbers[row]),
        )

    def detached(self) -> "ViewGraph":
        """With its matches and poses in memory, so that it can be sent to a worker."""
        rows = range(len(self))
        views, poses = list(map(self.views, rows)), list(map(self.pose, rows))
        return replace(self, views=views.__getitem__, pose=poses.__getitem__)


class Finding(IntEnum):
    """A pair's state, with the reason."""

    SOUND = 0
    UNDECIDED = 1  # it joins parts that disagree around it, and no surer pair says whether rightly
    TURNED = 2  # contradicted: by surer pairs, one camera is turned far otherwise
    DISPLACED = 3  # contradicted: by surer pairs, what it matches lies in two places
    FOLDING = 4  # contradicted: a model explains more without it


class Judgement(NamedTuple):
    findings: Array  # (pairs,) of Finding
    trust: Array
    missing: Array  # the share of what the two photos should have in common, and haven't
    skeleton: Array  # rows of the most trusted spanning forest
    rivals: Array  # (pairs,) the row of the skeleton that a contradicted pair casts doubt on, or -1

    @property
    def contradicted(self) -> Array:
        return np.greater(self.findings, Finding.UNDECIDED)
