"""When a model's focal length has left EXIF's, find out which of the two is wrong.

Some photos are mapped with EXIF's held, and with it free. Adjusting the model would not tell, since
the mapper has dropped whatever disagreed with its own lens.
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

# EXIF's focal length is tested once the model's is this many times off. That is well under the
# verdict's limit, so that no last adjustment takes a model over that untested.
RUNAWAY = 1.25
REFUTED = 0.985  # of the free model's score; flat ground fits any focal length better than this
PHOTOS = 30  # that are mapped twice; more take longer, and say the same


def check_exif_focal(mapper: SceneMapper, model: Model) -> None:
    """The verdict blames the model, unless this notes on its cameras that EXIF was wrong."""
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
