"""How a camera was held, and how sure its GPS was, from the tags of drones and phones."""

import math
import struct
from contextlib import suppress
from fractions import Fraction

import numpy as np

from pairpick.photos.exif import Tags, xmp
from pairpick.photos.orientation import points_upright, valid_orientation
from pairpick_index import Array

# XMP's names for pitch and roll, and the pitch in degrees that a level view has.
_ANGLES = (
    ("GimbalPitchDegree", "GimbalRollDegree", 0),  # DJI, Autel
    ("CameraPitchDegree", "CameraRollDegree", 0),  # Parrot
    ("Pitch", "Roll", 90),  # Pix4D's scheme, which survey cameras use
    ("PitchAngle", "RollAngle", 90),  # senseFly
)
_APPLE, _ACCELERATION = b"Apple iOS\0", 8


def down(tags: Tags) -> Array:
    """Returns (3,) gravity along the upright photo's right, down and forward axes, or NaNs."""
    for pitch_name, roll_name, level in _ANGLES:
        if math.isfinite(pitch := math.radians(_number(xmp(tags, pitch_name)) - level)):
            roll = math.radians(np.nan_to_num(_number(xmp(tags, roll_name))))
            if not (level or pitch or roll) and _number(xmp(tags, "GimbalYawDegree")) == 0:
                continue  # as with a fix at (0, 0), all three zeros mean that none was measured
            if str(tags.get("Make")).lower().startswith("sensefly"):
                roll = -roll
            # A gimbal keeps level. A camera that is fixed to an aircraft banks with it.
            bank = roll * bool(level)
            ahead = np.array([math.sin(bank), math.cos(bank)]) * -math.sin(pitch)
            return np.array([ahead[0], math.cos(pitch), ahead[1]])
    return _by_accelerometer(tags)


def _by_accelerometer(tags: Tags) -> Array:
    """Reads gravity from an iPhone's maker note.

    The note is one TIFF directory, with offsets from its own start.
    """
    note = tags.get("MakerNote")
    if isinstance(note, bytes) and note.startswith(_APPLE):
        with suppress(struct.error, ZeroDivisionError):
            for entry in range(struct.unpack_from(">H", note, 14)[0]):
                tag, _, _, offset = struct.unpack_from(">HHII", note, 16 + 12 * entry)
                if tag == _ACCELERATION:
                    parts = struct.unpack_from(">6i", note, offset)
                    x, y, z = (parts[n] / parts[n + 1] for n in (0, 2, 4))  # in the phone's axes
                    ends = np.array([[0, 0], [-y, -x]])
                    start, end = points_upright(ends, valid_orientation(tags.get("Orientation")))
                    return np.array([*end - start, -z]) * (1 / math.hypot(x, y, z))
    return np.full(3, np.nan)


def gps_error(tags: Tags) -> float:
    """Returns the horizontal error that the receiver stated, in metres, or NaN."""
    by_rtk = np.fmax(_number(xmp(tags, "RtkStdLon")), _number(xmp(tags, "RtkStdLat")))
    others = map(_number, (tags.get("GPSHPositioningError"), xmp(tags, "GPSXYAccuracy")))
    return next((float(metres) for metres in (by_rtk, *others) if metres > 0), math.nan)


def _number(value: object) -> float:
    """Parses a number, or returns NaN. XMP may have a fraction, such as 1258/1000."""
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        return float(Fraction(str(value).strip("[]")))
    return math.nan
