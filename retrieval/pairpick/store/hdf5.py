"""Immutable, checksummed HDF5 files, named by their contents."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST
from pairpick.runtime.outputs import write_bytes
from pairpick_index import Array

# Chunks are small, since reading one photo's features reads and checksums whole chunks.
CHUNK_BYTES = 1 << 15


class DamagedIndex(PairpickError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The index {folder} is damaged: {cause}. Rebuild it with `build-index --overwrite`."
        )


class RebuiltIndex(PairpickError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"The index {folder} was rebuilt while it was being read; run again.")


def name_of(kind: str, data: bytes) -> str:
    return f"{kind}-{hashlib.sha256(data).hexdigest()[:20]}.h5"


def missing(folder: Path, name: str, cause: str) -> PairpickError:
    """Returns the error for a file that can't be read.

    A writer removes a file only once the manifest has stopped naming it. So a file that is both
    gone and unnamed means a rebuild, and anything else means damage.
    """
    with suppress(OSError):
        if not (folder / name).exists() and name.encode() not in (folder / MANIFEST).read_bytes():
            return RebuiltIndex(folder)
    return DamagedIndex(folder, f"{name} {cause}")


def publish(
    folder: Path, kind: str, arrays: Mapping[str, Array], attributes: Mapping[str, object]
) -> str:
    """Write `kind-DIGEST.h5` and return its name."""
    # The file is built in memory, since HDF5 is not safe against a kill or a full disk in
    # mid-write.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:  # this layout has checksums
        file.attrs.update(attributes)
        for name, array in arrays.items():
            if array.size == 0:
                file[name] = array
                continue
            rows = min(len(array), max(1, CHUNK_BYTES * len(array) // array.nbytes))
            file.create_dataset(name, data=array, chunks=(rows, *array.shape[1:]), fletcher32=True)
    data = buffer.getvalue()
    write_bytes(folder / (name := name_of(kind, data)), data)
    return name


@contextmanager
def reading(folder: Path, name: str) -> Iterator[h5py.File]:
    try:
        with h5py.File(folder / name, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise missing(folder, name, "can't be read") from error
