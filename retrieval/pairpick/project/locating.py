"""Each given photo's camera in a project's model. Nothing is changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.colmap.arrays import load_model
from pairpick.colmap.database import open_database
from pairpick.colmap.model import require_pycolmap
from pairpick.colmap.resection import resect
from pairpick.core.errors import PairpickError, warn
from pairpick.core.options import QueryOptions
from pairpick.core.records import Features
from pairpick.core.results import Frame, Pose, Progress
from pairpick.geometry.cameras import PERSPECTIVE, Camera
from pairpick.geometry.matching import match
from pairpick.geometry.model import Model
from pairpick.geometry.verifying import coherent
from pairpick.pairing.bank import fit_projection
from pairpick.photos import exif
from pairpick.photos.decoding import Decoded, Unreadable
from pairpick.photos.features import grey_thumbnail
from pairpick.project.folder import find_record, open_ledger
from pairpick.project.layout import DATABASE, INDEX, SPARSE
from pairpick.querying.given import decode_given, name_photos
from pairpick.querying.localise import Localiser, open_localiser
from pairpick.reconstruction.cameras import GUESSED_FOCAL
from pairpick.reconstruction.model_files import pose_at
from pairpick.reconstruction.own_matcher import CACHED_PHOTOS, SAMPLE_PHOTOS, find_in, unit_vectors
from pairpick.reconstruction.views import AREA, pixel_of
from pairpick.runtime.helper import Helper
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.store.catalog import Index, read_index
from pairpick_index import Array

FEATURES = 5000  # of the photo; more place a few more photos that see little of the model
PARTNERS = (
    6  # photos of the model that it is matched with, at a twentieth of its features' time each
)
FEWEST_INLIERS = 20  # chance reaches about half of this among look-alike textures
CAMERAS = 2  # of the model's, of the photo's size, are tried before its focal length is left free
FREE_GAIN = 1.25  # times the inliers, for a free focal length to win over the model's camera


class _Described(NamedTuple):
    photo: Decoded
    features: Features


@contextmanager
def open_locator(folder: Path, device: str) -> Iterator["Locator"]:
    if not folder.is_dir() or not (record := find_record(folder, open_ledger(folder))):
        raise PairpickError(f"{folder} is not a project; give the folder that `reconstruct` wrote.")
    if not (folder / SPARSE / "0").is_dir():
        raise PairpickError(f"{folder} has no model; run `pairpick reconstruct` on it first.")
    require_pycolmap()
    index = read_index(folder / INDEX)
    with Helper("COLMAP") as colmap:
        loading = colmap.submit(load_model, folder / SPARSE / "0")
        with open_localiser(index, QueryOptions(device=device)) as localiser:
            yield Locator(folder, index, loading.result(), Frame(**record.frame), localiser, colmap)


class Locator:
    """Several threads may ask at once."""

    def __init__(
        self,
        folder: Path,
        index: Index,
        model: Model,
        frame: Frame,
        localiser: Localiser,
        colmap: Helper,
    ) -> None:
        self._database, self._model, self._frame = folder / DATABASE, model, frame
        self._localiser, self._colmap, self._images = localiser, colmap, Path(index.manifest.images)
        self._rows = {name: row for row, name in enumerate(model.names)}
        self._registered = np.isin(index.photos.names, model.names)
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

    def locate(self, given: Any, progress: Progress) -> Iterator[Pose]:
        """In the order given."""
        photos = name_photos(given, self._images, None)
        with one_thread_each(), start_workers() as workers:
            described = zip(
                photos, workers.map(_describe, [photo for _, photo in photos]), strict=True
            )
            for done, ((name, _), found) in enumerate(described, 1):
                if isinstance(found, str):
                    warn(f"{name} is skipped: {found}.")
                yield Pose(name) if isinstance(found, str) else self._place(name, found)
                progress("Locating", done, len(photos))

    def _place(self, name: str, found: _Described) -> Pose:
        model, (photo, (keypoints, descriptors)) = self._model, found
        partners = [
            self._rows[n] for n in self._localiser.best_of(photo, self._registered, PARTNERS)
        ]
        vectors, parts = unit_vectors(descriptors, self._projection), [np.empty((0, 2), int)]
        for row in partners:
            theirs, own = match(self._vectors(row), vectors).T
            seen = model.seen_by(row).take(theirs)
            if len(coherent(keypoints[own, :2], seen.pixels)) >= FEWEST_INLIERS // 4:
                parts.append(np.column_stack([own, seen.point]))
        if len(pairs := np.unique(np.concatenate(parts), axis=0)) < FEWEST_INLIERS:
            return Pose(name)
        known = [model.camera(row) for row in (*partners, *range(len(model)))]
        alike = list(dict.fromkeys(camera for camera in known if camera.size == photo.size))[
            :CAMERAS
        ]
        focal = exif.focal_pixels(photo.tags, photo.size) or GUESSED_FOCAL[PERSPECTIVE] * max(
            photo.size
        )
        free = Camera.centred("SIMPLE_RADIAL", photo.size, focal, False)
        pixels, points = keypoints[pairs[:, 0], :2].astype(float), model.points[pairs[:, 1]]
        best = self._colmap.call(resect, pixels, points, alike, free, pixel_of(free), FREE_GAIN)
        if best is None or best.inliers < FEWEST_INLIERS:
            return Pose(name)
        return pose_at(name, best.rotation, best.centre, best.focal, self._frame, best.inliers)


def _describe(given: Any) -> _Described | str:
    """Or why it can't be read."""
    try:
        photo = decode_given(given, AREA)[1]
    except Unreadable as error:
        return str(error)
    grey = grey_thumbnail(photo.pixels, min(AREA, photo.pixels.size // 3))
    return _Described(photo, find_in(photo, grey, FEATURES))
