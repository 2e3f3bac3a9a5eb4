"""When a model's focal length has drifted from EXIF's, find out which of the two is wrong.

Some photos are mapped twice: with the focal length fixed at EXIF's, and with it free. Bundle
adjustment of the existing model would not tell, since the mapper has dropped the observations that
disagreed with its own estimate.
"""

from dataclasses import replace

import numpy as np

from pairpick.sfm.mapping.scene_mapper import SceneMapper
from pairpick.sfm.mapping.scoring import score
from pairpick.sfm.matching.cameras import LENS, Lens
from pairpick.sfm.matching.lenses import focal_drift
from pairpick.sfm.models.model import Model
from pairpick.sfm.verdict.assessing import photos_of
from pairpick.sfm.verdict.checks import has_usual_focals

# EXIF's focal length is tested once the model's differs from it by this factor. That is well under
# the verdict's limit, so that no final bundle adjustment takes an untested model over that limit.
RUNAWAY = 1.25
# EXIF is refuted if fixing its focal length leaves less than this share of the free model's score.
# Flat ground fits any focal length better than that.
REFUTED = 0.985
# How many photos are mapped twice. More take longer, and give the same answer.
PHOTOS = 30


def check_exif_focal(mapper: SceneMapper, model: Model) -> None:
    """Tests EXIF's focal length, and marks the cameras as `Lens.CORRECTED` if it is wrong.

    Without that mark, the verdict blames the model for the difference.
    """
    builder, lenses = mapper.builder, mapper.builder.database.notes(LENS)
    by_exif = [camera for camera in model.cameras if lenses.get(camera) == Lens.EXIF.name]
    if not by_exif or mapper.zooming or not has_usual_focals(model).all():
        return
    if focal_drift(builder, model) < RUNAWAY:
        return
    near = model.shared @ model.shared[[model.held.argmax()]].toarray()[0]
    photos = photos_of(builder.index, model)[np.argsort(-near, kind="stable")[:PHOTOS]]
    edges = mapper.edges.take(np.logical_and(*np.isin(mapper.edges, photos)))

    def scored(held: bool) -> float:
        own = SceneMapper(mapper.matching, mapper.scene, replace(mapper.settings, focals_held=held))
        return score(own, own.run(edges=edges), mapper.matching.suspects)

    for camera in by_exif if scored(True) < REFUTED * scored(False) else ():
        builder.database.note(LENS, camera, Lens.CORRECTED.name)
