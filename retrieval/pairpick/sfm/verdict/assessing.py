"""Gathers what an `Assessment` needs from the photos and the database.

It also adds the reasons that the model alone can't show: photos that were left out, and flags that
the photos contradict.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pairpick.colmap.database import Database, pair_id
from pairpick.core.edges import Edges, components, decode, encode
from pairpick.core.errors import count
from pairpick.core.options import MatchOptions, PairOptions
from pairpick.core.results import BAD, DOUBTFUL, JOIN_VISITS, Frame, Reason, Skipped
from pairpick.disambiguation.graph import Finding
from pairpick.geometry.verifying import TwoViewConfig
from pairpick.pairs.rules import Rules
from pairpick.pairs.selection import same_places
from pairpick.photos import exif
from pairpick.photos.orientation import MIRRORED, UNMIRROR
from pairpick.sfm.backend.tried_pairs import TriedPairs
from pairpick.sfm.matching.cameras import LENS, Lens
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.lenses import stated_focals
from pairpick.sfm.matching.matcher import FEATURES
from pairpick.sfm.matching.pair_matching import PairMatching
from pairpick.sfm.matching.suspects import Suspects
from pairpick.sfm.matching.views import matched_views, pixel_of
from pairpick.sfm.models import sensor_tags
from pairpick.sfm.models.frame import Facts, Fit, find_frame
from pairpick.sfm.models.model import Model, Similarity, model_numbers
from pairpick.sfm.verdict.checks import Assessment, worst_first
from pairpick.sfm.verdict.measures import Pairs
from pairpick.store.catalog import Index
from pairpick_index import Array

BLANK, UNREAD, DENIED = "blank", "could not be read", "has no pair that the flags allow"
ALONE, OUTSIDE = "matches no other photo", "matches only photos outside the model"
TOO_FEW = "shares too few points with the model to be placed"
NOT_PLACED = "not placed by the mapper"
PARTED = "parted from the rest by the pairs that you denied"
ONE_PLACE = ", which shows the same place in a way that SIFT can't match"
TRY_RECONSTRUCT = "Run `pairpick reconstruct` on the photos, which mends what it can, or add more."
_REMEDIES = {
    UNREAD: "Check the files, and copy them again.",
    MIRRORED: UNMIRROR,
    ALONE: "If they show this place, add photos between them and the rest.",
    OUTSIDE: "If they show this place, add photos between them and the rest.",
    TOO_FEW: "If they are blurred, take them again. Else add photos between them and the rest.",
}


def photos_of(index: Index, model: Model) -> Array:
    """(n,) the index's number for each of a model's photos."""
    number = {name: photo for photo, name in enumerate(index.photos.names)}
    return np.array([number[name] for name in model.names])


def facts_of(builder: DatabaseBuilder, model: Model) -> Facts:
    photos = photos_of(builder.index, model)
    tags, stored = [builder.tags[photo] for photo in photos], builder.index.photos.facts[photos]
    return Facts(
        stored["orientation"],
        np.array([sensor_tags.down(found) for found in tags]),
        np.column_stack([stored["position"], [exif.altitude(found) for found in tags]]),
        np.array([sensor_tags.gps_error(found) for found in tags]),
    )


def limiting_flags(options: MatchOptions, pairs: PairOptions) -> str:
    """Names the flags that may have cost matches, in which case the photos are not to blame."""
    flags = {
        "--max-pairs": pairs.max_pairs or pairs.k,
        "--max-features": (options.max_features or FEATURES) < FEATURES,
        "--max-gps-distance": pairs.max_gps_distance,
        "--skip-same-shot": pairs.skip_same_shot,
    }
    given = [flag for flag, limiting in flags.items() if limiting]
    resets = " ".join(f"--reset {flag[2:]}" for flag in given)
    return f"{' or '.join(given)} (pass {resets})" if given else ""


def _pairs_in(
    model: Model, database: Database, names: Sequence[str], tried_pairs: TriedPairs
) -> tuple[Pairs, TriedPairs]:
    """Returns the verified pairs among the model's photos. `next_shot` and `in_part` are false."""
    row_of, (a, b) = model.rows_of(names), decode(tried_pairs.codes)
    inside = (np.minimum(row_of[a], row_of[b]) >= 0) & (tried_pairs.inliers > 0)
    own, unknown = tried_pairs.only(tried_pairs.codes[inside]), np.zeros(inside.sum(), bool)
    edges, views = Edges(row_of[a[inside]], row_of[b[inside]]), matched_views(database, names, own)
    turns = own.kinds == TwoViewConfig.TURN
    return Pairs(edges, own.inliers, turns, unknown, unknown, own.matches, views), own


def assess(matching: PairMatching, model: Model, flags: str) -> Assessment:
    """Assesses a model against the pairs that the mapper was given."""
    builder, index = matching.builder, matching.builder.index
    pairs, own = _pairs_in(model, builder.database, index.photos.names, matching.sound())
    pairs = pairs._replace(
        next_shot=index.shots_apart(own.verified) == 1,
        in_part=np.isin(own.codes, matching.suspects.only_in_part),
    )
    fit, pixel = find_frame(model, facts_of(builder, model)), builder.pixel(photos_of(index, model))
    return Assessment(model, pairs, fit, pixel, stated_focals(builder, model), flags)


def reasons_by_database(
    model: Model, database: Database, names: Sequence[str], tried_pairs: TriedPairs
) -> list[Reason]:
    """Returns the reasons against a model from `map`, which has only the database to go by."""
    used = {pair_id(pair.id_a, pair.id_b) for pair in database.geometries() if len(pair.inliers)}
    given = np.isin(database.pair_ids(names, decode(tried_pairs.codes)), list(used))
    pairs = _pairs_in(model, database, names, tried_pairs.only(tried_pairs.codes[given]))[0]
    pixel = float(np.median([pixel_of(camera) for camera in model.cameras.values()]))
    unframed = Fit(Similarity(1.0, np.eye(3), np.zeros(3)))
    reasons = list(Assessment(model, pairs, unframed, pixel, np.zeros(len(model))).reasons())
    if left := sorted(set(names) - set(model.names)):
        text = f"{count(len(left), 'photo')} left out: {NOT_PLACED}."
        reasons.append(Reason("left out", DOUBTFUL, text, "", left))
    # The other remedies name flags and a report that `map` lacks.
    return worst_first([replace(reason, remedy=TRY_RECONSTRUCT) for reason in reasons])


def chosen_cameras(builder: DatabaseBuilder, model: Model) -> list[str]:
    """A sentence for each kind of camera in the model."""
    lenses = builder.database.notes(LENS)
    kinds = Counter((model.cameras[c].model, lenses.get(c)) for c in model.camera_of.tolist())
    return [
        f"{name} for {count(photos, 'photo')}" + (f", {Lens[lens].value}" if lens else "")
        for (name, lens), photos in kinds.most_common()
    ]


def wrong_flags(builder: DatabaseBuilder, zooming: Sequence[str]) -> Iterator[Reason]:
    """Yields a reason for each camera flag that the photos contradict.

    `zooming` names the photos that a flag keeps in one camera, though their lens zooms.
    """
    lenses, camera_of, ids = (
        builder.database.notes(LENS),
        builder.database.camera_ids(),
        builder.database.ids(),
    )
    for lens, what in ((Lens.GIVEN_FOR_FISHEYE, "fisheye"), (Lens.GIVEN_FOR_PANORAMA, "panorama")):
        if names := [name for name in sorted(ids) if lenses.get(camera_of[ids[name]]) == lens.name]:
            text = f"The {what} of {count(len(names), 'photo')} does not fit the camera given."
            yield Reason("camera", BAD, text, "Run again with --camera-model auto.", names)
    if zooming:
        text = f"The lens zooms, yet {count(len(zooming), 'photo')} share one focal length."
        yield Reason("camera", BAD, text, "Run again with --cameras photo.", list(zooming))


def on_look_alikes(suspects: Suspects, index: Index, model: Model) -> Iterator[Reason]:
    if questions := suspects.questions(photos_of(index, model)):
        sizes = " and ".join(count(len(side), "photo") for side in questions[0][:2])
        more = f" So may {count(len(questions) - 1, 'more such pair')} of groups." * (
            len(questions) > 1
        )
        photos = np.unique(np.concatenate([side for own in questions for side in own[:2]]))
        yield Reason(
            "look-alikes",
            DOUBTFUL,
            f"The model may be folded: {sizes} may show two like places.{more}",
            "Add photos between them, or mark them in the report as two places, and run again.",
            [index.photos.names[photo] for photo in photos],
        )

    inside = np.isin(suspects.graph.a, photos_of(index, model))
    if (cut := inside & (suspects.found.findings == Finding.FOLDING)).any():
        photos = np.union1d(suspects.graph.a[cut], suspects.graph.b[cut])
        yield Reason(
            "unfolded",
            DOUBTFUL,
            f"A fold was cut between like places in {count(len(photos), 'photo')}. One that shows "
            "nothing but the like part may be on the wrong side.",
            "Check their cameras in the report, or name the photos in the order taken.",
            [index.photos.names[photo] for photo in photos],
        )


def on_growth(fit: Fit, frame: Frame) -> Iterator[Reason]:
    """A model that grows keeps its old cameras, though the new photos may show them to be off."""
    if fit.clearly_beats(frame):
        text = f"The cameras are {frame.gps_error:.1f} m from GPS, and could be {fit.error:.1f} m."
        yield Reason("grown", DOUBTFUL, text, "Run again with --remap.", [])


def without_model(tried_pairs: TriedPairs, flags: str, remedy: str = "Add such photos.") -> Reason:
    text = f"No model could be made of the {count(int(tried_pairs.present.sum()), 'photo')}"
    if flags:
        return Reason("no model", BAD, f"{text}.", f"Run again without {flags}.", [])
    if np.sum(tried_pairs.kinds == TwoViewConfig.TURN) > len(tried_pairs.verified.a) / 2:
        text += ": the camera only turned on the spot, so there is no depth."
        return Reason("depth", BAD, text, "Take photos from spots further apart.", [])
    text += ": it takes three or more that overlap well, taken from different spots."
    return Reason("no model", BAD, text, remedy, [])


def left_out(
    index: Index,
    mirrored: Array,
    tried_pairs: TriedPairs,
    rules: Rules,
    models: Sequence[Model],
    scenes: Array,
) -> list[Skipped]:
    """Every photo that is not in the largest model of its scene, and why."""
    names, number = index.photos.names, model_numbers(models, index.photos.names)
    partners = np.bincount(np.concatenate(tried_pairs.verified), minlength=len(names))
    groups, everyone = tried_pairs.groups(), np.arange(len(names))
    main = set(groups[number >= 0].tolist())
    first = {
        scenes[photos_of(index, model)[0]]: n for n, model in reversed(list(enumerate(models)))
    }
    # Models of one scene that no verified pair joins, and yet whose photos overlap.
    visits = same_places(index, number, rules.denied)
    # Find the photos that a denied pair would join to the largest model of their scene.
    piece = components(
        decode(np.setdiff1d(encode(*tried_pairs.verified), rules.denied)), len(names)
    )
    ends = np.hstack([denied := decode(rules.denied), denied[::-1]])
    mains = np.isin(number, list(first.values()))
    parted = np.isin(piece, piece[ends[0, mains[ends[1]]]]) & ~np.isin(piece, piece[mains])

    def why(photo: int) -> str:
        if parted[photo] and tried_pairs.present[photo]:
            return (
                f"in the smaller model {number[photo]}, {PARTED}" if number[photo] > 0 else PARTED
            )
        if number[photo] > 0:
            largest = first[scenes[photo]]
            if any({largest, number[photo]} <= set(own) for own in visits):
                return f"in the smaller model {number[photo]}{ONE_PLACE}"
            return f"in the smaller model {number[photo]}"
        if not tried_pairs.present[photo]:
            return MIRRORED if mirrored[photo] else UNREAD
        if index.photos.facts["blank"][photo]:
            return BLANK
        if partners[photo] == 0:
            others = np.delete(everyone, photo)
            barred = len(others) and not rules.permit(np.full(len(others), photo), others).any()
            return DENIED if barred else ALONE
        return TOO_FEW if groups[photo] in main or not models else OUTSIDE

    unread = [Skipped(**entry) for entry in index.manifest.skipped]
    outside = np.flatnonzero(~np.isin(number, list(first.values())))
    return [Skipped(names[n], why(n)) for n in outside.tolist()] + unread


def on_left_out(index: Index, photos: Sequence[Skipped], flags: str) -> Iterator[Reason]:
    """Yields a reason for each cause of photos being left out. A blank frame casts no doubt."""
    skipped, causes = {entry["name"] for entry in index.manifest.skipped}, dict[str, list[str]]()
    for photo in photos:
        causes.setdefault(UNREAD if photo.name in skipped else photo.reason, []).append(photo.name)
    for cause, names in causes.items():
        remedy = _REMEDIES.get(cause, _REMEDIES[OUTSIDE])
        if cause.endswith(ONE_PLACE):
            remedy = JOIN_VISITS
        elif cause.endswith(PARTED):
            remedy = "If they do show one place, add photos between them, or undo those marks."
        elif cause == DENIED:
            remedy = "Loosen --deny or --max-gps-distance."
        elif flags and cause not in (UNREAD, MIRRORED):
            remedy = f"Run again without {flags}."
        if cause != BLANK:
            text = f"{count(len(names), 'photo')} left out: {cause}."
            yield Reason("left out", DOUBTFUL, text, remedy, names)
