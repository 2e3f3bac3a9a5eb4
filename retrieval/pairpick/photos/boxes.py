"""Boxes as (..., 4) x0, y0, x1, y1: estimated on upright photos, reported on the stored files."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from pairpick.core.results import Overlap
from pairpick.photos.orientation import points_as_stored, points_upright
from pairpick_index import Array

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)


def bounds(points: Array) -> Array:
    """(..., n, 2) points to the box around them."""
    return np.concatenate([points.min(-2), points.max(-2)], axis=-1)


def _corners(boxes: Array) -> Array:
    return boxes.reshape(*boxes.shape[:-1], 2, 2)


def box_as_stored(box: Array, facts: Array) -> Array:
    """Converts a box from fractions of the upright photo to pixels of the file as stored."""
    return bounds(points_as_stored(_corners(box), int(facts["orientation"])) * facts["size"])


def box_upright(box: Array, facts: Array) -> Array:
    return bounds(points_upright(_corners(box) / facts["size"], int(facts["orientation"])))


def frame_overlap(warp: Array) -> Array | None:
    """The box of the part of the unit square that the homography `warp` takes into it.

    None if there is no such part. `warp` must give that part a positive third coordinate.
    """
    polygon = np.column_stack([SQUARE, np.ones(4)])
    x, y, w = warp
    # The polygon is clipped in the source image. There each side of the target square is a straight
    # line, even if the homography sends part of the source past the horizon.
    for side in (x, w - x, y, w - y):
        heights, kept = polygon @ side, []
        for here, there in zip(range(len(polygon)), np.roll(range(len(polygon)), -1), strict=True):
            if heights[here] >= 0:
                kept.append(polygon[here])
            if heights[here] * heights[there] < 0:
                share = heights[here] / (heights[here] - heights[there])
                kept.append(polygon[here] + share * (polygon[there] - polygon[here]))
        if len(kept) < 3:
            return None
        polygon = np.array(kept)
    return bounds(polygon[:, :2])


def window_overlaps(window_a: Array, window_b: Array) -> Array | None:
    """Returns the (2, 4) exact overlap boxes of two warped crops of one photo, or None.

    Each window is the (4, 2) corners of its crop in that photo. None means that they don't overlap.
    """
    from_a, from_b = (cv2.getPerspectiveTransform(SQUARE, w) for w in (window_a, window_b))
    warp = np.linalg.inv(from_b) @ from_a
    box_a, box_b = frame_overlap(warp), frame_overlap(np.linalg.inv(warp))
    return None if box_a is None or box_b is None else np.stack([box_a, box_b])


class Estimate(NamedTuple):
    boxes: Array  # (2, 4) in fractions of the upright photos' sides
    # How much larger things appear in the second photo, if both photos had the same area.
    scale: float
    turn: float | None  # radians clockwise, from the first upright photo to the second


def as_stored(found: Estimate | None, facts: Array) -> Overlap:
    """Converts an estimate to the frames of the files as stored. `facts` has both photos' FACTS."""
    if found is None:
        return Overlap()
    box_a, box_b = (box.round(1).tolist() for box in map(box_as_stored, found.boxes, facts))
    area_a, area_b = facts["size"].prod(1, dtype=float)
    scale = round(found.scale * math.sqrt(area_b / area_a), 3)
    turn = None if found.turn is None else _stored_turn(found.turn, *facts["orientation"].tolist())
    return Overlap(box_a, box_b, scale, turn)


def _stored_turn(turn: float, orientation_a: int, orientation_b: int) -> float:
    """Returns the angle, in degrees, at which the first file's x axis points in the second file."""
    axis = points_upright(np.array([1.5, 0.5]), orientation_a) - 0.5
    turned = complex(*axis) * np.exp(1j * turn)
    x, y = points_as_stored(np.array([turned.real, turned.imag]) + 0.5, orientation_b) - 0.5
    return round(math.degrees(math.atan2(y, x)), 1) + 0.0  # never -0.0
