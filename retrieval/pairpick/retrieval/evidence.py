"""What speaks for two photos showing one place, as a score and as a chance.

One scale serves a query and an index's own photos.
"""

import numpy as np
from scipy.special import expit

from pairpick.core.records import CONFIDENT, FIRM
from pairpick_index import Array

# A row for each pair. The first three are `patches.compare`'s, or NaN where there are no patches.
EVIDENCE = np.dtype(
    [
        ("token", "f4"),
        ("aligned", "f4"),
        ("resemblance", "f4"),
        ("similarity", "f4"),  # of the fc7 vectors
        ("check", "f4"),  # 0 where there was none
    ]
)
BY_CHANCE = 5.0  # a check that unrelated photos reach, so it says nothing
# Of the token, aligned, resemblance, a check up to FIRM, and the log of one beyond. The token and
# resemblance find other views of a place, and the rest find the nearest view.
SCORE_WEIGHTS = (0.7, 1.0, 2.0, 0.35, 0.15)
# A logistic regression on the columns of `measures`, fitted by scripts/benchmark fit_places.
WEIGHTS = (2.9, 15.8, 4.5, -0.5, 5.5, -10.6)
# For its last two alone. They put SAME_PLACE at a check of 6, which strangers hardly ever reach.
CHECK_WEIGHTS = (6.0, -1.58)
SAME_PLACE = 0.7  # the chance from which a photo is an answer; lower lets strangers in


def scores_of(found: Array) -> Array:
    check = found["check"]
    columns = (
        *(found[name] for name in ("token", "aligned", "resemblance")),
        np.clip((check - BY_CHANCE) / (FIRM - BY_CHANCE), 0, 1),
        np.log(np.maximum(check / FIRM, 1)),
    )
    without = check * (check >= BY_CHANCE) + found["similarity"]
    return np.where(np.isnan(found["token"]), without, np.column_stack(columns) @ SCORE_WEIGHTS)


def same_light(found: Array) -> Array:
    """Added to one query's scores. Where SIFT verifies some photo, it could match a true one too.

    So a photo with no trace of a match falls back. Bare fields all look alike to the network.
    """
    check = found["check"] * ~np.isnan(found["token"])
    trace = 0.5 * np.clip((check - 2) / 3, 0, 1) + 0.15 * np.clip((check - BY_CHANCE) / 7, 0, 1)
    return trace * (check.max(initial=0) >= CONFIDENT)


def measures(found: Array, best: Array | float) -> Array:
    """(pairs, len(WEIGHTS)). `best` is the highest score that the asking photo has with any."""
    columns = (
        found["token"],
        np.sqrt(found["aligned"]),
        found["resemblance"],
        best - scores_of(found),
        np.log(np.maximum(found["check"] / 4, 1)),
        np.ones(len(found)),
    )
    return np.column_stack(columns)


def chances_of(found: Array, best: Array | float) -> Array:
    """A firm check stands by itself: the network is lost on a turned photo or a bare field."""
    table = measures(found, best)
    alone = np.isnan(found["token"]) | (found["check"] >= FIRM)
    return expit(np.fmax(table @ WEIGHTS, np.where(alone, table[:, -2:] @ CHECK_WEIGHTS, -np.inf)))
