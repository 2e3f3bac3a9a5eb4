"""Turn a photo file into small, upright, 8-bit RGB pixels."""

import io
import math
import stat
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image, UnidentifiedImageError

from pairpick.core.names import RAW_SUFFIXES, suffix_of
from pairpick.photos import exif
from pairpick.photos.orientation import turn_upright, upright_size, valid_orientation
from pairpick.runtime.shared import shared
from pairpick_index import Array

MAX_PIXELS = 210_000_000  # a phone's "200 megapixels" is up to 16384 × 12288
MAX_BYTES = 1_000_000_000
LARGE_PIXELS = 40_000_000  # larger pictures decode one at a time, which bounds the memory
# The lowest or highest value counts as a no-data marker if it lies this share of the other values'
# range away from them. A nearer marker costs them little contrast.
NO_DATA_GAP = 0.5
_LIBRAW_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP", "PPM")

# Given the pixels of a photo of more than 8 bits, this returns the values that become black and
# white.
Levels = Callable[[Array], tuple[float, float]]

pillow_heif.register_heif_opener()
_large_decode = threading.Lock()


@shared
@contextmanager
def _own_limits() -> Iterator[None]:
    """Raises Pillow's pixel limit, and silences its warnings, within the block.

    Its own limit is below a 200-megapixel photo, and it warns of odd EXIF that we cope with.
    """
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


class Unreadable(Exception):
    """Why a file is skipped."""


@dataclass(frozen=True)
class Decoded:
    pixels: Array  # (height, width, 3) uint8, upright
    size: tuple[int, int]  # width and height of the file as stored
    orientation: int
    tags: exif.Tags


def read_file(path: Path) -> bytes:
    """Raises OSError for a system failure, which may be temporary, and Unreadable for the rest."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file")
    if status.st_size == 0:
        raise Unreadable("the file is empty")
    if status.st_size > MAX_BYTES:
        raise Unreadable(f"over the file size limit of {MAX_BYTES / 1e9:g} GB; save it smaller")
    return path.read_bytes()


def own_levels(values: Array) -> tuple[float, float]:
    """Returns the range of values in use, since a sensor may fill any part of a deep range."""
    low, high = np.percentile(values, (0.1, 99.9))
    return low, high


def decode(data: bytes, suffix: str, area: int, levels: Levels = own_levels) -> Decoded:
    """Decode at the cheapest size that still has `area` pixels, if the photo has that many."""
    try:
        with _own_limits():
            return (_decode_raw if suffix in RAW_SUFFIXES else _decode_image)(data, area, levels)
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except UnidentifiedImageError as error:
        raise Unreadable("not an image, or its header is damaged") from error
    except MemoryError as error:
        raise Unreadable("too large for the memory available; save it smaller") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise Unreadable(f"damaged or cut short ({' '.join(str(error).split())})") from error


def decode_file(path: Path, area: int, levels: Levels = own_levels) -> Decoded:
    try:
        return decode(read_file(path), suffix_of(path.name), area, levels)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from error


def is_readable(path: Path) -> bool:
    with suppress(Unreadable):
        return bool(decode_file(path, 1))
    return False


def read_tags(path: Path) -> exif.Tags:
    """Reads a photo's EXIF tags without decoding it. A position in its name overrides their GPS."""
    return _tags_in(path) | exif.tags_of_name(path.name)


def _tags_in(path: Path) -> exif.Tags:
    """Returns the file's own tags, or none if it can't be read."""
    with suppress(OSError, Unreadable, Image.DecompressionBombError):
        if suffix_of(path.name) in RAW_SUFFIXES:
            return exif.tags_of_raw(read_file(path))
        with _own_limits(), Image.open(path, formats=_formats()) as image:
            return exif.tags_of_image(image)
    return {}


def _formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _too_many_pixels() -> Unreadable:
    return Unreadable(f"over the limit of {MAX_PIXELS // 10**6} megapixels; save it smaller")


def _decode_deep_tiff(data: bytes, area: int, levels: Levels) -> Decoded | None:
    """Decodes a planar or float colour TIFF of over 8 bits, which Pillow and OpenCV get wrong.

    Returns None for any other file.
    """
    import tifffile

    try:
        page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    except (ValueError, IndexError, struct.error):  # Pillow will say what is wrong with it
        return None
    planar, floating = page.axes == "SYX", page.dtype is not None and page.dtype.kind == "f"
    if page.samplesperpixel < 3 or page.bitspersample <= 8 or not (planar or floating):
        return None
    size = page.imagewidth, page.imagelength
    if math.prod(size) > MAX_PIXELS:
        raise _too_many_pixels()
    with _large_decode if math.prod(size) > LARGE_PIXELS else nullcontext():
        values = np.moveaxis(page.asarray(), 0, 2) if planar else page.asarray()
        pixels = _stretch(values[..., :3], max(1, int(math.sqrt(math.prod(size) / area))), levels)
    orientation = valid_orientation(int(page.tags.valueof("Orientation", 1)))
    return Decoded(turn_upright(pixels, orientation), size, orientation, exif.tags_of_raw(data))


def _decode_image(data: bytes, area: int, levels: Levels) -> Decoded:
    if data.startswith((b"II", b"MM")) and (deep := _decode_deep_tiff(data, area, levels)):
        return deep
    try:
        return _load(data, area, levels)
    except OSError as error:
        if not data.startswith(b"\xff\xd8") or isinstance(error, UnidentifiedImageError):
            raise
        # Some cameras leave out the JPEG end marker. Once one is added, libjpeg fills any missing
        # data with flat grey. So a grey last corner tells a truncated file from one that only
        # lacked the marker.
        decoded = _load(data + b"\xff\xd9", area, levels, upright=False)
        corner = decoded.pixels[-1, -max(1, decoded.pixels.shape[1] // 50) :]
        if (abs(corner.astype(int) - 128) <= 1).all() or _lacks_scans(data):
            raise
        return _load(data + b"\xff\xd9", area, levels)


def _lacks_scans(data: bytes) -> bool:
    """Whether a progressive JPEG stops before its last scan, which ends the finest detail."""
    if "progressive" not in Image.open(io.BytesIO(data), formats=["JPEG"]).info:
        return False
    header = data[data.rfind(b"\xff\xda") + 4 :][:6]  # components, ids, tables, band, bits
    return not (header[0] == 1 and header[4] == 63 and header[5] & 15 == 0)


def _load(data: bytes, area: int, levels: Levels, upright: bool = True) -> Decoded:
    with Image.open(io.BytesIO(data), formats=_formats()) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise _too_many_pixels()
        scale = min(1.0, math.sqrt(area / (width * height)))
        is_tiff = image.format == "TIFF"
        tags = exif.tags_of_image(image) if is_tiff else {}  # loading drops a TIFF's orientation
        image.draft("RGB", (math.ceil(width * scale), math.ceil(height * scale)))
        with _large_decode if image.width * image.height > LARGE_PIXELS else nullcontext():
            shrink = max(1, int(math.sqrt(image.width * image.height / area)))
            deep = image.mode.startswith("RGB") and any(";16" in str(t.args) for t in image.tile)
            pixels = (
                deep_colour(data, shrink, levels) if deep else eight_bit_rgb(image, shrink, levels)
            )
            tags = tags or exif.tags_of_image(image)
            image.close()
    orientation = valid_orientation(tags.get("Orientation"))
    if is_tiff:  # Pillow has already applied a TIFF's orientation, and reports the upright size.
        return Decoded(pixels, upright_size((width, height), orientation), orientation, tags)
    # libheif has already rotated a HEIC and reset its tag, so its stored frame is the upright one.
    pixels = turn_upright(pixels, orientation) if upright else pixels
    return Decoded(pixels, (width, height), orientation, tags)


def _decode_raw(data: bytes, area: int, levels: Levels) -> Decoded:
    """Develops the sensor data: the preview inside a RAW file may be tiny, or missing."""
    import rawpy

    with rawpy.imread(io.BytesIO(data)) as raw:
        sizes = raw.sizes
        if sizes.width * sizes.height > MAX_PIXELS:
            raise _too_many_pixels()
        with _large_decode if sizes.width * sizes.height > LARGE_PIXELS else nullcontext():
            half_size = sizes.width * sizes.height >= 4 * area
            # LibRaw sets each photo's own brightness, unless it is told not to.
            deep = {} if levels is own_levels else {"no_auto_bright": True, "output_bps": 16}
            pixels = raw.postprocess(half_size=half_size, use_camera_wb=True, user_flip=0, **deep)
    shrink = max(1, int(math.sqrt(pixels.shape[0] * pixels.shape[1] / area)))
    orientation = _LIBRAW_ORIENTATIONS.get(sizes.flip, 1)
    small = (
        _stretch(pixels, shrink, levels) if deep else eight_bit_rgb(Image.fromarray(pixels), shrink)
    )
    pixels = turn_upright(small, orientation)
    return Decoded(pixels, (sizes.width, sizes.height), orientation, exif.tags_of_raw(data))


def eight_bit_rgb(image: Image.Image, shrink: int, levels: Levels = own_levels) -> Array:
    image.load()
    if image.mode.startswith(("I", "F")):
        return _stretch(np.asarray(image), shrink, levels)
    if image.has_transparency_data and image.mode not in ("RGBA", "LA"):
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):
        image = image.convert("RGB" if image.mode == "P" else "L")
    if image.mode in ("RGBA", "LA") and image.getextrema()[-1] == (0, 0):
        # If every pixel is transparent, the alpha channel is just unused.
        image = image.convert(image.mode[:-1])
    image = image.reduce(shrink) if shrink > 1 else image
    pixels = np.asarray(image.convert("RGB"))
    if image.mode in ("RGBA", "LA"):  # what is transparent should not make features
        opacity = np.asarray(image.getchannel("A"), np.float32)[..., None] / 255
        pixels = (pixels * opacity + 128 * (1 - opacity)).astype(np.uint8)
    return pixels


def deep_colour(data: bytes, shrink: int, levels: Levels = own_levels) -> Array:
    """Decodes 16-bit colour with OpenCV.

    Pillow keeps only the high byte, which is near black for a 12-bit sensor.
    """
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if values is None:
        raise ValueError("its pixels can't be read")
    return _stretch(values[..., ::-1], shrink, levels)


def _stretch(values: Array, shrink: int, levels: Levels) -> Array:
    step = max(1, shrink // 4)
    values = _without_no_data(values[::step, ::step])
    size = [max(1, side * step // shrink) for side in values.shape[1::-1]]
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    low, high = levels(values)
    pixels = np.clip((values - low) * (255 / max(high - low, 1e-12)), 0, 255).round()
    pixels = pixels.astype(np.uint8)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def _without_no_data(values: Array) -> Array:
    """Converts to float32, and replaces no-data pixels with the darkest true value.

    No data is marked by NaN, or by one value far outside the others, such as −9999, 0 or 65535.
    """
    valid = np.isfinite(values)
    if not valid.any():
        return np.zeros(values.shape, np.float32)
    lowest, highest = values[valid].min(), values[valid].max()
    if len(rest := values[(values > lowest) & (values < highest)]):
        low, high = float(rest.min()), float(rest.max())
        for end, gap in ((lowest, low - float(lowest)), (highest, float(highest) - high)):
            if gap > NO_DATA_GAP * (high - low) > 0:
                valid &= values != end
    return np.where(valid, values, values[valid].min()).astype(np.float32)
