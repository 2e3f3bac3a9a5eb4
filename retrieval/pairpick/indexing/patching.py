"""Get patches for the photos of an index that need them, and keep them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from pairpick.core.records import DESCRIPTION, Effort
from pairpick.core.results import Progress
from pairpick.networks.models import Model, patch_model
from pairpick.networks.runner import runner_for
from pairpick.photos.reading import PhotoFile, Reading, Wanted
from pairpick.retrieval.describing import Describer
from pairpick.runtime.workers import Workers
from pairpick.store.catalog import Photos
from pairpick.store.writer import PatchStore
from pairpick_index import Array


class Patcher:
    """`effort` rises on a GPU, where patches cost next to nothing."""

    def __init__(
        self,
        store: PatchStore,
        effort: Effort,
        model: Model,
        device: str,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._store, self._device = store, device
        self._patch_model = cache(patch_model)
        self._workers, self._progress, self.completed = workers, progress, 0
        on_gpu = effort and not workers.remote and runner_for(model, device).device != "cpu"
        self.effort = Effort.ALL if on_gpu else effort
        # The network that runs as each photo is first decoded.
        self.at_first = self._network() if self.effort == Effort.ALL else None

    def _network(self) -> Model | None:
        return self._patch_model() if self.effort else None

    def keep(self, reading: Reading) -> None:
        if reading.record and reading.record.patches is not None:
            self._store.add(reading.key, reading.record.patches)

    def complete(
        self, photos: Photos, file_of: Callable[[int], PhotoFile], wanted: Array
    ) -> Photos:
        keys = photos.facts["key"].tolist()
        lacking = [photo for photo in wanted.tolist() if keys[photo] not in self._store]
        if lacking and (network := self._network()):
            without = Wanted(DESCRIPTION, features=False)
            describer = Describer(None, self._device, without, self._workers, network)
            readings = describer.readings(list(map(file_of, lacking)))
            try:
                for done, (photo, reading) in enumerate(zip(lacking, readings, strict=True), 1):
                    if reading.key == keys[photo]:  # else the file has changed since
                        self.keep(reading)
                        self.completed += 1
                    self._progress("Describing patches", done, len(lacking))
            finally:
                self._store.flush()
        return replace(photos, patch_places=self._store.places(keys))
