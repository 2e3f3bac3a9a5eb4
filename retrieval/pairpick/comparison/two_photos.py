"""The overlap of two photos that are in no index."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pairpick.comparison.bank import compact, slot_type
from pairpick.comparison.overlaps import estimate
from pairpick.core.errors import PairpickError
from pairpick.core.records import FACTS
from pairpick.core.results import Overlap
from pairpick.photos.boxes import Estimate, as_stored
from pairpick.photos.decoding import Decoded, Unreadable, decode_file
from pairpick.photos.features import (
    CLOSER_AREA,
    CLOSER_FEATURES,
    find_features,
    grey_thumbnail,
    resized,
)
from pairpick.photos.projection import fit_projection
from pairpick.photos.sheets import GAP, save_picture
from pairpick.runtime.overwriting import PICTURE, require_output
from pairpick_index import Array

DRAWN_SIDE = 640


def by_matches(pixels_a: Array, pixels_b: Array) -> Estimate | None:
    greys = [grey_thumbnail(pixels, CLOSER_AREA) for pixels in (pixels_a, pixels_b)]
    features = [find_features(grey, CLOSER_FEATURES) for grey in greys]
    projection = fit_projection(np.concatenate([found.descriptors for found in features]))
    slots = np.stack([compact(found, projection, slot_type(CLOSER_FEATURES)) for found in features])
    return estimate(slots, np.array([grey.shape[::-1] for grey in greys]))


def overlap_of(
    a: Path, b: Path, head: Callable[[Array, Array], Estimate | None] | None, draw: Path | None
) -> Overlap:
    if draw:
        require_output(draw, PICTURE)
    photos = [_decoded(path) for path in (a, b)]
    pixels = [photo.pixels for photo in photos]
    found = by_matches(*pixels)
    if head:
        learned = head(*pixels)
        # The head gives only boxes, so the matches, if any, still give the scale and the turn.
        found = found._replace(boxes=learned.boxes) if found and learned else learned
    if draw:
        save_picture(_drawn(pixels, found), draw)
    facts = np.zeros(2, FACTS)
    facts["size"], facts["orientation"] = [p.size for p in photos], [p.orientation for p in photos]
    return as_stored(found, facts)


def _decoded(path: Path) -> Decoded:
    try:
        return decode_file(path, CLOSER_AREA)
    except Unreadable as error:
        raise PairpickError(f"{path}: {error}; give a readable photo.") from error


def _drawn(photos: list[Array], found: Estimate | None) -> Image.Image:
    """Draws the two photos upright and side by side, with their overlap boxes."""
    sizes = [np.array(p.shape[1::-1]) * DRAWN_SIDE // max(p.shape[:2]) | 1 for p in photos]
    width, height = sizes[0][0] + GAP + sizes[1][0], max(size[1] for size in sizes)
    picture = Image.new("RGB", (width, height), "white")
    for side, left in enumerate((0, int(sizes[0][0]) + GAP)):
        photo = Image.fromarray(resized(photos[side], tuple(sizes[side].tolist())))
        if found:
            box = found.boxes[side] * np.tile(sizes[side] - 1, 2)
            ImageDraw.Draw(photo).rectangle(box.tolist(), outline="#ffd400", width=4)
        picture.paste(photo, (left, 0))
    return picture
