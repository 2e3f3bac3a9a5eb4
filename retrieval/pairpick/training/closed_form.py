"""Fit fc7 and the chance on labels, after a network that stays as it is. Needs no torch."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pairpick.core.edges import Edges, decode
from pairpick.core.errors import PairpickError, count
from pairpick.core.options import BuildOptions, QueryOptions
from pairpick.core.records import CONFIDENT, DESCRIPTION_VERSION, Record
from pairpick.core.results import Progress, Trained
from pairpick.embedding.checkpoints import Layers
from pairpick.embedding.fc7 import (
    FEWEST_PAIRS,
    NO_FC7,
    POOLED_WIDTH,
    fit_fc7,
    pca_projection,
    through_fc7,
)
from pairpick.embedding.networks import Network, find_network
from pairpick.embedding.patches import embedding_of
from pairpick.evaluation.labels import read_labels, read_query_labels
from pairpick.indexing.build import update_index
from pairpick.photos.finding import choose_photos, common_folder
from pairpick.queries.answering import Answerer, open_answerer
from pairpick.runtime.workers import one_thread_each
from pairpick.store.catalog import Index, read_index
from pairpick.training.calibrating import (
    ANSWERS,
    NO_CALIBRATION,
    Answered,
    ChanceExamples,
    fit_chance,
    with_doubts,
)
from pairpick.training.held_out import (
    FEWEST_QUERIES,
    Fitted,
    HeldOutTrial,
    try_chance,
    try_on_pairs,
    try_on_queries,
)
from pairpick.training.keeping import KeptArrays, kept_readings
from pairpick.training.resuming import fit_folder
from pairpick.training.saving import save_layers
from pairpick.training.scenes import SceneSource
from pairpick_index import Array

# How many indexed photos are queried with their own place left out of the index. Each takes as long
# as a query.
LEFT_OUT = 32
# The weight of such a photo as an example. It is from the same visit as the index, and so matches
# better than a true query.
LEFT_OUT_WEIGHT = 0.25


@dataclass
class ClosedForm:
    """One run of `train`. It keeps an index of the photos, and its other work, in `working`."""

    network: Network
    working: Path
    device: str
    progress: Progress
    tell: Callable[[str], None]

    def __post_init__(self) -> None:
        self.network = self.network.trunk or self.network.as_in(DESCRIPTION_VERSION)
        self._figures: dict[str, tuple[float, float]] = {}

    def on_scenes(self, sources: Sequence[SceneSource], output: Path) -> Trained:
        """Fits fc7 on scenes' own labels, with each photo as a query to the others.

        The fit must beat the network's own vectors. The labels are read before any slow work.
        """
        root, ends = common_folder([source.images for source in sources]), []
        for source in sources:
            assert source.labels
            names, start = choose_photos(source.images)[0], common_folder([source.images])
            named = np.array([(start / name).relative_to(root).as_posix() for name in names])
            ends.append(named[np.array(decode(read_labels(source.labels, names).codes))])
            self.tell(f"{source.images}: {count(ends[-1].shape[1], 'matching pair')}")
        index = self._indexed(sources, self.network, rerank=False)
        matching = _readable(Edges(*(_rows(side, index.photos.names) for side in np.hstack(ends))))
        embeddings = index.photos.embeddings(index.pooling)
        fc7 = self._fc7(index, embeddings, matching, partial(try_on_pairs, matching))
        return self._saved(output, Layers(index.pooling, fc7, NO_CALIBRATION))

    def on_queries(self, source: SceneSource, queries: Path, output: Path) -> Trained:
        """Fits fc7 and the chance on labelled queries. Each must beat an unlabelled index."""
        assert source.labels
        asked, names = choose_photos(queries)[0], choose_photos(source.images)[0]
        labels = read_query_labels(source.labels, asked, names)
        self.tell(f"{queries}: {len(set(labels.a.tolist())):,} of {len(asked):,} have labels")
        if len(set(labels.a.tolist())) < FEWEST_QUERIES:
            self.tell(f"Nothing can be tried on fewer than {FEWEST_QUERIES} labelled queries.")
            pooling = self._indexed([source], self.network, rerank=False).pooling
            return self._saved(output, Layers(pooling, NO_FC7, NO_CALIBRATION))
        index, options = self._indexed([source], self.network), QueryOptions(device=self.device)
        with open_answerer(index, options) as answerer:
            records = self._described(answerer, queries, asked)
        photo, query = _rows(names, index.photos.names), _rows(asked, list(records))
        matching, indexed = _readable(Edges(photo[labels.b], query[labels.a])), len(index.photos)
        own = [embedding_of(record, index.pooling) for record in records.values()]
        embeddings = np.r_[index.photos.embeddings(index.pooling), own]
        pairs = Edges(matching.a, indexed + matching.b)
        fc7 = self._fc7(index, embeddings, pairs, partial(try_on_queries, pairs, indexed))
        layers = Layers(index.pooling, fc7, NO_CALIBRATION)
        if fc7.size:  # the chance must suit the index that this fc7 gives
            path = self._folder / f"fc7-{hashlib.sha256(fc7.tobytes()).hexdigest()[:16]}"
            if not path.exists():
                save_layers(path, self.network, DESCRIPTION_VERSION, layers, {})
            index = self._indexed([source], find_network(str(path.absolute())))
        with open_answerer(index, options) as answerer, one_thread_each():
            calibration = self._calibration(answerer, list(records.values()), matching)
        return self._saved(output, layers._replace(calibration=calibration))

    def _indexed(
        self, sources: Sequence[SceneSource], network: Network, rerank: bool = True
    ) -> Index:
        """Indexes the sources in a working folder, which then holds the other finished work too."""
        folders, own = [source.images for source in sources], network.trunk or network.published
        model = network.files[0] if network.trunk else network.name
        options = BuildOptions(
            model=model, weights=() if own else network.files, rerank=rerank, device=self.device
        )
        settings = network.id, network.external_id, rerank, *map(Path.resolve, folders)
        self._folder = fit_folder(self.working, *settings)
        update_index(folders, self._folder / "index", options, self.progress)
        index = read_index(self._folder / "index")
        for entry in () if network.trunk else index.manifest.skipped:
            self.tell(f"  skipped {entry['name']}: {entry['reason']}")
        return index

    def _described(self, answerer: Answerer, folder: Path, names: list[str]) -> dict[str, Record]:
        records, files = {}, [folder / name for name in names]
        for row, reading in enumerate(kept_readings(answerer.describer, files, self._folder)):
            if reading.record:
                records[names[row]] = reading.record
            else:
                self.tell(f"  skipped {names[row]}: {reading.failure}")
            self.progress("Describing photos", row + 1, len(names))
        return records

    @one_thread_each()
    def _fc7(
        self,
        index: Index,
        embeddings: Array,
        matching: Edges,
        trial: Callable[[Array, Fitted], HeldOutTrial],
    ) -> Array:
        """Fits fc7 as an index does, but on the `matching` pairs instead of confident ones."""
        if len(matching.a) < FEWEST_PAIRS:
            self.tell(f"fc7 is not fitted, since that takes {FEWEST_PAIRS} labelled pairs.")
            return NO_FC7
        indexed, own = len(index.photos), index.candidates.take(index.candidates.check >= CONFIDENT)
        axes = pca_projection(embeddings[:indexed], None) if index.pooling else NO_FC7
        inputs, members = through_fc7(embeddings, axes), np.flatnonzero(index.distinct)
        before = through_fc7(inputs, fit_fc7(inputs, members, Edges(own.a, own.b)))

        def fitted(seen: Edges) -> Array:
            return through_fc7(inputs, fit_fc7(inputs, members, seen, POOLED_WIDTH))

        if not self._is_kept("fc7", trial(before, fitted)):
            return NO_FC7
        layer = fit_fc7(inputs, members, matching, POOLED_WIDTH)
        return axes @ layer if axes.size else layer

    def _calibration(self, answerer: Answerer, records: list[Record], matching: Edges) -> Array:
        index, places, nothing = answerer.index, answerer.within.places, np.empty(0, int)
        queries = [
            ChanceExamples.of(answered, matching.a[matching.b == row], places)
            for row, answered in enumerate(self._answered(answerer, records, index.distinct))
        ]
        labelled = np.isin(np.arange(len(records)), matching.b)
        # An indexed photo that is queried with its own place left out is a negative that needs no
        # label.
        photos, left_out = np.flatnonzero(index.distinct), []
        share = LEFT_OUT_WEIGHT * min(1, labelled.sum() / LEFT_OUT)
        names = {index.photos.names[n]: n for n in photos[:: -(-len(photos) // LEFT_OUT)]}
        for name, record in self._described(
            answerer, Path(index.manifest.images), [*names]
        ).items():
            elsewhere = index.distinct & ~places.with_photo(names[name])
            for answered in (
                self._answered(answerer, [record], elsewhere) if elsewhere.any() else ()
            ):
                own = ChanceExamples.of(answered, nothing, places)
                left_out.append(own._replace(weights=own.weights * share))
        queries = with_doubts(queries, labelled)
        strangers = np.sum(~labelled & [query.true[0] < 0.5 for query in queries])
        self.tell(
            f"Strangers: {strangers:,} of the queries without a label, and "
            f"{count(len(left_out), 'indexed photo')} asked without their own place"
        )
        if not self._is_kept("The chance", try_chance(queries, labelled, left_out)):
            return NO_CALIBRATION
        return fit_chance(ChanceExamples.join([*queries, *left_out]))

    def _answered(self, answerer: Answerer, records: list[Record], among: Array) -> list[Answered]:
        """Answers each query among the photos marked in `among`.

        The answers are cached on disk, and reused while the query and those photos are the same.
        """
        kept = KeptArrays(self._folder)
        searched = hashlib.sha256(answerer.index.photos.facts["key"][among].tobytes()).digest()
        keys = [hashlib.sha256(searched + r.facts["key"].tobytes()).digest() for r in records]
        left = [row for row, key in enumerate(keys) if key not in kept]
        ranked = answerer.queries([records[row] for row in left], among, ANSWERS)
        for done, (row, query) in enumerate(zip(left, ranked, strict=True), 1):
            kept[keys[row]] = Answered.of(query)._asdict()
            if len(records) > 1:
                self.progress("Checking pairs", done, len(left))
        return [Answered(**kept[key]) for key in keys]

    def _is_kept(self, what: str, trial: HeldOutTrial) -> bool:
        self._figures |= trial.figures
        told = (f"{name} from {old:.3f} to {new:.3f}" for name, (old, new) in trial.figures.items())
        outcome = "kept" if trial.helps else "not kept, since it does not help"
        self.tell(f"{what} is {outcome}. On held-out labels: {', '.join(told) or 'no figure'}.")
        return trial.helps

    def _saved(self, output: Path, layers: Layers) -> Trained:
        if not (layers.fc7.size or layers.calibration.size):
            self.tell("Nothing is kept, so this checkpoint does no more than a plain index.")
        save_layers(output, self.network, DESCRIPTION_VERSION, layers, {"held_out": self._figures})
        return Trained(None, [], self._figures)


def _rows(names: Sequence[str], among: Sequence[str]) -> Array:
    row_of = {name: row for row, name in enumerate(among)}
    return np.array([row_of.get(name, -1) for name in names], int)


def _readable(matching: Edges) -> Edges:
    """Drops the pairs with an unreadable photo, which is numbered -1."""
    if not len((matching := matching.take(np.minimum(*matching) >= 0)).a):
        raise PairpickError("No labelled pair has two photos that can be read; check the files.")
    return matching
