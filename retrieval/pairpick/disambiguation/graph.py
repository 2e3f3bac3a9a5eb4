"""The input and the output of `judge`."""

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
    """The pairs among `photos` photos. Each array has one row for each pair."""

    photos: int
    a: Array
    b: Array
    strength: Array  # about the number of matches
    shots: Array  # how many shots apart in capture order; infinite if they share no order
    metres: Array  # the distance between their GPS positions, or NaN
    views: Callable[[int], tuple[View, View]]  # gives a row's matches, in each of its photos
    # Gives a row's relative pose, if that is known already.
    pose: Callable[[int], RelativePose | None] = lambda _: None

    def __len__(self) -> int:
        return len(self.a)

    def take(self, rows: Array) -> "ViewGraph":
        """Returns the subgraph of these pairs, with their photos numbered afresh."""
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
        """Returns a copy with its matches and poses in memory, which can be sent to a worker."""
        rows = range(len(self))
        views, poses = list(map(self.views, rows)), list(map(self.pose, rows))
        return replace(self, views=views.__getitem__, pose=poses.__getitem__)


class Finding(IntEnum):
    """A pair's state, with the reason."""

    SOUND = 0
    # The pair joins two parts that disagree around its matches, and no more trusted pair says
    # whether it is right.
    UNDECIDED = 1
    TURNED = 2  # Contradicted: more trusted pairs give a very different relative rotation.
    DISPLACED = 3  # Contradicted: more trusted pairs put its matched points in two places.
    FOLDING = 4  # Contradicted: a model explains more without it.


class Judgement(NamedTuple):
    findings: Array  # (pairs,) of Finding
    trust: Array
    missing: Array  # (pairs,) the share of the expected matches that is absent; see missing.py
    skeleton: Array  # rows of the most trusted spanning forest
    # (pairs,) for a contradicted pair that may be right after all, the row of the skeleton pair
    # that it casts doubt on; otherwise -1.
    rivals: Array

    @property
    def contradicted(self) -> Array:
        return np.greater(self.findings, Finding.UNDECIDED)
