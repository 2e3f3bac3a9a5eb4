"""Shards: the records of up to a few hundred photos in one file."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from pairpick.core.records import FACTS, PATCHES, Features, Record
from pairpick.store.hdf5 import publish, reading
from pairpick.store.manifest import Manifest
from pairpick_index import Array

# Each value of a SIFT descriptor is stored in 4 bits, as the nearest of these levels. They lie
# closer together at the low end, since most values are small.
LEVELS = np.array([0, 7, 13, 19, 25, 32, 39, 47, 55, 64, 74, 85, 98, 113, 131, 155], np.uint8)
_NEAREST = np.abs(np.arange(256)[:, None] - LEVELS).argmin(1).astype(np.uint8)


def write_shard(folder: Path, records: Sequence[Record], manifest: Manifest) -> str:
    """Writes records as a shard, and returns its name.

    Rows of differing lengths are concatenated, with an `_ends` array of where each row ends.
    """
    arrays = {
        "facts": np.stack([record.facts for record in records]),
        "embeddings": np.array([record.embedding for record in records], np.float32),
        "sketches": np.stack([record.sketch for record in records]),
        "previews": np.frombuffer(b"".join(record.preview for record in records), np.uint8),
        "preview_ends": np.cumsum([len(record.preview) for record in records]),
    }
    features = [record.features for record in records if record.features is not None]
    if len(features) == len(records):
        arrays["keypoints"] = np.concatenate([f.keypoints for f in features]).astype(np.float16)
        values = _NEAREST[np.concatenate([f.descriptors for f in features])]
        arrays["descriptors"] = values[:, :64] | values[:, 64:] << 4
        arrays["feature_ends"] = np.cumsum([len(f.keypoints) for f in features])
    kind = {"model_id": np.bytes_(manifest.model_id.encode()), "description": manifest.description}
    return publish(folder, "shard", arrays, kind)


def shard_facts(folder: Path, name: str, manifest: Manifest) -> Array | None:
    """Returns the facts of a shard's photos, or None if its records don't suit the manifest."""
    with reading(folder, name) as file:
        # With patches, the embeddings are pooled from the patch files, so a shard from any network
        # will do.
        same_network = manifest.patches or file.attrs["model_id"].decode() == manifest.model_id
        if not same_network or file.attrs.get("description", 1) != manifest.description:
            return None
        return None if manifest.rerank and "descriptors" not in file else file["facts"][()]


def read_column(file: h5py.File, rows: Array, column: str) -> Array:
    return file[column][()][rows]


def read_previews(file: h5py.File, rows: Array) -> list[bytes]:
    return [part.tobytes() for part in _parts(file, "previews", "preview_ends", rows)]


def read_features(file: h5py.File, rows: Array) -> list[Features]:
    keypoints = (part.astype("f4") for part in _parts(file, "keypoints", "feature_ends", rows))
    descriptors = _parts(file, "descriptors", "feature_ends", rows)
    if file["descriptors"].shape[1] == 64:  # before format version 3, each value had a byte
        descriptors = [LEVELS.take(np.hstack([part & 15, part >> 4])) for part in descriptors]
    return list(map(Features, keypoints, descriptors))


def write_patches(folder: Path, entries: dict[bytes, Array], manifest: Manifest) -> str:
    """Writes patches as rows of bytes, which HDF5 reads several times as fast as records."""
    rows = np.array([np.frombuffer(entry.tobytes(), np.uint8) for entry in entries.values()])
    keys = np.array(list(entries), FACTS["key"])
    return publish(
        folder,
        "patches",
        {"keys": keys, "patches": rows},
        {"model_id": np.bytes_(manifest.model_id.encode())},
    )


def read_patches(file: h5py.File, rows: Array) -> list[Array]:
    stored = file["patches"]
    return [stored[row].view(PATCHES)[0] for row in rows.tolist()]


def read_records(folder: Path, name: str, rows: Array) -> list[Record]:
    with reading(folder, name) as file:
        facts, sketches, embeddings = (
            read_column(file, rows, column) for column in ("facts", "sketches", "embeddings")
        )
        features = read_features(file, rows) if "descriptors" in file else [None] * len(rows)
        return list(map(Record, facts, sketches, read_previews(file, rows), features, embeddings))


def _parts(file: h5py.File, column: str, ends: str, rows: Array) -> list[Array]:
    bounds, values = np.r_[0, file[ends][()]], file[column]
    return [values[bounds[row] : bounds[row + 1]] for row in rows]
