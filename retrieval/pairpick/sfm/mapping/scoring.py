"""The one score by which a scene's models are accepted, or passed over for others."""

import numpy as np

from pairpick.sfm.mapping.scene_mapper import SceneMapper, model_findings
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.models.model import WEAK, Model, model_numbers
from pairpick.sfm.verdict.checks import has_usual_focals

BORNE_OUT = 0.9  # of the matches; sound models reach 0.97, and a higher limit maps some twice
PRECISION_WORTH = 0.1  # of a photo, for e times the observations or the precision


def score(mapper: SceneMapper, models: list[Model], suspects: Suspects) -> float:
    """About the number of photos that are rightly placed. Those of the largest count twice."""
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
