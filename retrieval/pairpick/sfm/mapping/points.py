"""Fill a model with points once its cameras are known, and give them their colours."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from pairpick.colmap.database import TwoViewGeometry
from pairpick.core.edges import Edges, best_per_photo
from pairpick.geometry.verifying import TwoViewConfig
from pairpick.photos.orientation import turn_as_stored
from pairpick.runtime.workers import one_thread_each
from pairpick.sfm.backend.mapper import Job, triangulate
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.descriptors import match_along_planes
from pairpick.sfm.matching.matcher import Side, that_move
from pairpick.sfm.models.model import Model
from pairpick.sfm.verdict.assessing import photos_of
from pairpick_index import Array

# How many partners each photo is matched with along epipolar lines. More lengthen the tracks, and
# each costs a third of a pair's first matching.
PARTNERS = 8
# Two photos must share this many points. With fewer, their relative pose is not known well enough.
FEWEST_SHARED = 15
# The angle, in radians, that a baseline must subtend to count in full. A nearer partner counts
# less, since it gives little depth.
FULL_ANGLE = 0.1
# The largest epipolar error, in pixels at the resolution of feature extraction. A larger one lets
# in chance matches.
TOLERANCE = 1.0


class _Posed(NamedTuple):
    side: Side  # with the model's camera
    rotation: Array
    centre: Array

    def rays(self) -> Array:
        """Returns the rays of the photo's keypoints, in the model's frame."""
        return self.side.view.camera.rays(self.side.view.points) @ self.rotation


def add_points(builder: DatabaseBuilder, job: Job, model: Model, new: Array | None = None) -> Model:
    """Adds points by guided matching, for all photos or for those marked in `new`.

    The matches depend on this model's cameras, so they are not stored in the database.
    """
    side, edges = builder.matcher.sides(builder.database, None), _partners(model)
    edges = edges if new is None else edges.take(new[edges.a] | new[edges.b])
    photos = photos_of(builder.index, model)
    moving = builder.moving(Edges(photos[edges.a], photos[edges.b]))

    def posed(row: int) -> _Posed:
        own = side(int(model.images[row]))
        view = own.view._replace(camera=model.camera(row))
        return _Posed(own._replace(view=view), model.rotations[row], model.centres[row])

    matches = []
    with one_thread_each():
        tasks = ((posed(a), posed(b), m) for a, b, m in zip(*edges, moving, strict=True))
        for geometry in builder.matcher.workers.map(_search, tasks, ahead=32):
            matches.append(geometry)
            builder.progress("Matching along epipolar lines", len(matches), len(edges.a))
    return builder.colmap.call(triangulate, job, model, matches, new)


def _search(task: tuple[_Posed, _Posed, bool]) -> TwoViewGeometry:
    """Matches two posed photos along epipolar lines.

    If the task's third item is true, only the matches that move in the frame are kept.
    """
    a, b, must_move = task
    one, two = a.side, b.side
    tolerance = TOLERANCE * max(own.view.pixel / own.view.camera.focal for own in (one, two))
    vectors, baseline = (one.vectors, two.vectors), b.centre - a.centre
    found = match_along_planes(vectors, (a.rays(), b.rays()), baseline, tolerance)
    found = that_move(one.view, two.view, found) if must_move else found
    found = found if one.image < two.image else found[:, ::-1]
    low, high = sorted((one.image, two.image))
    return TwoViewGeometry(low, high, found[:0], found, int(TwoViewConfig.UNCALIBRATED))


def _partners(model: Model) -> Edges:
    shared = sparse.triu(model.shared, 1, format="coo")
    edges, depths = Edges(shared.row, shared.col), model.depths
    baseline = np.linalg.norm(model.centres[edges.a] - model.centres[edges.b], axis=1)
    angle = baseline / np.maximum(depths[edges.a], depths[edges.b])
    kept = (shared.data >= FEWEST_SHARED) & (angle > FULL_ANGLE / 10)
    merit = shared.data * np.minimum(angle / FULL_ANGLE, 1) ** 2
    edges = best_per_photo(edges.take(kept), merit[kept], np.full(len(model), PARTNERS))
    return edges.take(np.lexsort(edges[::-1]))


def add_colours(builder: DatabaseBuilder, model: Model, new: Array | None = None) -> Model:
    """Colours the points from all photos, or from those marked in `new`.

    COLMAP is not used for this, since its decoder reads neither HEIC nor RAW.
    """
    rows = np.arange(len(model)) if new is None else np.flatnonzero(new)
    photos, sums = photos_of(builder.index, model)[rows], np.zeros((len(model.points), 4))
    for row, photo, picture in zip(
        rows.tolist(), photos, builder.pictures(photos.tolist()), strict=True
    ):
        if picture:
            upright = cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
            pixels = turn_as_stored(upright, builder.index.photos.facts["orientation"][photo])
            shares = (seen := model.seen_by(row)).pixels / model.camera(row).size
            x, y = (shares.clip(0, 0.99999) * pixels.shape[1::-1]).astype(int).T
            sums[seen.point] += np.column_stack([pixels[y, x], np.ones(len(shares))])
    mean = (sums[:, :3] / np.maximum(sums[:, 3:], 1)).round().astype(np.uint8)
    return replace(model, colours=np.where(sums[:, 3:] > 0, mean, model.colours))
