"""pairpick's own features and matches for `reconstruct`, between files, `geometry` and a database.

A photo's features are stored best first. Pairs are tried with the first few, which is enough to
place the cameras. The rest serve a second try, and the search along epipolar lines.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pairpick.colmap.database import Database, Geometry
from pairpick.core.options import ACCELERATORS
from pairpick.core.records import Features
from pairpick.geometry.matching import match
from pairpick.geometry.verifying import Kind, View, verify
from pairpick.pairing.bank import fit_projection
from pairpick.photos.decoding import Decoded, Unreadable
from pairpick.photos.features import find_repeatable_features, find_tilted_features
from pairpick.photos.orientation import points_as_stored
from pairpick.photos.reading import PhotoFile, grey_and_mask
from pairpick.reconstruction.views import AREA, pixel_of
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick_index import Array

FEATURES = 8192  # the points of a model grow in step
# Of those, pairs are tried with this share, or this many. A pair's time grows with the square.
FIRST_SHARE, FEWEST_FIRST = 0.33, 2000
FINER = 2.5  # times AREA, for a second try; it shows detail that a nearer partner has
STILL_PIXELS = 2.0  # at AREA; more would drop an object's points near its axis of turning
MOVED = 0.25  # of the matches; with fewer that move, the camera has stayed
SAMPLE_PHOTOS = 50  # whose descriptors the projection is fitted on
CACHED_PHOTOS = 256  # at up to 1.7 MB each

Finder = Callable[[Array, int, Array | None], Features]


def feature_settings(most: int | None) -> str:
    return f"opencv {AREA} {most or FEATURES}"


def find_in_file(
    file: PhotoFile, most: int, area: int = AREA, finder: Finder = find_repeatable_features
) -> Features | None:
    try:
        photo, grey, mask = grey_and_mask(file, area, enlarge=False)
    except (Unreadable, OSError):
        return None
    return find_in(photo, grey, most, mask, finder)


def find_in(
    photo: Decoded,
    grey: Array,
    most: int,
    mask: Array | None = None,
    finder: Finder = find_repeatable_features,
) -> Features:
    """In COLMAP's frame: pixels of the file as stored, the first one's centre at (0.5, 0.5)."""
    size = grey.shape[::-1]
    keypoints, descriptors = finder(grey, most, mask)
    keypoints[:, :2] = (
        points_as_stored((keypoints[:, :2] + 0.5) / size, photo.orientation) * photo.size
    )
    keypoints[:, 2] *= max(photo.size) / max(size) / 2  # OpenCV gives a diameter
    return Features(keypoints, descriptors)


def _finest(grey: Array, count: int, mask: Array | None) -> Features:
    """Only those too small to have been found at AREA, where they would be found twice."""
    keypoints, descriptors = find_repeatable_features(grey, 3 * count, mask)
    new = np.flatnonzero(keypoints[:, 2] < 2 * math.sqrt(grey.size / AREA))[:count]
    return Features(keypoints[new], descriptors[new])


def _find_more(file: PhotoFile, most: int) -> list[Features]:
    ways = (most // 2, int(FINER * AREA), _finest), (most, AREA, find_tilted_features)
    return [found for way in ways if (found := find_in_file(file, *way)) is not None]


class Side(NamedTuple):
    """One photo of a pair."""

    image: int
    view: View
    vectors: Array  # (n, dimensions) unit


def unit_vectors(descriptors: Array, projection: Array) -> Array:
    vectors = descriptors.astype(np.float32) @ projection[:-1] + projection[-1]
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def that_move(a: View, b: View, matches: Array) -> Array:
    shifts = np.linalg.norm(a.points[matches[:, 0]] - b.points[matches[:, 1]], axis=1)
    return matches[shifts > STILL_PIXELS * a.pixel]


class OwnMatcher:
    def __init__(self, workers: Workers, device: str, most: int | None) -> None:
        self.workers, self._device, self._most = workers, device, most or FEATURES
        self.first = max(FEWEST_FIRST, round(FIRST_SHARE * self._most))
        self._projection: Array | None = None
        self.settings = feature_settings(most)

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Features | None]:
        with one_thread_each():
            yield from self.workers.map(partial(find_in_file, most=self._most), files)

    def more_features(self, files: Sequence[PhotoFile]) -> Iterator[list[Features]]:
        """Found at a larger size, and in tilted views."""
        with one_thread_each():
            yield from self.workers.map(partial(_find_more, most=self._most), files)

    def projection(self, database: Database) -> Array:
        """Shortens descriptors, which makes matching some 2.5 times as quick."""
        if self._projection is None:
            images = sorted(database.with_features())
            sample = images[:: -(-len(images) // SAMPLE_PHOTOS)]
            parts = [database.features(image).descriptors[: self.first : 8] for image in sample]
            self._projection = fit_projection(np.concatenate(parts))
        return self._projection

    def sides(self, database: Database, most: int | None) -> Callable[[int], Side]:
        """By image id, with the first `most` features."""
        cameras, camera_of = database.cameras(), database.camera_ids()

        @lru_cache(CACHED_PHOTOS)
        def side(image: int) -> Side:
            (keypoints, descriptors), camera = database.features(image), cameras[camera_of[image]]
            view = View(camera, keypoints[:most, :2], pixel_of(camera))
            return Side(image, view, unit_vectors(descriptors[:most], self.projection(database)))

        return side

    def match(self, sides: tuple[Side, Side]) -> Array:
        # The ratio is taken among the second's features, and tilted views would rival each other.
        order = 1 if len(sides[0].vectors) >= len(sides[1].vectors) else -1
        a, b = (side.vectors for side in sides[::order])
        if self._device in ACCELERATORS:
            return torch_helper().call(match, a, b, self._device)[:, ::order]
        return match(a, b)[:, ::order]

    def geometry(self, sides: tuple[Side, Side], moving: bool) -> Geometry:
        (a, b), matches = sides, self.match(sides)
        moved = that_move(a.view, b.view, matches)
        # What stays put is a tripod or a backdrop, unless the camera itself has stayed.
        for kept in [moved] if moving else [moved, matches][len(moved) < MOVED * len(matches) :]:
            found = verify(a.view.take(kept[:, 0]), b.view.take(kept[:, 1]))
            if found.kind != Kind.FAILED or len(kept) == len(matches):
                break
        matches = kept
        return Geometry.of((a.image, b.image), (a.view.camera, b.view.camera), matches, found)

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool, all_: bool = False
    ) -> Iterator[Geometry]:
        """`all_` takes every feature, and not only the first."""
        side = self.sides(database, None if all_ else self.first)
        with one_thread_each():
            sides = ((side(a), side(b)) for a, b in pairs)
            yield from self.workers.map(partial(self.geometry, moving=moving), sides, ahead=32)
