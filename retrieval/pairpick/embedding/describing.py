"""The one way from photos to their records, for an index's own photos and for queries."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from pairpick.embedding.networks import OWN_DESCRIPTORS, Network
from pairpick.embedding.patches import packed
from pairpick.embedding.runner import runner_for
from pairpick.photos.features import resized
from pairpick.photos.reading import Photo, Reading, Wanted, read_photo
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.workers import Workers, one_thread_each

# Photos a task. More spare a GPU or a scheduler, and lose more to a kill.
BATCHES = {"cpu": 1, "cuda": 32, "cluster": 16}


class Describer:
    def __init__(self, network: Network, device: str, wanted: Wanted, workers: Workers) -> None:
        self._work, self._workers = partial(_describe, network, device, wanted), workers
        # The runner is started once here, and not by each thread.
        local = not workers.remote and network.name != OWN_DESCRIPTORS
        self._runner = runner_for(network, device) if local else None

    @property
    def device(self) -> str:
        """Where the network runs."""
        if self._workers.remote:
            return "cluster"
        return self._runner.device if self._runner else "cpu"

    def readings(self, photos: Sequence[Photo], known: Container[bytes] = ()) -> Iterator[Reading]:
        """One for each, in order. Files whose key is `known` are not decoded."""
        work, size = (
            partial(self._work, () if self._workers.remote else known),
            BATCHES[self.device],
        )
        batches = (photos[start : start + size] for start in range(0, len(photos), size))
        with one_thread_each():
            yield from chain.from_iterable(self._workers.map(work, batches))


def _describe(
    network: Network, device: str, wanted: Wanted, known: Container[bytes], photos: Sequence[Photo]
) -> list[Reading]:
    keep_freed_memory()
    readings = [read_photo(photo, wanted, known) for photo in photos]
    new = [(r.record, r.pixels) for r in readings if r.record and r.pixels is not None]
    found = {"embedding": np.zeros((len(new), 1), np.float32)}
    if new and network.name != OWN_DESCRIPTORS:
        runner = runner_for(network, device)
        found = runner.run([resized(pixels, runner.size) for _, pixels in new])
    for row, (record, _) in enumerate(new):
        record.embedding = found["embedding"][row]
        if network.gives_patches:
            record.patches = packed(record.embedding, found["patches"][row])
    return [reading._replace(pixels=None) for reading in readings]
