"""COLMAP's camera models and its table of sensors, through pycolmap.

These functions run in a helper process: pycolmap bundles another FAISS and OpenMP, ends the
process on some errors, and does not return to Python on Ctrl-C.
"""

from collections.abc import Sequence
from pathlib import Path

from pairpick.colmap.model import quiet_pycolmap
from pairpick.core.errors import PairpickError, require_choice
from pairpick.geometry.cameras import LAYOUTS, Camera
from pairpick.sfm.backend.arrays import camera_from


def require_camera(model: str, params: Sequence[float], source: str = "--camera-params") -> None:
    with quiet_pycolmap() as pycolmap:
        require_choice("camera model", model, LAYOUTS)
        example = pycolmap.Camera.create_from_model_name(1, model, 1.0, 1, 1)
    if params and len(params) != len(example.params):
        raise PairpickError(
            f"{source} has {len(params)} numbers, but {model} takes {example.params_info}."
        )


def plain_camera(model: str, size: tuple[int, int]) -> Camera:
    """Returns a camera of that model and size, with COLMAP's initial parameters."""
    with quiet_pycolmap() as pycolmap:
        return camera_from(pycolmap.Camera.create_from_model_name(1, model, 1.0, *size))


def focal_by_sensor(path: Path) -> float:
    """Returns the focal length in pixels, if COLMAP knows the sensor that EXIF names; else 0."""
    with quiet_pycolmap() as pycolmap:
        try:
            found = pycolmap.infer_camera_from_image(path)
        except (ValueError, RuntimeError):  # a kind of file that it can't read
            return 0.0
    return found.mean_focal_length() if found.has_prior_focal_length else 0.0
