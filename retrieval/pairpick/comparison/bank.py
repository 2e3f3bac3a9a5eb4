"""Local features made compact for matching, in a temporary file rather than in memory."""

import secrets
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pairpick.core.records import Features
from pairpick.geometry.linear import unit
from pairpick.photos.features import FEATURE_COUNT
from pairpick.photos.projection import DIMENSIONS, fit_projection, unit_vectors
from pairpick.runtime.outputs import PARTIAL_SUFFIX
from pairpick.store.catalog import Photos
from pairpick_index import Array

UNIT = 127  # the norm of a compact int8 descriptor
# The photos that the PCA is fitted on: enough for a stable fit, and quick to read.
PROJECTION_PHOTOS = 200

FeatureSource = Callable[[Array], Iterable[tuple[int, Features]]]


def slot_type(count: int) -> np.dtype[np.void]:
    """Returns the dtype of a *slot*: one photo's features, padded with zeros to `count`."""
    return np.dtype(
        [
            ("count", "i4"),
            ("keypoints", "f4", (count, 4)),
            ("descriptors", "i1", (count, DIMENSIONS)),
        ]
    )


SLOT = slot_type(FEATURE_COUNT)


def collection_projection(photos: Photos, members: Array) -> Array:
    step = -(-len(members) // PROJECTION_PHOTOS) or 1
    sample = dict(photos.features(members[::step]))
    parts = [sample[place].descriptors[::3] for place in sorted(sample)]
    return fit_projection(np.concatenate([np.empty((0, 128), np.uint8), *parts]))


def compact(features: Features, projection: Array, slot: np.dtype[np.void] = SLOT) -> Array:
    """Packs a photo's features into a slot, with the descriptors reduced by PCA.

    They are rounded to integers, so that dot products are exact and the same on every machine.
    """
    projected = UNIT * unit_vectors(features.descriptors, projection)
    packed: Array = np.zeros((), slot)
    packed["count"] = count = len(projected)
    packed["keypoints"][:count] = features.keypoints
    packed["descriptors"][:count] = projected.round()
    return packed


def mirror_images(slots: Array, projection: Array) -> Array:
    """The features that the photos would have, were they mirrored."""
    # Under mirroring, the rows of SIFT's 4 × 4 cells are reversed, and so is the order of the 8
    # orientation bins in each cell.
    swapped = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
    mirror = np.linalg.lstsq(projection[:-1], projection[swapped])[0]
    images = slots.copy()
    images["descriptors"] = (UNIT * unit(slots["descriptors"].astype(np.float32) @ mirror)).round()
    images["keypoints"] = slots["keypoints"] * (-1, 1, 1, -1) + (0, 0, 0, np.pi)
    return images


class SlotsInFile(NamedTuple):
    """Where another process on this machine finds some slots."""

    path: Path
    slot: np.dtype[np.void]
    numbers: Array

    def read(self) -> Array:
        with self.path.open("rb", buffering=0) as file:
            return _read_slots(file, self.slot, self.numbers)


def _read_slots(file: IO[bytes], slot: np.dtype[np.void], numbers: Array) -> Array:
    slots = np.empty(len(numbers), slot)
    for number, target in zip(numbers.tolist(), slots.reshape(-1, 1), strict=True):
        file.seek(number * slot.itemsize)
        file.readinto(target.view(np.uint8))  # type: ignore[attr-defined]
    return slots


class Bank:
    """A file of slots, one for each photo number, filled on demand.

    `source` gives the features for an empty slot, in the way that `Photos.features` does.
    """

    def __init__(
        self,
        file: IO[bytes],
        slot: np.dtype[np.void],
        projection: Array,
        source: FeatureSource,
        path: Path | None,
    ) -> None:
        self._path = path
        self._file, self._slot, self.projection, self._source = file, slot, projection, source
        self._filled: set[int] = set()
        self._lock = threading.RLock()

    def fill(self, numbers: Array) -> None:
        """Fills these slots. Filling many ahead of `read` opens each shard only once."""
        with self._lock:
            lacking = np.array(sorted(set(numbers.tolist()) - self._filled), int)
            for place, features in self._source(lacking) if len(lacking) else ():
                self._file.seek(int(lacking[place]) * self._slot.itemsize)
                self._file.write(compact(features, self.projection, self._slot).tobytes())
                self._filled.add(int(lacking[place]))
            self._file.flush()

    def read(self, numbers: Array) -> Array:
        with self._lock:
            self.fill(numbers)
            return _read_slots(self._file, self._slot, numbers)

    def for_worker(self, numbers: Array) -> Array | SlotsInFile:
        """Returns where a worker finds these filled slots, or the slots if the file is unnamed."""
        return SlotsInFile(self._path, self._slot, numbers) if self._path else self.read(numbers)


@dataclass(frozen=True)
class WithQueries:
    """A bank, and the slots of queries, which are numbered from `first`."""

    bank: Bank
    first: int
    slots: Array

    @property
    def projection(self) -> Array:
        return self.bank.projection

    def fill(self, numbers: Array) -> None:
        self.bank.fill(numbers[numbers < self.first])

    def for_worker(self, numbers: Array) -> Array:
        return self.read(numbers)

    def read(self, numbers: Array) -> Array:
        slots, stored = np.empty(len(numbers), self.slots.dtype), numbers < self.first
        slots[stored] = self.bank.read(numbers[stored])
        slots[~stored] = self.slots[numbers[~stored] - self.first]
        return slots


@contextmanager
def open_bank(
    source: FeatureSource,
    projection: Array,
    folder: Path | None = None,
    slot: np.dtype[np.void] = SLOT,
) -> Iterator[Bank]:
    """Yields a bank in a temporary file.

    The file gets a name only in an index's `folder`, whose next build clears any leftovers.
    """
    path = folder and folder / f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}"
    try:
        with path.open("x+b") if path else tempfile.TemporaryFile() as file:
            yield Bank(file, slot, projection, source, path)
    finally:
        if path:
            path.unlink(missing_ok=True)
