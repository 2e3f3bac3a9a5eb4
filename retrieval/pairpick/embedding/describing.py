"""Turns photos into their records, in the same way for an index's own photos and for queries."""

from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from pairpick.embedding.networks import OWN_DESCRIPTORS, Network, as_input
from pairpick.embedding.patches import packed
from pairpick.embedding.runner import Runner, runner_for
from pairpick.photos.decoding import Unreadable
from pairpick.photos.features import resized
from pairpick.photos.reading import Photo, PhotoFile, Reading, Wanted, file_key, read_photo
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.workers import Workers, one_thread_each, own_thread, start_workers
from pairpick_index import Array

T = TypeVar("T")
Outputs = dict[str, Array]  # a network's outputs by name, with a row for each photo

# Photos in one batch. A larger batch keeps a GPU or a cluster's scheduler busier, but more work is
# lost if the run is killed.
BATCHES = {"cpu": 1, "cuda": 32, "cluster": 16}


class Describer:
    def __init__(self, network: Network, device: str, wanted: Wanted, remote: bool = False) -> None:
        """With `remote` workers, each worker chooses its own device."""
        self._network, self._device, self._wanted, self._remote = network, device, wanted, remote
        # The runner is started here, before any worker, so that only one process quantises the
        # graph.
        local = not remote and network.name != OWN_DESCRIPTORS
        self._runner = runner_for(network, device) if local else None

    @property
    def device(self) -> str:
        """Where the network runs."""
        if self._remote:
            return "cluster"
        return self._runner.device if self._runner else "cpu"

    def readings(
        self, photos: Iterable[Photo], workers: Workers, known: Container[bytes] = ()
    ) -> Iterator[Reading]:
        """Yields a reading for each photo, in order.

        Files whose key is in `known` are not decoded, except on a cluster.
        """
        with one_thread_each(), ExitStack() as stack:
            tasks: Iterable[Photo | Reading] = photos
            # Files are hashed on threads, which can hash in parallel and share `known`.
            if known and not self._remote:
                tasks = stack.enter_context(start_workers()).map(partial(_if_new, known), photos)
            if self._runner and self.device == "cuda":
                yield from self._through_gpu(self._runner, tasks, workers)
                return
            # A worker process must not try a GPU that has failed here.
            device = "cpu" if self._runner and workers.apart else self._device
            work = partial(_describe, self._network, device, self._wanted)
            yield from chain.from_iterable(workers.map(work, _batches(tasks, BATCHES[self.device])))

    def _through_gpu(
        self, runner: Runner, photos: Iterable[Photo | Reading], workers: Workers
    ) -> Iterator[Reading]:
        """Runs the photos through a pipeline that keeps the GPU busy.

        The workers decode photos and pack the outputs, one thread stacks batches, and another does
        nothing but feed the GPU.
        """

        def stack(batch: list[Reading]) -> tuple[list[Reading], Array | None]:
            pixels = [reading.pixels for reading in batch if reading.pixels is not None]
            return batch, as_input(pixels) if pixels else None

        def feed(task: tuple[list[Reading], Array | None]) -> tuple[list[Reading], Outputs]:
            return _without_pixels(task[0]), {} if task[1] is None else runner.feed(task[1])

        size = BATCHES["cuda"]
        with own_thread() as stacker, own_thread() as feeder:
            decoded = workers.map(partial(_read, runner.size, self._wanted), photos, 3 * size)
            fed = feeder.map(feed, stacker.map(stack, _batches(decoded, size)))
            yield from chain.from_iterable(workers.map(partial(_with_outputs, self._network), fed))


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    waiting = iter(items)
    while batch := list(islice(waiting, size)):
        yield batch


def _if_new(known: Container[bytes], photo: Photo) -> Photo | Reading:
    """Returns the photo or, if it has been described before, a reading with just its key."""
    with suppress(Unreadable, OSError):  # `read_photo` says what is wrong with it
        if isinstance(photo, PhotoFile) and (key := file_key(photo)) in known:
            return Reading(key)
    return photo


def _read(size: tuple[int, int] | None, wanted: Wanted, photo: Photo | Reading) -> Reading:
    """Reads a photo, and resizes its pixels to the `size` of the network's input."""
    keep_freed_memory()
    reading = photo if isinstance(photo, Reading) else read_photo(photo, wanted)
    if reading.pixels is None or size is None:
        return reading
    return reading._replace(pixels=resized(reading.pixels, size))


def _describe(
    network: Network, device: str, wanted: Wanted, photos: list[Photo | Reading]
) -> list[Reading]:
    # All were described before, so no network need be loaded.
    if all(isinstance(photo, Reading) for photo in photos):
        return [_read(None, wanted, photo) for photo in photos]
    runner = None if network.name == OWN_DESCRIPTORS else runner_for(network, device)
    readings = [_read(runner.size if runner else None, wanted, photo) for photo in photos]
    pixels = [reading.pixels for reading in readings if reading.pixels is not None]
    outputs = runner.run(pixels) if runner and pixels else {}
    return _with_outputs(network, (_without_pixels(readings), outputs))


def _without_pixels(readings: list[Reading]) -> list[Reading]:
    return [reading._replace(pixels=None) for reading in readings]


def _with_outputs(network: Network, task: tuple[list[Reading], Outputs]) -> list[Reading]:
    """Puts the network's outputs into the records.

    Without a network, each embedding is a placeholder for the user's own descriptor.
    """
    readings, outputs = task
    for row, record in enumerate(reading.record for reading in readings if reading.record):
        record.embedding = outputs["embedding"][row] if outputs else np.zeros(1, np.float32)
        if network.gives_patches:
            record.patches = packed(record.embedding, outputs["patches"][row])
    return readings
