"""pairpick's own features and matches for `reconstruct`: as good as COLMAP's, and much quicker.

OpenCV finds the SIFT features. Matching is one matrix product of shortened descriptors, and
verifying is one fundamental matrix, where COLMAP fits three models.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np

from pairpick.colmap.database import MIN_INLIERS, Database, Geometry
from pairpick.core.options import ACCELERATORS
from pairpick.core.records import Features
from pairpick.pairing.bank import fit_projection
from pairpick.photos.decoding import Unreadable
from pairpick.photos.features import find_features
from pairpick.photos.orientation import points_as_stored
from pairpick.photos.reading import PhotoFile, grey_and_mask
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.workers import Workers, one_thread_each
from pairpick_index import Array

AREA = 1600 * 1200  # pixels; SIFT's time grows in step, and a camera's precision much more slowly
FEATURES = 3000  # a pair's time grows with the square, and the mapper's in step
RATIO = 0.85  # Lowe's; looser finds more on repeated texture, and leaves RANSAC more to reject
EPIPOLAR_PIXELS = 2.0  # at the size that features were found at
STILL_PIXELS = 2.0  # likewise; more would drop an object's points near its axis of turning
MIN_INLIER_SHARE = 0.25  # of the matches; fewer fit some fundamental matrix by chance
SAMPLE_PHOTOS = 50  # whose descriptors the projection is fitted on
CACHED_PHOTOS = 512
BLOCK = 128  # features at once, so that their similarities stay in the core's cache
_UNCALIBRATED = 3  # COLMAP's number for a geometry that has only a fundamental matrix


def find_in_file(file: PhotoFile, most: int) -> Features | None:
    """In COLMAP's frame: pixels of the file as stored, the first one's centre at (0.5, 0.5)."""
    try:
        photo, grey, mask = grey_and_mask(file, AREA, enlarge=False)
    except (Unreadable, OSError):
        return None
    size = grey.shape[::-1]
    keypoints, descriptors = find_features(grey, most, mask, exact=True)
    keypoints[:, :2] = (
        points_as_stored((keypoints[:, :2] + 0.5) / size, photo.orientation) * photo.size
    )
    keypoints[:, 2] *= max(photo.size) / max(size) / 2  # OpenCV gives a diameter
    return Features(keypoints, descriptors)


def mutual_matches(a: Array, b: Array) -> Array:
    """(n, 2) rows of two sets of unit vectors that are each other's nearest, and clearly so."""
    partner, clear = np.zeros(len(a), int), np.zeros(len(a), bool)
    for start in range(0, len(a), BLOCK):
        rows, similarity = slice(start, start + BLOCK), a[start : start + BLOCK] @ b.T
        partner[rows] = best = similarity.argmax(1)
        first = similarity[np.arange(len(best)), best]
        similarity[np.arange(len(best)), best] = -1
        clear[rows] = 1 - first < RATIO**2 * (1 - similarity.max(1))
    # Only the few that are left need looking at from the other side.
    kept = np.flatnonzero(clear)
    kept = kept[(b[partner[kept]] @ a.T).argmax(1) == kept]
    return np.column_stack([kept, partner[kept]])


def mutual_matches_in_torch(a: Array, b: Array, device: str) -> Array:
    import torch

    similarity = torch.tensor(a, device=device) @ torch.tensor(b, device=device).T
    best, partner = similarity.topk(2)
    own = torch.arange(len(a), device=device)
    kept = 1 - best[:, 0] < RATIO**2 * (1 - best[:, 1])
    kept &= similarity.argmax(0)[partner[:, 0]] == own
    return torch.stack([own[kept], partner[kept, 0]], 1).cpu().numpy()


@dataclass(frozen=True)
class _Side:
    image: int
    points: Array  # (n, 2) pixels
    vectors: Array  # (n, dimensions) unit
    pixel: float  # the side, in the file's pixels, of a pixel that features were found at


def _verify(sides: tuple[_Side, _Side], device: str, moving: bool) -> Geometry:
    a, b = sides
    matches = np.empty((0, 2), int)
    if min(len(a.points), len(b.points)) >= MIN_INLIERS:
        if device in ACCELERATORS:
            matches = torch_helper().call(mutual_matches_in_torch, a.vectors, b.vectors, device)
        else:
            matches = mutual_matches(a.vectors, b.vectors)
    if moving:
        shifts = np.linalg.norm(a.points[matches[:, 0]] - b.points[matches[:, 1]], axis=1)
        matches = matches[shifts > STILL_PIXELS * a.pixel]
    ends = a.points[matches[:, 0]], b.points[matches[:, 1]]
    if len(matches) >= MIN_INLIERS:
        with suppress(cv2.error):  # it asserts on some degenerate sets, which don't verify
            limit = EPIPOLAR_PIXELS * max(a.pixel, b.pixel)
            matrix, fits = cv2.findFundamentalMat(*ends, cv2.USAC_DEFAULT, limit, 0.999, 2000)
            fits = np.zeros(len(matches), bool) if matrix is None else fits.ravel() > 0
            # SIFT finds some spots at two angles, which would count one match twice.
            spots = len(np.unique(ends[0][fits], axis=0))
            if spots >= MIN_INLIERS and fits.mean() >= MIN_INLIER_SHARE:
                matrices = matrix.astype(np.float64).tobytes(), None, None, None, None
                return Geometry(a.image, b.image, matches, matches[fits], _UNCALIBRATED, matrices)
    return Geometry(a.image, b.image, matches, matches[:0])


class OwnMatcher:
    def __init__(self, workers: Workers, device: str, most: int | None) -> None:
        self._workers, self._device, self._most = workers, device, most or FEATURES
        self._projection: Array | None = None
        self.settings = f"opencv {AREA} {self._most}"

    def features(self, files: Sequence[PhotoFile]) -> Iterator[Features | None]:
        with one_thread_each():
            yield from self._workers.map(partial(find_in_file, most=self._most), files)

    def geometries(
        self, database: Database, pairs: Sequence[tuple[int, int]], moving: bool
    ) -> Iterator[Geometry]:
        if self._projection is None:
            images = sorted(database.with_features())
            sample = images[:: -(-len(images) // SAMPLE_PHOTOS)]
            parts = [database.features(image).descriptors[::8] for image in sample]
            self._projection = fit_projection(np.concatenate(parts))
        projection, cameras, camera_of = self._projection, database.cameras(), database.camera_ids()

        @lru_cache(CACHED_PHOTOS)
        def side(image: int) -> _Side:
            keypoints, descriptors = database.features(image)
            vectors = descriptors.astype(np.float32) @ projection[:-1] + projection[-1]
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
            camera = cameras[camera_of[image]]
            pixel = math.sqrt(max(1, camera.width * camera.height / AREA))
            return _Side(image, keypoints[:, :2], vectors, pixel)

        with one_thread_each():
            sides = ((side(a), side(b)) for a, b in pairs)
            yield from self._workers.map(
                partial(_verify, device=self._device, moving=moving), sides, ahead=32
            )
