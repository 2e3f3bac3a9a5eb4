"""Settle each camera's lens by what the photos show: before matching, and again after mapping."""

from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.ndimage import median_filter

from pairpick.core.edges import Edges
from pairpick.core.options import MatchOptions, camera_is_given
from pairpick.core.records import CONFIDENT
from pairpick.geometry.cameras import FISHEYE, LAYOUTS, PANORAMA, PERSPECTIVE, Camera
from pairpick.photos import exif
from pairpick.runtime.workers import one_thread_each
from pairpick.sfm.backend.mapper import Job, adjust
from pairpick.sfm.matching.cameras import LENS, Lens, first_camera, is_panorama
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.matcher import matches_of
from pairpick.sfm.matching.views import pixel_of
from pairpick.sfm.models.calibrating import FEWEST_PAIRS, calibrate
from pairpick.sfm.models.model import WEAK, Model
from pairpick_index import Array

# How many pairs a lens is calibrated from. The time grows in proportion.
PAIRS = 10
# About how many of a camera's previews are tested. It is a panorama if most of them are.
LOOKED_AT = 9
# A focal length that changes by less than this share has not been measured by the matches.
CHANGED = 0.03
# A lens zooms if giving each photo its own focal length leaves under ZOOM_ERROR of the reprojection
# error, and those focal lengths spread by a factor of over ZOOM_SPREAD.
ZOOM_ERROR, ZOOM_SPREAD = 0.85, 1.1
# Points a photo for the zoom test. More take longer, and give the same answer.
ZOOM_POINTS = 80


def settle_lenses(builder: DatabaseBuilder, users: bool = False) -> None:
    """Estimates the lens of each camera that is new in the database.

    With `users`, the database is the user's own. Each camera then keeps its camera model, and only
    a fisheye without a known focal length is estimated, since few of its pairs would verify under a
    guess.
    """
    database = builder.database
    stored = database.cameras()
    wanted = stored.keys() - database.notes(LENS)
    if users:
        wanted = {key for key, own in stored.items() if own.family == FISHEYE and not own.known}
    kin, chosen = _kin(builder, wanted), []
    for photos, own in kin:
        chosen.append(_choose(builder, photos, stored[own[0]], users))
        builder.progress("Finding the lenses", len(chosen), len(kin))
    for (_, own), (found, lens) in zip(kin, chosen, strict=True):
        # A rig's camera that faces a bare wall is likelier to be like the others than like a guess.
        alike = [c for c, how in chosen if how == Lens.MEASURED and c.size == found.size]
        if lens == Lens.GUESSED and alike:
            found = replace(sorted(alike, key=lambda c: c.focal)[len(alike) // 2], known=False)
        shared = len(own) == 1 or found.family != PERSPECTIVE
        for camera in own:
            if shared:
                database.add_camera(replace(found, known=found.known or users), replacing=camera)
            elif lens in (Lens.MEASURED, Lens.CORRECTED):
                lens = Lens.EXIF if stored[camera].known else Lens.GUESSED
            database.note(LENS, camera, lens.name)
    # Any pairs that their photos have were verified under the guess.
    database.remove_pairs_of(
        [n for n, key in database.camera_ids().items() if users and key in wanted]
    )
    database.commit()


def _kin(builder: DatabaseBuilder, wanted: set[int]) -> list[tuple[Array, list[int]]]:
    """Groups the `wanted` cameras that are likely to share a lens.

    Returns each group's photos and camera ids.
    """
    database, names = builder.database, builder.index.photos.names
    ids, camera_of, done = database.ids(), database.camera_ids(), database.with_features()
    cameras = {n: camera_of[ids[name]] for n, name in enumerate(names) if ids.get(name) in done}
    uses, kin = Counter(cameras.values()), dict[object, list[int]]()
    for photo, camera in cameras.items():
        # Photos with a camera each may still show, together, that their lens is a fisheye.
        alike = names[photo].rpartition("/")[0], *builder.index.photos.facts["size"][photo].tolist()
        if camera in wanted:
            key = camera if uses[camera] > 1 else (alike, exif.camera(builder.tags[photo]))
            kin.setdefault(key, []).append(photo)
    return [(np.array(photos), sorted({cameras[n] for n in photos})) for photos in kin.values()]


def _choose(
    builder: DatabaseBuilder, photos: Array, first: Camera, keeps_model: bool
) -> tuple[Camera, Lens]:
    options = builder.photo_options[photos[0]]
    given, sample = keeps_model or camera_is_given(options), photos[:: 1 + len(photos) // LOOKED_AT]
    previews = zip(sample, builder.index.photos.previews(sample), strict=True)
    if (
        np.mean([is_panorama(first.size, builder.tags[n], preview) for n, preview in previews])
        > 0.5
    ):
        if given:
            return first, Lens.GIVEN if first.family == PANORAMA else Lens.GIVEN_FOR_PANORAMA
        return Camera.panorama(first.size), Lens.PANORAMA
    if options.camera_params or first.family == PANORAMA:
        return first, Lens.GIVEN
    expected = first
    if given and first.family == PERSPECTIVE:  # the search needs a model whose distortion it knows
        path, tags = builder.files[photos[0]].path, builder.tags[photos[0]]
        expected = first_camera(path, first.size, tags, MatchOptions(), builder.colmap)
    found = calibrate(expected, _some_matches(builder, photos), pixel_of(first))
    if given and found.family != first.family:
        return first, Lens.GIVEN_FOR_FISHEYE
    if given:
        bend = found.params[LAYOUTS[found.model].focals + 2 :] or (0.0,)
        return replace(first.with_lens(found.focal, bend[0]), known=found.known), Lens.GIVEN
    if found.family == FISHEYE:
        return found, Lens.FISHEYE
    if abs(found.focal / first.focal - 1) > CHANGED:
        return found, Lens.CORRECTED if first.known else Lens.MEASURED
    return found, Lens.EXIF if first.known else Lens.GUESSED


def _some_matches(builder: DatabaseBuilder, photos: Array) -> list[tuple[Array, Array]]:
    """Returns the matched points of a sample of the confident pairs among `photos`.

    It takes not only the best pairs, since those have too little baseline.
    """
    pairs = builder.index.candidates
    pairs = pairs.take(np.isin(pairs.a, photos) & np.isin(pairs.b, photos))
    pairs = pairs.take(np.argsort(-pairs.score, kind="stable")[: 3 * len(photos)])
    if builder.index.manifest.rerank:
        pairs = pairs.take(pairs.check >= CONFIDENT)
    if len(pairs) < FEWEST_PAIRS:
        return []
    rows = np.unique(np.linspace(0, len(pairs) - 1, PAIRS).astype(int))
    side = (matcher := builder.matcher).sides(builder.database, matcher.first)
    sides = [(side(a), side(b)) for a, b in builder.id_pairs(Edges(pairs.a, pairs.b).take(rows))]
    with one_thread_each():
        found = zip(sides, matcher.workers.map(matches_of, sides), strict=True)
        return [(a.view.points[m[:, 0]], b.view.points[m[:, 1]]) for (a, b), m in found]


def zooming(builder: DatabaseBuilder, job: Job, model: Model) -> dict[str, float]:
    """Finds the shared cameras for which no one focal length fits all the photos.

    Returns a focal length for each of their photos, by name.
    """
    tags = dict(zip(builder.index.photos.names, builder.tags, strict=True))
    vouched = [
        "FocalLength" in tags[name] or "FocalLengthIn35mmFilm" in tags[name] for name in model.names
    ]
    sharing = np.bincount(model.camera_of)[model.camera_of] >= 4
    doubted = sharing & [model.camera(n).family == PERSPECTIVE for n in range(len(model))]
    doubted &= ~np.array(vouched) | (builder.options.cameras != "auto")
    if not doubted.any() or np.median(model.held) < WEAK:
        return {}
    step = 1 + len(model.observations.point) // (4 * ZOOM_POINTS * len(model))
    before = model.only(np.ones(len(model), bool), step)
    own = np.where(doubted, model.camera_of.max() + 1 + np.arange(len(model)), model.camera_of)
    apart = replace(before, camera_of=own, cameras={c: model.camera(n) for n, c in enumerate(own)})
    after, focals = builder.colmap.call(adjust, job, apart), dict[str, float]()
    for camera in set(model.camera_of[doubted].tolist()):
        photos = np.flatnonzero(model.camera_of == camera)
        free, held = (
            m.observations.errors[np.isin(m.observations.photo, photos)] for m in (after, before)
        )
        lengths = median_filter([after.camera(n).focal for n in photos.tolist()], 3, mode="nearest")
        low, high = np.percentile(lengths, (5, 95))
        if free.mean() < ZOOM_ERROR * held.mean() and high > ZOOM_SPREAD * low > 0:
            focals |= {model.names[n]: length for n, length in zip(photos, lengths, strict=True)}
    return focals


def stated_focals(builder: DatabaseBuilder, model: Model) -> Array:
    """Returns (n,) the focal lengths, in pixels, from the user or from unrefuted EXIF; else 0."""
    lenses, cameras = builder.database.notes(LENS), builder.database.cameras()
    options = dict(zip(builder.index.photos.names, builder.photo_options, strict=True))
    return np.array(
        [
            cameras[key].focal
            * bool(lenses.get(key) == Lens.EXIF.name or options[name].camera_params)
            for name, key in zip(model.names, model.camera_of.tolist(), strict=True)
        ]
    )


def focal_drift(builder: DatabaseBuilder, model: Model) -> float:
    """Returns the median factor, 1 or more, between the model's focal lengths and the priors.

    The priors are from EXIF, from the matches or from the user. The result is 1 unless every photo
    had one.
    """
    cameras = builder.database.cameras()
    before = [cameras[key] for key in model.camera_of.tolist()]
    if not all(camera.known for camera in before):
        return 1.0
    ratios = np.array([model.camera(n).focal / camera.focal for n, camera in enumerate(before)])
    return float(np.median(np.maximum(ratios, 1 / ratios)))


def forget_measured_lenses(builder: DatabaseBuilder, scene: Array) -> bool:
    """Resets the scene's measured lenses to EXIF or to a guess. Returns whether there were any."""
    database, measured = builder.database, (Lens.MEASURED.name, Lens.CORRECTED.name)
    ids, camera_of, lenses = database.ids(), database.camera_ids(), database.notes(LENS)
    names, cameras = builder.index.photos.names, database.cameras()
    photo_of = {camera_of.get(ids.get(names[n], 0), 0): n for n in np.flatnonzero(scene).tolist()}
    keys = [key for key in photo_of if lenses.get(key) in measured]
    for key, photo in ((key, photo_of[key]) for key in keys):
        path, tags = builder.files[photo].path, builder.tags[photo]
        first = first_camera(path, cameras[key].size, tags, builder.options, builder.colmap)
        database.add_camera(first, replacing=key)
        database.note(LENS, key, (Lens.EXIF if first.known else Lens.GUESSED).name)
    database.commit()
    return bool(keys)


def part_cameras(builder: DatabaseBuilder, focals: dict[str, float], scene: Array) -> None:
    """Give its own camera to each photo of the scene that shares one with those in `focals`."""
    database = builder.database
    ids, camera_of, cameras = database.ids(), database.camera_ids(), database.cameras()
    parted = {camera_of[ids[name]] for name in focals}
    for name in compress(builder.index.photos.names, scene):
        if camera_of.get(image := ids.get(name, 0)) in parted:
            camera = cameras[camera_of[image]]
            own = replace(camera.with_lens(focals.get(name, camera.focal), 0), known=False)
            database.set_camera(image, key := database.add_camera(own))
            database.note(LENS, key, Lens.ZOOM.name)
    database.commit()
