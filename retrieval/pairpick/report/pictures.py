"""The report's photos and matched points, within a size that a browser opens at once."""

import base64
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from pairpick.comparison.bank import open_bank
from pairpick.comparison.check import Checker
from pairpick.comparison.fixed import free_features
from pairpick.core.edges import Edges
from pairpick.core.records import CONFIDENT
from pairpick.core.results import Progress
from pairpick.photos.reading import as_jpeg, read_picture
from pairpick.runtime.workers import Workers
from pairpick.store.catalog import Index
from pairpick_index import Array

LARGE_PHOTOS = 250  # photos that get a large picture, at some 45 kB each
# With over FULL_PREVIEWS photos, the previews shrink to SMALL_SIDE pixels.
FULL_PREVIEWS, SMALL_SIDE = 2000, 96
# Matched points are shown for PAIRS_PER_PHOTO pairs a photo, or FEWEST_PAIRS if that is more. Each
# pair costs one pair check.
FEWEST_PAIRS, PAIRS_PER_PHOTO = 3000, 2
POINTS = 32
Pictures = Callable[[list[int]], Iterable[bytes]]
FEW_POINTS = 3.5  # below this pair check, the matched points are mostly wrong


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def previews(index: Index) -> list[str]:
    stored = index.photos.previews(np.arange(len(index.photos)))
    if len(stored) <= FULL_PREVIEWS:
        return list(map(_text, stored))
    decoded = (cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) for data in stored)
    return [_text(as_jpeg(pixels[..., ::-1], SMALL_SIDE, 60)) for pixels in decoded]


def large_pictures(
    index: Index, wanted: Array, stored: Pictures | None, workers: Workers, progress: Progress
) -> dict[int, str]:
    """Returns base64 JPEGs of the first photos in `wanted`, from `stored` or else from the files.

    A photo whose file is gone gets none.
    """

    def picture(photo: int) -> bytes:
        path = Path(index.manifest.images, index.photos.names[photo])
        return read_picture(path, tuple(index.photos.facts["size"][photo].tolist()))

    photos, pictures = list(dict.fromkeys(wanted.tolist()))[:LARGE_PHOTOS], {}
    found = stored(photos) if stored else workers.map(picture, photos)
    for done, (photo, data) in enumerate(zip(photos, found, strict=True), 1):
        if data:
            pictures[photo] = _text(data)
        progress("Drawing the report's photos", done, len(photos))
    return pictures


def matched_points(
    index: Index, edges: Edges, wanted: Array, sure: Array, workers: Workers, progress: Progress
) -> dict[int, str]:
    """Returns the matched points of the first pairs in `wanted`, in base64, by row.

    Each match is x and y in both photos, in 255ths of the sides. A pair that is `sure` on other
    grounds shows its points even if they are few.
    """
    most = max(FEWEST_PAIRS, PAIRS_PER_PHOTO * len(index.photos)) * index.manifest.rerank
    rows = np.sort(np.array(list(dict.fromkeys(wanted.tolist()))[:most], int))
    with open_bank(partial(free_features, index.photos, index.fixed), index.projection) as bank:
        checker = Checker(bank, workers, "cpu", progress, keeping=FEW_POINTS)
        checks, matches = checker.check(edges.take(rows), "Finding the report's points")
    shown = (sure[rows] | (checks >= CONFIDENT))[kept := checks >= FEW_POINTS]
    rows, matches, sizes = rows[kept][shown], matches[shown], index.photos.facts["thumbnail"]
    shares = (matches + 0.5) / np.hstack([sizes[edges.a[rows]], sizes[edges.b[rows]]])[:, None]
    return {
        row: _text(
            (255 * found[~np.isnan(found[:, 0])][:POINTS].clip(0, 1)).round().astype("u1").tobytes()
        )
        for row, found in zip(rows.tolist(), shares, strict=True)
    }
