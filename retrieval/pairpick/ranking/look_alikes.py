"""Runs the judge of look-alikes, in `disambiguation`, on a collection's confident pairs."""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from pairpick.core.edges import encode
from pairpick.core.records import CONFIDENT
from pairpick.disambiguation.graph import ViewGraph
from pairpick.disambiguation.judge import judge
from pairpick.geometry.cameras import Camera
from pairpick.geometry.verifying import View
from pairpick.photos import exif
from pairpick.photos.context import Clips, metres_apart
from pairpick.photos.decoding import read_tags
from pairpick.ranking.growth import worth_judging
from pairpick.ranking.own_ranker import OwnRanker
from pairpick_index import Array

USUAL_FOCAL = 0.9  # The focal length to assume if EXIF has none, as a multiple of the longer side.
# A keypoint's error is about this many thumbnail pixels, where at full size it is about one pixel.
PRECISION = 0.5


def find_look_alikes(
    ranker: OwnRanker,
    facts: Array,
    path_of: Callable[[int], Path],
    clips: Clips,
    settled: Array,
    suspected: Array,
) -> Array:
    """Returns the sorted codes of the pairs that are suspected of showing two places.

    `settled` are the pairs that an earlier build has judged, and `suspected` those that it
    suspected.
    """
    edges, checks = ranker.evidence.confident, ranker.evidence["check"]
    codes, sizes, pairs = encode(*edges), facts["thumbnail"], np.column_stack(edges)

    @cache
    def camera(photo: int) -> Camera:
        """Returns the camera of the photo's upright thumbnail."""
        tags, size = read_tags(path_of(photo)), tuple(sizes[photo].tolist())
        stored = tuple(facts["size"][photo].tolist())
        if exif.is_panorama(tags, stored):
            return Camera.panorama(size)
        focal = exif.focal_pixels(tags, stored) / max(stored)
        return Camera.centred("SIMPLE_PINHOLE", size, (focal or USUAL_FOCAL) * max(size), focal > 0)

    def views(row: int) -> tuple[View, View]:
        points, (a, b) = ranker.matches(codes[row]) + np.float32(0.5), pairs[row].tolist()
        return View(camera(a), points[:, :2], PRECISION), View(camera(b), points[:, 2:], PRECISION)

    strength = checks[checks >= CONFIDENT]
    before = np.isin(codes, suspected)
    rows = np.flatnonzero(~before)
    unjudged = ~np.isin(codes[rows], settled)
    rows = rows[worth_judging(edges.take(rows), strength[rows], unjudged, len(facts))]
    rows = rows[ranker.have_matches(codes[rows])]
    judged = edges.take(rows)
    graph = ViewGraph(
        len(facts),
        *judged,
        strength=strength[rows],
        shots=clips.within_scenes(edges).gaps(judged),
        metres=metres_apart(facts["position"], *judged),
        views=lru_cache(1024)(lambda row: views(int(rows[row]))),
    )
    new = rows[judge(graph, ranker.checker.workers, ranker.checker.progress).contradicted]
    return np.union1d(codes[before], np.setdiff1d(codes[new], settled))
