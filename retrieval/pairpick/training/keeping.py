"""Caches the work of a closed-form fit, photo by photo, so that a later run can resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.core.records import Features, Record
from pairpick.embedding.describing import Describer
from pairpick.photos.reading import PhotoFile, Reading
from pairpick.runtime.outputs import writing
from pairpick.runtime.workers import start_workers
from pairpick_index import Array


@dataclass(frozen=True)
class KeptArrays:
    """A file of named arrays for each key. A file is whole or absent."""

    folder: Path

    def _path(self, key: bytes) -> Path:
        return self.folder / f"{key.hex()}.npz"

    def __contains__(self, key: object) -> bool:
        return isinstance(key, bytes) and self._path(key).exists()

    def __getitem__(self, key: bytes) -> dict[str, Array]:
        with np.load(self._path(key), allow_pickle=False) as file:
            return dict(file)

    def __setitem__(self, key: bytes, arrays: dict[str, Any]) -> None:
        with writing(self._path(key)) as stream:
            np.savez(stream, **{name: own for name, own in arrays.items() if own is not None})


def kept_readings(describer: Describer, files: Sequence[Path], folder: Path) -> Iterator[Reading]:
    """Yields a reading for each file, in order. One cached in `folder` is not described again."""
    kept = KeptArrays(folder)
    with start_workers(photos=len(files)) as workers:
        for reading in describer.readings(map(PhotoFile, files), workers, kept):
            if record := reading.record:
                features = record.features._asdict() if record.features else {}
                whole = {"preview": np.frombuffer(record.preview, np.uint8), "features": None}
                kept[reading.key] = vars(record) | whole | features
            elif not reading.failure:
                record = _as_record(kept[reading.key])
            yield reading._replace(record=record)


def _as_record(arrays: dict[str, Array]) -> Record:
    features = [arrays[name] for name in Features._fields if name in arrays]
    return Record(
        arrays["facts"],
        arrays["sketch"],
        arrays["preview"].tobytes(),
        Features(*features) if features else None,
        arrays.get("embedding"),
        arrays.get("patches"),
    )
