"""Tests a pair against the loop that it closes in the skeleton.

The *way* is the skeleton's path between the pair's photos, and a *step* is one pair on it. Drift
leaves a true loop wrong by a part of its length, while a look-alike is wrong by all of it. How much
each step may drift is measured on the triangles that it is in.
"""

import math
from statistics import median
from typing import NamedTuple

import numpy as np

from pairpick.disambiguation.graph import Finding, ViewGraph
from pairpick.disambiguation.skeleton import Skeleton, SkeletonPath, turn_angle
from pairpick_index import Array

PROBES = 15  # The matches of a pair whose positions are tested; enough for a stable median.
# The depths at which a match may lie in the first photo, as multiples of the nearest known depth.
DEPTHS = np.geomspace(1 / 1.4, 1.4, 5)
# In the second photo the depth may be off by this factor either way, so that one photo's poor
# depths can't condemn a pair.
DEEPER = 3.0
# The error that any pair is allowed: in rotation, in radians, and in position, as a share of the
# depth. Lower values also set aside pairs whose own pose is poor. Higher ones accept a match with
# the next window in a row of windows.
TURN_FLOOR, SHIFT_FLOOR = math.radians(40), 0.08
# The systematic drift that is allowed, as a share of the way, with known and with guessed focal
# lengths.
KNOWN_BIAS, GUESSED_BIAS = 0.12, 0.25
# A pair whose missing share is under AGREEING is allowed BENEFIT times that drift.
AGREEING, BENEFIT = 0.12, 4.0
# The most drift that is ever allowed, as a share of the way's length. A pair that is off by more is
# taken to be off by all of it.
MOST_SHARE = 0.6
SIGMAS = 3.0  # standard deviations allowed for the steps' random errors
# A pair is sound if tracks along the way confirm at least FEWEST of its matches, and more than the
# share MOSTLY of them.
FEWEST, MOSTLY = 4, 0.5
# The share of a pair's matches that may lie in the wrong place. More can mislead the mapper.
ASTRAY = 0.3
# On a way of at most this many steps, FEWEST confirmed matches are enough if few are missing. A
# look-alike that agrees all over is never so near.
SHORT_WAY = 3
# A way may have gone right round once the viewing direction has turned by this many radians.
LAP = 2.0
TRIANGLES = 3  # triangles on which each step's error is measured
# A triangle's rotation error is measured only if its two viewing directions are further apart than
# this. Otherwise it is taken to be zero.
FAR_ROUND = math.radians(25)
_ALL = slice(None)


class Miss(NamedTuple):
    """How far a pair disagrees with the skeleton's cameras."""

    turn: float  # the rotation error, in radians
    shift: float  # the gap between its matches' two 3D positions, in the skeleton's units
    depth: float  # its matches' median depth, in the same units
    apart: float  # radians between the two lines of sight


def miss_of(
    graph: ViewGraph, skeleton: Skeleton, row: int, matches: Array | slice, far_round: float
) -> Miss:
    """Measures how far a pair's `matches` disagree with the skeleton's cameras.

    If the lines of sight are less than `far_round` radians apart, the rotation error is taken to be
    zero, which saves fitting a pose.
    """
    ends, places, depths = (graph.a[row], graph.b[row]), [], []
    for photo, rays in zip(ends, skeleton.rays(row, PROBES, matches), strict=True):
        rays = rays @ skeleton.rotations[photo]
        depths.append(depth := skeleton.depths(photo, rays)[0])
        places.append(
            (rays, rays * depth[:, None] * DEPTHS[:, None, None] + skeleton.centres[photo])
        )
    (sight_a, samples), (sight_b, _) = places
    # A match's gap is the least distance from any trial depth on the first ray to the allowed
    # stretch of the second.
    offsets = samples - skeleton.centres[ends[1]]
    along = np.clip((offsets * sight_b).sum(2), depths[1] / DEEPER, depths[1] * DEEPER)
    gaps = np.sort(np.linalg.norm(offsets - along[..., None] * sight_b, axis=2).min(0))
    turn, mean_a, mean_b = 0.0, sight_a.sum(0), sight_b.sum(0)
    apart = math.acos(max(-1, min(1, mean_a @ mean_b / (mean_a @ mean_a + 1e-12))))
    if apart > far_round and (pose := skeleton.pose(row)):
        first, second = skeleton.rotations[list(ends)]
        turn = turn_angle(pose.rotation @ first @ second.T)
    usual = median(np.concatenate(depths).tolist())
    return Miss(turn, float(gaps[int(len(gaps) * (1 - ASTRAY))]), usual, apart)


def step_errors(graph: ViewGraph, skeleton: Skeleton, triangles: dict[int, SkeletonPath]) -> Array:
    """Returns (photos,) the error, in radians, that the step to each photo may have.

    `triangles` maps the row of each pair that closes a triangle to its way, most trusted first.
    """
    least, seen, rates = np.full(graph.photos, np.nan), np.zeros(graph.photos, int), [0.02]
    for row, way in triangles.items():
        if seen[way.steps].min() < TRIANGLES:
            true = skeleton.confirmed(row, way)
            miss = miss_of(graph, skeleton, row, true if len(true) >= FEWEST else _ALL, FAR_ROUND)
            error = max(miss.turn / 2, miss.shift / miss.depth)
            least[way.steps] = np.fmin(least[way.steps], error)
            seen[way.steps] += 1
            rates.append(error / (skeleton.size[way.steps].sum() + 0.02))
    # The error is capped, since a step whose triangles all fail has a wrong pose, such as the other
    # solution for a plane.
    errors = np.minimum(
        np.fmax(least, np.median(rates) * skeleton.size), MOST_SHARE * skeleton.size
    )
    return np.where(skeleton.blind, math.pi, errors)


def against_way(
    graph: ViewGraph, skeleton: Skeleton, row: int, way: SkeletonPath, errors: Array, missing: float
) -> Finding:
    # Matches that tracks along the way confirm are right, whatever the poses say.
    if (led := len(true := skeleton.confirmed(row, way))) >= FEWEST and (
        led > MOSTLY * len(graph.views(row)[0].points)
        or (missing < AGREEING and len(way.steps) <= SHORT_WAY)
    ):
        return Finding.SOUND
    miss, a, b = miss_of(graph, skeleton, row, _ALL, math.pi), way.photos[0], way.photos[-1]
    # A pair whose matches lie in the right place can be a look-alike only if it is seen from far
    # round. With less rotation, any disagreement comes from the pair's own pose.
    in_place = miss.shift < SHIFT_FLOOR * miss.depth
    if in_place and min(miss.apart, skeleton.size[way.steps].sum()) < LAP / 2:
        return Finding.SOUND
    if miss.apart > TURN_FLOOR:
        miss = miss_of(graph, skeleton, row, _ALL, TURN_FLOOR)
    if in_place and miss.turn < TURN_FLOOR:
        return Finding.SOUND
    known = all(view.camera.known for view in graph.views(row))
    winding = float(np.linalg.norm(skeleton.windings[a] - skeleton.windings[b]))
    # No drift brings a straight way back to its start, so only one that turns gets the benefit.
    benefit = BENEFIT if missing < AGREEING and winding > LAP / 2 else 1
    bias = benefit * (KNOWN_BIAS if known else GUESSED_BIAS)
    random, worst = SIGMAS * math.hypot(*errors[way.steps]), 2 * errors[way.steps].max()
    drift = max(worst, min(bias * winding + random, MOST_SHARE * skeleton.size[way.steps].sum()))
    extent = np.linalg.norm(skeleton.centres[way.photos] - skeleton.centres[a], axis=1).max()
    slack = (SHIFT_FLOOR + drift) * miss.depth + min(bias + drift / 2, MOST_SHARE) * extent
    if miss.turn <= TURN_FLOOR + drift and miss.shift <= slack:
        return Finding.SOUND
    # If the confirmed matches are off too, the skeleton is at fault. If not, the pair is right only
    # in part, as along a row of similar houses.
    if led >= FEWEST and miss_of(graph, skeleton, row, true, math.pi).shift > miss.shift / 2:
        return Finding.SOUND
    return Finding.TURNED if miss.turn > TURN_FLOOR + drift else Finding.DISPLACED
