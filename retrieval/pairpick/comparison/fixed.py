"""Content that is fixed in the frame: telemetry, a watermark, a bonnet, a turntable's backdrop.

It makes every photo resemble every other. It shows as edges that run the same way, in the same
place, in photos that otherwise differ.
"""

from collections.abc import Iterator
from functools import reduce

import cv2
import numpy as np

from pairpick.comparison.overlays import find_common, overlay_of
from pairpick.core.records import FIXED_SIDE, Features, FixedContent, Pooling
from pairpick.photos.features import clear_of
from pairpick.store.catalog import Photos
from pairpick_index import Array

# A camera's views are picked from at most this many of its photos, evenly spread.
CONSIDERED = 1000
# The most and the fewest views that a mask is made from. With fewer, edges line up by chance.
VIEWS, FEWEST_VIEWS = 32, 7
# The views, from all cameras, in which overlays are looked for. More find an overlay that fewer
# photos carry.
COMMON_VIEWS = 64
# Two photos count as one view, as in a pause, if their sketches are nearer than this share of the
# distance between very different views.
ALIKE = 0.35
# An edge fainter than this, in grey levels per cell, counts for less, since it may be noise.
FAINT_EDGE = 6.0
# An edge is *steady* if the mean of its unit gradients over the views is this long. A lower value
# takes in horizons.
STEADY = 0.7
# By chance alone, that mean reaches a length of about BY_CHANCE / √views, so this is a second
# threshold. It is capped at SUREST.
BY_CHANCE, SUREST = 3.1, 0.92
# Outside the mask, at least LEAST_CHANGING of the frame must vary between views by a standard
# deviation of CHANGING grey levels. Otherwise the camera has only paused.
CHANGING, LEAST_CHANGING = 12.0, 0.04
# Steady edges that share their orientation this well are a horizon, or a wall passed sideways.
ONE_WAY = 0.9
# A fixed edge must be sharp: a slight blur must change the picture there by this share of the
# gradient. A lower share takes the rim of a torch's beam for a border.
SHARP = 0.5
LEAST_FIXED = 0.002  # The least share of the frame that is masked; less is a speck of dust.


def find_fixed(
    photos: Photos, members: Array, sketches: Array, pooling: Pooling | None
) -> FixedContent:
    """Finds each camera's mask of fixed content, and the collection's overlays.

    A camera here is a folder's photos of one size and orientation. `members` are the distinct
    photos.
    """
    cameras: dict[object, list[int]] = {}
    shapes = zip(photos.facts["size"].tolist(), photos.facts["orientation"].tolist(), strict=True)
    for photo, (name, (size, orientation)) in enumerate(zip(photos.names, shapes, strict=True)):
        cameras.setdefault((name.rpartition("/")[0], *size, orientation), []).append(photo)
    nothing, distinct = FixedContent.none(len(photos)), np.isin(np.arange(len(photos)), members)
    masks, mask_of = list(nothing.masks), nothing.mask_of
    for group in map(np.array, cameras.values()):
        usable = group[distinct[group]]
        if len(usable) >= FEWEST_VIEWS:
            views = _unlike_views(usable, sketches, VIEWS)
            if len(views) >= FEWEST_VIEWS and (mask := _steady_part(photos.previews(views))).any():
                mask_of[group] = len(masks)
                masks.append(mask)
    common = find_common(photos, _unlike_views(members, sketches, COMMON_VIEWS), pooling)
    return FixedContent(np.array(masks, bool).reshape(-1, FIXED_SIDE, FIXED_SIDE), mask_of, common)


def _unlike_views(photos: Array, sketches: Array, most: int) -> Array:
    """Picks up to `most` photos by farthest-point sampling, so that a long pause counts once."""
    photos = photos[:: -(-len(photos) // CONSIDERED)]
    cells = sketches[photos].reshape(len(photos), -1).astype(np.float32)
    cells -= cells.mean(1, keepdims=True)
    chosen, distance, gaps = [0], np.full(len(photos), np.inf), list[float]()
    while len(chosen) < most:
        distance = np.minimum(distance, np.abs(cells - cells[chosen[-1]]).mean(1))
        gaps.append(distance.max())
        if gaps[-1] <= ALIKE * np.median(gaps[:3]):
            break
        chosen.append(int(distance.argmax()))
    return photos[chosen]


def _steady_part(previews: list[bytes]) -> Array:
    """Returns the (FIXED_SIDE, FIXED_SIDE) bool mask of what stays fixed across the previews."""
    decoded = (cv2.imdecode(np.frombuffer(p, np.uint8), cv2.IMREAD_GRAYSCALE) for p in previews)
    size = FIXED_SIDE, FIXED_SIDE
    greys = np.array(
        [cv2.resize(g, size, interpolation=cv2.INTER_AREA) for g in decoded], np.float32
    )
    down, across = np.gradient(greys, axis=(1, 2))
    edges = across + 1j * down
    direction = (edges / np.hypot(np.abs(edges), FAINT_EDGE / 2)).mean(0)
    # The falloff of a light on the camera is fixed in the frame too, but it is not sharp.
    mean = greys.mean(0)
    slope = np.abs(edges.mean(0))
    bend = np.abs(mean - cv2.GaussianBlur(mean, (0, 0), 1.0))
    direction *= cv2.dilate(bend, np.ones((3, 3))) > SHARP * slope
    loose, strict = sorted((STEADY, min(SUREST, BY_CHANCE / len(greys) ** 0.5)))
    steady = np.abs(direction) > strict
    doubled = direction[steady] ** 2  # opposite directions are one orientation
    if abs(doubled.sum()) >= ONE_WAY * np.abs(doubled).sum():
        return np.zeros(size, bool)
    # A morphological closing takes in the digits that change between letters that don't.
    closed = cv2.morphologyEx(np.uint8(np.abs(direction) > loose), cv2.MORPH_CLOSE, np.ones((5, 9)))
    parts = cv2.connectedComponents(cv2.dilate(closed, np.ones((3, 3))))[1]
    mask = np.isin(parts, parts[steady])  # fainter edges count where they adjoin sure ones
    changing = (greys - greys.mean((1, 2), keepdims=True)).std(0) > CHANGING
    return mask & (steady.mean() >= LEAST_FIXED) & ((changing & ~mask).mean() >= LEAST_CHANGING)


def unfree_part(fixed: FixedContent, photo: int, features: Features, size: Array) -> Array | None:
    """The mask of a photo's camera, with that of any overlay that it carries."""
    masks = fixed.mask(photo), overlay_of(fixed.common, features, size)
    return reduce(np.logical_or, own) if (own := [m for m in masks if m is not None]) else None


def free_features(
    photos: Photos, fixed: FixedContent, members: Array
) -> Iterator[tuple[int, Features]]:
    """Yields what `photos.features` does, without the features that lie on fixed content."""
    for place, features in photos.features(members):
        size, keypoints = photos.facts["thumbnail"][members[place]], features.keypoints
        if (mask := unfree_part(fixed, members[place], features, size)) is not None:
            kept = clear_of(mask, keypoints[:, :2] / size, keypoints[:, 2] / size.mean())
            features = Features(keypoints[kept], features.descriptors[kept])
        yield place, features
