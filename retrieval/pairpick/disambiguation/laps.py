"""Lets loop closures support or outvote each other, where drift leaves a single one in doubt.

A *lap* is a path in the skeleton along which the viewing direction turns far round, as in a walk
around an object.
"""

import math

import numpy as np
from scipy import sparse

from pairpick.disambiguation.graph import Finding, ViewGraph
from pairpick.disambiguation.loops import AGREEING, LAP, TURN_FLOOR
from pairpick.disambiguation.skeleton import Skeleton, turn_angle
from pairpick_index import Array

# How far the viewing direction must turn along a path, in radians, for a part of a lap and for a
# whole one.
PART_LAP, WHOLE_LAP = 0.75 * LAP, 2 * LAP
MOST_LAPS = 200  # The most sound loop closures to compare with. More add nothing.
# A pair whose missing share is above MUCH_MISSING is outvoted if there are OUTVOTING contradicted
# pairs beside it for each sound one. Lower values also take the weak, true pairs at the edge of a
# loop closure.
MUCH_MISSING, OUTVOTING = 0.4, 2


def along_true_laps(graph: ViewGraph, skeleton: Skeleton, findings: Array, missing: Array) -> Array:
    """Returns the rows of TURNED pairs whose rotation error is just the skeleton's drift.

    That is so if a sound loop closure with few missing matches has the same error. Such drift can
    be large: under a wrong focal length, once round an object adds up to half a turn.
    """
    laps = _windings(graph, skeleton) > PART_LAP

    def offsets(chosen: Array) -> tuple[Array, Array]:
        """Returns the chosen closures' rows, and their rotation errors in the world frame."""
        rows, turns = [], []
        for row in np.flatnonzero(laps & chosen).tolist():
            if pose := skeleton.pose(row):
                a, b = skeleton.rotations[[graph.a[row], graph.b[row]]]
                rows.append(row)
                turns.append(b.T @ pose.rotation @ a)
        return np.array(rows, int), np.reshape(turns, (-1, 3, 3))

    if not (turned := findings == Finding.TURNED)[laps].any():
        return np.empty(0, int)
    true = offsets((findings == Finding.SOUND) & (missing < AGREEING))[1]
    true = true[[turn_angle(turn) > TURN_FLOOR for turn in true]][:MOST_LAPS]
    rows, own = offsets(turned & (len(true) > 0))
    traces = own.reshape(-1, 9) @ np.r_[true, true.mT].reshape(-1, 9).T
    return rows[traces.max(1, initial=-1) > 1 + 2 * math.cos(1.5 * TURN_FLOOR)]


def beside_true_laps(
    graph: ViewGraph, skeleton: Skeleton, findings: Array, missing: Array
) -> Array:
    """Returns the rows of DISPLACED pairs that close a whole lap next to a sure loop closure.

    After a whole lap, the scale may have drifted too far for the skeleton to say where a pair
    belongs.
    """
    laps = _windings(graph, skeleton) > WHOLE_LAP
    if not len(rows := np.flatnonzero(laps & (findings == Finding.DISPLACED))):
        return rows
    sure = laps & (findings == Finding.SOUND) & (missing < AGREEING)
    return rows[_beside(graph, skeleton, findings, sure)[rows] > 0]


def among_false_laps(
    graph: ViewGraph, skeleton: Skeleton, findings: Array, missing: Array
) -> Array:
    """Returns the rows of sound loop closures that miss many matches, amid contradicted ones.

    Such pairs passed only because of the allowance for drift.
    """
    laps, sound = _windings(graph, skeleton) > PART_LAP, findings == Finding.SOUND
    rows = np.setdiff1d(np.flatnonzero(laps & sound & (missing > MUCH_MISSING)), skeleton.row)
    if not len(rows):
        return rows
    passed, failed = (_beside(graph, skeleton, findings, laps & side) for side in (sound, ~sound))
    return rows[failed[rows] >= OUTVOTING * (passed[rows] + 1)]


def _windings(graph: ViewGraph, skeleton: Skeleton) -> Array:
    return np.linalg.norm(skeleton.windings[graph.a] - skeleton.windings[graph.b], axis=1)


def _beside(graph: ViewGraph, skeleton: Skeleton, findings: Array, counted: Array) -> Array:
    """(pairs,) how many pairs of `counted` have one of its photos, and a neighbour of the other."""

    def links(rows: Array) -> sparse.csr_array:
        ends, shape = (graph.a[rows], graph.b[rows]), (graph.photos, graph.photos)
        one_way = sparse.csr_array((np.ones(rows.sum()), ends), shape=shape)
        return one_way + one_way.T

    near = (findings == Finding.SOUND) & (_windings(graph, skeleton) < LAP / 4)
    ways = links(counted) @ links(near)
    return (ways + ways.T)[graph.a, graph.b]
