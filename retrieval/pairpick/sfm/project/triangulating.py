"""Triangulates pairpick's own features with the cameras of any COLMAP model.

Another program's points have no descriptors that a new photo can be matched with, and a tracker's
model has no points at all. So, as in hloc, only the cameras are taken.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairpick.core.edges import Edges
from pairpick.core.errors import PairpickError
from pairpick.core.options import MatchOptions, PairOptions
from pairpick.core.results import Progress
from pairpick.pairs.selection import select_pairs
from pairpick.runtime.gpu import find_device
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import scratch_folder
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import load_model, save_model
from pairpick.sfm.backend.mapper import Job, triangulate
from pairpick.sfm.backend.writing import write_database
from pairpick.sfm.mapping.points import add_points
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.matcher import Matcher, feature_settings
from pairpick.sfm.models.model import Model, Similarity
from pairpick.sfm.project.layout import DATABASE, SPARSE
from pairpick.store.catalog import Index

# Pairs a photo that are matched in full. They only show which cameras share points, and the
# cheaper search along epipolar lines finds the rest.
PAIRS = 5


def with_own_points(
    given: Model, index: Index, beside: Path, device: str, colmap: Helper, progress: Progress
) -> tuple[Model, Path]:
    """Returns the model with new points, and its database.

    Both are kept in a folder next to the index `beside`, for a later run.
    """
    cameras = _for_photos(given, index)
    made_from = (
        feature_settings(None),
        index.photos.facts["key"].tolist(),
        [(name, cameras.camera(row)) for row, name in enumerate(cameras.names)],
        cameras.rotations.tolist(),
        cameras.centres.tolist(),
    )
    digest = hashlib.sha256(ascii(made_from).encode()).hexdigest()[:16]
    (folder := beside.with_name(f"{beside.name}-{digest}")).mkdir(exist_ok=True)
    # In UTM or ECEF the coordinates are so large that triangulation would lose its digits.
    middle, path = cameras.centres.mean(0), folder / DATABASE
    if not (folder / SPARSE).exists():
        with start_workers(photos=len(cameras)) as workers, write_database(path) as database:
            matcher = Matcher(workers, find_device(device), None)
            options = MatchOptions(cameras="single")
            builder = DatabaseBuilder(
                database, path, index, matcher, options, None, colmap, progress
            )
            found = _triangulated(builder, cameras.moved(Similarity(1, np.eye(3), -middle)))
        with scratch_folder(folder / SPARSE) as scratch:
            colmap.call(save_model, found, path, scratch / SPARSE)
            (scratch / SPARSE).rename(folder / SPARSE)
    return colmap.call(load_model, folder / SPARSE).moved(Similarity(1, np.eye(3), middle)), path


def _for_photos(given: Model, index: Index) -> Model:
    """Returns the model without points or a rig.

    Each camera is scaled to its photos, which may have been downscaled.
    """
    model = given.only(np.isin(given.names, index.photos.names))
    model = model.parted(np.zeros(len(model.points), bool))[0]
    sizes = dict(zip(index.photos.names, index.photos.facts["size"].tolist(), strict=True))
    scaled = []
    for row, name in enumerate(model.names):
        camera, (width, height) = model.camera(row), sizes[name]
        full_width, full_height = camera.size
        if not camera.has_shape((width, height)):
            raise PairpickError(
                f"{name} is {width}x{height}, and its camera in the model is {full_width}x"
                f"{full_height}; give --images the photos that were mapped, whole and not turned."
            )
        scaled.append(replace(camera.resized((width, height)), known=True))
    keys = {camera: key for key, camera in enumerate(dict.fromkeys(scaled), 1)}
    return replace(
        model,
        camera_of=np.array([keys[camera] for camera in scaled]),
        cameras={key: camera for camera, key in keys.items()},
        shots=None,
    )


def _triangulated(builder: DatabaseBuilder, model: Model) -> Model:
    builder.add_photos(own=True)
    database, names = builder.database, builder.index.photos.names
    model = model.only(np.isin(model.names, list(ids := database.ids())))
    keys = {key: database.add_camera(camera) for key, camera in model.cameras.items()}
    model = replace(
        model,
        images=np.array([ids[name] for name in model.names]),
        camera_of=np.array([keys[key] for key in model.camera_of.tolist()]),
        cameras={keys[key]: camera for key, camera in model.cameras.items()},
    )
    for image, key in zip(model.images.tolist(), model.camera_of.tolist(), strict=True):
        database.set_camera(image, key)
    database.remove_images(())  # removes the cameras that `add_photos` guessed
    known = builder.tried_pairs()
    # The cameras are known, so a pair of look-alikes can fold nothing.
    choice = PairOptions(k=PAIRS, keep_look_alikes=True)
    chosen = select_pairs(builder.index, choice, known.present).pairs
    pairs = database.pair_ids(names, builder.try_pairs(Edges(chosen.a, chosen.b), known).verified)
    job = Job(
        builder.project, pairs, len(model), 0, builder.pixel(known.present), cameras_held=True
    )
    if not pairs or not len(
        (model := builder.colmap.call(triangulate, job, model, [], None)).points
    ):
        raise PairpickError(
            "No point is seen by two of the model's cameras. They must be poses from world to "
            "camera, of photos that overlap and were taken some way apart."
        )
    return add_points(builder, job, model)
