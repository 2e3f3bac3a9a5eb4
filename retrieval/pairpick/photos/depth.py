"""Bring any bit depth and colour mode to 8-bit RGB, shrunk by a whole factor."""

import cv2
import numpy as np
from PIL import Image

from pairpick_index import Array


def eight_bit_rgb(image: Image.Image, shrink: int) -> Array:
    image.load()
    if image.mode.startswith(("I", "F")):
        return _stretch(np.asarray(image), shrink)
    if image.has_transparency_data and image.mode not in ("RGBA", "LA"):
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):
        image = image.convert("RGB" if image.mode == "P" else "L")
    if image.mode in ("RGBA", "LA") and image.getextrema()[-1] == (0, 0):
        image = image.convert(image.mode[:-1])  # wholly transparent: the channel is just unused
    image = image.reduce(shrink) if shrink > 1 else image
    pixels = np.asarray(image.convert("RGB"))
    if image.mode in ("RGBA", "LA"):  # what is transparent should not make features
        opacity = np.asarray(image.getchannel("A"), np.float32)[..., None] / 255
        pixels = (pixels * opacity + 128 * (1 - opacity)).astype(np.uint8)
    return pixels


def deep_colour(data: bytes, shrink: int) -> Array:
    """16-bit colour, of which Pillow keeps only the high byte: near black for a 12-bit sensor."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if values is None:
        raise ValueError("its pixels can't be read")
    return _stretch(values[..., ::-1], shrink)


def _stretch(values: Array, shrink: int) -> Array:
    """Sensors fill any part of a deep range, so map the part in use to 0..255."""
    step = max(1, shrink // 4)
    values = np.nan_to_num(values[::step, ::step].astype(np.float32), posinf=0, neginf=0)
    size = [max(1, side * step // shrink) for side in values.shape[1::-1]]
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    low, high = np.percentile(values, (0.1, 99.9))
    pixels = np.clip((values - low) * (255 / max(high - low, 1e-12)), 0, 255).round()
    pixels = pixels.astype(np.uint8)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
