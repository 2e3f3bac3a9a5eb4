"""Features for photos that plain SIFT fails on: lit by a flashlight, or seen very obliquely."""

import cv2
import numpy as np

from pairpick.core.records import Features
from pairpick.photos.features import (
    find_features,
    resized,
)
from pairpick_index import Array

# Lighting is uneven if the middle is UNEVEN times as bright as the rim. Below DARKEST grey levels
# there is only noise.
UNEVEN, DARKEST = 4.0, 8.0
# The simulated tilt, which is that of a view 60° aslant, and in how many directions it is applied.
# Each direction costs a third of a photo's extraction time.
TILT, TILT_DIRECTIONS = 2, 4


def evenly_lit(grey: Array) -> Array:
    """Brightens the dark rim around a flashlight's beam. Any other picture stays as it is."""
    light = cv2.GaussianBlur(resized(grey.astype(np.float32), (48, 48)), (0, 0), 2)
    rim, middle = np.median(np.r_[light[[0, -1]], light.T[[0, -1]]]), np.median(light[16:32, 16:32])
    if not DARKEST < rim < middle / UNEVEN:
        return grey
    gain = resized(110 / np.maximum(light, DARKEST), grey.shape[::-1])
    # Smooth where the gain is high, or else the noise would take most of the features.
    noisy = np.clip(gain / UNEVEN - 0.5, 0, 1)
    smooth = grey + noisy * (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.9) - grey)
    return np.minimum(smooth * gain, 255).astype(np.uint8)


def find_tilted_features(grey: Array, count: int, mask: Array | None = None) -> Features:
    """Finds features in a few simulated oblique views, for a photo with wide-baseline partners."""
    parts, (height, width) = [], grey.shape
    mask = np.ones_like(grey) if mask is None else mask
    for degrees in np.arange(TILT_DIRECTIONS) * 180 / TILT_DIRECTIONS:
        turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)
        corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ turn[:, :2].T
        turn[:, 2], size = -corners.min(0), np.ceil(np.ptp(corners, axis=0)).astype(int)
        narrow = max(1, size[0] // TILT), size[1]
        view = resized(cv2.warpAffine(grey, turn, size, borderMode=cv2.BORDER_REPLICATE), narrow)
        inside = cv2.erode(resized(cv2.warpAffine(mask, turn, size), narrow), np.ones((9, 9)))
        keypoints, descriptors = find_features(view, count // TILT_DIRECTIONS, inside, True)
        keypoints[:, 0] = (keypoints[:, 0] + 0.5) * size[0] / narrow[0] - 0.5
        keypoints[:, :2] = (keypoints[:, :2] - turn[:, 2]) @ turn[:, :2]
        parts.append((keypoints, descriptors))
    return Features(*map(np.concatenate, zip(*parts, strict=True)))
