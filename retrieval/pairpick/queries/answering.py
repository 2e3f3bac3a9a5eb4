"""Each query photo's best matches in an index, or none if it shows another place."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.comparison.bank import open_bank
from pairpick.comparison.check import Checker
from pairpick.comparison.fixed import free_features
from pairpick.core.errors import PairpickError
from pairpick.core.options import QueryOptions, as_paths, optional_path
from pairpick.core.records import LIKELY, SAME_PLACE, THUMBNAIL_AREAS, Record
from pairpick.core.results import Answers, Match, Progress, Skipped, silent
from pairpick.embedding.describing import Describer
from pairpick.embedding.descriptors import descriptors_of, read_descriptors
from pairpick.embedding.networks import OWN_DESCRIPTORS, Network, own_weights, recall_network
from pairpick.photos.boxes import box_as_stored
from pairpick.photos.decoding import Unreadable
from pairpick.photos.finding import mask_of
from pairpick.photos.query_inputs import as_photo, name_photos, sequence_of, with_frames
from pairpick.photos.reading import Wanted, decoded_area
from pairpick.queries.positions import Positions, position_of
from pairpick.queries.query import Query, find_boxes
from pairpick.queries.search_area import searched
from pairpick.queries.sequences import Follower, Route, follow
from pairpick.ranking.query_ranker import QueryRanker, Searchable
from pairpick.ranking.searching import HeldVectors
from pairpick.runtime.gpu import find_device
from pairpick.runtime.workers import Workers, one_thread_each, start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

# The fewest queries for which pair checks run on a GPU. The checks of fewer would be done on the
# CPU before torch had started.
WORTH_A_GPU = 500
# Queries that are ranked in one batch. Their patch tokens take 130 kB a query.
AT_ONCE = 256


@contextmanager
def open_answerer(
    index: Index, options: QueryOptions, usable: Array | None = None
) -> Iterator["Answerer"]:
    """Opens an index for queries. `usable` is a (photos,) mask of those that may be answers."""
    manifest, network = index.manifest, _network_of(index, options)
    if options.min_chance and not manifest.rerank:
        index.require_chances()
    wanted = Wanted(manifest.description, manifest.rerank, tuple(options.box))
    usable = ~index.photos.facts["blank"] & (True if usable is None else usable)
    source = partial(free_features, index.photos, index.fixed)
    with start_workers() as threads, open_bank(source, index.projection) as bank:
        describer = Describer(network, options.device, wanted)
        with closing(HeldVectors(index.vectors(), options.device)) as vectors:
            yield Answerer(Searchable(index, bank, vectors), describer, options, threads, usable)


def _network_of(index: Index, options: QueryOptions) -> Network:
    manifest, folder = index.manifest, index.photos.folder
    if manifest.description not in THUMBNAIL_AREAS:
        raise PairpickError(
            f"The index {folder} describes photos otherwise than this pairpick does; "
            "run `build-index` on it again."
        )
    if manifest.model == OWN_DESCRIPTORS:
        if options.descriptors is None:
            raise PairpickError(
                f"The index {folder} was made from --descriptors; give the queries' vectors from "
                "the same network with `query --descriptors FILE`."
            )
        return Network(OWN_DESCRIPTORS, (), OWN_DESCRIPTORS, published=False)
    if options.descriptors is not None:
        raise PairpickError(f"The index {folder} was not made from --descriptors; leave them out.")
    model = recall_network(
        manifest.model, own_weights(as_paths(options.weights)) or manifest.weights
    )
    if not manifest.is_of(model.id, model.external_id):
        raise PairpickError(
            f"The index was made with other weights than {model.files[0]} has now, so they have "
            "changed or are damaged; pass the right ones with --weights, or rebuild it with "
            "--overwrite."
        )
    return model.as_in(manifest.description, manifest.patches)


class Answerer:
    """Answers queries against one open index. Several threads may use it at once."""

    def __init__(
        self,
        within: Searchable,
        describer: Describer,
        options: QueryOptions,
        threads: Workers,
        usable: Array,
    ) -> None:
        self.within, self.describer, self.index = within, describer, within.index
        self._sketches = self.index.photos.column("sketches")
        self._options, self._threads, self._usable = options, threads, usable
        self._targets, self._route = self._one_of_each(usable), Route(within)
        self._geotags = Positions(within.points, within)
        self._past: tuple[Path | None, Follower | None] = None, None
        self._following = threading.Lock()
        self._own = read_descriptors(Path(options.descriptors)) if options.descriptors else None
        self._by_key = {key: n for n, key in enumerate(self.index.photos.facts["key"].tolist())}
        self._copies: dict[int, list[int]] = {}
        originals = self.index.originals
        for photo in np.flatnonzero(np.bincount(originals)[originals] > 1).tolist():
            self._copies.setdefault(int(originals[photo]), []).append(photo)

    def _one_of_each(self, usable: Array) -> Array:
        """Keeps one usable photo of each set of duplicates, so copies can't crowd out the rest."""
        members, targets = np.flatnonzero(usable), np.zeros(len(usable), bool)
        targets[members[np.unique(self.index.originals[members], return_index=True)[1]]] = True
        return targets

    def answer(
        self, given: Any, options: QueryOptions, progress: Progress, live: bool = False
    ) -> tuple[Answers, dict[str, Record]]:
        """Returns the answers, and the record of every query photo that could be read.

        `live` has the same meaning as in `ask`.
        """
        root, usable = optional_path(options.root), self._usable & searched(self.within, options)
        named = name_photos(given, Path(self.index.manifest.images), root, videos=True)
        records, skipped = self.described(photos := dict(with_frames(named, progress)), progress)
        if options.output:  # a list for localisation never pairs two queries
            keys = [record.facts["key"] for record in records.values()]
            usable &= ~np.isin(self.index.photos.facts["key"], keys)
        line = SAME_PLACE if options.min_chance is None else options.min_chance
        # The matcher that reads a pair list verifies each pair itself, so the list has its own
        # threshold on the chance, which is 0 by default.
        listed = (options.min_chance or 0) if options.output else line
        answers = Answers([], list(records), skipped, self.describer.device)
        with one_thread_each():
            asked = self.ask(photos, records, usable, options, live, boxes=not options.output)
            for done, (name, query) in enumerate(zip(records, asked, strict=True), 1):
                answers.matches.extend(own := self._matches(name, query, usable, listed, options))
                if own and (~(query.ranked.chances < line)).any():
                    if position := position_of(query.ranked, self._geotags, max(line, LIKELY)):
                        answers.positions[name] = position
                elif best := self._matches(name, query, usable, 0, QueryOptions(k=1)):
                    answers.best[name], answers.reasons[name] = best[0], query.why_unmatched(line)
                else:
                    answers.reasons[name] = "no indexed photo lies within --near"
                if hasattr(photos[name], "seconds"):
                    answers.seconds[name] = photos[name].seconds
                progress("Checking pairs", done, len(records))
        return answers, records

    def ask(
        self,
        photos: dict[str, Any],
        records: dict[str, Record],
        usable: Array,
        options: QueryOptions,
        live: bool,
        boxes: bool = False,
    ) -> Iterator[Query]:
        """Yields a ranked `Query` for each record, in order.

        The frames of a sequence are answered together. If `live`, each frame is answered from the
        earlier frames alone, and the last sequence continues from one call to the next.
        """
        same = np.array_equal(usable, self._usable)
        targets = self._targets if same else self._one_of_each(usable)
        queries = self.queries(list(records.values()), targets, options.k, boxes)
        keys = [sequence_of(photos[name], options.sequence) for name in records]
        if any(keys):
            self.index.require_chances("a sequence")
        for key, run in groupby(zip(keys, queries, strict=True), itemgetter(0)):
            if key is None:
                yield from (query for _, query in run)
                continue
            frames = [query for _, query in run]
            with self._following:
                if live and self._past[0] != key:
                    self._past = key, Follower(self._route)
                ranked = follow(frames, targets, self._route, self._past[1] if live else None)
            for query, found in zip(frames, ranked, strict=True):
                query.ranked, query.followed = found, True
            yield from frames

    def queries(
        self, records: list[Record], usable: Array, k: int, boxes: bool = False
    ) -> Iterator[Query]:
        """Yields a ranked `Query` for each record, in order, without regard to sequences.

        With `boxes`, the answers' boxes are found ahead, on all cores.
        """
        device = find_device(self._options.device) if len(records) >= WORTH_A_GPU else "cpu"
        with start_workers(photos=len(records)) as workers:
            checker = Checker(self.within.bank, workers, device, silent)
            for start in range(0, len(records), AT_ONCE):
                batch = records[start:][:AT_ONCE]
                ranker = QueryRanker(self.within, batch, usable, k, checker)
                if self.index.manifest.rerank:
                    ranker.run()
                query = partial(Query, self.within, self._sketches, usable, ranker)
                ranked = list(self._threads.map(query, range(len(batch))))
                if boxes:
                    find_boxes(ranked, k, workers)
                yield from ranked

    def _mask_for(self, file: Path) -> Path | None:
        """A query from the index's photo folder gets its mask, as it would in the index."""
        manifest, path = self.index.manifest, file.parent.resolve() / file.name
        root, masks = Path(manifest.images), optional_path(manifest.flags.get("masks"))
        if not (masks and path.is_relative_to(root)):
            return None
        return mask_of(masks, root, path.relative_to(root).as_posix(), manifest.renamings)

    def described(
        self, photos: dict[str, Any], progress: Progress
    ) -> tuple[dict[str, Record], list[Skipped]]:
        records, area = dict[str, Record](), decoded_area(self._options.box)
        skipped = [Skipped(n, str(own)) for n, own in photos.items() if isinstance(own, Unreadable)]
        names = [name for name, own in photos.items() if not isinstance(own, Unreadable)]
        given = [as_photo(photos[name], area, self._mask_for) for name in names]
        with start_workers(photos=len(given)) as workers:
            for name, reading in zip(names, self.describer.readings(given, workers), strict=True):
                if reading.record:
                    records[name] = reading.record
                else:
                    skipped.append(Skipped(name, reading.failure))
                progress("Describing photos", len(records) + len(skipped), len(photos))
        if self._own and records:
            path, stored = Path(self._options.descriptors or ""), self.index.photos.descriptors
            vectors = descriptors_of(list(records), self._own, path)
            if stored is not None and vectors.shape[1] != stored.shape[1]:
                raise PairpickError(
                    f"{path} has vectors of {vectors.shape[1]} values, and the index of "
                    f"{stored.shape[1]}; compute them with the same network."
                )
            for record, vector in zip(records.values(), vectors, strict=True):
                record.embedding = vector
        return records, skipped

    def _matches(
        self, name: str, query: Query, usable: Array, least: float, options: QueryOptions
    ) -> list[Match]:
        index, found, record, k = self.index, query.ranked, query.record, options.k
        if record.facts["blank"] and (least or options.output) and not query.followed:
            return []
        kept = ~(found.chances < least) & ~(found.mirrored & bool(options.output))
        own, matches = self._by_key.get(record.facts["key"].item()), list[Match]()
        for row in np.flatnonzero(kept)[:k].tolist():
            photo, chance = int(found.photos[row]), float(found.chances[row])
            verified = bool(found.verified[row])
            box = query.box_in(photo) if verified and not options.output else None
            copies = [n for n in self._copies.get(index.originals[photo], [photo]) if usable[n]]
            # Among copies, the very same file goes first.
            for copy in sorted(copies, key=lambda n: n != own)[: k - len(matches)]:
                matches.append(
                    Match(
                        name,
                        index.photos.names[copy],
                        round(float(found.scores[row]), 4),
                        None if np.isnan(chance) else round(chance, 3),
                        verified,
                        bool(found.mirrored[row]),
                        None if box is None else _stored(box, index.photos.facts[copy]),
                    ).at(*index.photos.facts["position"][copy].tolist())
                )
        return matches


def _stored(box: Array, facts: Array) -> tuple[float, ...]:
    return tuple(box_as_stored(box, facts).round(1).tolist())
