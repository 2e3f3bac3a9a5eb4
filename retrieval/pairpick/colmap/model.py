"""Read a COLMAP model, through pycolmap."""

from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError


def import_pycolmap(needed_for: str) -> Any:
    try:
        import pycolmap
    except ImportError as error:
        raise PairpickError(
            f"{needed_for} needs pycolmap; install pairpick's `colmap` extra."
        ) from error
    return pycolmap


def read_model(folder: Path) -> Any:
    """A pycolmap.Reconstruction. `sparse` stands for `sparse/0` if that is its only model."""
    found = {path.parent for pattern in ("images.*", "*/images.*") for path in folder.glob(pattern)}
    if folder not in found and len(found) != 1:
        raise PairpickError(
            f"{folder} is not one COLMAP model; give the folder that holds images.bin or "
            "images.txt, such as sparse/0."
        )
    pycolmap = import_pycolmap("Reading a COLMAP model")
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, 3
    try:
        return pycolmap.Reconstruction(folder if folder in found else found.pop())
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise PairpickError(
            f"The COLMAP model {folder} is incomplete or damaged; write it again with the mapper."
        ) from error
    finally:
        pycolmap.logging.minloglevel = level


def registered_names(folder: Path) -> list[str]:
    return [image.name for image in read_model(folder).images.values() if image.has_pose]
