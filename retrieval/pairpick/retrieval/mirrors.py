"""Photos whose pixels are stored mirrored. No camera takes such a picture, so no model holds it.

One would still match a symmetric facade, and get a wrong camera.
"""

from functools import partial
from typing import Any

import numpy as np

from pairpick.core.edges import Edges, best_per_photo, decode, encode, look_up
from pairpick.core.records import CONFIDENT, Nominator
from pairpick.core.results import Progress
from pairpick.photos.orientation import MIRRORING
from pairpick.retrieval.bank import open_bank
from pairpick.retrieval.check import Checker
from pairpick.retrieval.context import shots_apart
from pairpick.retrieval.crowds import hands_along
from pairpick.retrieval.evidence import BY_CHANCE
from pairpick.retrieval.fixed import free_features
from pairpick.retrieval.scoring import cosines
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

MIRRORED = "stored mirrored"  # the reason for which such a photo has no camera
UNMIRROR = "Save copies that show the place as it is, with no EXIF orientation that mirrors."
ALIKE = 4  # by embedding, a photo's partners that are checked against their mirror images
# A check with a mirror image counts for so much less, and then for this share. The two halves of a
# symmetric building match each other that way too. Trusting it more would lose true photos.
HANDICAP, SHARE = 18.0, 0.8


def as_plain_check(mirrored: Any) -> Any:
    return SHARE * (mirrored - HANDICAP)


def mirrored_photos(index: Index, progress: Progress, cleared: Array) -> Array:
    """(photos,) bool. Once upright, most photos of a scene are taken to show it as it is.

    The photos marked `cleared` are known to be no mirror images of each other.
    """
    by_tag = np.isin(index.photos.facts["orientation"], MIRRORING)
    if not index.manifest.rerank or len(pairs := index.candidates) == 0:
        return by_tag
    count, edges, codes = len(index.photos), Edges(pairs.a, pairs.b), encode(pairs.a, pairs.b)
    cosine = cosines(index.photos.column("embeddings"), edges)
    alike = encode(*best_per_photo(edges, cosine, np.full(count, ALIKE)))
    tested = np.union1d(alike, codes[pairs.nominators & Nominator.ORDER > 0])
    tested = tested[~cleared[np.array(decode(tested))].all(0)]
    source = partial(free_features, index.photos, index.fixed)
    with start_workers() as workers, open_bank(source, index.projection) as bank:
        checker = Checker(bank, workers, "cpu", progress)
        found = checker.check(decode(tested), "Looking for mirrored photos", mirrored=True)
    flipped = as_plain_check(look_up(tested, found.checks, codes))
    # So a photo is mirrored only if no way round, through plain pairs, is as strong.
    strength = np.maximum(pairs.check, flipped)
    order = np.argsort(-strength, kind="stable")[: np.sum(strength >= CONFIDENT)]
    own, other = hands_along(edges.take(order), (flipped > pairs.check)[order], count)
    sizes = np.bincount(own, minlength=2 * count)
    fewer = (sizes[own] < sizes[other]) | ((sizes[own] == sizes[other]) & (own > other))
    # Where a photo goes on from its neighbour in order, it matches that as it is, however weakly.
    # So two halves of a walk past a symmetric building are not each other's mirror images.
    ends = fewer[pairs.a] != fewer[pairs.b]
    ends &= shots_apart(index, edges) <= 1
    plain = ends & (pairs.check > look_up(tested, found.checks, codes)) & (pairs.check >= BY_CHANCE)
    side = np.where(fewer[pairs.a], own[pairs.a], own[pairs.b])
    votes = np.bincount(side[ends], np.where(plain, 1, -1)[ends], 2 * count)
    return (fewer & (votes[own] <= 0))[index.leaders] ^ by_tag
