"""Choose a video's frames: one each time the view has moved on, and the sharpest nearby.

Corners are tracked from frame to frame, so a pause adds no frames and a fast pan adds many.
Only two frames are held at a time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np

from pairpick_index import Array

T = TypeVar("T")

# The longer side, in pixels, of the grey copy that is tracked. A smaller one is quicker, but hides
# slight blur.
GREY_SIDE = 480
CORNERS = 120
FEWEST_CORNERS = 12  # a frame with fewer is blank, or all blur
# The view has moved one *step* when the faster corners have moved STEP_SHIFT of the longer side, or
# when STEP_LOSS of the corners are lost. Smaller steps give more overlap, and more frames to map.
STEP_SHIFT, STEP_LOSS = 0.12, 0.4
# The percentile of the corners' motion that is measured. It is high because on a turntable most of
# the picture stands still.
QUICKER = 85
# The next keyframe is the sharpest frame between this many steps from the last one.
EARLIEST, LATEST = 0.6, 1.2
TRACK_ERROR = 1.0  # the largest forward-backward tracking error of a corner, in pixels


@dataclass
class _Tracks(Generic[T]):
    """A frame's corners that are still tracked: where they started, and where they have got to."""

    frame: T
    sharpness: float
    seeded: int
    starts: Array  # (n, 2)
    places: Array

    @classmethod
    def seed(cls, frame: T, grey: Array, sharpness: float) -> "_Tracks[T]":
        found = cv2.goodFeaturesToTrack(grey, CORNERS, 0.01, max(grey.shape) / 30)
        corners = np.empty((0, 2), np.float32) if found is None else found.reshape(-1, 2)
        return cls(frame, sharpness, len(corners), corners, corners)

    def follow(self, before: Array, now: Array) -> None:
        if before.shape != now.shape:  # the recording changed its size, so a new view starts
            self.starts = self.places = self.places[:0]
        if len(self.places):
            there, found, _ = cv2.calcOpticalFlowPyrLK(
                before, now, self.places, None, winSize=(15, 15)
            )
            back, _, _ = cv2.calcOpticalFlowPyrLK(now, before, there, None, winSize=(15, 15))
            kept = (found.ravel() > 0) & (np.linalg.norm(back - self.places, axis=1) < TRACK_ERROR)
            kept &= ((there >= 0) & (there < now.shape[::-1])).all(1)
            self.starts, self.places = self.starts[kept], there[kept]

    def steps(self, side: int) -> float:
        if len(self.places) == 0:
            return np.inf
        shift = np.percentile(np.linalg.norm(self.places - self.starts, axis=1), QUICKER)
        return max(shift / (STEP_SHIFT * side), (1 - len(self.places) / self.seeded) / STEP_LOSS)


def choose_frames(frames: Iterable[tuple[T, Array]]) -> Iterator[T]:
    """Yields the keyframes. Each of `frames` has a grey copy no larger than GREY_SIDE a side."""
    kept: _Tracks[T] | None = None  # the last keyframe; at the start, the very first frame
    best: _Tracks[T] | None = None  # the sharpest candidate for the next keyframe
    before, started = np.empty((0, 0), np.uint8), False
    for frame, grey in frames:
        for tracks in filter(None, (kept, best)):
            tracks.follow(before, grey)
        before, side = grey, max(grey.shape)
        # The first keyframe is the sharpest frame before the view has moved much.
        if kept and best and kept.steps(side) > (LATEST if started else LATEST - EARLIEST):
            yield best.frame
            kept, best, started = best, None, True
        if kept is None or not started or kept.steps(side) >= EARLIEST:
            sharpness = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S, ksize=3))[1].item()
            if best is None or sharpness > best.sharpness:
                seeded = _Tracks.seed(frame, grey, sharpness)
                if seeded.seeded >= FEWEST_CORNERS:
                    best, kept = seeded, kept or _Tracks.seed(frame, grey, sharpness)
    if best:
        yield best.frame
