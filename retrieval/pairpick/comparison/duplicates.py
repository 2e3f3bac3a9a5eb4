"""Finds duplicates: copies, re-saved photos and the frames of a paused camera."""

from collections.abc import Callable, Sequence

import numpy as np

from pairpick.core.records import SKETCH_SIDE
from pairpick_index import Array

COPY_SUSPECTS = 6  # how many of a photo's nearest neighbours are tested as duplicates
# Two photos are duplicates if no cell of their sketches differs by this many standard deviations.
# The largest difference is used and not the mean, because on a turntable only a small object moves.
SAME_PICTURE = 0.16


def _standardised(sketches: Array) -> Array:
    cells = sketches.reshape(*sketches.shape[:-2], SKETCH_SIDE**2).astype(np.float32)
    cells -= cells.mean(-1, keepdims=True)
    return cells / (cells.std(-1, keepdims=True) + 1e-6)


def same_picture(sketch: Array, others: Array) -> Array:
    difference = _standardised(sketch)[..., None, :] - _standardised(others)
    return np.abs(difference).max(-1) < SAME_PICTURE


def originals_first(names: Sequence[str], facts: Array) -> Array:
    """Ranks likely originals first, since a copy is smaller or has a longer name. Returns (n,)."""
    return np.argsort(np.lexsort((list(map(len, names)), -facts["size"].prod(1, dtype=np.int64))))


def best_copies(originals: Array, facts: Array, file_size: Callable[[int], int]) -> Array:
    """Returns `originals` with the best copy of each picture as its original.

    The best is the largest in pixels, then one that has kept its EXIF, then the least compressed,
    and then the earliest.
    """
    copies = np.flatnonzero(np.bincount(originals)[originals] > 1)
    own, best = facts[copies], np.arange(len(originals))
    tagged = np.isfinite(own["time"]) | np.isfinite(own["position"][:, 0])
    merits = (
        -copies,
        np.array(list(map(file_size, copies.tolist())), np.int64),
        tagged,
        own["size"].prod(1, np.int64),
    )
    for photo in copies[np.lexsort(merits)].tolist():
        best[originals[photo]] = photo
    return best[originals]


def find_originals(facts: Array, sketches: Array, neighbours: Array) -> Array:
    """(n,) int32: the earliest photo that shows the same picture, which may be the photo itself."""
    count = len(facts)
    photos = np.arange(count, dtype=np.int32)
    _, first, copy_of = np.unique(facts["key"], return_index=True, return_inverse=True)
    # The previous frame is tested too, since in a long pause all the nearest neighbours may be
    # later frames.
    suspects = np.column_stack([first[copy_of], photos - 1, neighbours])
    alike = (suspects >= 0) & (suspects < photos[:, None])
    alike &= ~facts["blank"][suspects] & ~facts["blank"][:, None]
    for start in range(0, count, 512):
        rows = slice(start, start + 512)
        alike[rows] &= same_picture(sketches[rows], sketches[suspects[rows]])
    originals = photos.copy()
    for photo in np.flatnonzero(alike.any(axis=1)):
        # A photo is compared with the original and not only with its copy, so that a slow pan does
        # not chain into one picture.
        leaders = np.unique(originals[suspects[photo, alike[photo]]])
        originals[photo] = min(
            leaders[same_picture(sketches[photo], sketches[leaders])], default=photo
        )
    return originals
