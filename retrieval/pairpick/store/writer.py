"""The one writer of an index: claims the folder, adds records, and publishes the result."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from pairpick.core.errors import PairpickError
from pairpick.core.names import MANIFEST
from pairpick.core.records import Record
from pairpick.runtime.outputs import PARTIAL_SUFFIX
from pairpick.store.catalog import Photos
from pairpick.store.hdf5 import DamagedIndex, name_of
from pairpick.store.manifest import LOCK, Manifest, read_manifest, write_manifest
from pairpick.store.shards import read_records, shard_facts, write_shard
from pairpick_index import Array

SHARD_RECORDS = 256  # a shard is built in memory, and each is a file to open
SHARD_SECONDS = 2.0  # the most work that a kill can lose
_OWN_FILES = ("shard-*.h5", "catalog-*.h5", f".*{PARTIAL_SUFFIX}")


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
                with suppress(OSError):  # open in a reader, on Windows; the next run gets it
                    path.unlink()


def _newer_shards(folder: Path) -> list[Path]:
    """Under --overwrite: the sound shards that an earlier, interrupted overwrite has made."""
    manifest = folder / MANIFEST
    return [
        path
        for path in sorted(folder.glob("shard-*.h5"))
        if path.name.encode() not in manifest.read_bytes()
        and path.stat().st_mtime_ns >= manifest.stat().st_mtime_ns
        and path.name == name_of("shard", path.read_bytes())
    ]


class RecordStore:
    """Every finished record in the folder, by key, including those of a run that was killed."""

    def __init__(self, folder: Path, manifest: Manifest, old: Manifest | None) -> None:
        self._folder, self._manifest = folder, manifest
        self._facts: dict[str, Array] = {}
        self._places: dict[bytes, tuple[str, int]] = {}
        self._pending: dict[bytes, Record] = {}
        self._flushed = time.monotonic()
        for path in sorted(folder.glob("shard-*.h5")) if old else _newer_shards(folder):
            try:
                facts = shard_facts(folder, path.name, manifest)
            except DamagedIndex:
                if old and path.name in old.files:
                    raise
                continue
            if facts is not None:
                self._register(path.name, facts)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def _register(self, shard: str, facts: Array) -> None:
        self._facts[shard] = facts
        self._places |= {key: (shard, row) for row, key in enumerate(facts["key"].tolist())}

    def add(self, record: Record) -> None:
        self._pending[record.facts["key"].item()] = record
        if len(self._pending) >= SHARD_RECORDS or time.monotonic() > self._flushed + SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        records, self._pending = list(self._pending.values()), {}
        if records:
            shard = write_shard(self._folder, records, self._manifest)
            self._register(shard, np.stack([record.facts for record in records]))
        self._flushed = time.monotonic()

    def compact(self, keys: Sequence[bytes]) -> None:
        """Copy what is still wanted out of shards that are mostly deleted photos."""
        wanted: dict[str, set[int]] = {}
        for shard, row in map(self._places.__getitem__, keys):
            wanted.setdefault(shard, set()).add(row)
        for shard, rows in wanted.items():
            if 2 * len(rows) < len(self._facts[shard]):
                for record in read_records(self._folder, shard, np.array(sorted(rows))):
                    self._pending[record.facts["key"].item()] = record
                self.flush()

    def photos(self, names: list[str], keys: Sequence[bytes], stamps: Sequence[int]) -> Photos:
        places = [self._places[key] for key in keys]
        numbers = {shard: n for n, shard in enumerate(dict.fromkeys(s for s, _ in places))}
        return Photos(
            self._folder,
            names,
            facts=np.array([self._facts[shard][row] for shard, row in places]),
            stamps=np.array(stamps, np.int64),
            shards=list(numbers),
            places=np.array([(numbers[shard], row) for shard, row in places], np.int32),
        )
