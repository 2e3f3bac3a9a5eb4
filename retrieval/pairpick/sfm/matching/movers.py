"""Finds *movers*, such as a vehicle that keeps pace with the camera, and drops their matches.

A mover may have more matches than the scene does. It shows as a compact set of a pair's matches
that move together, against all the rest. A repeated window does too, but that fits the scene in
other pairs.
"""

import json
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from pairpick.colmap.database import MOVER, TwoViewGeometry
from pairpick.core.edges import decode
from pairpick.geometry.poses import epipolar_errors
from pairpick.geometry.verifying import TOLERANCE, View, verify
from pairpick.runtime.workers import one_thread_each
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.matcher import inside
from pairpick.sfm.matching.views import CACHED_PHOTOS, pixel_of
from pairpick_index import Array

FEWEST = 30  # the fewest matches on a mover, and on the scene around it
# The largest share of the frame that a mover covers. A larger one can't be told from a wall.
COMPACT = 0.3
# The most that a mover's size and shape change between two photos, as a fraction.
PACE = 0.06
# A suspected mover is static after all if this share of its keypoints fits the scene in other
# pairs.
AT_REST = 0.25
# A mover's outline is enlarged by this factor, since its features reach past its last match.
MARGIN = 1.12


def _area(points: Array) -> float:
    return float(cv2.contourArea(cv2.convexHull(points)))


def _outline(points: Array) -> Array:
    hull = cv2.convexHull(points)[:, 0]
    return ((hull - hull.mean(0)) * MARGIN + hull.mean(0)).astype(np.float32)


def _keeping_pace(first: View, second: View) -> Array | None:
    """Returns a (matches,) mask of the largest set that only shifts, or None if that is small."""
    if len(first.points) < FEWEST:
        return None
    limit = 2 * TOLERANCE * second.pixel
    warp, flat = cv2.estimateAffine2D(first.points, second.points, None, cv2.RANSAC, limit, 100)
    if warp is None or flat.sum() < FEWEST or np.abs(warp[:, :2] - np.eye(2)).max() > PACE:
        return None
    return flat[:, 0] > 0


def _body(ends: list[View]) -> Array | None:
    """Rows of the matches on something that moves against the rest."""
    first, second = ends
    if len(first.points) < 2 * FEWEST or (flat := _keeping_pace(first, second)) is None:
        return None
    if (area := _area(first.points[flat])) > COMPACT * np.prod(first.camera.size):
        return None
    rest = ~np.logical_or(*(inside(_outline(v.points[flat]), v.points) for v in (first, second)))
    found = verify(first.take(rest), second.take(rest))
    if (
        len(found.inliers) < FEWEST
        or found.epipolar is None
        or _area(first.points[rest][found.inliers]) < area
    ):
        return None
    errors = epipolar_errors(found.epipolar, first.take(flat).rays(), second.take(flat).rays())
    return np.flatnonzero(flat) if np.mean(errors < 2 * TOLERANCE) < 0.3 else None


def drop_movers(builder: DatabaseBuilder) -> bool:
    """Finds movers, and matches their photos' pairs again without them. Returns whether it did."""
    database, matcher = builder.database, builder.matcher
    cameras, camera_of = database.cameras(), database.camera_ids()
    verified = [pair for pair in database.geometries() if len(pair.inliers)]

    def views(pair: TwoViewGeometry, matches: Array) -> list[View]:
        return [
            View(own := cameras[camera_of[image]], keypoints(image)[rows], pixel_of(own))
            for image, rows in zip(pair[:2], matches.T, strict=True)
        ]

    keypoints, bodies = lru_cache(CACHED_PHOTOS)(database.keypoints), dict[int, Array]()

    def add(pair: TwoViewGeometry, matches: Array) -> None:
        for image, own in zip(pair[:2], matches.T, strict=True):
            bodies[image] = np.union1d(bodies.get(image, own), own)

    def on_body(pair: TwoViewGeometry, matches: Array, side: int) -> Array:
        points = keypoints(pair[:2][side])
        return matches[inside(_outline(points[bodies[pair[:2][side]]]), points[matches[:, side]])]

    with one_thread_each():
        tasks = (views(pair, pair.matches) for pair in verified)
        found = matcher.workers.map(_body, tasks, ahead=32)
        for pair, rows in zip(verified, found, strict=True):
            if rows is not None:
                add(pair, pair.matches[rows])
    at_rest: dict[int, Array] = {}
    for pair, side in product(verified, (0, 1)):
        if (image := pair[:2][side]) in bodies:
            own = on_body(pair, pair.inliers, side)
            if _keeping_pace(*views(pair, own)) is None:  # its shape changes with the view
                at_rest[image] = np.union1d(at_rest.get(image, own[:, side]), own[:, side])
    bodies = {
        n: own for n, own in bodies.items() if np.isin(own, at_rest.get(n, [])).mean() < AT_REST
    }
    # Follow each mover into more photos, where it happens to move along the epipolar lines, or is
    # all that a pair shares.
    for pair, side in product(verified if bodies else [], (0, 1)):
        if pair[:2][side] in bodies:
            own = on_body(pair, pair.matches, side)
            if (flat := _keeping_pace(*views(pair, own))) is not None:
                add(pair, own[flat])
    outlines = {
        image: _outline(points)
        for image, own in bodies.items()
        if _area(points := keypoints(image)[own])
        <= COMPACT * np.prod(cameras[camera_of[image]].size)
    }
    # A true mover keeps pace with the camera for several photos.
    if len(outlines) < 3:
        return False
    for image, outline in outlines.items():
        database.note(MOVER, image, json.dumps(outline.tolist()))
    names, ids = builder.index.photos.names, database.ids()
    carrying = np.array([ids.get(name) in outlines for name in names])
    tried = decode(builder.tried_pairs().codes)
    builder.match_pairs(tried.take(carrying[tried.a] | carrying[tried.b]), "Matching")
    return True
