"""Grey pictures of a photo, and the SIFT features found on them."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from pairpick.core.records import Features
from pairpick_index import Array

DECODED_AREA = 320 * 240  # enough for a thumbnail, and for the network's input
FEATURE_COUNT = 512  # a check's time grows with its square
# For the few photos that can afford more: a close-up needs the wide shot's detail.
CLOSER_AREA, CLOSER_FEATURES = 640 * 480, 2048
MAX_ENLARGEMENT = 3.0  # of a tiny photo; any more only adds features of the blur
CONTRAST = 0.01  # a quarter of OpenCV's threshold, for bare fields and walls
SIZE_WEIGHT = 0.75  # a power; more keeps features that repeat further, and are less precise
TILT, TILT_DIRECTIONS = 2, 4  # as from 60° aslant; each direction costs a third of a photo's time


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


def find_features(grey: Array, count: int = FEATURE_COUNT, mask: Array | None = None) -> Features:
    """The strongest, for a thumbnail. They keep OpenCV's shift of a quarter pixel."""
    # OpenCV applies a mask after keeping the strongest, so with one it must keep them all.
    sift = cv2.SIFT_create(count if mask is None else 0, contrastThreshold=CONTRAST)
    found, descriptors = sift.detectAndCompute(grey, mask)
    if not found:
        return no_features()
    table = _table(found)
    order = np.lexsort(table.T)[:count]
    return Features(table[order, :4], _rooted(descriptors[order]))


def find_repeatable_features(grey: Array, count: int, mask: Array | None = None) -> Features:
    """For a model. The strongest responses are the finest texture, such as grass and gravel, which
    the next photo doesn't show. So they are weighed by size.
    """
    sift = cv2.SIFT_create(contrastThreshold=CONTRAST, enable_precise_upscale=True)
    if not (found := sift.detect(grey, mask)):
        return no_features()
    table = _table(found)
    table[:, 4] *= table[:, 2] ** SIZE_WEIGHT
    order = np.lexsort(table.T)[:count]
    _, descriptors = sift.compute(grey, [found[row] for row in order])
    return Features(table[order, :4], _rooted(descriptors))


def find_tilted_features(grey: Array, count: int, mask: Array | None = None) -> Features:
    """As seen from aslant in a few directions, for a photo whose partners are far round."""
    parts, (height, width) = [], grey.shape
    mask = np.ones_like(grey) if mask is None else mask
    for degrees in np.arange(TILT_DIRECTIONS) * 180 / TILT_DIRECTIONS:
        turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ turn[:, :2].T
        turn[:, 2], size = -corners.min(0), np.ceil(np.ptp(corners, axis=0)).astype(int)
        narrow = max(1, size[0] // TILT), size[1]
        view = resized(cv2.warpAffine(grey, turn, size, borderMode=cv2.BORDER_REPLICATE), narrow)
        inside = cv2.erode(resized(cv2.warpAffine(mask, turn, size), narrow), np.ones((9, 9)))
        keypoints, descriptors = find_repeatable_features(view, count // TILT_DIRECTIONS, inside)
        keypoints[:, 0] = (keypoints[:, 0] + 0.5) * size[0] / narrow[0] - 0.5
        keypoints[:, :2] = (keypoints[:, :2] - turn[:, 2]) @ turn[:, :2]
        parts.append((keypoints, descriptors))
    return Features(*map(np.concatenate, zip(*parts, strict=True)))


def _table(found: Sequence[cv2.KeyPoint]) -> Array:
    return np.array([(*k.pt, k.size, math.radians(k.angle), -k.response) for k in found], "f4")


def _rooted(descriptors: Array) -> Array:
    """RootSIFT, as uint8 in 512ths."""
    root = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
    return np.minimum(root * 512 + 0.5, 255).astype(np.uint8)
