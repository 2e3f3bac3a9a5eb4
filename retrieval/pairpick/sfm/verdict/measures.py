"""What a model shows of itself, photo by photo and pair by pair."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges
from pairpick.geometry.poses import angles_between
from pairpick.geometry.verifying import View
from pairpick.sfm.models.model import Model
from pairpick_index import Array

# The matches of a pair that must have a 3D point, for the model to say anything of that pair.
TESTED = 4
# It takes this many to say that the model contradicts a pair, since a few points may be poor.
TO_CONTRADICT = 15
# The median reprojection error beyond which a model contradicts a pair, in pixels at the resolution
# of feature extraction. Drift leaves a true match nearer.
CONTRADICTED = 6.0
# The rim starts at this share of the way from the middle to the furthest observation.
RIM = 0.7


class Pairs(NamedTuple):
    """The verified pairs that the mapper was given, by the model's rows."""

    edges: Edges
    inliers: Array
    turns: Array  # bool: the relative pose is a pure rotation
    next_shot: Array  # bool: one photo follows the other
    in_part: Array  # bool: they match on one part of what both show, as two copies of an object do
    matches: Sequence[Array]  # each pair's (inliers, 2) keypoint numbers
    views: Callable[[int], tuple[View, View]]  # gives a pair's inlier points in both photos, by row


def triangulation_angles(model: Model) -> Array:
    """(n,) degrees: the median, over each photo's points, of the angle that their rays span."""
    seen = model.observations
    rays = model.points[seen.point] - model.centres[seen.photo]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True) + 1e-12
    mean = np.column_stack([np.bincount(seen.point, axis, len(model.points)) for axis in rays.T])
    # Exact for two rays, and a little under the widest angle for more.
    spans = 2 * np.arccos(np.minimum(np.linalg.norm(mean, axis=1) / model.track_lengths, 1))
    own = (spans[model.seen_by(photo).point] for photo in range(len(model)))
    return np.degrees([np.median(angles) if len(angles) else 0 for angles in own])


def pair_error(
    model: Model, a: int, b: int, keypoints: Array, view: View, fewest: int = TESTED
) -> float:
    """Returns how far from their matches the points of photo `a` project in photo `b`.

    `keypoints` are the matches' indices in `a`, and `view` has their points in `b`. The result is
    the median, in pixels at the resolution of feature extraction. It is NaN if too few of the
    matches have a 3D point.
    """
    seen, camera = model.seen_by(a), model.camera(b)
    _, own, rows = np.intersect1d(seen.keypoint, keypoints, return_indices=True)
    if len(rows) < fewest:
        return np.nan
    rays = model.points[seen.point[own]] - model.centres[b]
    matched = camera.rays(view.points[rows]) @ model.rotations[b]
    misses = angles_between(matched, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    return float(np.median(misses) * camera.focal / view.pixel)


def contradicted(model: Model, pairs: Pairs, tested: Array) -> Array:
    """Returns a (pairs,) mask of the `tested` pairs that the model contradicts."""
    found = np.zeros(len(tested), bool)
    for row in np.flatnonzero(tested).tolist():
        (a, b), matches, views = (
            (side[row] for side in pairs.edges),
            pairs.matches[row],
            pairs.views(row),
        )
        # Both ways, since a photo that is in the wrong place may have few points of its own.
        errors = (
            pair_error(model, a, b, matches[:, 0], views[1], TO_CONTRADICT),
            pair_error(model, b, a, matches[:, 1], views[0], TO_CONTRADICT),
        )
        found[row] = np.fmax(*errors) > CONTRADICTED
    return found


def rim_errors(model: Model, pixel: float) -> tuple[float, float]:
    """The mean error in the middle of the frame and at its rim, in pixels of size `pixel`."""
    seen = model.observations
    sizes = np.array([model.camera(photo).size for photo in range(len(model))])[seen.photo]
    reach = np.linalg.norm(seen.pixels - sizes / 2, axis=1) / np.linalg.norm(sizes, axis=1)
    parts = reach < reach.max(initial=0) / 2, reach > RIM * reach.max(initial=0)
    middle, rim = (seen.errors[part].sum() / max(1, part.sum()) / pixel for part in parts)
    return middle, rim
