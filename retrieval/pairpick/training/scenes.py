"""A training scene: its photos as network inputs, and its labels."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.records import DESCRIPTION_VERSION
from pairpick.core.results import Progress, Skipped
from pairpick.embedding.networks import SIDE
from pairpick.evaluation.labels import Labels, read_labels
from pairpick.photos.features import resized
from pairpick.photos.finding import choose_photos
from pairpick.photos.reading import PhotoFile, Wanted, read_photo
from pairpick.runtime.helper import Helper
from pairpick.runtime.overwriting import require_outside
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick_index import Array

LABEL_FILES = ("labels.txt", "verified.txt")
# The most levels by which a grey photo's channels differ. JPEG leaves this much colour.
GREY_SPREAD = 3


@dataclass(frozen=True)
class SceneSource:
    images: Path
    labels: Path | None


@dataclass(frozen=True)
class Scene:
    pixels: Array  # (photos, side, side, 3) uint8, mapped from a temporary file
    grey: Array  # (photos,) bool
    readable: Array  # (photos,) bool
    facts: Array  # (photos,) objects: each readable photo's FACTS
    labels: Labels | None
    skipped: list[Skipped]

    def digest(self) -> str:
        keys = b"".join(facts["key"].item() for facts in self.facts[self.readable])
        codes = b"" if self.labels is None else self.labels.codes.tobytes()
        return hashlib.sha256(keys + codes).hexdigest()


def find_sources(
    folders: Sequence[Path], labels: Sequence[Path], output: Path
) -> list[SceneSource]:
    """A folder holds its photos itself or in images/, and may hold a label file."""
    if labels and len(labels) != len(folders):
        raise PairpickError("Give --labels once for each scene, in the same order, or not at all.")
    sources = []
    for number, folder in enumerate(folders):
        images = folder / "images" if (folder / "images").is_dir() else folder
        require_outside(output, [images])
        places = [place / name for place in (folder, images) for name in LABEL_FILES]
        if images.resolve().name == "images":
            places += [images.resolve().parent / name for name in LABEL_FILES]
        own = next((path for path in places if path.is_file()), None)
        sources.append(SceneSource(images, labels[number] if labels else own))
    return sources


def with_bow_labels(source: SceneSource, folder: Path, progress: Progress) -> SceneSource:
    """A source without labels gets bag-of-words ones, kept in `folder` for a resumed run."""
    if source.labels is not None:
        return source
    names = choose_photos(source.images)[0]
    digest = hashlib.sha256(os.fsencode("\0".join([str(source.images.resolve()), *names])))
    path = folder / f"bow-{digest.hexdigest()[:16]}.txt"
    if not path.exists():
        progress(f"Labelling {source.images}", 0, 1)
        # FAISS runs in a helper, since this process has loaded torch.
        with Helper("the bag of words") as helper:
            helper.call(_write_bow_labels, source.images, path)
        progress(f"Labelling {source.images}", 1, 1)
    return SceneSource(source.images, path)


def _write_bow_labels(images: Path, path: Path) -> None:
    from pairpick.evaluation.bow import write_bow_labels

    write_bow_labels(images, path)


def load_scene(source: SceneSource, progress: Progress, side: int = SIDE) -> Scene:
    names, skipped = choose_photos(source.images)
    labels = None if source.labels is None else read_labels(source.labels, names)
    with tempfile.TemporaryFile() as file:
        pixels = np.memmap(file, np.uint8, "w+", shape=(len(names), side, side, 3))
    (grey, readable), facts = np.zeros((2, len(names)), bool), np.empty(len(names), object)
    read = partial(read_photo, wanted=Wanted(DESCRIPTION_VERSION, features=False))
    with start_workers() as workers, one_thread_each():
        files = (PhotoFile(source.images / name) for name in names)
        for photo, reading in enumerate(workers.map(read, files)):
            if reading.record and reading.pixels is not None:
                pixels[photo], facts[photo] = (
                    resized(reading.pixels, (side, side)),
                    reading.record.facts,
                )
                grey[photo], readable[photo] = is_grey(pixels[photo]), True
            else:
                skipped.append(Skipped(str(source.images / names[photo]), reading.failure))
            progress(f"Reading {source.images}", photo + 1, len(names))
    if not readable.any():
        raise PairpickError(f"No photo in {source.images} can be read; check the files.")
    return Scene(pixels, grey, readable, facts, labels, skipped)


def is_grey(pixels: Array) -> bool:
    return bool(np.ptp(pixels[::4, ::4], axis=2).max() <= GREY_SPREAD)
