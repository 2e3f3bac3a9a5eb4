"""The matches of a database's pairs, as `geometry` takes them."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from pairpick.colmap.database import Database
from pairpick.core.edges import decode
from pairpick.geometry.cameras import Camera
from pairpick.geometry.verifying import View
from pairpick.sfm.backend.tried_pairs import TriedPairs

# The resolution of feature extraction, in pixels. SIFT's time grows in proportion, and a camera's
# precision much more slowly.
AREA = 1_000_000
CACHED_PHOTOS = 4096  # photos whose keypoints stay in memory, at some 130 kB each


def pixel_of(camera: Camera) -> float:
    """Returns the size of a pixel at the resolution of feature extraction, in file pixels."""
    return math.sqrt(max(1, math.prod(camera.size) / AREA))


def matched_views(
    database: Database, names: Sequence[str], tried_pairs: TriedPairs
) -> Callable[[int], tuple[View, View]]:
    """Returns a function from a row of `tried_pairs` to its inlier points in both photos."""
    ids, cameras, camera_of = database.ids(), database.cameras(), database.camera_ids()
    a, b = decode(tried_pairs.codes)

    @lru_cache(CACHED_PHOTOS)
    def whole(photo: int) -> View:
        camera = cameras[camera_of[image := ids[names[photo]]]]
        return View(camera, database.keypoints(image), pixel_of(camera))

    def views(row: int) -> tuple[View, View]:
        first, second = tried_pairs.matches[row].T
        return whole(a[row]).take(first), whole(b[row]).take(second)

    return views
