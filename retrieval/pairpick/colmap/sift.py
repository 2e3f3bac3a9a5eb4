"""Extract and match features in a COLMAP database, through pycolmap.

These functions run in a helper process of their own: pycolmap bundles another FAISS and OpenMP,
ends the process on some errors, and does not return to Python on Ctrl-C.
"""

from typing import Any

from pairpick.colmap.model import import_pycolmap
from pairpick.core.errors import PairpickError


def _call(function: str, database: str, *arguments: Any, **options: Any) -> None:
    pycolmap = import_pycolmap("`match`")
    pycolmap.logging.minloglevel = 3  # the caller counts rows, and reports what is missing
    try:
        getattr(pycolmap, function)(database, *arguments, **options)
    except (ValueError, RuntimeError) as error:
        raise PairpickError(
            f"COLMAP failed on {database} ({error}); check the disk, and that no other program "
            "has the database open."
        ) from error


def extract(database: str, images: str, names: list[str], most: int, masks: str) -> None:
    pycolmap = import_pycolmap("`match`")
    extraction, reader = pycolmap.FeatureExtractionOptions(), pycolmap.ImageReaderOptions()
    extraction.sift.max_num_features, reader.mask_path = most, masks
    options = {"image_names": names, "extraction_options": extraction, "reader_options": reader}
    _call("extract_features", database, images, **options)


def match_list(database: str, pairs: str) -> None:
    listed = import_pycolmap("`match`").ImportedPairingOptions(match_list_path=pairs)
    _call("match_image_pairs", database, pairing_options=listed)


def require() -> None:
    import_pycolmap("`match`")
