"""COLMAP-style masks: `MASKS/name.png`, in the photo's stored frame, black where to ignore."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pairpick.photos.decoding import Decoded, Unreadable
from pairpick.photos.orientation import turn_upright
from pairpick_index import Array


def usable_pixels(mask: Path, data: bytes, photo: Decoded) -> Array:
    """(height, width) uint8, lined up with the photo's pixels: 0 where masked, else 255."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            values = np.asarray(image.convert("L"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Unreadable(f"its mask {mask.name} is not a readable PNG") from error
    if abs(np.log(values.shape[1] / values.shape[0] * photo.size[1] / photo.size[0])) > 0.05:
        raise Unreadable(
            f"its mask is {values.shape[1]}×{values.shape[0]}, but the photo as stored is "
            f"{photo.size[0]}×{photo.size[1]}"
        )
    upright = turn_upright(values, photo.orientation)
    small = cv2.resize(upright, photo.pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return (small > 0).astype(np.uint8) * 255
