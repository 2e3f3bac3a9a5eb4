"""The catalog: which photos an index holds now, where their records are, and the candidates."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.records import Candidates, Features, Findings, FixedContent
from pairpick.store import shards
from pairpick.store.hdf5 import RebuiltIndex, publish, reading
from pairpick.store.manifest import Manifest, read_manifest
from pairpick_index import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Photos:
    """The photos of an index in natural order, and access to their records."""

    folder: Path
    names: list[str]
    facts: Array  # (n,) FACTS
    stamps: Array  # (n,) int64 digest of the file's size and times
    shards: list[str]
    places: Array  # (n, 2) int32: a shard's number, and a row in it
    descriptors: Array | None = None  # the user's own, which stand in for the embeddings

    def __len__(self) -> int:
        return len(self.names)

    def _read(
        self, photos: Array, read: Callable[[h5py.File, Array], list[T]]
    ) -> Iterator[tuple[int, T]]:
        """(place in `photos`, value), one shard at a time."""
        order = np.argsort(self.places[photos, 0], kind="stable")
        numbers, starts = np.unique(self.places[photos[order], 0], return_index=True)
        for number, wanted in zip(numbers, np.split(order, starts[1:]), strict=False):
            with reading(self.folder, self.shards[number]) as file:
                values = read(file, self.places[photos[wanted], 1])
            yield from zip(wanted.tolist(), values, strict=True)

    def column(self, name: str) -> Array:
        """`embeddings` or `sketches`, a row a photo."""
        if name == "embeddings" and self.descriptors is not None:
            return self.descriptors
        table = np.empty(0)
        everyone = np.arange(len(self))
        for photo, row in self._read(everyone, lambda f, r: list(shards.read_column(f, r, name))):
            if len(table) == 0:
                table = np.empty((len(self), *row.shape), row.dtype)
            table[photo] = row
        return table

    def features(self, photos: Array) -> Iterator[tuple[int, Features]]:
        return self._read(photos, shards.read_features)

    def previews(self, photos: Array) -> list[bytes]:
        found = dict(self._read(photos, shards.read_previews))
        return [found[place] for place in range(len(photos))]


@dataclass(frozen=True)
class Index(Findings):
    manifest: Manifest
    photos: Photos
    candidates: Candidates

    @property
    def distinct(self) -> Array:
        """(n,) bool: neither blank, nor a duplicate, nor another frame from a leader's spot."""
        return (self.leaders == np.arange(len(self.photos))) & ~self.photos.facts["blank"]


def write_catalog(photos: Photos, findings: Findings, candidates: Candidates) -> str:
    names = "\0".join(photos.names).encode("utf-8", "surrogateescape")
    arrays = {
        "names": np.frombuffer(names, np.uint8),
        "facts": photos.facts,
        "stamps": photos.stamps,
        "shards": np.array(photos.shards, "S"),
        "places": photos.places,
        "originals": findings.originals,
        "leaders": findings.leaders,
        "projection": findings.projection,
        "fixed_masks": findings.fixed.masks,
        "fixed_mask_of": findings.fixed.mask_of,
        "look_alikes": findings.look_alikes,
        "fc7": findings.fc7,
        "changed": np.array([findings.changed]),
        "descriptors": np.empty(0) if photos.descriptors is None else photos.descriptors,
    } | {f"candidates/{f.name}": getattr(candidates, f.name) for f in fields(candidates)}
    return publish(photos.folder, "catalog", arrays, {})


def read_index(folder: Path) -> Index:
    with suppress(RebuiltIndex):
        return _read_index(folder)
    return _read_index(folder)


def _read_index(folder: Path) -> Index:
    manifest = read_manifest(folder)
    if not manifest.catalog:
        raise PairpickError(
            f"The index {folder} is unfinished; wait for its build, or run that again to resume."
        )
    with reading(folder, manifest.catalog) as file:
        photos = Photos(
            folder,
            names=file["names"][()].tobytes().decode("utf-8", "surrogateescape").split("\0"),
            facts=file["facts"][()],
            stamps=file["stamps"][()],
            shards=[name.decode() for name in file["shards"][()]],
            places=file["places"][()],
        )
        originals = leaders = file["originals"][()]
        fixed, look_alikes = FixedContent.none(len(photos)), np.empty(0, np.int64)
        fc7, changed = np.empty((0, 0), np.float32), 0
        if manifest.format_version > 1:
            fc7, changed = file["fc7"][()], int(file["changed"][0])
            if file["descriptors"].size:
                photos = replace(photos, descriptors=file["descriptors"][()])
            leaders, look_alikes = file["leaders"][()], file["look_alikes"][()]
            fixed = FixedContent(file["fixed_masks"][()], file["fixed_mask_of"][()])
        columns = {name: column[()] for name, column in file["candidates"].items()}
        columns.setdefault("chance", np.full(len(columns["a"]), np.nan, np.float32))
        projection = file["projection"][()]
        return Index(
            originals,
            leaders,
            projection,
            fixed,
            look_alikes,
            fc7,
            changed,
            manifest,
            photos,
            Candidates(**columns),
        )
