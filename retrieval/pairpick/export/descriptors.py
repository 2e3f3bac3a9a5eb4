"""Embeddings in hloc's global descriptor layout."""

import io
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pairpick.atomic import write_bytes
from pairpick.store.catalog import Index
from pairpick_index import Array


def write_descriptors(index: Index, names: Sequence[str], present: Array, path: Path) -> None:
    embeddings, buffer = index.photos.column("embeddings"), io.BytesIO()
    # hloc ranks by dot product, so they must be unit vectors.
    embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    with h5py.File(buffer, "w") as file:
        file.attrs["model"] = index.manifest.model_id  # hloc would take a dataset for an image
        for photo in np.flatnonzero(present).tolist():
            group = file.create_group(names[photo])
            group["global_descriptor"] = embeddings[photo]
            group["image_size"] = index.photos.facts["size"][photo]
    write_bytes(path, buffer.getvalue())
