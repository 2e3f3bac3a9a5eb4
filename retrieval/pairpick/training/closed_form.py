"""Fit fc7 on labelled pairs, after a network that stays as it is. Needs no torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, decode, encode
from pairpick.core.errors import PairpickError, count
from pairpick.core.records import DESCRIPTION, Record
from pairpick.core.results import Progress, Trained
from pairpick.embedding.checkpoints import Layers
from pairpick.embedding.describing import Describer
from pairpick.embedding.fc7 import fit_on_labels, through_fc7
from pairpick.embedding.networks import Network
from pairpick.embedding.patches import FITTED_PHOTOS, fit_pooling, pooled
from pairpick.evaluation.labels import read_labels, read_query_labels, sample_pairs
from pairpick.photos.finding import choose_photos
from pairpick.photos.reading import PhotoFile, Wanted
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.training.saving import save_layers
from pairpick.training.scenes import Source
from pairpick_index import Array


class Lessons(NamedTuple):
    """The readable photos of all scenes, and then any queries."""

    records: list[Record]
    indexed: int  # how many are no queries
    matching: Edges


def fit_checkpoint(
    sources: Sequence[Source],
    queries: Path | None,
    network: Network,
    output: Path,
    device: str,
    progress: Progress,
    tell: Callable[[str], None],
) -> Trained:
    network = network.trunk or network.as_in(DESCRIPTION)
    records, indexed, matching = _described(sources, queries, network, device, progress, tell)
    progress("Fitting fc7", 0, 1)
    pooling, stored = None, [record.patches for record in records if record.patches is not None]
    with one_thread_each():
        if stored:
            pooling = fit_pooling(stored[: indexed : -(-indexed // FITTED_PHOTOS)])
        embeddings = np.array(
            [pooled(own, pooling) for own in stored] if pooling else [r.embedding for r in records]
        )
    fc7 = fit_on_labels(embeddings, indexed, matching)
    progress("Fitting fc7", 1, 1)
    (before, _), (loss, margin) = (
        _contrastive_loss(vectors, matching)
        for vectors in (embeddings, through_fc7(embeddings, fc7))
    )
    tell(
        f"Fitted fc7 after {network.name}: the loss on these pairs is {loss:.4f}, from {before:.4f}"
    )
    history: list[dict[str, float | None]] = [
        {"epoch": 0, "loss": loss, "validation_roc_auc": None}
    ]
    save_layers(output, network, DESCRIPTION, Layers(pooling, fc7), {"history": history})
    return Trained(margin, history)


def _described(
    sources: Sequence[Source],
    queries: Path | None,
    network: Network,
    device: str,
    progress: Progress,
    tell: Callable[[str], None],
) -> Lessons:
    """The labels are read first, so that a fault in them costs no time."""
    files, codes = list[Path](), list[Array]()
    for source in sources:
        assert source.labels
        names, start = choose_photos(source.images)[0], len(files)
        files += (source.images / name for name in names)
        indexed = len(files)
        if queries:
            asked = choose_photos(queries)[0]
            files += (queries / name for name in asked)
            query, photo = read_query_labels(source.labels, asked, names)
            codes.append(encode(photo, indexed + query))
        else:
            a, b = decode(read_labels(source.labels, names).codes)
            codes.append(encode(start + a, start + b))
        tell(f"{source.images}: {count(len(codes[-1]), 'matching pair')}")
    records, row = list[Record](), np.full(len(files), -1)
    with start_workers() as workers:
        describer = Describer(network, device, Wanted(DESCRIPTION, features=False), workers)
        for number, reading in enumerate(describer.readings(list(map(PhotoFile, files)))):
            if reading.record:
                row[number] = len(records)
                records.append(reading.record)
            else:
                tell(f"  skipped {files[number]}: {reading.failure}")
            progress("Describing photos", number + 1, len(files))
    matching = Edges(*row[np.array(decode(np.concatenate(codes)))])
    matching = matching.take(np.minimum(*matching) >= 0)
    if not len(matching.a):
        raise PairpickError("No labelled pair has two photos that can be read; check the files.")
    return Lessons(records, int(np.sum(row[:indexed] >= 0)), matching)


def _contrastive_loss(vectors: Array, matching: Edges) -> tuple[float, float]:
    """The paper's loss, with as many other pairs as matching ones; and its margin."""
    positives = np.unique(encode(*matching))
    pairs = sample_pairs(positives, len(vectors), 1.0, np.random.default_rng(0), most=2000)
    distances = np.linalg.norm(vectors[pairs.a] - vectors[pairs.b], axis=1)
    margin = 2 * float(distances.mean()) if len(distances) else 0.0
    errors = np.where(pairs.labels, distances, np.maximum(margin - distances, 0))
    return float(np.sum(errors**2)) / (2 * max(1, len(errors))), margin
