"""The one way from photos to their records, for an index's own photos and for queries."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np

from pairpick.embedding.networks import OWN_DESCRIPTORS, Network
from pairpick.embedding.patches import packed
from pairpick.embedding.runner import runner_for
from pairpick.photos.features import resized
from pairpick.photos.reading import Photo, Reading, Wanted, read_photo
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.workers import Workers, one_thread_each

# Photos at once. More spare a GPU or a scheduler, and lose more to a kill.
BATCHES = {"cpu": 1, "cuda": 32, "cluster": 16}


class Describer:
    def __init__(self, network: Network, device: str, wanted: Wanted, workers: Workers) -> None:
        self._network, self._device, self._wanted, self._workers = network, device, wanted, workers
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
        network, workers, size = (self._network, self._device), self._workers, BATCHES[self.device]
        read = partial(_read, *network, self._wanted, () if workers.remote else known)
        with one_thread_each():
            if self.device == "cuda":  # every core decodes the next batches while the GPU works
                decoded = workers.map(read, photos, ahead=3 * size)
                while batch := list(islice(decoded, size)):
                    yield from _embedded(*network, batch)
            else:
                batches = (photos[start : start + size] for start in range(0, len(photos), size))
                yield from chain.from_iterable(
                    workers.map(partial(_whole, *network, read), batches)
                )


def _read(
    network: Network, device: str, wanted: Wanted, known: Container[bytes], photo: Photo
) -> Reading:
    """With its pixels at the network's size."""
    keep_freed_memory()
    if (
        reading := read_photo(photo, wanted, known)
    ).pixels is None or network.name == OWN_DESCRIPTORS:
        return reading
    return reading._replace(pixels=resized(reading.pixels, runner_for(network, device).size))


def _whole(
    network: Network, device: str, read: Callable[[Photo], Reading], photos: Sequence[Photo]
) -> list[Reading]:
    return _embedded(network, device, list(map(read, photos)))


def _embedded(network: Network, device: str, readings: list[Reading]) -> list[Reading]:
    new = [(r.record, r.pixels) for r in readings if r.record and r.pixels is not None]
    found = {"embedding": np.zeros((len(new), 1), np.float32)}
    if new and network.name != OWN_DESCRIPTORS:
        found = runner_for(network, device).run([pixels for _, pixels in new])
    for row, (record, _) in enumerate(new):
        record.embedding = found["embedding"][row]
        if network.gives_patches:
            record.patches = packed(record.embedding, found["patches"][row])
    return [reading._replace(pixels=None) for reading in readings]
