"""Try harder on just the photos that a model lacks, or holds by few points."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from pairpick.core.edges import Edges, decode, encode, look_up, ranks
from pairpick.core.records import Features
from pairpick.pairs.rules import Rules
from pairpick.sfm.colmap.outcomes import Outcomes
from pairpick.sfm.geometry.model import WEAK, Model
from pairpick.sfm.matching.chances import chances
from pairpick.sfm.matching.own_matcher import OwnMatcher
from pairpick.sfm.matching.scenes import BETWEEN_MODELS
from pairpick.sfm.matching.update import DatabaseUpdate
from pairpick_index import Array

PARTNERS = 8  # a photo; each costs about nine first tries, or twenty with more features
# At most this many photos get a second try, or this share. More features take four times the first.
FEWEST_PHOTOS, SHARE = 16, 0.08
NEAR_WORTH = 2.0  # a score, for being two shots apart at most; more would outrank true matches
GAIN = 1.2  # times a pair's inliers, for the mapper to be run again
MORE = "more features"  # the topic of a database's notes on the images that have had them


def model_numbers(models: Sequence[Model], names: Sequence[str]) -> Array:
    """(photos,) the largest model that holds each photo, or -1."""
    holder = {name: n for n, model in reversed(list(enumerate(models))) for name in model.names}
    return np.array([holder.get(name, -1) for name in names])


def pairs_to_retry(
    update: DatabaseUpdate[OwnMatcher],
    outcomes: Outcomes,
    rules: Rules,
    models: Sequence[Model],
    settled: Sequence[str],
    scene: Array,
) -> tuple[Array, Edges]:
    """The needy photos with the best hopes, and their likeliest pairs, tried before or not."""
    index, names = update.index, update.index.photos.names
    number = model_numbers(models, names)
    weak = [name for model in models[:1] for name in compress(model.names, model.held < WEAK)]
    number[np.isin(names, list(set(weak) - set(settled)))] = -1
    needy = (number != 0) & scene & outcomes.present & ~index.photos.facts["blank"]
    needy &= index.originals == np.arange(len(names))
    if not needy.any():
        return np.flatnonzero(needy), decode(outcomes.codes[:0])
    known, (untried, chance) = index.candidates, chances(outcomes, index.candidates)
    codes = np.union1d(np.union1d(encode(known.a, known.b), outcomes.codes), untried)
    merit = look_up(encode(known.a, known.b), known.score, codes) + 10 * look_up(
        untried, chance, codes
    )
    merit += look_up(outcomes.codes, outcomes.inliers, codes)
    a, b = decode(codes)
    apart = np.minimum(number[a], number[b]) < 0
    apart |= (number[a] != number[b]) & (merit >= BETWEEN_MODELS)
    merit += NEAR_WORTH * (index.shots_apart(Edges(a, b), outcomes.verified) <= 2)
    rows = np.flatnonzero((needy[a] | needy[b]) & apart & scene[a] & scene[b] & rules.permit(a, b))
    edges = decode(codes[rows[np.argsort(-merit[rows], kind="stable")]])
    photos = np.array(list(dict.fromkeys(np.column_stack(edges).ravel().tolist())), int)
    photos = photos[needy[photos]][: max(FEWEST_PHOTOS, int(SHARE * scene.sum()))]
    rank_a, rank_b = ranks(edges, len(names))
    wanted = np.isin(edges.a, photos) & (rank_a < PARTNERS)
    return photos, edges.take(wanted | (np.isin(edges.b, photos) & (rank_b < PARTNERS)))


def add_features(update: DatabaseUpdate[OwnMatcher], photos: Array) -> None:
    """After those that each photo has, so that its matches still hold."""
    database, names = update.database, update.index.photos.names
    ids, done = database.ids(), database.notes(MORE)
    photos = photos[[ids[names[photo]] not in done for photo in photos]]
    found = update.matcher.more_features([update.files[photo] for photo in photos])
    for count, (photo, more) in enumerate(zip(photos, found, strict=True), 1):
        image = ids[names[photo]]
        parts = database.features(image), *(update.clear_of_fixed(photo, part) for part in more)
        database.add_features(image, Features(*map(np.concatenate, zip(*parts, strict=True))))
        database.note(MORE, image, "")
        database.commit()
        update.progress("Finding more features", count, len(photos))


def retry(update: DatabaseUpdate[OwnMatcher], edges: Edges, before: Outcomes) -> Outcomes:
    """Match with every feature, and keep the result where it is the better."""
    database, stored, moving, done = update.database, update.outcomes(), update.moving(edges), 0
    for kind in (False, True):
        part = edges.take(moving == kind)
        found = update.matcher.geometries(database, update.id_pairs(part), kind, all_=True)
        inliers = look_up(stored.codes, stored.inliers, encode(*part), -1)
        for geometry, earlier in zip(found, inliers, strict=True):
            if len(geometry.inliers) > earlier:
                database.add_geometry(geometry)
            update.progress("Trying harder", done := done + 1, len(edges.a))
    database.commit()
    return update.outcomes().only(np.union1d(before.codes, encode(*edges)))


def has_gained(before: Outcomes, after: Outcomes) -> bool:
    return bool((after.inliers > GAIN * look_up(before.codes, before.inliers, after.codes)).any())
