"""Straightens a bowed (domed) model with GPS priors, and with a richer lens model if need be."""

from dataclasses import replace

import numpy as np

from pairpick.core.options import camera_is_given
from pairpick.geometry.cameras import Camera
from pairpick.sfm.backend.mapper import Job, adjust_to_gps
from pairpick.sfm.mapping.scene_mapper import SceneMapper
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.models.frame import Fit, find_frame
from pairpick.sfm.models.model import Model
from pairpick.sfm.verdict.assessing import facts_of

# The least error, in metres, that is assumed for ordinary fixes and for RTK. Tighter priors would
# bend a sound model.
GPS_FLOOR, RTK_FLOOR = 0.3, 0.03
RICHER = "OPENCV"  # adds a second radial term, tangential terms, and a focal length for each axis
# Rounds of bundle adjustment, each with tighter GPS priors. Fewer leave more of a bow.
TIGHTENINGS = 3
# The photos that a camera needs, for the richer model's extra terms to be told from noise.
FEWEST_PHOTOS = 8
# The richer lens model is kept if it leaves at most NEARER of the distance from GPS, with at most
# ERROR times the reprojection error. The reprojection error alone can't reveal a bow.
NEARER, ERROR = 0.7, 1.02


def on_gps(mapper: SceneMapper, model: Model, may_change: bool = True) -> tuple[Job, Model]:
    """Adjusts the model to its GPS fixes, and returns it after a job that keeps those priors.

    A richer lens model is tried only if `may_change`. Otherwise the database stays as it is.
    """
    builder = mapper.builder
    job, model = _adjusted(builder, mapper.job(), model)
    if not (may_change and job.gps):
        return job, model
    if not (fit := find_frame(model, facts_of(builder, model))).is_bowed:
        return job, model
    keys = [key for key in model.cameras if _may_be_richer(builder, model, key)]
    tried = replace(
        model, cameras=model.cameras | {key: _richer(model.cameras[key]) for key in keys}
    )
    tighter = replace(job, centres_free=len(keys) == len(model.cameras))
    for _ in range(TIGHTENINGS):
        tighter, tried = _adjusted(builder, tighter, tried, tightly=True)
    if not _is_straighter(find_frame(tried, facts_of(builder, tried)), fit):
        return job, model
    if tried.mean_error > ERROR * model.mean_error:
        return job, model
    stored = builder.database.cameras()
    for key in keys:
        builder.database.add_camera(_richer(stored[key]), replacing=key)
    builder.database.commit()
    return tighter, tried


def _adjusted(
    builder: DatabaseBuilder, job: Job, model: Model, tightly: bool = False
) -> tuple[Job, Model]:
    fit = find_frame(model, facts_of(builder, model))
    if not (fit.in_metres and (fixes := fit.fixes) and fixes.with_heights):
        return job, model
    usual = float(np.median(fit.misses))
    error = max(RTK_FLOOR, fixes.stated, usual / 3) if tightly else max(GPS_FLOOR, usual)
    job = replace(job, gps=(fixes.rows, fixes.metres, error))
    return job, builder.colmap.call(adjust_to_gps, job, model.moved(fit.move))


def _is_straighter(fit: Fit, before: Fit) -> bool:
    return fit.in_metres and (fit.error or 0) < NEARER * (before.error or 0)


def _may_be_richer(builder: DatabaseBuilder, model: Model, key: int) -> bool:
    chosen = camera_is_given(builder.options) or bool(builder.rig_lenses)
    shared = np.sum(model.camera_of == key) >= FEWEST_PHOTOS
    return bool(model.cameras[key].model in ("SIMPLE_RADIAL", RICHER) and shared and not chosen)


def _richer(camera: Camera) -> Camera:
    if camera.model == RICHER:
        return camera
    focal, *rest = camera.params
    return replace(camera, model=RICHER, params=(focal, focal, *rest, 0.0, 0.0, 0.0))
