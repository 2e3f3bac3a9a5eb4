"""Overlap boxes from the pair check's consistent matches. Needs no training."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import cv2
import numpy as np
from scipy.sparse import csgraph

from pairpick.comparison.bank import open_bank
from pairpick.comparison.check import agreement, best_matches, nearest_features
from pairpick.comparison.fixed import free_features
from pairpick.core.errors import PairpickError
from pairpick.core.results import Overlap
from pairpick.photos.boxes import WHOLE, Estimate, as_stored, bounds, frame_overlap
from pairpick.store.catalog import Index
from pairpick_index import Array

# More matches are used than in the check, since the weaker ones show where an overlap ends.
MATCHES = 160
MIN_MATCHES = 7  # the fewest consistent matches for an overlap; fewer can agree by chance
MIN_SUPPORT = 0.2  # A match is kept if it has this share of the best-supported match's agreements.
FLAT_PIXELS = 1.5  # the homography's inlier threshold, in pixels
# At least this share of the matches fits a homography if the scene is planar, or the camera only
# rotated.
FLAT_SHARE = 0.8
# RANSAC iterations. With so high an inlier ratio, every second or third sample succeeds.
TRIES = 30
# The margin around the matches' box, as a share of the photo's side. Full-size features reach a
# little further than a thumbnail's.
PADDING = 0.02


def consistent_matches(slots: Array) -> tuple[Array, Array]:
    """Matches two slots, and returns the consistent matches' (matches, 4) keypoints in each."""
    first, second = np.arange(2).reshape(2, 1)
    matches = best_matches(slots, first, second, nearest_features(slots, first, second), MATCHES)
    a, b = (side[0, matches.weights[0] > 0] for side in (matches.a, matches.b))
    if len(a) < MIN_MATCHES:
        return a[:0], b[:0]
    agreeing = agreement(a, b)
    kept = np.ones(len(a), bool)
    # The second pass leaves out the support of the matches that the first dropped.
    for _ in range(2):
        support = agreeing[:, kept].sum(1)
        kept &= support >= max(4, MIN_SUPPORT * support.max())
    cluster = csgraph.connected_components(agreeing & kept & kept[:, None], directed=False)[1]
    kept &= cluster == np.bincount(cluster).argmax()
    return a[kept], b[kept]


def estimate(slots: Array, sizes: Array) -> Estimate | None:
    """Estimates the overlap of two slots. `sizes` (2, 2) are the thumbnails' widths and heights."""
    a, b = consistent_matches(slots)
    if len(np.unique(a[:, :2], axis=0)) < MIN_MATCHES:
        return None
    points = np.stack([a[:, :2], b[:, :2]]) + 0.5
    spread_a, spread_b = (points - points.mean(1, keepdims=True)) @ [1, 1j]
    similarity = np.vdot(spread_a, spread_b)
    spreads = np.array([np.vdot(s, s).real for s in (spread_a, spread_b)]) / sizes.prod(1)
    scale = math.sqrt(spreads[1] / spreads[0])
    return Estimate(_boxes(points, sizes), scale, float(np.angle(similarity)))


def box_in_second(pair: tuple[Array, Array]) -> Array | None:
    """A worker's task: given the arguments of `estimate`, returns the second photo's box."""
    return None if (found := estimate(*pair)) is None else found.boxes[1]


def _boxes(points: Array, sizes: Array) -> Array:
    """Returns the frames' intersection if a homography fits, or else boxes around the matches."""
    around = bounds(points / sizes[:, None]) + PADDING * np.array([-1, -1, 1, 1])
    with suppress(cv2.error, np.linalg.LinAlgError):  # the matches lie on a line
        # A zoom between the photos magnifies the errors too, so it widens the threshold.
        zoom = max(1, points[1].std(0).sum() / points[0].std(0).sum())
        warp, fits = cv2.findHomography(
            *points.astype(np.float32), cv2.RANSAC, FLAT_PIXELS * zoom, maxIters=TRIES
        )
        if warp is not None and fits.mean() >= FLAT_SHARE:
            warp *= np.sign(warp[2] @ [*points[0].mean(0), 1])
            warp = np.diag([*1 / sizes[1], 1]) @ warp @ np.diag([*sizes[0], 1])
            box_a, box_b = frame_overlap(warp), frame_overlap(np.linalg.inv(warp))
            if box_a is not None and box_b is not None:
                return np.stack([box_a, box_b])
    return np.clip(around, WHOLE[0], WHOLE[-1])


def require_features(index: Index) -> None:
    if not index.manifest.rerank:
        raise PairpickError(
            "Overlap boxes come from the pair check; run `build-index --rerank` on the index."
        )


def stored_estimates(index: Index, a: Array, b: Array) -> Iterator[Estimate | None]:
    sizes = index.photos.facts["thumbnail"]
    with open_bank(partial(free_features, index.photos, index.fixed), index.projection) as bank:
        bank.fill(np.r_[a, b])
        for pair in np.column_stack([a, b]):
            yield estimate(bank.read(pair), sizes[pair])


def stored_overlaps(index: Index, a: Array, b: Array) -> Iterator[Overlap]:
    facts = index.photos.facts
    for found, *pair in zip(stored_estimates(index, a, b), a, b, strict=True):
        yield as_stored(found, facts[pair])
