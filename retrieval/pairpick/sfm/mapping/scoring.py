"""The one score by which a scene's models are accepted, or passed over for others."""

import numpy as np

from pairpick.sfm.mapping.scene_mapper import SceneMapper, model_findings
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.models.model import WEAK, Model, model_numbers
from pairpick.sfm.verdict.checks import has_usual_focals

# A model should confirm this share of the inliers. Sound models reach 0.97, and a higher limit
# would map some of them twice.
BORNE_OUT = 0.9
# What a photo adds to the score when its observations, or their precision, grow by a factor of e. A
# registered photo is worth about 1.
PRECISION_WORTH = 0.1


def score(mapper: SceneMapper, models: list[Model], suspects: Suspects) -> float:
    """Returns about the number of correctly registered photos. The largest model's count twice."""
    if not models:
        return 0.0
    found, total = model_findings(mapper.matching, models, suspects), 0.0
    for number, (model, folded) in enumerate(zip(models, found.folded, strict=True)):
        observations = np.bincount(model.observations.photo, minlength=len(model))
        precision = mapper.builder.pixel(mapper.scene) / max(model.mean_error, 1e-3)
        worth = (1 + np.minimum(model.held / WEAK, 1)) / 2
        worth += PRECISION_WORTH * np.log1p(observations * precision / WEAK)
        worth /= 2 - has_usual_focals(model)
        own = model_numbers(models, model.names) == number
        total += worth[own].sum() * (1 - folded / len(model)) * (1 if number else 2)
    return total * min(1, found.share_borne_out() / BORNE_OUT)
