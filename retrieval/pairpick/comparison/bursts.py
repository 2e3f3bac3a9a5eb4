"""Finds bursts: runs of frames that were taken from one standpoint.

Exposure brackets, a multispectral camera's bands and very slow video count too. Such frames have no
baseline, so matching them with each other gives no depth. One of them, the *leader*, is paired on
behalf of all, and the rest are paired with it.
"""

from functools import lru_cache

import cv2
import numpy as np

from pairpick.comparison.check import Checker
from pairpick.core.edges import Edges
from pairpick.core.records import CONFIDENT, FIXED_SIDE, FixedContent
from pairpick.photos.context import Clips
from pairpick.store.catalog import Photos
from pairpick_index import Array

# The most frames in a burst. In slow video, each further one costs one more check for every frame.
MOST_FRAMES = 12
# The largest image shift within a burst, as a share of the longer side. A larger one could be a
# sideways step over flat ground.
MOST_SHIFT = 0.05
# The edge correlation above which two frames have no parallax. Once a homography has aligned them,
# a burst's edge maps correlate at over 0.9, and those of frames a step apart at under 0.8. The
# matches' own residuals can't tell the two apart, since SIFT's error is as large.
NO_PARALLAX = 0.85
# On bare ground a preview's edges are mostly its JPEG's noise, which never correlates. That noise
# leaves about the same mean squared difference of edges in any picture, and parallax leaves more.
# This bounds that difference in the worst of 16 image parts. A higher bound takes a small object
# that has turned for a burst.
EDGE_NOISE = 0.11
# Four matches in five must lie this near the homography, in cells of the edge map. It is twice
# SIFT's own error.
MOST_RESIDUAL = 0.33
# The fewest matches to fit a homography to. It would fit fewer whatever the parallax.
FEWEST_TO_FIT = 12
# With fewer matches, as between two exposures, similar edges are enough for a burst.
FEWEST_MATCHES = 30
PREVIEW_BLOCK = 256  # Previews that are read together, since each read opens a shard.
# The correlation from which two edge maps, aligned by a shift, count as the same. A step to the
# side gives far less.
SAME_EDGES = 0.7
# This edge correlation is enough for two spectral bands, if their grey levels correlate less still.
# Unrelated views reach 0.2.
OTHER_BAND = 0.22
# Between two bands the edges agree all over: the median image part must reach this share of the
# mean agreement. A higher share misses bands under a wide sky.
EVENLY = 0.15
SAME_GREY = 3  # Grey levels this close count as equal; it is about the noise of a JPEG.
# The shortest side, in pixels, of a photo that can be in a burst. In smaller photos, the edges are
# mostly those of the pixels.
SMALLEST = 48


def find_leaders(photos: Photos, members: Array, fixed: FixedContent, checker: Checker) -> Array:
    """Each member's leader. Only frames that follow each other in a folder share a burst."""
    count, sizes = len(members), photos.facts["thumbnail"][members]
    clips = Clips.of([photos.names[member] for member in members], rig=False)

    @lru_cache(2)
    def previews(block: int) -> list[bytes]:
        return photos.previews(members[block * PREVIEW_BLOCK :][:PREVIEW_BLOCK])

    @lru_cache(2 * MOST_FRAMES)
    def maps_of(place: int) -> Array:
        block, row = divmod(place, PREVIEW_BLOCK)
        return _greys_and_edges(previews(block)[row], fixed.mask(members[place]))

    # `reach` is how many of the following frames are in one burst with each frame.
    reach, merit = np.zeros(count, int), np.zeros(count)
    asking, large = np.arange(count), photos.facts["size"][members].min(1) >= SMALLEST
    for lag in range(1, MOST_FRAMES):
        asking = asking[asking + lag < count]
        alike = (sizes[asking] == sizes[asking + lag]).all(1) & large[asking]
        asking = asking[alike & (clips.gaps(Edges(asking, asking + lag)) == lag)]
        checks, matches = checker.check(
            Edges(members[asking], members[asking + lag]), "Looking for bursts"
        )
        found, still = iter(matches), np.zeros(len(asking), bool)
        for row, photo in enumerate(asking.tolist()):
            points = next(found) if checks[row] >= CONFIDENT else np.empty((0, 4))
            points = points[~np.isnan(points[:, 0])].astype(np.float32)
            if len(points) >= FEWEST_TO_FIT and _has_moved(points, sizes[photo].max()):
                if len(points) >= FEWEST_MATCHES:
                    continue
                # So few matches may all be wrong, as between two bands, and are ignored.
                points = points[:0]
            edges, other_band = _likeness(maps_of(photo), maps_of(photo + lag))
            if fixed.mask_of[members[photo]] >= 0 and edges <= SAME_EDGES:
                # Fixed content that the mask missed stays in place even if an object has turned, so
                # these matches are ignored.
                points = points[:0]
            still[row] = (
                other_band
                or (len(points) < FEWEST_MATCHES and edges > SAME_EDGES)
                or _without_parallax(
                    points, sizes[photo], maps_of(photo)[1], maps_of(photo + lag)[1]
                )
            )
        asking, checks = asking[still], checks[still] * (checks[still] >= CONFIDENT)
        reach[asking] = lag
        merit[asking] += checks
        merit[asking + lag] += checks
    leaders, start = np.arange(count), 0
    while start < count:
        frames = slice(start, start + reach[start] + 1)
        leaders[frames] = start + merit[frames].argmax()  # the one most like the others
        start = frames.stop
    return members[leaders]


def _has_moved(points: Array, side: float) -> bool:
    shifts = np.linalg.norm(points[:, 2:] - points[:, :2], axis=1)
    return bool(np.median(shifts) > MOST_SHIFT * side)


def _without_parallax(points: Array, size: Array, edges_a: Array, edges_b: Array) -> bool:
    """Whether the homography of (n, 4) thumbnail matches makes two edge maps the same."""
    if len(points) < FEWEST_TO_FIT:
        return False
    cells = ((points.reshape(-1, 2, 2) + 0.5) * FIXED_SIDE / size - 0.5).astype(np.float32)
    warp = cv2.findHomography(cells[:, 0], cells[:, 1], cv2.LMEDS)[0]
    if warp is None:
        return False
    moved = cv2.warpPerspective(
        edges_b, warp, edges_a.shape, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    )
    inner = (slice(margin := round(1.5 * MOST_SHIFT * FIXED_SIDE), -margin),) * 2
    if cv2.matchTemplate(edges_a[inner], moved[inner], cv2.TM_CCOEFF_NORMED)[0, 0] > NO_PARALLAX:
        return True
    # Faint edges would differ little after a step too, so the matches must also fit the homography.
    differences = cv2.resize((edges_a - moved)[inner] ** 2, (4, 4), interpolation=cv2.INTER_AREA)
    residuals = np.linalg.norm(cv2.perspectiveTransform(cells[:, :1], warp) - cells[:, 1:], axis=2)
    return bool(differences.max() < EDGE_NOISE and np.percentile(residuals, 80) < MOST_RESIDUAL)


def _greys_and_edges(preview: bytes, fixed: Array | None) -> Array:
    """Returns a preview's grey and edge maps, as (2, FIXED_SIDE, FIXED_SIDE).

    An edge counts whichever side of it is the brighter, and however bright that is.
    """
    grey = cv2.imdecode(np.frombuffer(preview, np.uint8), cv2.IMREAD_GRAYSCALE)
    grey = cv2.resize(grey, (FIXED_SIDE, FIXED_SIDE), interpolation=cv2.INTER_AREA).astype("f4")
    edges = np.sqrt(np.hypot(*np.gradient(grey)))
    edges = cv2.GaussianBlur(edges, (0, 0), 0.8) - cv2.GaussianBlur(edges, (0, 0), 3)
    if fixed is not None:
        edges *= cv2.dilate(fixed.astype(np.uint8), np.ones((7, 7))) == 0
    return np.stack([grey, edges])


def _likeness(a: Array, b: Array) -> tuple[float, bool]:
    """Returns the edge correlation at the best shift, and whether the two are spectral bands."""
    margin = round(MOST_SHIFT * FIXED_SIDE)
    b = b[:, margin:-margin, margin:-margin]
    edges = cv2.matchTemplate(a[1], b[1], cv2.TM_CCOEFF_NORMED)
    if edges.max() <= OTHER_BAND:  # Most pairs end here, so their grey maps need no comparing.
        return edges.max(), False
    # A step to the side lowers the edges' correlation more than the grey levels'. Another spectral
    # band does the reverse.
    if edges.max() <= cv2.matchTemplate(a[0], b[0], cv2.TM_CCOEFF_NORMED).flat[edges.argmax()]:
        return edges.max(), False
    # A shared watermark also makes the edges correlate better than the grey levels, but only in a
    # part of the picture, or where the grey levels are the same.
    top, left = divmod(int(edges.argmax()), 2 * margin + 1)
    a = a[:, top : top + b.shape[1], left : left + b.shape[2]]
    products, same = a[1] * b[1], np.abs(a[0] - b[0]) < SAME_GREY
    parts = cv2.resize(products, (4, 4), interpolation=cv2.INTER_AREA)
    even = np.median(parts) > EVENLY * parts.mean()
    return edges.max(), bool(even and products[same].sum() < products[~same].sum())
