"""Positions along a drone's video, from the subtitles that DJI writes beside it."""

import math
import re
from pathlib import Path

import numpy as np
import pysubs2

from pairpick.core.errors import PairpickError
from pairpick_index import Array

# The most seconds from a frame to its nearest GPS fix. Older drones write one fix each second.
MAX_GAP = 3.0
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
# Some drones misspell "longitude".
_NAMED = re.compile(rf"latitude\s*:{_NUMBER}\].*?longt?itude\s*:{_NUMBER}\]", re.I)
_ALTITUDE = re.compile(rf"(?:abs_alt|altitude)\s*:{_NUMBER}", re.I)
# In this form longitude comes first. The Matrice, which ends the brackets with an M for metres,
# puts latitude first.
_BRACKETED = re.compile(rf"(?:GPS|RTK)\s*\({_NUMBER},{_NUMBER},{_NUMBER}(M?)")


def subtitles_of(video: Path) -> Path | None:
    return next(filter(Path.is_file, map(video.with_suffix, (".SRT", ".srt", ".Srt"))), None)


def read_track(subtitles: Path) -> Array:
    """(n, 4) seconds, latitude, longitude and altitude. Empty for ordinary subtitles."""
    rows = []
    # DJI writes only ASCII, and the letters of any other subtitles don't matter.
    text = subtitles.read_text("ascii", "ignore").replace("\0", "")
    for number, cue in enumerate(pysubs2.SSAFile.from_string(text, "srt"), 1):
        if (place := _position(cue.text)) and place[:2] != (0, 0):
            if abs(place[0]) > 90 or abs(place[1]) > 180:
                raise PairpickError(
                    f"{subtitles}, entry {number}: {place[:2]} is not a latitude and a longitude; "
                    "mend the file, or move it away to go on without positions."
                )
            rows.append((cue.start / 1000, *place))
    track = np.array(sorted(rows)).reshape(-1, 4)
    # Some firmware writes radians. Read as degrees, such values would all lie in the open sea south
    # of Ghana, so they can be told apart.
    if (np.abs(track[:, 1:3]) <= (math.pi / 2, math.pi)).all():
        track[:, 1:3] = np.degrees(track[:, 1:3])
    if not track[:, 3].any():  # Some drones write zeros when they have no altitude.
        track[:, 3] = math.nan
    return track


def _position(line: str) -> tuple[float, float, float] | None:
    if found := _NAMED.search(line):
        height = _ALTITUDE.search(line)
        return float(found[1]), float(found[2]), float(height[1]) if height else math.nan
    if found := _BRACKETED.search(line):
        first, second = float(found[1]), float(found[2])
        # The third number is a count of satellites in most models, so it is left alone.
        return (first, second, math.nan) if found[4] else (second, first, math.nan)
    return None


def position_at(track: Array, seconds: float) -> tuple[float, float, float] | None:
    """Interpolates between the two nearest GPS fixes. Returns None if none is within MAX_GAP."""
    if len(track) == 0 or np.abs(track[:, 0] - seconds).min() > MAX_GAP:
        return None
    times, longitudes = track[:, 0], np.unwrap(track[:, 2], period=360)
    latitude, longitude, height = (
        float(np.interp(seconds, times, values))
        for values in (track[:, 1], longitudes, track[:, 3])
    )
    return latitude, (longitude + 180) % 360 - 180, height
