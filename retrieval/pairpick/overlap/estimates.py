"""An overlap as it is estimated, on upright photos, and as it is reported, on the stored files."""

import math
from typing import NamedTuple

import numpy as np

from pairpick.overlap.boxes import box_as_stored
from pairpick.photos.orientation import points_as_stored, points_upright
from pairpick_index import Array


class Estimate(NamedTuple):
    boxes: Array  # (2, 4) in shares of the upright photos
    scale: float  # how much larger things are in the second photo, were both of one area
    turn: float | None  # radians clockwise, from the first upright photo to the second


class Overlap(NamedTuple):
    """In pixels of the files as stored, which is COLMAP's frame. All None without an overlap."""

    box_a: list[float] | None = None
    box_b: list[float] | None = None
    scale: float | None = None  # pixels of the second file for one of the first
    turn: float | None = None  # degrees clockwise, in -180..180


def as_stored(found: Estimate | None, facts: Array) -> Overlap:
    """`facts` are the two photos' FACTS."""
    if found is None:
        return Overlap()
    box_a, box_b = (box.round(1).tolist() for box in map(box_as_stored, found.boxes, facts))
    area_a, area_b = facts["size"].prod(1, dtype=float)
    scale = round(found.scale * math.sqrt(area_b / area_a), 3)
    turn = None if found.turn is None else _stored_turn(found.turn, *facts["orientation"].tolist())
    return Overlap(box_a, box_b, scale, turn)


def _stored_turn(turn: float, orientation_a: int, orientation_b: int) -> float:
    """Where the first file's x axis points in the second."""
    axis = points_upright(np.array([1.5, 0.5]), orientation_a) - 0.5
    turned = complex(*axis) * np.exp(1j * turn)
    x, y = points_as_stored(np.array([turned.real, turned.imag]) + 0.5, orientation_b) - 0.5
    return round(math.degrees(math.atan2(y, x)), 1) + 0.0  # never -0.0
