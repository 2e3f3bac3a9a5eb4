"""Random warped crops of a photo: new views whose overlap with it is known exactly."""

import math

import cv2
import numpy as np

from pairpick.photos.boxes import SQUARE
from pairpick_index import Array


def random_window(
    random: np.random.Generator, smallest: float, largest: float = 1.0, turn: float = 0.3
) -> Array:
    """(4, 2) corners inside the unit square: a window, turned up to `turn` radians and tilted."""
    angle, side = random.uniform(-turn, turn), random.uniform(smallest, largest)
    cos, sin = math.cos(angle), math.sin(angle)
    corners = side * (SQUARE - 0.5 + random.normal(0, 0.04, (4, 2))) @ [[cos, sin], [-sin, cos]]
    corners -= corners.min(0)
    corners /= max(1, corners.max())
    return (corners + random.uniform(0, 1, 2) * (1 - corners.max(0))).astype(np.float32)


def view_through(pixels: Array, window: Array, size: tuple[int, int]) -> Array:
    """What `window` frames, as a picture of `size` (width, height)."""
    source, target = window * pixels.shape[1::-1] - 0.5, SQUARE * size - 0.5
    warp = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
    return cv2.warpPerspective(pixels, warp, size, borderMode=cv2.BORDER_REFLECT)


def relit(pixels: Array, random: np.random.Generator) -> Array:
    """Returns the picture under a random exposure and white balance."""
    levels = (np.arange(256)[:, None] / 255) ** math.exp(random.normal(0, 0.2))
    gains = np.exp(random.normal(0, 0.12) + random.normal(0, 0.04, 3))
    return cv2.LUT(pixels, np.clip(255 * levels * gains, 0, 255).astype(np.uint8)[:, None])
