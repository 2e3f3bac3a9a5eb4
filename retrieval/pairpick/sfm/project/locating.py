"""Each given photo's camera in a project's model, or in any COLMAP model. Nothing is changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from pairpick.colmap.model import registered_names, require_pycolmap
from pairpick.core.errors import PairpickError, listing, warn
from pairpick.core.options import (
    BuildOptions,
    LocateOptions,
    QueryOptions,
    camera_is_given,
    starting_model,
)
from pairpick.core.records import SAME_PLACE
from pairpick.core.results import Frame, Near, Pose, Progress
from pairpick.indexing.build import update_index
from pairpick.photos.decoding import Unreadable
from pairpick.photos.features import grey_thumbnail
from pairpick.photos.orientation import MIRRORED, MIRRORING, points_upright
from pairpick.photos.query_inputs import decode_given, name_photos, with_frames
from pairpick.queries.answering import Answerer, open_answerer
from pairpick.queries.positions import Positions
from pairpick.queries.query import Query
from pairpick.runtime.commands import own_command
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import cached_index, write_lines
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.sfm.backend.arrays import load_model, load_models
from pairpick.sfm.backend.cameras import require_camera
from pairpick.sfm.matching.matcher import find_in
from pairpick.sfm.matching.views import AREA
from pairpick.sfm.project.folder import find_record, open_ledger
from pairpick.sfm.project.layout import DATABASE, INDEX, SPARSE
from pairpick.sfm.project.pose_estimation import TOO_FEW, NewPhoto, PoseEstimator
from pairpick.sfm.project.triangulating import with_own_points
from pairpick.store.catalog import Index, read_index
from pairpick_index import Array

# Features extracted from a new photo. More locate a few more photos that see little of the model.
FEATURES = 5000
# How many of the model's photos are matched with a new one. Each takes a twentieth of the time of
# its feature extraction.
PARTNERS = 6


@contextmanager
def open_locator(
    folder: Path, options: LocateOptions, device: str, progress: Progress
) -> Iterator["Locator"]:
    require_pycolmap()
    with Helper("COLMAP") as colmap:
        if camera_is_given(options):
            colmap.call(require_camera, starting_model(options), options.camera_params)
        if options.images is None:
            index, estimators = _of_project(folder, options, colmap)
        else:
            index, estimators = _of_model(
                folder, Path(options.images), options, device, colmap, progress
            )
        asking = QueryOptions(k=PARTNERS, device=device, sequence=options.sequence)
        with open_answerer(index, asking) as answerer:
            yield Locator(estimators, answerer, asking)


def _require_photos(model: Path, colmap: Helper) -> None:
    if not colmap.call(registered_names, model):
        raise PairpickError(f"The model {model} has no photos in it; run the mapper again.")


def _of_project(
    folder: Path, options: LocateOptions, colmap: Helper
) -> tuple[Index, list[PoseEstimator]]:
    if open_ledger(folder).is_unfinished:
        raise PairpickError(
            f"{folder} is half written; wait for its run, or finish it with "
            f"`{own_command('reconstruct', '-o', folder)}`."
        )
    if not folder.is_dir() or not (record := find_record(folder, open_ledger(folder))):
        raise PairpickError(
            f"{folder} is not a project; give the folder that `reconstruct` wrote, or a COLMAP "
            "model with --images."
        )
    if not (folder / SPARSE / "0").is_dir():
        raise PairpickError(f"{folder} has no model; run `pairpick reconstruct` on it first.")
    _require_photos(folder / SPARSE / "0", colmap)
    loading = colmap.submit(load_models, folder / SPARSE)
    index, models = read_index(folder / INDEX), loading.result()
    return index, [
        PoseEstimator(model, folder / DATABASE, Frame(**frame), options, colmap)
        for model, frame in zip(models, record.frames(len(models)), strict=False)
    ]


def _of_model(
    folder: Path,
    images: Path,
    options: LocateOptions,
    device: str,
    colmap: Helper,
    progress: Progress,
) -> tuple[Index, list[PoseEstimator]]:
    """Prepares any COLMAP model, by indexing and triangulating it once in the user's cache."""
    _require_photos(folder, colmap)
    model = colmap.call(load_model, folder)
    if not images.is_dir():
        raise PairpickError(f"{images} is no folder; give --images the model's photo folder.")
    if missing := [name for name in model.names if not (images / name).is_file()]:
        raise PairpickError(
            f"{images} lacks {listing(missing, 3)} of the model; give --images the folder that "
            "its names are relative to."
        )
    place = cached_index([folder.resolve(), images.resolve()])
    place.parent.mkdir(parents=True, exist_ok=True)
    # Another run on the same model waits here, and then finds the work done.
    with FileLock(place.with_suffix(".lock")):
        write_lines(listed := place.with_suffix(".txt"), model.names)
        update_index([images], place, BuildOptions(image_list=listed, device=device), progress)
        index = read_index(place)
        own, database = with_own_points(model, index, place, device, colmap, progress)
    return index, [
        PoseEstimator(own, database, None, options, colmap, list(model.cameras.values()))
    ]


class Locator:
    """Estimates new photos' poses in a set of models. Several threads may use it at once."""

    def __init__(
        self, estimators: list[PoseEstimator], answerer: Answerer, options: QueryOptions
    ) -> None:
        self._estimators, self._answerer, self._options = estimators, answerer, options
        self._photos, self._images = answerer.index.photos, Path(answerer.index.manifest.images)
        # (models, photos) each indexed photo's row in each model, or -1.
        self._rows = np.array(
            [estimator.model.rows_of(self._photos.names) for estimator in estimators]
        )
        self._centres = [
            Positions(
                np.r_[estimator.model.centres, np.full((1, 3), np.nan)][rows], answerer.within
            )
            for estimator, rows in zip(estimators, self._rows, strict=True)
        ]

    def locate(self, given: Any, progress: Progress, live: bool) -> Iterator[Pose]:
        """Returns a pose for each photo, in the order given. `live` is as in `Answerer.ask`."""
        named = with_frames(name_photos(given, self._images, None, videos=True), progress)
        photos = dict(named)
        records, skipped = self._answerer.described(photos, progress)
        poses = {entry.name: Pose(entry.name, reason=entry.reason) for entry in skipped}
        for entry in skipped:
            warn(f"{entry.name} is skipped: {entry.reason}.")
        with one_thread_each(), start_workers() as workers:
            queries = self._answerer.ask(
                photos, records, self._rows.max(0) >= 0, self._options, live
            )
            described = workers.map(_describe, [photos[name] for name in records])
            for name, query, new in zip(records, queries, described, strict=True):
                pose = (
                    Pose(name, reason=new)
                    if isinstance(new, str)
                    else self._place(name, new, query)
                )
                poses[name] = replace(pose, seconds=getattr(photos[name], "seconds", None))
                progress("Locating", len(poses), len(photos))
        return (poses[name] for name, _ in named)

    def _place(self, name: str, new: NewPhoto, query: Query) -> Pose:
        """Estimates a photo's pose in the first model in which that succeeds.

        Failing that, it gives a rough position near the cameras that the photo matches.
        """
        found, failure = query.ranked, Pose(name, reason=TOO_FEW)
        if found.mirrored[found.checks.argmax()] != (new.photo.orientation in MIRRORING):
            return Pose(name, reason=MIRRORED)
        matched = found.chances[0] >= SAME_PLACE
        for number, (estimator, rows) in enumerate(zip(self._estimators, self._rows, strict=True)):
            photo_of = {int(rows[n]): n for n in found.photos[:PARTNERS].tolist() if rows[n] >= 0}

            def guide(row: int, pixels: Array, photo_of: dict[int, int] = photo_of) -> Array:
                facts = self._photos.facts[photo_of[row]]
                shares = points_upright(pixels / facts["size"], int(facts["orientation"]))
                return query.carried_from(photo_of[row], shares)

            if photo_of:
                pose = estimator.place(name, new, list(photo_of), guide if matched else None)
                if pose.centre is not None:
                    return replace(pose, model=number)
                failure = pose if failure.reason == TOO_FEW else failure
        if not matched:
            return failure
        number = int(np.argmax(self._rows[:, found.photos[0]] >= 0))
        model, rows = self._estimators[number].model, self._rows[number]
        if (circle := self._centres[number].circle(found, SAME_PLACE)) is None:
            return failure
        radius = np.nan_to_num(circle[1], nan=model.depths[rows[found.photos[0]]])
        return replace(failure, model=number, near=Near(circle[0].tolist(), float(radius)))


def _describe(given: Any) -> NewPhoto | str:
    """Decodes a photo and finds its features, or returns the reason why it can't be read."""
    try:
        photo = decode_given(given, AREA)
    except Unreadable as error:
        return str(error)
    grey = grey_thumbnail(photo.pixels, min(AREA, photo.pixels.size // 3))
    return NewPhoto(photo, find_in(photo, grey, FEATURES))
