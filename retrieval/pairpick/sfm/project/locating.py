"""Each given photo's camera in a project's model. Nothing is changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.colmap.model import require_pycolmap
from pairpick.core.errors import PairpickError, warn
from pairpick.core.options import QueryOptions
from pairpick.core.records import Features
from pairpick.core.results import Frame, Pose, Progress
from pairpick.geometry.cameras import PERSPECTIVE, Camera
from pairpick.geometry.matching import match
from pairpick.geometry.verifying import coherent
from pairpick.photos import exif
from pairpick.photos.decoding import Decoded, Unreadable
from pairpick.photos.features import grey_thumbnail
from pairpick.photos.given import decode_given, name_photos
from pairpick.photos.orientation import MIRRORED, MIRRORING
from pairpick.photos.projection import fit_projection, unit_vectors
from pairpick.queries.answering import Answerer, open_answerer
from pairpick.runtime.commands import own_command
from pairpick.runtime.helper import Helper
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.sfm.colmap.arrays import load_models
from pairpick.sfm.colmap.resection import resect
from pairpick.sfm.geometry.crops import allowing_for_crop
from pairpick.sfm.geometry.model import Model
from pairpick.sfm.mapping.model_files import pose_at
from pairpick.sfm.matching.cameras import GUESSED_FOCAL
from pairpick.sfm.matching.own_matcher import CACHED_PHOTOS, SAMPLE_PHOTOS, find_in
from pairpick.sfm.matching.views import AREA, pixel_of
from pairpick.sfm.project.folder import find_record, open_ledger
from pairpick.sfm.project.layout import DATABASE, INDEX, SPARSE
from pairpick.store.catalog import Index, read_index
from pairpick_index import Array

FEATURES = 5000  # of the photo; more place a few more photos that see little of the model
PARTNERS = (
    6  # photos of the model that it is matched with, at a twentieth of its features' time each
)
FEWEST_INLIERS = 20  # chance reaches about half of this among look-alike textures
CAMERAS = 2  # of the model's, of the photo's size, are tried before its focal length is left free
TOO_FEW = "shares too few points with the model"
CROPPED = "may be cut off-centre, and shows too little depth to tell"


class _Described(NamedTuple):
    photo: Decoded
    features: Features


@contextmanager
def open_locator(folder: Path, device: str) -> Iterator["Locator"]:
    if open_ledger(folder).is_unfinished:
        raise PairpickError(
            f"{folder} is half written; wait for its run, or finish it with "
            f"`{own_command('reconstruct', '-o', folder)}`."
        )
    if not folder.is_dir() or not (record := find_record(folder, open_ledger(folder))):
        raise PairpickError(f"{folder} is not a project; give the folder that `reconstruct` wrote.")
    if not (folder / SPARSE / "0").is_dir():
        raise PairpickError(f"{folder} has no model; run `pairpick reconstruct` on it first.")
    require_pycolmap()
    index = read_index(folder / INDEX)
    with Helper("COLMAP") as colmap:
        loading = colmap.submit(load_models, folder / SPARSE)
        with open_answerer(index, QueryOptions(device=device)) as answerer:
            models = loading.result()
            stored = record.frames(len(models))
            sites = [
                _Site(folder, model, Frame(**frame), colmap)
                for model, frame in zip(models, stored, strict=False)
            ]
            yield Locator(index, sites, answerer)


class Locator:
    """Several threads may ask at once."""

    def __init__(self, index: Index, sites: list["_Site"], answerer: Answerer) -> None:
        self._sites, self._answerer, self._images = sites, answerer, Path(index.manifest.images)
        self._registered = np.isin(index.photos.names, [n for site in sites for n in site.rows])

    def locate(self, given: Any, progress: Progress) -> Iterator[Pose]:
        """In the order given."""
        photos = name_photos(given, self._images, None)
        with one_thread_each(), start_workers() as workers:
            described = workers.map(_describe, [photo for _, photo in photos])
            for done, ((name, _), found) in enumerate(zip(photos, described, strict=True), 1):
                if isinstance(found, str):
                    warn(f"{name} is skipped: {found}.")
                yield (
                    Pose(name, reason=found) if isinstance(found, str) else self._place(name, found)
                )
                progress("Locating", done, len(photos))

    def _place(self, name: str, found: _Described) -> Pose:
        """In the largest model that will have it."""
        names, mirrored = self._answerer.best_of(found.photo, self._registered, PARTNERS)
        if mirrored != (found.photo.orientation in MIRRORING):
            return Pose(name, reason=MIRRORED)
        failures = []
        for number, site in enumerate(self._sites):
            if partners := [site.rows[partner] for partner in names if partner in site.rows]:
                if (pose := site.place(name, found, partners)).centre is not None:
                    return replace(pose, model=number)
                failures.append(pose)
        return failures[0]


class _Site:
    """One model."""

    def __init__(self, folder: Path, model: Model, frame: Frame, colmap: Helper) -> None:
        self._database, self._model, self._frame = folder / DATABASE, model, frame
        self._colmap, self.rows = colmap, {name: row for row, name in enumerate(model.names)}
        sample = range(0, len(model), -(-len(model) // SAMPLE_PHOTOS))
        self._projection = fit_projection(
            np.concatenate([self._descriptors(n)[::4] for n in sample])
        )
        self._vectors = lru_cache(CACHED_PHOTOS)(
            lambda row: unit_vectors(self._descriptors(row), self._projection)
        )

    def _descriptors(self, row: int) -> Array:
        """Of a model's photo, for its keypoints that have a point."""
        with open_database(self._database, unchanging=True) as database:
            descriptors = database.features(int(self._model.images[row])).descriptors
        if (keypoints := self._model.seen_by(row).keypoint).max(initial=0) >= len(descriptors):
            raise PairpickError(f"{self._database} is not the model's; run `reconstruct` again.")
        return descriptors[keypoints]

    def place(self, name: str, found: _Described, partners: list[int]) -> Pose:
        model, (photo, (keypoints, descriptors)) = self._model, found
        vectors, parts = unit_vectors(descriptors, self._projection), [np.empty((0, 2), int)]
        for row in partners:
            theirs, own = match(self._vectors(row), vectors).T
            seen = model.seen_by(row).take(theirs)
            if len(coherent(keypoints[own, :2], seen.pixels)) >= FEWEST_INLIERS // 4:
                parts.append(np.column_stack([own, seen.point]))
        if len(pairs := np.unique(np.concatenate(parts), axis=0)) < FEWEST_INLIERS:
            return Pose(name, reason=TOO_FEW)
        known = [model.camera(row) for row in (*partners, *range(len(model)))]
        alike = list(dict.fromkeys(camera for camera in known if camera.size == photo.size))[
            :CAMERAS
        ]
        tagged = exif.focal_pixels(photo.tags, photo.size)
        focal = tagged or GUESSED_FOCAL[PERSPECTIVE] * max(photo.size)
        free = Camera.centred("SIMPLE_RADIAL", photo.size, focal, False)
        pixels, points = keypoints[pairs[:, 0], :2].astype(float), model.points[pairs[:, 1]]
        best = self._colmap.call(resect, pixels, points, alike, free, pixel_of(free))
        if best is None or len(np.unique(pixels[best.fitting], axis=0)) < FEWEST_INLIERS:
            return Pose(name, reason=TOO_FEW)
        if best.camera not in alike and not (
            best := allowing_for_crop(
                best, pixels, points, pixel_of(free), known[0].focal, tagged > 0
            )
        ):
            return Pose(name, reason=CROPPED)
        inliers = len(np.unique(pixels[best.fitting], axis=0))
        return pose_at(name, best.rotation, best.centre, best.camera, self._frame, inliers)


def _describe(given: Any) -> _Described | str:
    """Or why it can't be read."""
    try:
        photo = decode_given(given, AREA)
    except Unreadable as error:
        return str(error)
    grey = grey_thumbnail(photo.pixels, min(AREA, photo.pixels.size // 3))
    return _Described(photo, find_in(photo, grey, FEATURES))
