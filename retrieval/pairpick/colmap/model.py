"""Read a COLMAP model, through pycolmap."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pairpick.core.errors import PairpickError

MODEL_FILES = ("cameras.bin", "images.bin", "points3D.bin", "rigs.bin", "frames.bin")


def require_pycolmap() -> None:
    """Fails if pycolmap is missing. It is not imported, so a command can ask before any work."""
    if find_spec("pycolmap") is None:
        raise PairpickError(
            "This needs pycolmap, which is not installed; install pairpick's `colmap` extra, or "
            "give the list from `pairpick pairs` to COLMAP itself."
        )


@contextmanager
def quiet_pycolmap() -> Iterator[Any]:
    """Yields pycolmap with its log off. Callers count what it made, and report what is missing."""
    require_pycolmap()
    import pycolmap

    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, 3
    try:
        yield pycolmap
    except (ValueError, RuntimeError) as error:
        raise PairpickError(f"COLMAP failed ({error}); check what it names.") from error
    finally:
        pycolmap.logging.minloglevel = level


def read_model(folder: Path) -> Any:
    """A pycolmap.Reconstruction. `sparse` stands for `sparse/0` if that is its only model."""
    found = {path.parent for pattern in ("images.*", "*/images.*") for path in folder.glob(pattern)}
    if folder not in found and len(found) != 1:
        raise PairpickError(
            f"{folder} is not one COLMAP model; give the folder that holds images.bin or "
            "images.txt, such as sparse/0."
        )
    with quiet_pycolmap() as pycolmap:
        try:
            return pycolmap.Reconstruction(folder if folder in found else found.pop())
        except (ValueError, RuntimeError, IndexError, MemoryError) as error:
            raise PairpickError(
                f"The COLMAP model {folder} is incomplete or damaged; run the mapper again."
            ) from error


def registered_names(folder: Path) -> list[str]:
    return [image.name for image in read_model(folder).images.values() if image.has_pose]
