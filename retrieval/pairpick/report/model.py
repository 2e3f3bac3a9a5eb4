"""A model as the report draws it. `web/model.js` reads this."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.core.names import ids_by_name
from pairpick.photos.orientation import upright_size
from pairpick.sfm.models.frame import Facts, find_frame, upright_axes
from pairpick.sfm.models.model import WEAK, Model
from pairpick.sfm.verdict.checks import FLAT_ANGLE
from pairpick.sfm.verdict.measures import triangulation_angles
from pairpick.store.catalog import Index
from pairpick_index import Array

# The most points that are drawn. A phone draws them some 30 times a second, and they take 1.4 MB.
MOST_POINTS = 120_000
FIRM = 5 * WEAK  # a camera with this many points is drawn as well constrained
WIDEST = math.radians(55)  # half the angle of a drawn frustum; a wider one would hide the scene


def _text(values: Array) -> str:
    return base64.b64encode(values.tobytes()).decode()


def standing_contents(model: Model, index: Index, names: list[str], folder: Path) -> dict[str, Any]:
    """As `model_contents`, for a model from any source, which is stood upright first.

    `names` are the index's photos as the model spells them.
    """
    rows = ids_by_name({name: row for row, name in enumerate(model.names)}, names, folder)
    orientations, unknown = np.ones(len(model), int), np.full((len(model), 3), np.nan)
    orientations[rows[rows >= 0]] = index.photos.facts["orientation"][rows >= 0]
    fit = find_frame(model, Facts(orientations, unknown, unknown, unknown[:, 0]))
    return model_contents(model.moved(fit.move), index, triangulation_angles(model), names)


def model_contents(
    model: Model, index: Index, angles: Array, names: list[str] | None = None
) -> dict[str, Any]:
    """Returns the data that draws a model, which must have z up.

    `names` are the index's photos as the model spells them, if that differs.
    """
    number = {name: photo for photo, name in enumerate(names or index.photos.names)}
    photos = [number.get(name) for name in model.names]
    orientations = np.array([index.photos.facts["orientation"][n or 0] for n in photos])
    # Take the longest tracks first, and drop outliers, which would shrink the rest to a speck.
    rows = np.argsort(-model.track_lengths, kind="stable")[:MOST_POINTS]
    core = np.percentile(model.points, (3, 97), axis=0) if len(rows) else model.centres
    corners = np.r_[core, model.centres]
    middle, radius = (
        (corners.min(0) + corners.max(0)) / 2,
        np.linalg.norm(np.ptp(corners, axis=0)) / 2,
    )
    radius = max(radius, 1e-9)
    points = (model.points[rows] - middle) / radius
    near = np.abs(points).max(1) < 4
    cameras = []
    for row, axes in enumerate(upright_axes(model.rotations, orientations)):
        if photos[row] is not None:
            camera, held = model.camera(row), int(model.held[row])
            half = np.array(upright_size(camera.size, orientations[row])) / 2 / camera.focal
            half *= min(1, math.tan(WIDEST) / half.max())
            grade = 0 if held < WEAK or angles[row] < FLAT_ANGLE else 1 if held < FIRM else 2
            cameras.append(
                {
                    "photo": photos[row],
                    "centre": ((model.centres[row] - middle) / radius).round(4).tolist(),
                    "axes": (axes * np.r_[half, 1][:, None]).round(3).tolist(),
                    "held": held,
                    "angle": round(float(angles[row]), 1),
                    "grade": grade,
                }
            )
    return {
        "cameras": cameras,
        "points": _text((points[near] * 8000).round().astype("<i2")),
        "colours": _text(model.colours[rows[near]]),
        "radius": float(radius),  # the model's units for 1 in `centre`, and for 8000 in `points`
        "count": len(model.points),
        "error": round(model.mean_error, 2),
    }
