"""Hold a pair against the way round the loop that it closes in the skeleton.

Drift leaves a true loop wrong by a part of its length, and a look-alike is wrong by all of it.
How much each step may drift is measured on the triangles that it is in.
"""

import math
from statistics import median
from typing import NamedTuple

import numpy as np

from pairpick.disambiguation.graph import Finding, ViewGraph
from pairpick.disambiguation.skeleton import Skeleton, SkeletonPath, turn_angle
from pairpick_index import Array

PROBES = 15  # matches of a pair that are looked for; enough for a steady median
DEPTHS = np.geomspace(1 / 1.4, 1.4, 5)  # times the nearest known, where a match may lie
DEEPER = 3.0  # likewise in the second photo, so that one end's poor depths can't condemn a pair
# What any pair may be off by, in radians and in depths. Lower also sets aside pairs whose own pose
# is poor, and higher lets in the next window of a row.
TURN_FLOOR, SHIFT_FLOOR = math.radians(40), 0.08
# The share of a way that all its steps may err by alike, with focal lengths known or guessed.
KNOWN_BIAS, GUESSED_BIAS = 0.12, 0.25
# A pair that misses under this share is allowed so many times the bias.
AGREEING, BENEFIT = 0.12, 4.0
MOST_SHARE = 0.6  # of the way's length; a pair that is off by more is off by all of it
SIGMAS = 3.0  # of the errors that add up at random
FEWEST, MOSTLY = 4, 0.5  # matches, and a share of them, that the way itself leads to
ASTRAY = 0.3  # of a pair's matches may lie elsewhere; more can mislead the mapper
SHORT_WAY = 3  # steps; no look-alike that agrees all over is so near
LAP = 2.0  # radians that the line of sight has turned, on a way that may have gone right round
TRIANGLES = 3  # for each step
FAR_ROUND = math.radians(25)  # between two lines of sight; with less, a triangle is not turned
_ALL = slice(None)


class Miss(NamedTuple):
    turn: float  # radians
    shift: float  # in the skeleton's units
    depth: float  # likewise
    apart: float  # radians between the two lines of sight


def miss_of(
    graph: ViewGraph, skeleton: Skeleton, row: int, matches: Array | slice, far_round: float
) -> Miss:
    """Lines of sight less than `far_round` radians apart count as unturned, which spares a pose."""
    ends, places, depths = (graph.a[row], graph.b[row]), [], []
    for photo, rays in zip(ends, skeleton.rays(row, PROBES, matches), strict=True):
        rays = rays @ skeleton.rotations[photo]
        depths.append(depth := skeleton.depths(photo, rays)[0])
        places.append(
            (rays, rays * depth[:, None] * DEPTHS[:, None, None] + skeleton.centres[photo])
        )
    (sight_a, samples), (sight_b, _) = places
    # From each depth along the first ray, to the nearest depth along the second.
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
    """(photos,) radians that the step to each may be off by. `triangles` are by row, best first."""
    least, seen, rates = np.full(graph.photos, np.nan), np.zeros(graph.photos, int), [0.02]
    for row, way in triangles.items():
        if seen[way.steps].min() < TRIANGLES:
            true = skeleton.confirmed(row, way)
            miss = miss_of(graph, skeleton, row, true if len(true) >= FEWEST else _ALL, FAR_ROUND)
            error = max(miss.turn / 2, miss.shift / miss.depth)
            least[way.steps] = np.fmin(least[way.steps], error)
            seen[way.steps] += 1
            rates.append(error / (skeleton.size[way.steps].sum() + 0.02))
    # A step whose triangles all fail has the wrong pose, such as a plane's other one.
    errors = np.minimum(
        np.fmax(least, np.median(rates) * skeleton.size), MOST_SHARE * skeleton.size
    )
    return np.where(skeleton.blind, math.pi, errors)


def against_way(
    graph: ViewGraph, skeleton: Skeleton, row: int, way: SkeletonPath, errors: Array, missing: float
) -> Finding:
    # Matches that the way itself leads to are right, whatever the poses say.
    if (led := len(true := skeleton.confirmed(row, way))) >= FEWEST and (
        led > MOSTLY * len(graph.views(row)[0].points)
        or (missing < AGREEING and len(way.steps) <= SHORT_WAY)
    ):
        return Finding.SOUND
    miss, a, b = miss_of(graph, skeleton, row, _ALL, math.pi), way.photos[0], way.photos[-1]
    # What stays in place can look alike only from far round; before that, the pair's pose is off.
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
    # If those miss too, the skeleton is at fault. If not, the pair is right only in part, as along
    # a row of like houses.
    if led >= FEWEST and miss_of(graph, skeleton, row, true, math.pi).shift > miss.shift / 2:
        return Finding.SOUND
    return Finding.TURNED if miss.turn > TURN_FLOOR + drift else Finding.DISPLACED
