"""Describe many photos: decoding and local features on the workers, embeddings in batches."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice

import numpy as np

from pairpick.embedding.embedder import Embedder
from pairpick.embedding.models import OWN_DESCRIPTORS, Model, recall_model
from pairpick.photos.reading import PhotoFile, Reading, Wanted, read_photo
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.workers import Workers, core_count, one_thread_each

READ_AHEAD = 256  # photos; enough to keep the cores busy while the network loads
REMOTE_BATCH = 16  # photos a task; more spare the scheduler, and lose more with a worker


class Describer:
    """`device` is "auto" or a device's name until `readings` has begun, and then the one used."""

    def __init__(self, model: Model, device: str, wanted: Wanted, workers: Workers) -> None:
        self.device = device
        self._model, self._wanted, self._workers = model.as_in(wanted.description), wanted, workers

    def readings(
        self, files: Sequence[PhotoFile], known: Container[bytes] = ()
    ) -> Iterator[Reading]:
        """One for each file, in order. Files whose key is `known` are not decoded."""
        if self._model.name == OWN_DESCRIPTORS:
            self.device = "cpu"
            return self._without_network(files, known)
        if self._workers.remote:
            return self._remote(files)
        return self._local(files, known)

    def _without_network(
        self, files: Sequence[PhotoFile], known: Container[bytes]
    ) -> Iterator[Reading]:
        known = () if self._workers.remote else known
        read = partial(read_photo, wanted=self._wanted, known=known)
        with one_thread_each():
            for reading in self._workers.map(read, files):
                if reading.record:
                    reading.record.embedding = np.zeros(1, np.float32)
                yield reading

    def _local(self, files: Sequence[PhotoFile], known: Container[bytes]) -> Iterator[Reading]:
        cores = self._workers.count
        read = partial(read_photo, wanted=self._wanted, known=known)
        with one_thread_each():
            readings = self._workers.map(read, files, ahead=READ_AHEAD)
            embedder = Embedder.start(self._model, self.device)
            self.device = embedder.device
            size = 16 * cores if self.device == "cpu" else READ_AHEAD
            while batch := list(islice(readings, size)):
                yield from embedded(batch, embedder, cores)

    def _remote(self, files: Sequence[PhotoFile]) -> Iterator[Reading]:
        work = partial(_describe_remotely, self._model, self.device, self._wanted)
        batches = (files[i : i + REMOTE_BATCH] for i in range(0, len(files), REMOTE_BATCH))
        self.device = "cluster"
        return chain.from_iterable(self._workers.map(work, batches))


def embedded(
    batch: list[Reading], embedder: Embedder, threads: int, padded: bool = True
) -> list[Reading]:
    records = [reading.record for reading in batch if reading.record]
    inputs = [reading.network_input for reading in batch if reading.network_input is not None]
    if records:
        for record, embedding in zip(records, embedder.embed(inputs, threads, padded), strict=True):
            record.embedding = embedding
    return [reading._replace(network_input=None) for reading in batch]


@lru_cache(maxsize=1)
def _worker_embedder(model: Model, device: str) -> Embedder:
    keep_freed_memory()
    # Found again, since a worker keeps published weights in a cache of its own.
    here = recall_model(model.name, () if model.published else model.files)
    return Embedder.start(replace(here, staged=model.staged), device)


def _describe_remotely(
    model: Model, device: str, wanted: Wanted, files: Sequence[PhotoFile]
) -> list[Reading]:
    batch = [read_photo(file, wanted) for file in files]
    return embedded(batch, _worker_embedder(model, device), core_count())
