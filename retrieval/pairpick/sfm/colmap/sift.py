"""COLMAP's own cameras, features and matches, through pycolmap.

These functions run in a helper process: pycolmap bundles another FAISS and OpenMP, ends the
process on some errors, and does not return to Python on Ctrl-C.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pairpick.colmap.database import Geometry, open_database
from pairpick.colmap.model import quiet_pycolmap
from pairpick.core.errors import PairpickError, require_choice
from pairpick.core.records import Features
from pairpick.geometry.cameras import LAYOUTS, Camera
from pairpick.runtime.gpu import has_nvidia_driver
from pairpick.runtime.outputs import write_lines
from pairpick.sfm.colmap.arrays import camera_from
from pairpick.sfm.colmap.writing import working_copy


def require_camera(model: str, params: Sequence[float], source: str = "--camera-params") -> None:
    with quiet_pycolmap() as pycolmap:
        require_choice("camera model", model, LAYOUTS)
        example = pycolmap.Camera.create_from_model_name(1, model, 1.0, 1, 1)
    if params and len(params) != len(example.params):
        raise PairpickError(
            f"{source} has {len(params)} numbers, but {model} takes {example.params_info}."
        )


def plain_camera(model: str, size: tuple[int, int]) -> Camera:
    """With COLMAP's starting values."""
    with quiet_pycolmap() as pycolmap:
        return camera_from(pycolmap.Camera.create_from_model_name(1, model, 1.0, *size))


def focal_by_sensor(path: Path) -> float:
    """In pixels, where EXIF names a camera whose sensor COLMAP knows; else 0."""
    with quiet_pycolmap() as pycolmap:
        try:
            found = pycolmap.infer_camera_from_image(path)
        except (ValueError, RuntimeError):  # a kind of file that it can't read
            return 0.0
    return found.mean_focal_length() if found.has_prior_focal_length else 0.0


def _device(pycolmap: Any, device: str) -> Any:
    """Left to itself, a pycolmap built for CUDA takes the GPU even where there is none."""
    gpu = device in ("auto", "cuda") and pycolmap.has_cuda and has_nvidia_driver()
    return pycolmap.Device.cuda if gpu and pycolmap.get_num_cuda_devices() else pycolmap.Device.cpu


def extract(
    images: Path, names: list[str], most: int, masks: Path | None, scratch: Path, device: str
) -> dict[str, Features]:
    """The features of those photos that COLMAP can read. With `masks`, each must have one."""
    with quiet_pycolmap() as pycolmap:
        extraction, reader = pycolmap.FeatureExtractionOptions(), pycolmap.ImageReaderOptions()
        extraction.sift.max_num_features, reader.mask_path = most, masks or ""
        mode, copy = pycolmap.CameraMode.PER_IMAGE, scratch / "features.db"
        pycolmap.extract_features(
            copy, images, names, mode, reader, extraction, _device(pycolmap, device)
        )
    with open_database(copy) as database:
        found = database.names()
        return {found[image]: database.features(image) for image in database.with_features()}


def match(
    project: Path, pairs: list[tuple[int, int]], moving: bool, scratch: Path, device: str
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
            device=_device(pycolmap, device),
        )
    with open_database(copy) as database:
        return list(database.geometries())
