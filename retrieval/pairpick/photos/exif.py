"""Reads capture time, position and camera from EXIF and XMP. A broken tag spoils no others."""

import io
import logging
import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import exifread
from PIL import ExifTags, Image

logging.getLogger("exifread").addHandler(logging.NullHandler())

Tags = dict[str, Any]  # by standard tag name
_CAMERA_TAGS = (
    *("Make", "Model", "BodySerialNumber", "LensModel"),
    *("FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio"),
)
FILM_DIAGONAL = 43.27  # millimetres, of a 35 mm frame
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # millimetres in each FocalPlaneResolutionUnit
_DIRECTORIES = {ExifTags.IFD.Exif: ExifTags.TAGS, ExifTags.IFD.GPSInfo: ExifTags.GPSTAGS}
# The values of GPSAltitudeRef that mean "below", in the form that each reader gives them. In Exif
# 3.0, 1 is below the ellipsoid and 3 is below sea level.
_BELOW = (1, b"\x01", [1], "1", 3, b"\x03", [3], "3")
_DRONE_NAMES = {"GPSLatitude": ("GpsLatitude",), "GPSLongitude": ("GpsLongitude", "GpsLongtitude")}
_UTM_NAME = re.compile(r"@(\d{1,7}(?:\.\d*)?)@(\d{1,8}(?:\.\d*)?)@(\d\d?)@([A-Za-z])@")


def tags_of_image(image: Image.Image) -> Tags:
    tags: Tags = {}

    def take(directory: Callable[[], Any], names: dict[int, str]) -> None:
        # Damaged EXIF makes parsers raise almost anything.
        with suppress(Exception):
            found = directory()
            for number in names.keys() & found.keys():
                with suppress(Exception):
                    tags[names[number]] = found[number]

    take(image.getexif, ExifTags.TAGS)
    for number, names in _DIRECTORIES.items():
        take(lambda number=number: image.getexif().get_ifd(number), names)  # type: ignore[misc]
    if isinstance(packet := image.info.get("xmp"), bytes):
        tags["XMLPacket"] = packet
    return tags


def tags_of_raw(data: bytes) -> Tags:
    """Pillow can't open most RAW files, so exifread reads theirs."""
    with suppress(Exception):
        # A RAF file keeps its tags in the JPEG that its header points to.
        if data.startswith(b"FUJIFILM"):
            start, length = struct.unpack_from(">II", data, 84)
            return tags_of_image(
                Image.open(io.BytesIO(data[start : start + length]), formats=["JPEG"])
            )
        if data[4:11] == b"ftypcrx":
            return _tags_of_cr3(data)
        # Maker notes crash exifread on some drones' files.
        found = exifread.process_file(io.BytesIO(data), details=False, extract_thumbnail=False)
        return {name.split()[-1]: tag.values for name, tag in found.items()}
    return {}


def _tags_of_cr3(data: bytes) -> Tags:
    """Reads a Canon CR3's tags from its CMT boxes, each a small TIFF file of one directory."""
    tags: Tags = {}
    for box, names in (
        (b"CMT1", ExifTags.TAGS),
        (b"CMT2", ExifTags.TAGS),
        (b"CMT4", ExifTags.GPSTAGS),
    ):
        with suppress(Exception):
            start, directory = data.index(box), Image.Exif()
            directory.load(data[start + 4 : start - 4 + int.from_bytes(data[start - 4 : start])])
            tags |= {names[number]: directory[number] for number in names.keys() & directory.keys()}
    return tags


def capture_time(tags: Tags) -> float:
    """Seconds on the camera's own clock, or NaN."""
    for name in ("DateTimeOriginal", "DateTimeDigitized"):
        with suppress(KeyError, ValueError, TypeError):
            moment = datetime.strptime(tags[name][:19], "%Y:%m:%d %H:%M:%S")
            return moment.replace(tzinfo=UTC).timestamp()
    return math.nan


def tags_of_name(name: str) -> Tags:
    """The position in a name such as `@0584392.84@4477153.57@17@T@...@.jpg`, as GPS tags.

    Benchmarks of place recognition keep it there, as UTM east, north, zone and band.
    """
    if not (found := _UTM_NAME.match(name.rpartition("/")[2])):
        return {}
    import utm

    east, north, zone, band = found.groups()
    try:
        # The conversion is not strict, since some benchmarks lay out a route from an easting of
        # zero.
        place = utm.to_latlon(float(east), float(north), int(zone), band, strict=False)
    except utm.OutOfRangeError:
        return {}
    return {
        "GPSStatus": "A",
        "GPSLatitude": abs(place[0]),
        "GPSLatitudeRef": "NS"[int(place[0] < 0)],
        "GPSLongitude": abs(place[1]),
        "GPSLongitudeRef": "EW"[int(place[1] < 0)],
    }


def position(tags: Tags) -> tuple[float, float]:
    """Latitude and longitude in degrees, or NaNs. Cameras without a fix write zeros."""
    for degrees in () if _is_void(tags) else (_degrees, _xmp_degrees):
        with suppress(KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError):
            latitude = degrees(tags, "GPSLatitude", {"N": 1, "S": -1})
            longitude = degrees(tags, "GPSLongitude", {"E": 1, "W": -1})
            if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude, longitude) != (0, 0):
                return latitude, longitude
    return math.nan, math.nan


def _is_void(tags: Tags) -> bool:
    """Whether the GPS receiver had no fix, so that its figures are left from an earlier one."""
    return str(tags.get("GPSStatus") or xmp(tags, "GPSStatus")).strip("\0 ").upper() == "V"


def _xmp_degrees(tags: Tags, name: str, signs: dict[str, int]) -> float:
    """XMP has `48,51.5N` or `48,51,30N`. Drones write signed degrees, under names of their own."""
    text = next(filter(None, (xmp(tags, own) for own in (name, *_DRONE_NAMES[name]))), "")
    if text[-1:].isdigit():
        return float(text)
    return _degrees({name: text[:-1].split(","), f"{name}Ref": text[-1:]}, name, signs)


def _degrees(tags: Tags, name: str, signs: dict[str, int]) -> float:
    parts = tags[name] if isinstance(tags[name], tuple | list) else [tags[name]]
    sign = signs[tags[f"{name}Ref"].strip("\0 ").upper()[:1]]
    return sign * sum(float(part) / 60**place for place, part in enumerate(parts))


def altitude(tags: Tags) -> float:
    """Metres above sea level, or NaN."""
    if _is_void(tags):
        return math.nan
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        metres = _number(tags["GPSAltitude"])
        return -metres if tags.get("GPSAltitudeRef") in _BELOW else metres
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        above, _, below = (xmp(tags, "GPSAltitude") or xmp(tags, "AbsoluteAltitude")).partition("/")
        metres = _number(float(above) / float(below or 1))
        return -metres if xmp(tags, "GPSAltitudeRef") in _BELOW else metres
    return math.nan


def film_focal(tags: Tags) -> float:
    """The focal length in millimetres on 35 mm film, or 0 if unknown."""
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        return max(0.0, _number(tags["FocalLengthIn35mmFilm"]))
    return 0.0


def focal_pixels(tags: Tags, size: tuple[int, int]) -> float:
    """The focal length in pixels of a file of `size`, or 0 if unknown."""
    if film_focal(tags):
        # A picture wider than 3:2 is a crop of the sensor, while the tag refers to the diagonal of
        # the whole sensor.
        return (
            film_focal(tags)
            * math.hypot(max(size), max(min(size), max(size) / 1.5))
            / FILM_DIAGONAL
        )
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        unit = _MILLIMETRES[round(_number(tags.get("FocalPlaneResolutionUnit", 2)))]
        focal = _number(tags["FocalLength"]) * _number(tags["FocalPlaneXResolution"]) / unit
        # The focal plane resolution refers to the picture as shot, and is not updated when an
        # editor shrinks the picture.
        shot = max(_number(tags.get(f"ExifImage{side}", 0)) for side in ("Width", "Height"))
        return max(0.0, focal * max(size) / (shot or max(size)))
    return 0.0


def xmp(tags: Tags, name: str) -> str:
    """Returns the XMP attribute or element of this name, in any namespace, or "" if absent."""
    packet = tags.get("XMLPacket")
    return _xmp_values(packet).get(name, "").strip() if isinstance(packet, bytes) else ""


@lru_cache(16)
def _xmp_values(packet: bytes) -> dict[str, str]:
    """Parses XMP into values by name, up to any error, such as some cameras' padding."""
    # The parser ignores namespaces, since some cameras use a prefix that they never declare.
    parser, builder = expat.ParserCreate(), ElementTree.TreeBuilder()
    elements: list[ElementTree.Element] = []
    parser.StartElementHandler = lambda *start: elements.append(builder.start(*start))
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    with suppress(expat.ExpatError, ValueError, LookupError):
        parser.Parse(packet.lstrip(), True)
    # IPTC's location of the subject is left out, since it uses the same names as the camera's
    # position.
    shown = {part for e in elements if e.tag.endswith(":LocationShown") for part in e.iter()}
    elements = [e for e in elements if e not in shown]
    found = (item for e in elements[::-1] for item in ((e.tag, e.text or ""), *e.attrib.items()))
    return {name.rpartition(":")[2]: text for name, text in found}


def is_panorama(tags: Tags, size: tuple[int, int]) -> bool:
    """Whether the photo is tagged as equirectangular, and has the 2:1 shape of a full sphere."""
    return (
        xmp(tags, "ProjectionType").lower() == "equirectangular"
        and abs(size[0] / size[1] - 2) < 0.01
    )


def camera(tags: Tags) -> tuple[str, ...]:
    """What tells one camera, lens and zoom from another; empty if the tags name no camera."""
    values = tuple(str(tags.get(name, "")).strip("\0 ") for name in _CAMERA_TAGS)
    return values if values[_CAMERA_TAGS.index("Model")] else ()


def _number(tag: Any) -> float:
    number = float(tag[0] if isinstance(tag, list) and tag else tag)
    if not math.isfinite(number):
        raise ValueError(number)
    return number


def essentials(tags: Tags, orientation: int) -> Image.Exif:
    """Builds the EXIF for a copy of the photo: the camera and GPS tags that SfM pipelines read."""
    exif, base = Image.Exif(), ExifTags.Base
    exif[base.Orientation], lens = orientation, exif.get_ifd(ExifTags.IFD.Exif)
    exif.update({base[name]: str(tags[name]) for name in ("Make", "Model") if name in tags})
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        lens[base.FocalLength] = _number(tags["FocalLength"])
    if film_focal(tags):
        lens[base.FocalLengthIn35mmFilm] = round(film_focal(tags))
    if math.isfinite((place := position(tags))[0]):
        height, gps = altitude(tags), exif.get_ifd(ExifTags.IFD.GPSInfo)
        gps.update({1: "NS"[place[0] < 0], 2: (abs(place[0]), 0.0, 0.0), 3: "EW"[place[1] < 0]})
        gps[4] = abs(place[1]), 0.0, 0.0
        if math.isfinite(height):
            gps.update({5: bytes([height < 0]), 6: abs(height)})
    return exif
