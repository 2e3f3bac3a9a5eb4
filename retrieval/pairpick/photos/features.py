"""Grey pictures of a photo, and the SIFT features found on them."""

import math

import cv2
import numpy as np

from pairpick.core.records import FIXED_SIDE, Features
from pairpick.photos.sift import sift
from pairpick_index import Array

DECODED_AREA = 320 * 240  # pixels to decode; enough for a thumbnail and the network's input
FEATURE_COUNT = 512  # Features per thumbnail. The pair check's time grows with its square.
# The image area and feature count for the few photos that get a second, closer look. To match a
# close-up, a wide shot needs more detail than its thumbnail has.
CLOSER_AREA, CLOSER_FEATURES = 640 * 480, 2048
# The most that a tiny photo is enlarged by. Any more only adds features of the blur.
MAX_ENLARGEMENT = 3.0
# SIFT enlarges a picture by up to a factor of two, but not beyond this many pixels. Its time grows
# in proportion, and the finer features that a larger area would add are seldom among the best.
SIFT_AREA = 2_000_000
# For reconstruction, features are ranked by contrast times size to this power. A higher power keeps
# features that repeat across more distant views, but are less precisely located.
SIZE_WEIGHT = 0.75
REACH = 1.5  # The radius, in feature sizes, of the area that weighs most in a feature's descriptor.


def resized(pixels: Array, size: tuple[int, int]) -> Array:
    shrinking = size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def grey_thumbnail(pixels: Array, area: int) -> Array:
    height, width = pixels.shape[:2]
    scale = min(MAX_ENLARGEMENT, math.sqrt(area / (width * height)))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return resized(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), size)


def no_features() -> Features:
    return Features(np.empty((0, 4), np.float32), np.empty((0, 128), np.uint8))


def zoom_for(area: int) -> float:
    return min(2.0, math.sqrt(max(1, SIFT_AREA / area)))


def find_features(
    grey: Array, count: int = FEATURE_COUNT, mask: Array | None = None, for_model: bool = False
) -> Features:
    """Finds the `count` strongest SIFT features.

    By contrast alone, the strongest are the finest texture, such as grass and gravel, which at full
    size does not repeat in the next photo. So with `for_model`, larger features are favoured.
    """
    return sift(grey, count, mask, zoom_for(grey.size), SIZE_WEIGHT * for_model)


def clear_of(mask: Array, points: Array, sizes: Array) -> Array:
    """Returns (n,) bool for the features that lie clear of the masked cells, by REACH.

    `points` and `sizes` are in fractions of the upright photo's sides.
    """
    room = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) / FIXED_SIDE
    columns, rows = np.clip((points * FIXED_SIDE).astype(int), 0, FIXED_SIDE - 1).T
    return room[rows, columns] > REACH * sizes
