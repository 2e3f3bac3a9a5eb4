"""Extracts, matches and verifies features for `reconstruct` and `match`.

A photo's features are stored best first. Pairs are first tried with only the best few, which is
enough to register the cameras. The rest serve a second try, and the search along epipolar lines.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from pairpick.colmap.database import MOVER, Database, TwoViewGeometry
from pairpick.core.options import ACCELERATORS
from pairpick.core.records import Extracted, Features
from pairpick.geometry.verifying import TwoViewConfig, View, verify
from pairpick.photos.decoding import Decoded, Unreadable
from pairpick.photos.features import SIZE_WEIGHT, find_features, zoom_for
from pairpick.photos.orientation import MIRRORING, points_as_stored
from pairpick.photos.projection import fit_projection, unit_vectors
from pairpick.photos.reading import PhotoFile, grey_and_mask, picture_of
from pairpick.photos.sift import SMALLEST, sift
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick.sfm.matching.descriptors import match, match_in_torch
from pairpick.sfm.matching.hard_views import evenly_lit, find_tilted_features
from pairpick.sfm.matching.views import AREA, pixel_of
from pairpick_index import Array

# The default number of features a photo. A model's points grow in proportion.
FEATURES = 8192
# A pair's first try uses FIRST_SHARE of the features, and at least FEWEST_FIRST. Its time grows
# with the square of their number.
FIRST_SHARE, FEWEST_FIRST = 0.33, 2000
# Replaces FIRST_SHARE when the database is for COLMAP's own mapper, which gets no further matches.
ONLY_SHARE = 0.65
# A second try extracts features at this many times AREA. That shows the detail which a partner
# taken from nearer has.
FINER = 2.5
# A match that moves less than this, in pixels at AREA, is static. A larger limit would drop a
# turning object's points near its axis.
STILL_PIXELS = 2.0
# If less than this share of the matches moves, the camera itself has stayed still.
MOVED = 0.25
SAMPLE_PHOTOS = 50  # how many photos' descriptors the projection is fitted on
CACHED_PHOTOS = 256  # photos whose features stay in memory, at up to 1.7 MB each
# Pairs in one call to the GPU. More upload each photo less often, and leave the CPU cores waiting
# longer.
GPU_PAIRS = 128


Finder = Callable[[Array, int, Array | None], Features]
_USUAL: Finder = partial(find_features, for_model=True)


def feature_settings(most: int | None) -> str:
    """Returns the settings as projects store them. The first word names the descriptors' layout."""
    return f"opencv {AREA} {most or FEATURES}"


def find_in_file(
    file: PhotoFile, most: int, area: int = AREA, finder: Finder = _USUAL
) -> Extracted | None:
    try:
        photo, grey, mask = grey_and_mask(file, area, enlarge=False)
    except (Unreadable, OSError):
        return None
    return Extracted(find_in(photo, grey, most, mask, finder), picture_of(photo.pixels))


def find_in(
    photo: Decoded,
    grey: Array,
    most: int,
    mask: Array | None = None,
    finder: Finder = _USUAL,
) -> Features:
    """Finds features, and returns them in COLMAP's coordinates.

    Those are pixels of the file as stored, with the centre of the first pixel at (0.5, 0.5).
    """
    size, grey = grey.shape[::-1], evenly_lit(grey)
    if photo.orientation in MIRRORING:  # a model is of the pixels as stored
        keypoints, descriptors = finder(
            grey[:, ::-1], most, mask if mask is None else mask[:, ::-1]
        )
        keypoints[:, [0, 3]] = (size[0] - 1, np.pi) - keypoints[:, [0, 3]]
    else:
        keypoints, descriptors = finder(grey, most, mask)
    keypoints[:, :2] = (
        points_as_stored((keypoints[:, :2] + 0.5) / size, photo.orientation) * photo.size
    )
    ways = np.column_stack([np.cos(keypoints[:, 3]), np.sin(keypoints[:, 3])])
    x, y = (points_as_stored(ways + 0.5, photo.orientation) - 0.5).T
    keypoints[:, 3] = np.arctan2(y, x)
    keypoints[:, 2] *= max(photo.size) / max(size) / 2  # OpenCV gives a diameter
    return Features(keypoints, descriptors)


def _finest(grey: Array, count: int, mask: Array | None) -> Features:
    """Finds only the features too small to be detected at AREA, so that none is found twice."""
    keypoints, descriptors = sift(grey, 3 * count, mask, 2, SIZE_WEIGHT)
    first = min(AREA, grey.size)
    smallest = SMALLEST / zoom_for(first) * math.sqrt(grey.size / first)
    new = np.flatnonzero(keypoints[:, 2] < smallest)[:count]
    return Features(keypoints[new], descriptors[new])


def _find_more(file: PhotoFile, most: int) -> list[Features]:
    ways = (most // 2, int(FINER * AREA), _finest), (most, AREA, find_tilted_features)
    return [found.features for way in ways if (found := find_in_file(file, *way)) is not None]


class Side(NamedTuple):
    """One photo of a pair."""

    image: int
    view: View
    vectors: Array  # (n, dimensions) unit


def inside(outline: Array, points: Array) -> Array:
    """(points,) bool, for a convex outline."""
    sides, offsets = np.roll(outline, -1, 0) - outline, points[:, None] - outline
    turns = sides[:, 0] * offsets[..., 1] - sides[:, 1] * offsets[..., 0]
    return (turns >= 0).all(1) | (turns <= 0).all(1)


def that_move(a: View, b: View, matches: Array) -> Array:
    shifts = np.linalg.norm(a.points[matches[:, 0]] - b.points[matches[:, 1]], axis=1)
    return matches[shifts > STILL_PIXELS * a.pixel]


def _turned(sides: tuple[Side, Side]) -> int:
    """Returns the slice step, 1 or -1, that puts the photo with fewer features second.

    The ratio test runs among the second photo's features, where copies from tilted views would be
    each other's rivals.
    """
    return 1 if len(sides[0].vectors) >= len(sides[1].vectors) else -1


def matches_of(sides: tuple[Side, Side]) -> Array:
    a, b = sides[:: (step := _turned(sides))]
    return match(a.vectors, b.vectors)[:, ::step]


def _geometry(task: tuple[tuple[Side, Side], Array | None], moving: bool) -> TwoViewGeometry:
    """Verifies a pair, and matches it first unless the task brings its matches."""
    (a, b), matches = task[0], matches_of(task[0]) if task[1] is None else task[1]
    moved = that_move(a.view, b.view, matches)
    # Matches that stay put are on a tripod or a backdrop, unless the camera has not moved.
    for kept in [moved] if moving else [moved, matches][len(moved) < MOVED * len(matches) :]:
        found = verify(a.view.take(kept[:, 0]), b.view.take(kept[:, 1]))
        if found.kind != TwoViewConfig.FAILED or len(kept) == len(matches):
            break
    return TwoViewGeometry.of((a.image, b.image), (a.view.camera, b.view.camera), kept, found)


class Matcher:
    """Extracts, matches and verifies features. The work goes to `cluster`, if there is one."""

    def __init__(
        self,
        workers: Workers,
        device: str,
        most: int | None,
        cluster: Workers | None = None,
        share: float = FIRST_SHARE,
    ) -> None:
        self._far = cluster or workers
        self.workers, self._device, self._most = workers, device, most or FEATURES
        self.first = max(FEWEST_FIRST, round(share * self._most))
        self._projection: Array | None = None
        self.settings = feature_settings(most)

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Extracted | None]:
        with one_thread_each():
            yield from self._far.map(partial(find_in_file, most=self._most), files)

    def more_features(self, files: Sequence[PhotoFile]) -> Iterator[list[Features]]:
        """Finds extra features for each file: at a higher resolution, and in tilted views."""
        with one_thread_each():
            yield from self._far.map(partial(_find_more, most=self._most), files)

    def projection(self, database: Database) -> Array:
        """Returns the projection that shortens descriptors, for some 2.5 times quicker matching."""
        if self._projection is None:
            images = sorted(database.with_features())
            sample = images[:: -(-len(images) // SAMPLE_PHOTOS)]
            parts = [database.features(image).descriptors[: self.first : 8] for image in sample]
            self._projection = fit_projection(np.concatenate(parts))
        return self._projection

    def sides(self, database: Database, most: int | None) -> Callable[[int], Side]:
        """Returns a cached loader of each image's `Side` by id, with its first `most` features."""
        cameras, camera_of = database.cameras(), database.camera_ids()

        @lru_cache(CACHED_PHOTOS)
        def side(image: int) -> Side:
            (keypoints, descriptors), camera = database.features(image), cameras[camera_of[image]]
            # COLMAP's own features are not sorted best first, so all of them are used.
            used = most if keypoints.shape[1] == 4 else None
            view = View(camera, keypoints[:used, :2], pixel_of(camera))
            vectors = unit_vectors(descriptors[:used], self.projection(database))
            # Zero the descriptors on a moving object, since a vector of zeros matches nothing.
            if outline := database.noted(MOVER, image):
                vectors[inside(np.array(json.loads(outline)), view.points)] = 0
            return Side(image, view, vectors)

        return side

    def _matched(
        self, pairs: Iterator[tuple[Side, Side]]
    ) -> Iterator[tuple[tuple[Side, Side], Array | None]]:
        """Yields each pair with its matches, which a GPU finds in batches.

        Without a GPU it yields None for them, and the workers do the matching.
        """
        if self._device not in ACCELERATORS:
            yield from zip(pairs, repeat(None))
        while batch := list(islice(pairs, GPU_PAIRS)):
            vectors = {side.image: side.vectors for sides in batch for side in sides}
            ends = [(a.image, b.image) for a, b in (sides[:: _turned(sides)] for sides in batch)]
            found = torch_helper().call(match_in_torch, vectors, ends, self._device)
            yield from ((s, own[:, :: _turned(s)]) for s, own in zip(batch, found, strict=True))

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool, all_: bool = False
    ) -> Iterator[TwoViewGeometry]:
        """Matches and verifies the pairs. `all_` uses every feature, and not only the best few."""
        side = self.sides(database, None if all_ else self.first)
        with one_thread_each():
            sides = ((side(a), side(b)) for a, b in pairs)
            work = partial(_geometry, moving=moving)
            yield from self._far.map(work, self._matched(sides), ahead=32)
