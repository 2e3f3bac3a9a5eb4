"""COLMAP's own cameras, features and matches, through pycolmap.

These functions run in a helper process: pycolmap bundles another FAISS and OpenMP, ends the
process on some errors, and does not return to Python on Ctrl-C.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.colmap.database import Camera, Geometry, open_database
from pairpick.colmap.model import quiet_pycolmap
from pairpick.colmap.writing import working_copy
from pairpick.core.errors import PairpickError, require_choice
from pairpick.core.records import Features
from pairpick.runtime.outputs import write_lines

GUESSED_FOCAL = 1.2  # of the longer side, as COLMAP guesses
FILM_DIAGONAL = 43.27  # millimetres, of a 35 mm frame


class Lens(NamedTuple):
    """A photo that stands for all those of one camera."""

    path: Path
    size: tuple[int, int]
    film_focal: float  # millimetres on 35 mm film, or 0 if unknown


def require_camera(model: str, params: Sequence[float]) -> None:
    with quiet_pycolmap() as pycolmap:
        known = [name for name in pycolmap.CameraModelId.__members__ if name != "INVALID"]
        require_choice("camera model", model, known)
        example = pycolmap.Camera.create_from_model_name(1, model, 1.0, 1, 1)
    if params and len(params) != len(example.params):
        raise PairpickError(
            f"--camera-params has {len(params)} numbers, but {model} takes {example.params_info}."
        )


def make_cameras(lenses: Sequence[Lens], model: str, params: Sequence[float]) -> list[Camera]:
    """With `params`, or else with the focal length that each photo's EXIF gives."""
    cameras = []
    with quiet_pycolmap() as pycolmap:
        for path, size, film_focal in lenses:
            focal, known = film_focal * float(np.hypot(*size)) / FILM_DIAGONAL, film_focal > 0
            if not (known or params):
                try:  # COLMAP also knows the sensors of many cameras
                    found = pycolmap.infer_camera_from_image(path)
                    focal, known = found.mean_focal_length(), found.has_prior_focal_length
                except (ValueError, RuntimeError):  # a kind of file that it can't read
                    focal = GUESSED_FOCAL * max(size)
            camera = pycolmap.Camera.create_from_model_name(1, model, focal, *size)
            values = np.array(params or camera.params, np.float64).tobytes()
            cameras.append(Camera(int(camera.model), *size, values, int(known or bool(params))))
    return cameras


def extract(
    images: Path, names: list[str], most: int, masks: Path | None, scratch: Path
) -> dict[str, Features]:
    """The features of those photos that COLMAP can read. With `masks`, each must have one."""
    with quiet_pycolmap() as pycolmap:
        extraction, reader = pycolmap.FeatureExtractionOptions(), pycolmap.ImageReaderOptions()
        extraction.sift.max_num_features, reader.mask_path = most, masks or ""
        mode, copy = pycolmap.CameraMode.PER_IMAGE, scratch / "features.db"
        pycolmap.extract_features(copy, images, names, mode, reader, extraction)
    with open_database(copy) as database:
        found = database.names()
        return {found[image]: database.features(image) for image in database.with_features()}


def match(
    project: Path, pairs: list[tuple[int, int]], moving: bool, scratch: Path
) -> list[Geometry]:
    """Match and verify pairs of image ids. `moving` drops the matches that stay put."""
    copy, listed = scratch / "matches.db", scratch / "pairs.txt"
    working_copy(project, copy, features={image for pair in pairs for image in pair})
    with open_database(copy) as database:
        names = database.names()
    write_lines(listed, (f"{names[a]} {names[b]}" for a, b in pairs))
    with quiet_pycolmap() as pycolmap:
        verification = pycolmap.TwoViewGeometryOptions()
        verification.ransac.random_seed = 0
        verification.filter_stationary_matches = moving
        pycolmap.match_image_pairs(
            copy,
            pairing_options=pycolmap.ImportedPairingOptions(match_list_path=listed),
            verification_options=verification,
        )
    with open_database(copy) as database:
        return list(database.geometries())
