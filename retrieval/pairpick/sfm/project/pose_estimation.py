"""One model, with descriptors of its points, in which a new photo's camera can be found."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.colmap.database import open_database
from pairpick.core.errors import PairpickError
from pairpick.core.options import LocateOptions, starting_model
from pairpick.core.records import Features
from pairpick.core.results import Frame, Pose
from pairpick.geometry.cameras import LAYOUTS, PANORAMA, Camera
from pairpick.geometry.verifying import coherent
from pairpick.photos import exif
from pairpick.photos.decoding import Decoded
from pairpick.photos.orientation import (
    MIRRORING,
    axes_as_stored,
    points_as_stored,
    points_upright,
    upright_size,
)
from pairpick.photos.projection import fit_projection, unit_vectors
from pairpick.runtime.helper import Helper
from pairpick.sfm.backend.cameras import plain_camera
from pairpick.sfm.backend.resection import resect
from pairpick.sfm.mapping.model_files import pose_at
from pairpick.sfm.matching.cameras import GUESSED_FOCAL
from pairpick.sfm.matching.descriptors import match, match_near
from pairpick.sfm.matching.matcher import CACHED_PHOTOS, SAMPLE_PHOTOS
from pairpick.sfm.matching.views import pixel_of
from pairpick.sfm.models.crops import allowing_for_crop
from pairpick.sfm.models.model import Model, Observations
from pairpick_index import Array

# The RANSAC inliers that a pose needs. Chance reaches about half of this among look-alike textures.
FEWEST_INLIERS = 20
# How many of the model's cameras of the photo's size are tried, before its focal length is left
# free.
CAMERAS = 2
# The search radius around where the network's patches put a point, as a share of the frame. A wider
# one holds more wrong features.
WINDOW = 0.05
TOO_FEW = "shares too few points with the model"
CROPPED = "may be cut off-centre, and shows too little depth to tell"


class NewPhoto(NamedTuple):
    photo: Decoded
    features: Features


class PoseEstimator:
    def __init__(
        self,
        model: Model,
        database: Path,
        frame: Frame | None,
        options: LocateOptions,
        colmap: Helper,
        full_size: Sequence[Camera] = (),
    ) -> None:
        """`full_size` has further cameras to try, where the model's photos are shrunk copies."""
        self._full_size = full_size
        self.model, self._frame, self._options, self._colmap = model, frame, options, colmap

        def described(row: int) -> tuple[Observations, Array]:
            with open_database(database, unchanging=True) as opened:
                descriptors = opened.features(int(model.images[row])).descriptors
            if (seen := model.seen_by(row)).keypoint.max(initial=0) >= len(descriptors):
                raise PairpickError(f"{database} is not the model's; run `reconstruct` again.")
            return seen, descriptors[seen.keypoint]

        sample = range(0, len(model), -(-len(model) // SAMPLE_PHOTOS))
        self._projection = fit_projection(np.concatenate([described(n)[1][::4] for n in sample]))

        @lru_cache(CACHED_PHOTOS)
        def vectors(row: int) -> tuple[Observations, Array]:
            seen, descriptors = described(row)
            return seen, unit_vectors(descriptors, self._projection)

        self._vectors = vectors

    def place(
        self,
        name: str,
        new: NewPhoto,
        partners: list[int],
        guide: Callable[[int, Array], Array] | None,
    ) -> Pose:
        """Matches a new photo with its `partners`, which are rows of the model, and finds its pose.

        `guide` takes a partner's row and pixels, and predicts where they lie in the new photo, as
        fractions of its upright sides.
        """
        photo, (keypoints, descriptors) = new
        vectors, parts = unit_vectors(descriptors, self._projection), [np.empty((0, 2), int)]
        for seen, theirs in map(self._vectors, partners):
            rows, own = match(theirs, vectors).T
            if len(coherent(keypoints[own, :2], seen.pixels[rows])) >= FEWEST_INLIERS // 4:
                parts.append(np.column_stack([own, seen.point[rows]]))
        pose = self._resected(name, new, partners, np.concatenate(parts))
        if pose.reason != TOO_FEW or guide is None:
            return pose
        # By night, a feature's true match is not the nearest of all descriptors, but it is still
        # the nearest of those around its predicted position.
        places = points_upright(keypoints[:, :2] / photo.size, photo.orientation)
        for row in partners:
            seen, theirs = self._vectors(row)
            rows, own = match_near(theirs, vectors, guide(row, seen.pixels), places, WINDOW).T
            parts.append(np.column_stack([own, seen.point[rows]]))
        return self._resected(name, new, partners, np.concatenate(parts))

    def _resected(self, name: str, new: NewPhoto, partners: list[int], pairs: Array) -> Pose:
        """Estimates the pose from 2D-3D matches.

        Each row of `pairs` has a keypoint of the photo and a point of the model.
        """
        model, photo, options = self.model, new.photo, self._options
        if len(pairs := np.unique(pairs, axis=0)) < FEWEST_INLIERS:
            return Pose(name, reason=TOO_FEW)
        known = [model.camera(row) for row in (*partners, *range(len(model)))]
        known += self._full_size
        # A model of a rotated video has its frames upright, so its cameras apply only to the
        # upright photo.
        sizes, upright = {own.size for own in known}, upright_size(photo.size, photo.orientation)
        turned = not options.camera_params and photo.size not in sizes and upright in sizes
        orientation = photo.orientation if turned and photo.orientation not in MIRRORING else 1
        size, tagged = (
            upright_size(photo.size, orientation),
            exif.focal_pixels(photo.tags, photo.size),
        )
        shares = new.features.keypoints[pairs[:, 0], :2].astype(float) / photo.size
        pixels, points = points_upright(shares, orientation) * size, model.points[pairs[:, 1]]
        # Centre the points, since in UTM or ECEF coordinates the solver would lose precision.
        middle = points.mean(0)
        points = points - middle
        fixed, free = self._cameras(known, size, tagged, exif.is_panorama(photo.tags, size))
        pixel = pixel_of(free or fixed[0])
        best = self._colmap.call(resect, pixels, points, fixed, free, pixel)
        if best is None or len(np.unique(pixels[best.fitting], axis=0)) < FEWEST_INLIERS:
            return Pose(name, reason=TOO_FEW)
        if free and best.camera not in fixed and best.camera.model == "SIMPLE_RADIAL":
            best = allowing_for_crop(best, pixels, points, pixel, known[0].focal, tagged > 0)
            if best is None:
                return Pose(name, reason=CROPPED)
        inliers = len(np.unique(pixels[best.fitting], axis=0))
        rotation = axes_as_stored(orientation) @ best.rotation
        pose = pose_at(name, rotation, best.centre + middle, best.camera, self._frame, inliers)
        if orientation == 1:
            return pose
        principal = points_as_stored(best.camera.matrix[:2, 2] / size, orientation) * photo.size
        return replace(pose, principal_point=principal.tolist())

    def _cameras(
        self, known: list[Camera], size: tuple[int, int], tagged: float, panorama: bool
    ) -> tuple[list[Camera], Camera | None]:
        """Returns the cameras to try as they are, and one whose intrinsics are to be estimated.

        `tagged` is the focal length in EXIF, or 0.
        """
        options, model = self._options, starting_model(self._options)
        if options.camera_params:
            return [Camera(model, size, tuple(options.camera_params), True)], None
        if (family := LAYOUTS[model].family) == PANORAMA or (
            panorama and options.camera_model == "auto"
        ):
            return [Camera.panorama(size)], None
        alike = (
            own for own in known if own.size == size and options.camera_model in ("auto", own.model)
        )
        free = self._colmap.call(plain_camera, model, size)
        focal = tagged or GUESSED_FOCAL[family] * max(size)
        return list(dict.fromkeys(alike))[:CAMERAS], free.with_lens(focal)
