"""Thumbnails, and the local features found on them."""

import math

import cv2
import numpy as np

from pairpick.core.records import Features
from pairpick_index import Array

DECODED_AREA = 320 * 240  # enough for a thumbnail, and for the network's input
FEATURE_COUNT = 512  # a check's time grows with its square
# For the few photos that can afford more: a close-up needs the wide shot's detail.
CLOSER_AREA, CLOSER_FEATURES = 640 * 480, 2048
MAX_ENLARGEMENT = 3.0  # of a tiny photo; any more only adds features of the blur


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


def find_features(
    grey: Array, count: int = FEATURE_COUNT, mask: Array | None = None, exact: bool = False
) -> Features:
    """RootSIFT, as uint8 in 512ths. The low contrast threshold is for bare fields and walls.

    `exact` takes out OpenCV's shift of a quarter pixel, which an index's features have.
    """
    # OpenCV applies a mask after keeping the strongest, so with one it must keep them all.
    sift = cv2.SIFT_create(
        count if mask is None else 0, contrastThreshold=0.01, enable_precise_upscale=exact
    )
    found, descriptors = sift.detectAndCompute(grey, mask)
    if not found:
        return no_features()
    table = np.array([(*k.pt, k.size, math.radians(k.angle), -k.response) for k in found], "f4")
    order = np.lexsort(table.T)[:count]
    root = np.sqrt(descriptors[order] / np.maximum(descriptors[order].sum(1, keepdims=True), 1))
    return Features(table[order, :4], np.minimum(root * 512 + 0.5, 255).astype(np.uint8))
