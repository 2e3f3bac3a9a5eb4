"""The one way from photos to their records, for an index's own photos and for queries."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from pairpick.networks.models import OWN_DESCRIPTORS, Model
from pairpick.networks.runner import runner_for
from pairpick.photos.features import resized
from pairpick.photos.reading import Photo, Reading, Wanted, read_photo
from pairpick.retrieval.patches import packed
from pairpick.runtime.helper import keep_freed_memory
from pairpick.runtime.workers import Workers, one_thread_each

# Photos a task. More spare a GPU or a scheduler, and lose more to a kill.
BATCHES = {"cpu": 1, "cuda": 32, "cluster": 16}


class Describer:
    """`device` is where its networks run. With a `second` one, records have patches.

    Without a `model`, they have nothing else that is of use.
    """

    def __init__(
        self,
        model: Model | None,
        device: str,
        wanted: Wanted,
        workers: Workers,
        second: Model | None = None,
    ) -> None:
        self._work, self._workers = partial(_describe, model, second, device, wanted), workers
        self.device = "cluster" if workers.remote else "cpu"
        for network in () if workers.remote else filter(None, (second, model)):
            if network.name != OWN_DESCRIPTORS:  # started once, and not by each thread
                self.device = runner_for(network, device).device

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
    model: Model | None,
    second: Model | None,
    device: str,
    wanted: Wanted,
    known: Container[bytes],
    photos: Sequence[Photo],
) -> list[Reading]:
    keep_freed_memory()
    readings = [read_photo(photo, wanted, known) for photo in photos]
    new = [(r.record, r.pixels) for r in readings if r.record and r.pixels is not None]
    embeddings = np.zeros((len(new), 1), np.float32)
    if new and model and model.name != OWN_DESCRIPTORS:
        runner = runner_for(model, device)
        embeddings = runner.run([resized(pixels, runner.size) for _, pixels in new])["embedding"]
    for (record, _), embedding in zip(new, embeddings, strict=True):
        record.embedding = embedding
    if new and second:
        runner = runner_for(second, device)
        found = runner.run([resized(pixels, runner.size) for _, pixels in new])
        for (record, _), *tokens in zip(new, found["embedding"], found["patches"], strict=True):
            record.patches = packed(*tokens)
    return [reading._replace(pixels=None) for reading in readings]
