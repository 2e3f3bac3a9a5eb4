"""Fit fc7 on labelled pairs, after a network that stays as it is. Needs no torch."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.core.edges import Edges, decode, encode
from pairpick.core.errors import PairpickError, count
from pairpick.core.options import BuildOptions, QueryOptions
from pairpick.core.records import DESCRIPTION, Record
from pairpick.core.results import Progress, Skipped, Trained
from pairpick.embedding.checkpoints import Layers
from pairpick.embedding.describing import Describer
from pairpick.embedding.fc7 import fit_on_labels, through_fc7
from pairpick.embedding.networks import Network
from pairpick.embedding.patches import FITTED_PHOTOS, embedding_of, fit_pooling
from pairpick.evaluation.labels import read_labels, read_query_labels, sample_pairs
from pairpick.indexing.build import update_index
from pairpick.photos.finding import choose_photos
from pairpick.photos.reading import Wanted
from pairpick.queries.answering import Answerer, open_answerer
from pairpick.runtime.workers import one_thread_each, start_workers
from pairpick.store.catalog import read_index
from pairpick.training.calibrating import ANSWERS, Examples, examples_of, fit_chance
from pairpick.training.keeping import KeptArrays, kept_readings
from pairpick.training.resuming import fit_folder
from pairpick.training.saving import save_layers
from pairpick.training.scenes import Source
from pairpick_index import Array


class Lessons(NamedTuple):
    """The readable photos of all scenes."""

    records: list[Record]
    matching: Edges


def fit_checkpoint(
    sources: Sequence[Source],
    network: Network,
    output: Path,
    working: Path,
    device: str,
    progress: Progress,
    tell: Callable[[str], None],
) -> Trained:
    network = network.trunk or network.as_in(DESCRIPTION)
    records, matching = _described(sources, network, working, device, progress, tell)
    progress("Fitting fc7", 0, 1)
    pooling, stored = None, [record.patches for record in records if record.patches is not None]
    with one_thread_each():
        if stored:
            pooling = fit_pooling(stored[:: -(-len(stored) // FITTED_PHOTOS)])
        embeddings = np.array([embedding_of(record, pooling) for record in records])
    layers = Layers(pooling, fit_on_labels(embeddings, len(records), matching), np.empty(0))
    progress("Fitting fc7", 1, 1)
    return _saved(network, layers, embeddings, matching, output, tell)


def fit_on_queries(
    source: Source,
    queries: Path,
    network: Network,
    output: Path,
    working: Path,
    device: str,
    progress: Progress,
    tell: Callable[[str], None],
) -> Trained:
    """Also fits the chance, to what a plain index of the photos answers. Any query without a label
    is a stranger to it.
    """
    assert source.labels
    network = network.trunk or network.as_in(DESCRIPTION)
    asked, names = choose_photos(queries)[0], choose_photos(source.images)[0]
    labelled = read_query_labels(source.labels, asked, names)
    strangers = count(len(asked) - len(set(labelled.a.tolist())), "stranger")
    tell(f"{source.images}: {count(len(labelled.a), 'matching pair')}, and {strangers}")
    weights = () if network.published else network.files
    options = BuildOptions(model=network.name, weights=weights, device=device)
    folder = fit_folder(working, network.id, network.external_id, source.images.resolve())
    update_index([source.images], folder / "index", options, progress)
    index, records = read_index(folder / "index"), dict[str, Record]()
    for entry in (Skipped(**own) for own in index.manifest.skipped):
        tell(f"  skipped {entry.name}: {entry.reason}")
    with open_answerer(index, QueryOptions(device=device)) as answerer, one_thread_each():
        files = [queries / name for name in asked]
        for row, reading in enumerate(kept_readings(answerer.describer, files, folder / "queries")):
            if reading.record:
                records[asked[row]] = reading.record
            else:
                tell(f"  skipped {asked[row]}: {reading.failure}")
            progress("Describing photos", row + 1, len(asked))
        photo, query = _rows(names, index.photos.names), _rows(asked, list(records))
        matching = _readable(Edges(photo[labelled.b], query[labelled.a]))
        examples = _examples(answerer, [*records.values()], matching, folder / "examples", progress)
        pooling, indexed = index.pooling, len(index.photos)
        embeddings = np.r_[
            index.photos.embeddings(pooling), [embedding_of(r, pooling) for r in records.values()]
        ]
    matching = Edges(matching.a, indexed + matching.b)
    fc7, calibration = (
        fit_on_labels(embeddings, indexed, matching),
        fit_chance(examples),
    )
    return _saved(network, Layers(pooling, fc7, calibration), embeddings, matching, output, tell)


def _examples(
    answerer: Answerer, records: list[Record], matching: Edges, folder: Path, progress: Progress
) -> Examples:
    """Those in `folder` serve again while the indexed photos, the query and its labels stay."""
    facts, kept = answerer.index.photos.facts, KeptArrays(folder)
    indexed = hashlib.sha256(facts["key"].tobytes()).digest()
    true = [matching.a[matching.b == row] for row in range(len(records))]
    keys = [
        hashlib.sha256(indexed + record.facts["key"].tobytes() + own.tobytes()).digest()
        for record, own in zip(records, true, strict=True)
    ]
    left = [row for row, key in enumerate(keys) if key not in kept]
    ranked = answerer.queries([records[row] for row in left], ~facts["blank"], ANSWERS)
    for done, (row, query) in enumerate(zip(left, ranked, strict=True), 1):
        kept[keys[row]] = examples_of(query, true[row], answerer.within.places)._asdict()
        progress("Checking pairs", done, len(left))
    return Examples.join([Examples(**kept[key]) for key in keys])


def _rows(names: Sequence[str], among: Sequence[str]) -> Array:
    row_of = {name: row for row, name in enumerate(among)}
    return np.array([row_of.get(name, -1) for name in names])


def _readable(matching: Edges) -> Edges:
    """Without the pairs that have a -1."""
    if not len((matching := matching.take(np.minimum(*matching) >= 0)).a):
        raise PairpickError("No labelled pair has two photos that can be read; check the files.")
    return matching


def _saved(
    network: Network,
    layers: Layers,
    embeddings: Array,
    matching: Edges,
    output: Path,
    tell: Callable[[str], None],
) -> Trained:
    (before, _), (loss, margin) = (
        _contrastive_loss(vectors, matching)
        for vectors in (embeddings, through_fc7(embeddings, layers.fc7))
    )
    tell(
        f"Fitted fc7 after {network.name}: the loss on these pairs is {loss:.4f}, from {before:.4f}"
    )
    history: list[dict[str, float | None]] = [
        {"epoch": 0, "loss": loss, "validation_roc_auc": None}
    ]
    save_layers(output, network, DESCRIPTION, layers, {"history": history})
    return Trained(margin, history)


def _described(
    sources: Sequence[Source],
    network: Network,
    working: Path,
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
        a, b = decode(read_labels(source.labels, names).codes)
        codes.append(encode(start + a, start + b))
        tell(f"{source.images}: {count(len(codes[-1]), 'matching pair')}")
    records, row = list[Record](), np.full(len(files), -1)
    with start_workers() as workers:
        describer = Describer(network, device, Wanted(DESCRIPTION, features=False), workers)
        folder = fit_folder(working, network.id, network.external_id, DESCRIPTION)
        for number, reading in enumerate(kept_readings(describer, files, folder)):
            if reading.record:
                row[number] = len(records)
                records.append(reading.record)
            else:
                tell(f"  skipped {files[number]}: {reading.failure}")
            progress("Describing photos", number + 1, len(files))
    return Lessons(records, _readable(Edges(*row[np.array(decode(np.concatenate(codes)))])))


def _contrastive_loss(vectors: Array, matching: Edges) -> tuple[float, float]:
    """The paper's loss, with as many other pairs as matching ones; and its margin."""
    positives = np.unique(encode(*matching))
    pairs = sample_pairs(positives, len(vectors), 1.0, np.random.default_rng(0), most=2000)
    distances = np.linalg.norm(vectors[pairs.a] - vectors[pairs.b], axis=1)
    margin = 2 * float(distances.mean()) if len(distances) else 0.0
    errors = np.where(pairs.labels, distances, np.maximum(margin - distances, 0))
    return float(np.sum(errors**2)) / (2 * max(1, len(errors))), margin
