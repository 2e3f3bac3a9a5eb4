"""Grey pictures of a photo, and the SIFT features found on them."""

import math

import cv2
import numpy as np

from pairpick.core.records import FIXED_SIDE, Features
from pairpick.photos.sift import sift
from pairpick_index import Array

DECODED_AREA = 320 * 240  # enough for a thumbnail, and for the network's input
FEATURE_COUNT = 512  # a check's time grows with its square
# For the few photos that can afford more: a close-up needs the wide shot's detail.
CLOSER_AREA, CLOSER_FEATURES = 640 * 480, 2048
MAX_ENLARGEMENT = 3.0  # of a tiny photo; any more only adds features of the blur
# SIFT works on a picture enlarged up to twice, to this many pixels. Its time grows in step, and
# the finer features that more would add are seldom among the best.
SIFT_AREA = 2_000_000
SIZE_WEIGHT = 0.75  # a power; more keeps features that repeat further, and are less precise
REACH = 1.5  # times a feature's size; its descriptor weighs most what lies this near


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
    """The strongest. Those are the finest texture, such as grass and gravel, which the next photo
    doesn't show at full size. So features `for_model` are weighed by their size too.
    """
    return sift(grey, count, mask, zoom_for(grey.size), SIZE_WEIGHT * for_model)


def clear_of(mask: Array, points: Array, sizes: Array) -> Array:
    """(n,) bool. Points and their features' sizes are in shares of the upright photo's sides."""
    room = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) / FIXED_SIDE
    columns, rows = np.clip((points * FIXED_SIDE).astype(int), 0, FIXED_SIDE - 1).T
    return room[rows, columns] > REACH * sizes
