"""The report's photos and matched points, within a size that a browser opens at once."""

import base64
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from pairpick.core.records import CONFIDENT
from pairpick.core.results import Progress
from pairpick.pairing.bank import open_bank
from pairpick.pairing.check import Checker
from pairpick.pairing.edges import Edges
from pairpick.pairing.fixed import free_features
from pairpick.photos.decoding import Unreadable, decode_file
from pairpick.photos.features import resized
from pairpick.runtime.workers import Workers
from pairpick.store.catalog import Index
from pairpick_index import Array

LARGE_PHOTOS, LARGE_SIDE = 250, 640  # at some 45 kB each
FULL_PREVIEWS, SMALL_SIDE = 2000, 96  # with more photos, the previews shrink to this
FEWEST_PAIRS, PAIRS_PER_PHOTO = 3000, 2  # that get their matched points, at a check each
POINTS = 32
FEW_POINTS = 3.5  # a check; below it, the points are mostly wrong


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _jpeg(pixels: Array, side: int) -> str:
    """`pixels` are in OpenCV's order of colours."""
    scale = min(1, side / max(pixels.shape[:2]))
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    settings = cv2.IMWRITE_JPEG_QUALITY, 60, cv2.IMWRITE_JPEG_OPTIMIZE, 1
    return _text(cv2.imencode(".jpg", resized(pixels, size), settings)[1].tobytes())


def previews(index: Index) -> list[str]:
    stored = index.photos.previews(np.arange(len(index.photos)))
    if len(stored) <= FULL_PREVIEWS:
        return list(map(_text, stored))
    decoded = (cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) for data in stored)
    return [_jpeg(pixels, SMALL_SIDE) for pixels in decoded]


def large_pictures(
    index: Index, wanted: Array, workers: Workers, progress: Progress
) -> dict[int, str]:
    """Of the first of `wanted`, from the files themselves. One that is gone keeps its preview."""

    def picture(photo: int) -> str | None:
        path = Path(index.manifest.images, index.photos.names[photo])
        try:
            found = decode_file(path, LARGE_SIDE**2 // 2)
        except Unreadable:
            return None
        same = list(found.size) == index.photos.facts["size"][photo].tolist()
        return _jpeg(np.ascontiguousarray(found.pixels[..., ::-1]), LARGE_SIDE) if same else None

    photos, pictures = list(dict.fromkeys(wanted.tolist()))[:LARGE_PHOTOS], {}
    for done, (photo, text) in enumerate(zip(photos, workers.map(picture, photos), strict=True), 1):
        if text:
            pictures[photo] = text
        progress("Drawing the report's photos", done, len(photos))
    return pictures


def matched_points(
    index: Index, edges: Edges, wanted: Array, sure: Array, workers: Workers, progress: Progress
) -> dict[int, str]:
    """For the first of the rows `wanted`: x and y in both photos, in 255ths of the sides.

    A pair that is `sure` on other grounds shows its points even if they are few.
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
