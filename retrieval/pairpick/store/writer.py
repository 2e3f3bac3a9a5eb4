"""The one writer of an index: claims the folder, adds records, and publishes the result."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from filelock import FileLock, Timeout

from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST
from pairpick.core.records import FACTS, Record
from pairpick.runtime.outputs import PARTIAL_SUFFIX
from pairpick.store import shards
from pairpick.store.catalog import Photos, ShardRows
from pairpick.store.hdf5 import DamagedIndex, name_of, reading
from pairpick.store.manifest import DINOV2_ID, LOCK, Manifest, read_manifest, write_manifest
from pairpick_index import Array

T = TypeVar("T")
# The most records in a shard. A larger shard takes more memory to build, and smaller ones mean more
# files to open.
SHARD_RECORDS = 256
SHARD_SECONDS = 2.0  # Records are flushed this often, so it is the most work that a kill can lose.
_OWN_FILES = ("shard-*.h5", "patches-*.h5", "catalog-*.h5", f".*{PARTIAL_SUFFIX}")


@contextmanager
def claim(folder: Path, overwrite: bool) -> Iterator[Manifest | None]:
    """Lock the folder. Yields its manifest, or None if it is new or may be overwritten."""
    ours = (folder / MANIFEST).exists() or (folder / LOCK).exists()
    if folder.exists() and not ours and (not folder.is_dir() or any(folder.iterdir())):
        raise PairpickError(f"{folder} exists and is not a pairpick index; choose another path.")
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise PairpickError(
            f"Another pairpick is writing the index {folder}; wait for it to finish."
        ) from error
    except OSError as error:
        raise PairpickError(
            f"Cannot write {folder}: {error.strerror}. Choose another path."
        ) from error
    try:
        used = (folder / MANIFEST).exists() or any(folder.glob("*.h5"))
        yield read_manifest(folder) if used and not overwrite else None
    finally:
        lock.release()


def commit(folder: Path, manifest: Manifest, files: Sequence[str]) -> None:
    """Make `files` the index, and only then remove what it no longer needs."""
    sizes = {name: (folder / name).stat().st_size for name in files}
    write_manifest(folder, replace(manifest, files=sizes))
    for pattern in _OWN_FILES:
        for path in folder.glob(pattern):
            if path.name not in sizes:
                # On Windows a reader may have the file open. The next run removes it.
                with suppress(OSError):
                    path.unlink()


def has_leftovers(folder: Path, manifest: Manifest) -> bool:
    """Whether a killed run left files behind. They may hold photos that were excluded since."""
    return any(path.name not in manifest.files for own in _OWN_FILES for path in folder.glob(own))


def _is_newer(path: Path) -> bool:
    """Whether a shard is intact and from an interrupted overwrite, so --overwrite may reuse it."""
    manifest = path.with_name(MANIFEST)
    return (
        path.name.encode() not in manifest.read_bytes()
        and path.stat().st_mtime_ns >= manifest.stat().st_mtime_ns
        and path.name == name_of(path.name.partition("-")[0], path.read_bytes())
    )


class _Shelf(ABC, Generic[T]):
    """The finished entries of one kind in the folder, by photo key, even those of a killed run."""

    kind: str

    def __init__(self, folder: Path, manifest: Manifest, old: Manifest | None) -> None:
        self._folder, self._manifest = folder, manifest
        self._facts: dict[str, Array] = {}
        self._places: dict[bytes, tuple[str, int]] = {}
        self._pending: dict[bytes, T] = {}
        self._flushed = time.monotonic()
        paths = sorted(folder.glob(f"{self.kind}-*.h5"))
        for path in paths if old else filter(_is_newer, paths):
            try:
                self._register(path.name)
            except DamagedIndex:
                if old and path.name in old.files:
                    raise

    @abstractmethod
    def _facts_in(self, shard: str) -> Array | None:
        """A row with a `key` for each photo; None if the shard is of no use to this index."""

    @abstractmethod
    def _read(self, shard: str, rows: Array) -> list[T]: ...

    @abstractmethod
    def _write(self, entries: dict[bytes, T]) -> str: ...

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __len__(self) -> int:
        return len(self._places)

    def _register(self, shard: str) -> None:
        if (facts := self._facts_in(shard)) is not None:
            self._facts[shard] = facts
            self._places |= {key: (shard, row) for row, key in enumerate(facts["key"].tolist())}

    def add(self, key: bytes, entry: T) -> None:
        self._pending[key] = entry
        if len(self._pending) >= SHARD_RECORDS or time.monotonic() > self._flushed + SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        entries, self._pending = self._pending, {}
        if entries:
            self._register(self._write(entries))
        self._flushed = time.monotonic()

    def compact(self, keys: Sequence[bytes]) -> None:
        """Copies the entries `keys` out of every shard that also holds other photos.

        Those shards can then be deleted, so that a removed or excluded photo leaves no trace.
        """
        wanted: dict[str, set[int]] = {}
        for shard, row in filter(None, map(self._places.get, keys)):
            wanted.setdefault(shard, set()).add(row)
        for shard, kept in wanted.items():
            if len(rows := np.array(sorted(kept))) < len(facts := self._facts[shard]):
                self._pending |= zip(
                    facts["key"][rows].tolist(), self._read(shard, rows), strict=True
                )
                self.flush()

    def places(self, keys: Sequence[bytes]) -> ShardRows:
        places = [self._places.get(key, ("", -1)) for key in keys]
        shards = list(dict.fromkeys(shard for shard, _ in places if shard))
        numbers = {shard: number for number, shard in enumerate(shards)}
        rows = [(numbers.get(shard, -1), row) for shard, row in places]
        return ShardRows(shards, np.array(rows, np.int32))


class _Records(_Shelf[Record]):
    kind = "shard"

    def _facts_in(self, shard: str) -> Array | None:
        return shards.shard_facts(self._folder, shard, self._manifest)

    def _read(self, shard: str, rows: Array) -> list[Record]:
        return shards.read_records(self._folder, shard, rows)

    def _write(self, entries: dict[bytes, Record]) -> str:
        return shards.write_shard(self._folder, list(entries.values()), self._manifest)

    def facts(self, keys: Sequence[bytes]) -> Array:
        return np.array(
            [self._facts[shard][row] for shard, row in map(self._places.__getitem__, keys)]
        )


class _Patches(_Shelf[Array]):
    """Patches are stored apart from the records, so that each can be read without the other."""

    kind = "patches"

    def _facts_in(self, shard: str) -> Array | None:
        with reading(self._folder, shard) as file:
            # Version 3 names no network, since it only ever used the published DINOv2.
            made_by = file.attrs.get("model_id", DINOV2_ID.encode()).decode()
            keys = file["keys"][()].view([("key", FACTS["key"])])
            return keys if self._manifest.patches and made_by == self._manifest.model_id else None

    def _read(self, shard: str, rows: Array) -> list[Array]:
        with reading(self._folder, shard) as file:
            return shards.read_patches(file, rows)

    def _write(self, entries: dict[bytes, Array]) -> str:
        return shards.write_patches(self._folder, entries, self._manifest)


class Store:
    """The records and patches. A photo is in the store once it has all that the network gives."""

    def __init__(self, folder: Path, manifest: Manifest, old: Manifest | None) -> None:
        self._folder, self._needs_patches = folder, manifest.patches
        self._records, self._patches = (
            _Records(folder, manifest, old),
            _Patches(folder, manifest, old),
        )

    def __contains__(self, key: object) -> bool:
        return key in self._records and (key in self._patches or not self._needs_patches)

    def __bool__(self) -> bool:
        return bool(self._records) and (bool(self._patches) or not self._needs_patches)

    def add(self, key: bytes, record: Record) -> None:
        if record.patches is not None and key not in self._patches:
            self._patches.add(key, record.patches)
        if key not in self._records:
            self._records.add(key, record)

    def flush(self) -> None:
        self._patches.flush()
        self._records.flush()

    def keep(self, keys: Sequence[bytes], names: list[str], stamps: Array) -> Photos:
        """Returns these photos, after moving them to shards that hold no others."""
        self._records.compact(keys)
        self._patches.compact(keys)
        places = self._records.places(keys), self._patches.places(keys)
        return Photos(self._folder, names, self._records.facts(keys), stamps, *places)
