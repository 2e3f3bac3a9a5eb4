"""Read the user's own global descriptors, which take the place of the network's embeddings."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pairpick.core.errors import PairpickError, listing
from pairpick.core.names import Spellings
from pairpick_index import Array

_KINDS = "hloc's HDF5 of global descriptors, or an .npz with the arrays `names` and `descriptors`"


def read_descriptors(path: Path) -> tuple[Spellings, Array]:
    """Returns a look-up of the file's names, and its (names, width) vectors at unit length."""
    try:
        names, rows = _from_hloc(path) if h5py.is_hdf5(path) else _from_npz(path)
        vectors = np.array(rows, np.float32).reshape(len(rows), -1)
        if len(names) != len(vectors):
            raise ValueError(f"{len(names)} names for {len(vectors)} vectors")
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or str(error).partition(".")[0]
        raise PairpickError(
            f"Cannot read descriptors from {path} ({cause}); give {_KINDS}."
        ) from error
    if twice := [name for name, uses in Counter(names).items() if uses > 1]:
        raise PairpickError(f"{path} names {listing(twice, 3)} twice; give one vector a photo.")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if len(bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))):
        raise PairpickError(
            f"{path} has descriptors that are zero or not finite: "
            f"{listing((names[n] for n in bad), 3)}. Compute them again."
        )
    return Spellings(names), vectors / lengths


def descriptors_of(photos: Sequence[str], known: tuple[Spellings, Array], path: Path) -> Array:
    rows = list(map(known[0].find, photos))
    if missing := [name for name, row in zip(photos, rows, strict=True) if row is None]:
        raise PairpickError(
            f"{path} has no descriptor for {listing(missing, 3)}; name them relative to the photo "
            "folder, or --exclude these photos."
        )
    return known[1][np.array(rows)]


def _from_hloc(path: Path) -> tuple[list[str], list[Array]]:
    keys: list[str] = []
    with h5py.File(path, "r", locking=False) as file:
        file.visit(keys.append)
        if not (keys := [key for key in keys if key.endswith("/global_descriptor")]):
            raise ValueError("it has no global_descriptor")
        return [key.rpartition("/")[0] for key in keys], [file[key][()] for key in keys]


def _from_npz(path: Path) -> tuple[list[str], list[Array]]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
        return arrays["names"].astype(str).tolist(), list(arrays["descriptors"])
