"""What a model shows of itself, photo by photo and pair by pair."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges
from pairpick.geometry.poses import epipolar_errors
from pairpick.geometry.verifying import View
from pairpick.sfm.geometry.model import Model
from pairpick_index import Array

PROBES = 40  # matches of a pair that are held against the model; enough for a steady share
CONTRADICTED = 6.0  # pixels that features were found at; drift leaves a true match nearer
RIM = 0.7  # of the way from the middle to the furthest observation


class Pairs(NamedTuple):
    """The verified pairs that the mapper was given, by the model's rows."""

    edges: Edges
    inliers: Array
    turns: Array  # bool: the camera only turned
    next_shot: Array  # bool: one photo follows the other
    in_part: Array  # bool: they match on one part of what both show, as two copies of an object do
    views: Callable[[int], tuple[View, View]]  # a row's matches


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


def contradicted(model: Model, pairs: Pairs) -> Array:
    """(pairs,) bool: under the model's cameras, most of the matches miss their epipolar lines."""
    found = np.zeros(len(pairs.inliers), bool)
    for row in np.flatnonzero(~pairs.turns).tolist():
        photos, step = (pairs.edges.a[row], pairs.edges.b[row]), 1 + pairs.inliers[row] // PROBES
        a, b = (
            view._replace(camera=model.camera(photo)).take(slice(None, None, step)).rays()
            for view, photo in zip(pairs.views(row), photos, strict=True)
        )
        errors = epipolar_errors(model.pose_between(*photos).essential, a, b)
        found[row] = np.median(errors) > CONTRADICTED
    return found


def rim_errors(model: Model, pixel: float) -> tuple[float, float]:
    """The mean error in the middle of the frame and at its rim, in pixels of size `pixel`."""
    seen = model.observations
    sizes = np.array([model.camera(photo).size for photo in range(len(model))])[seen.photo]
    reach = np.linalg.norm(seen.pixels - sizes / 2, axis=1) / np.linalg.norm(sizes, axis=1)
    parts = reach < reach.max(initial=0) / 2, reach > RIM * reach.max(initial=0)
    middle, rim = (seen.errors[part].sum() / max(1, part.sum()) / pixel for part in parts)
    return middle, rim
