"""Write a video's chosen frames as JPEG files, upright, and tagged with camera and position."""

import hashlib
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import ExifTags, Image

from pairpick.core.errors import PairpickError, warn
from pairpick.core.names import VIDEO_CONTAINERS
from pairpick.core.results import Frames, Progress
from pairpick.photos.orientation import orientation_of
from pairpick.photos.video.display import Display, turns
from pairpick.photos.video.keyframes import GREY_SIDE, choose_frames
from pairpick.photos.video.telemetry import position_at, read_track, subtitles_of
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import write_lines, writing
from pairpick_index import Array

JPEG_QUALITY = 95  # At a lower quality, SIFT finds features on the JPEG's blocks.
MARKER = ".pairpick-frames"
# Only plain video files: FFmpeg's playlist formats would have it open other files and addresses.
_CONTAINERS = {"format_whitelist": ",".join(VIDEO_CONTAINERS)}
# If only the container states a length, the picture may end this many seconds before it without
# counting as cut short, since the sound may outlast the picture.
SHORTFALL = 1.0
# Two clips were joined where the timestamps jump back by JOIN_BACK seconds or, in an MPEG stream,
# ahead by JOIN_AHEAD. A smaller jump is taken for frames that are out of order, or lost.
JOIN_BACK, JOIN_AHEAD = 0.5, 10.0
# The least time between two frames, in seconds, since their names hold only milliseconds.
TICK = 0.002
# GoPro names the chapters of one recording GX010042 and GX020042, or on older cameras GOPR0042 and
# GP010042.
_CHAPTER = re.compile(r"G(?:OPR|(?P<kind>[HXP])(?P<chapter>\d\d))(?P<number>\d{4})", re.I)


class UnreadableVideo(PairpickError):
    """A video from which no frame can be read."""

    cause: str

    @classmethod
    def of(cls, video: Path, cause: str, remedy: str) -> "UnreadableVideo":
        error = cls(f"{video} {cause}; {remedy}.")
        error.cause = cause
        return error


def opens_as_video(path: Path) -> bool:
    with suppress(UnreadableVideo), _open(path):
        return True
    return False


def recording_of(video: Path) -> tuple[object, int]:
    """Returns a key that the chapters of one recording share, and this chapter's number.

    A GoPro starts a new chapter file every 4 GB.
    """
    if found := _CHAPTER.fullmatch(video.stem):
        kind = found["kind"] or "P"
        return (video.parent, kind.upper(), found["number"]), int(found["chapter"] or 0)
    return video, 0


def write_frames(
    video: Path, folder: Path, progress: Progress, later: Sequence[Path] = ()
) -> Frames:
    """Writes the video's keyframes to `folder`, unless it has them already.

    `later` are further chapters of the same recording.
    """
    if not video.is_file():
        problem = "is not a file" if video.exists() else "does not exist"
        raise PairpickError(f"{video} {problem}; give a video file.")
    subtitles = subtitles_of(video)
    source, stamp = _fingerprint(video), _fingerprint(subtitles) if subtitles else ""
    stamp += "".join(map(_fingerprint, later))
    ledger, earlier = Ledger(folder, "frames").recover(), _earlier_run(folder)
    # Frames must not be written among a user's photos. But files that the user has added to a
    # folder of this video's frames may stay.
    if ledger.strangers() and earlier.get("video") != video.name:
        raise PairpickError(f"{folder} holds other files; give the frames a new folder.")
    if ledger.files and earlier.get("video", video.name) != video.name:
        raise PairpickError(
            f"{folder} holds other files, the frames of {earlier['video']}; give a new folder."
        )
    if earlier.get("source") == [source, stamp] and "frames" in earlier:
        done = replace(Frames(**earlier["frames"]), video=str(video))
        if all((folder / name).is_file() for name in done.names):
            return done
    track = read_track(subtitles) if subtitles else np.empty((0, 4))
    with ledger.staging() as stage:
        reader, names, located = _Reader([video, *later], progress), list[str](), 0
        for number, seconds, frame, display in choose_frames(reader):
            place = position_at(track, seconds)
            names.append(f"{number:06}.jpg")
            located += place is not None
            with writing(stage / names[-1]) as stream:
                tags = _tags(f"video {source}", place)
                display.picture(frame).save(stream, "JPEG", quality=JPEG_QUALITY, exif=tags)
        if not names:
            raise _no_frames(video, reader.count)
        done = Frames(str(video), names, reader.count, located, reader.cut)
        record = {
            "video": video.name,
            "source": [source, stamp],
            "frames": asdict(done) | {"video": ""},
        }
        write_lines(stage / MARKER, [json.dumps(record)])
    return done


class VideoFrame(bytes):
    """One frame as the bytes of a JPEG file, with its video and its time in it."""

    video: Path
    seconds: float


def read_frames(video: Path, progress: Progress) -> list[VideoFrame]:
    """Returns the frames that `write_frames` would choose, in memory.

    Each is left as stored, with an EXIF orientation.
    """
    reader, frames = _Reader([video], progress), list[VideoFrame]()
    for _, seconds, frame, display in choose_frames(reader):
        tags, stream = Image.Exif(), io.BytesIO()
        tags[ExifTags.Base.Orientation] = orientation_of(*turns(frame))
        display.picture(frame, upright=False).save(stream, "JPEG", quality=JPEG_QUALITY, exif=tags)
        frames.append(VideoFrame(stream.getvalue()))
        frames[-1].video, frames[-1].seconds = video, round(seconds, 3)
    if not frames:
        raise _no_frames(video, reader.count)
    if reader.cut:
        warn(reader.cut)
    return frames


def _no_frames(video: Path, read: int) -> PairpickError:
    cause = "shows nothing but blank frames" if read else "has no frame that can be read"
    return UnreadableVideo.of(video, cause, "check it in a player, or copy it again")


def holds_frames_of(folder: Path, video: Path) -> bool:
    """Whether `folder` holds this video's frames, or is empty."""
    if folder.is_symlink() or not folder.is_dir():
        return False
    source = _earlier_run(folder).get("source")
    return source[0] == _fingerprint(video) if source else not any(folder.glob("[!.]*"))


def remove_frames(folder: Path) -> None:
    """Removes the frames written to `folder`, and the folder unless the user has files in it."""
    if (ledger := Ledger(folder, "frames").recover()).files:
        with ledger.staging():
            pass
        ledger.path.unlink()
        with suppress(OSError):
            folder.rmdir()


def _fingerprint(path: Path) -> str:
    """Hashes the file's size and both its ends, since a video may be too large to read twice."""
    with path.open("rb") as stream:
        size, start = path.stat().st_size, stream.read(1 << 20)
        stream.seek(max(0, size - (1 << 20)))
        return hashlib.sha256(b"%d" % size + start + stream.read()).hexdigest()[:12]


def _earlier_run(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / MARKER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _open(video: Path) -> Any:
    try:
        container = av.open(str(video.absolute()), options=_CONTAINERS, metadata_errors="replace")
    except av.FFmpegError as error:
        raise UnreadableVideo.of(
            video,
            "is not a video, or was cut before its index was written",
            "give an MP4, MOV or MKV file that a player opens",
        ) from error
    if not container.streams.video:
        container.close()
        raise UnreadableVideo.of(video, "has no picture", "give a video")
    return container


class _Reader:
    """Yields each frame's number, time and picture, with a small grey copy, up to any damage."""

    def __init__(self, chapters: Sequence[Path], progress: Progress) -> None:
        self._chapters, self._progress = chapters, progress
        self.count, self.cut, self._seconds = 0, "", 0.0

    def __iter__(self) -> Iterator[tuple[tuple[int, float, Any, Display], Array]]:
        for video in self._chapters:
            with _open(video) as container:
                yield from self._read(container, video.name)

    def _read(self, container: Any, name: str) -> Iterator[Any]:
        stream = container.streams.best("video")
        stream.thread_type, display = "AUTO", Display(stream)
        stated = stream.duration and float(stream.duration * stream.time_base)
        length = stated or (container.duration or 0) / av.time_base
        total = stream.frames or round(length * (stream.average_rate or 30))
        start, seconds, step, read, damaged = None, 0.0, 0.0, 0, False
        ahead, joined = JOIN_AHEAD if container.format.name.startswith("mpeg") else math.inf, False
        try:
            for read, frame in enumerate(container.decode(stream), 1):
                # A frame's time comes from its timestamp and not its number, since phones vary
                # their frame rate.
                start = frame.time or 0.0 if start is None else start
                now = seconds + step if frame.time is None else frame.time - start
                # A jump in time is a join, so the next clip is made to follow on.
                if not -JOIN_BACK < now - seconds < ahead:
                    start, now, joined = start + now - seconds - step, seconds + step, True
                now = max(now, seconds + TICK) if read > 1 else now
                seconds, step = now, max(now - seconds, float(frame.duration * stream.time_base))
                scale = min(1, GREY_SIDE / max(frame.width, frame.height))
                size = max(1, round(frame.width * scale)), max(1, round(frame.height * scale))
                grey = frame.reformat(*size, "gray", interpolation="AREA").to_ndarray()
                shown = self.count, self._seconds + seconds, frame, display
                yield shown, np.ascontiguousarray(grey)
                self.count += 1
                self._progress(f"Reading {name}", read, max(total, read))
        except av.FFmpegError:
            damaged = True
        # The length that a joined file states is wrong, since it comes from the first and last
        # timestamps.
        length = seconds + step if joined else length
        self._seconds += length
        slack = 1.5 * step if stated and stream.frames else SHORTFALL
        if damaged or (read < total and seconds + step < length - slack):
            self.cut = (
                f"{name} is cut or damaged after {seconds:.1f} of {length:.1f} s; the frames "
                "before that are kept. Copy it again for the rest."
            )


def _tags(camera: str, place: tuple[float, float, float] | None) -> Image.Exif:
    """Builds a frame's EXIF.

    The camera name makes one video's frames share a camera, here and in other pipelines.
    """
    tags = Image.Exif()
    tags[ExifTags.Base.Make], tags[ExifTags.Base.Model] = "pairpick", camera
    if place:
        gps, (latitude, longitude, height) = tags.get_ifd(ExifTags.IFD.GPSInfo), place
        gps[ExifTags.GPS.GPSLatitudeRef], gps[ExifTags.GPS.GPSLatitude] = _angle(latitude, "NS")
        gps[ExifTags.GPS.GPSLongitudeRef], gps[ExifTags.GPS.GPSLongitude] = _angle(longitude, "EW")
        if math.isfinite(height):
            gps[ExifTags.GPS.GPSAltitudeRef] = bytes([height < 0])
            gps[ExifTags.GPS.GPSAltitude] = round(abs(height), 3)
    return tags


def _angle(degrees: float, sides: str) -> tuple[str, tuple[float, float, float]]:
    minutes, seconds = divmod(round(abs(degrees) * 3600, 4), 60)
    return sides[degrees < 0], (*divmod(minutes, 60), round(seconds, 4))
