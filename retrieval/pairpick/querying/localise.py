"""Each query photo's best matches in an index, or none if it shows another place."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.colmap.model import registered_names
from pairpick.core.errors import PairpickError
from pairpick.core.names import ABSENT, ids_by_name
from pairpick.core.options import QueryOptions, as_paths, optional_path
from pairpick.core.records import CONFIDENT, THUMBNAIL_AREAS, Record
from pairpick.core.results import Answers, Match, Progress, Skipped
from pairpick.embedding.embedder import Embedder
from pairpick.embedding.models import OWN_DESCRIPTORS, Model, recall_model
from pairpick.indexing.describing import embedded
from pairpick.pairing.bank import Bank, compact, open_bank
from pairpick.pairing.check import check_pairs
from pairpick.pairing.context import in_space
from pairpick.pairing.duplicates import same_picture
from pairpick.pairing.edges import Edges, adjacency
from pairpick.pairing.fitting import through_fc7
from pairpick.pairing.fixed import free_features
from pairpick.pairing.nominate import BY_GPS, Searcher, similarity
from pairpick.photos.decoding import Decoded
from pairpick.photos.reading import Wanted, read_decoded
from pairpick.querying.given import name_photos, read_given
from pairpick.runtime.helper import Helper, torch_kept
from pairpick.runtime.workers import Workers, one_thread_each, start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

RECOGNISED = 6.0  # the check that a query's best match must reach; lower lets strangers in
# Its nearest photos are checked first. The rest are, in steps, only until it is well placed.
NEAREST, FURTHEST, WELL_PLACED = 16, 96, 2 * CONFIDENT
GUIDES = 3  # its best matches, whose own partners are checked too
SAME_PICTURE_SCORE = 1000.0  # above any pair of different pictures
BATCH = 64  # queries described at once; their pixels are held in memory


@contextmanager
def open_localiser(index: Index, options: QueryOptions) -> Iterator["Localiser"]:
    model, source = _model_of(index, options), partial(free_features, index.photos, index.fixed)
    with torch_kept(), start_workers() as workers, open_bank(source, index.projection) as bank:
        yield Localiser(index, options, model, workers, bank)


def _model_of(index: Index, options: QueryOptions) -> Model:
    manifest = index.manifest
    if manifest.description not in THUMBNAIL_AREAS:
        raise PairpickError(
            f"The index {index.photos.folder} describes photos otherwise than this pairpick does; "
            "run `build-index` on it again."
        )
    if manifest.model == OWN_DESCRIPTORS:
        raise PairpickError(
            f"The index {index.photos.folder} was made from --descriptors, so pairpick can't "
            "describe a new photo alike; add it to the folder and that file, and build again."
        )
    model = recall_model(manifest.model, as_paths(options.weights) or manifest.weights)
    if model.id != manifest.model_id:
        raise PairpickError(
            f"The index was made with other weights ({manifest.model_id}, not {model.id}); pass "
            "those with --weights, or rebuild it with --overwrite."
        )
    return model.as_in(manifest.description)


class Localiser:
    """Holds what every query needs. Several threads may ask at once."""

    def __init__(
        self, index: Index, options: QueryOptions, model: Model, workers: Workers, bank: Bank
    ) -> None:
        self._index, self._options, self._workers, self._bank = index, options, workers, bank
        photos = index.photos
        self._usable = ~photos.facts["blank"]
        if (sparse := optional_path(options.only_registered)) is not None:
            with Helper("COLMAP") as colmap:
                registered = dict.fromkeys(colmap.call(registered_names, sparse), 0)
            self._usable &= ids_by_name(registered, photos.names, sparse) != ABSENT
        self._vectors = through_fc7(photos.column("embeddings"), index.fc7)
        self._sketches, self._points = photos.column("sketches"), in_space(photos.facts["position"])
        sure = index.candidates.take(index.candidates.check >= CONFIDENT)
        frames = np.flatnonzero(index.leaders != index.originals)
        links = Edges(np.r_[sure.a, frames], np.r_[sure.b, index.leaders[frames]])
        self._partners = adjacency(links, np.r_[sure.check, np.ones(len(frames))], len(photos))
        self._embedder = Embedder.start(model, options.device)
        self._wanted = Wanted(model.spec.side, index.manifest.description, index.manifest.rerank)

    def best_of(self, photo: Decoded, usable: Array, k: int) -> list[str]:
        """For a photo that is decoded already. The caller judges them, so there are always some."""
        reading = read_decoded(b"", photo, None, self._wanted)
        record = embedded([reading], self._embedder, 1, padded=False)[0].record
        assert record
        best = dict(self._matches({"": record}, usable & self._usable, k, 0)).get("", [])
        return [self._index.photos.names[number] for number, _ in best]

    def answer(self, given: Any, k: int, progress: Progress) -> tuple[Answers, dict[str, Record]]:
        """Also returns the record of every query that could be read."""
        index, root = self._index, optional_path(self._options.root)
        photos = dict(name_photos(given, Path(index.manifest.images), root))
        with one_thread_each():
            records, skipped = self._described(photos, progress)
            if skipped and not records:
                raise PairpickError(
                    f"{skipped[0].name}: {skipped[0].reason}; give a readable photo."
                )
            usable = self._usable
            if self._options.output:  # a list for localisation never pairs two queries
                keys = [record.facts["key"] for record in records.values()]
                usable = usable & ~np.isin(index.photos.facts["key"], keys)
            matches = []
            for done, (name, scores) in enumerate(self._matches(records, usable, k), 1):
                matches += [Match(name, index.photos.names[n], round(s, 4)) for n, s in scores]
                progress("Checking pairs", done, len(records))
        return Answers(matches, list(records), skipped, self._embedder.device), records

    def _described(
        self, photos: dict[str, Any], progress: Progress
    ) -> tuple[dict[str, Record], list[Skipped]]:
        names, read = list(photos), partial(read_given, wanted=self._wanted)
        records, skipped = {}, []
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            readings = list(self._workers.map(read, map(photos.get, batch)))
            readings = embedded(readings, self._embedder, self._workers.count, padded=False)
            for name, reading in zip(batch, readings, strict=True):
                if reading.record:
                    records[name] = reading.record
                else:
                    skipped.append(Skipped(name, reading.failure))
            progress("Describing photos", start + len(batch), len(names))
        return records, skipped

    def _matches(
        self, records: dict[str, Record], usable: Array, k: int, least: float = RECOGNISED
    ) -> Iterator[tuple[str, list[tuple[int, float]]]]:
        """For each record, up to k of the `usable` photos with their scores, best first."""
        originals, members = self._index.originals, np.flatnonzero(usable)
        # One photo stands for each set of duplicates, so that they can't crowd out the rest.
        targets = np.sort(members[np.unique(originals[members], return_index=True)[1]])
        if len(targets) == 0 or not records:
            return
        asked = through_fc7(np.array([r.embedding for r in records.values()]), self._index.fc7)
        stored = self._vectors if len(targets) == len(usable) else self._vectors[targets]
        found = Searcher("auto", self._embedder.device).nearest(stored, asked, max(2 * k, FURTHEST))
        spare, is_target = np.setdiff1d(members, targets), np.isin(np.arange(len(usable)), targets)

        def best(query: tuple[Record, Array, Array]) -> list[tuple[int, float]]:
            record, vector, nearest = query
            if record.facts["blank"]:
                return []
            photos, scores = self._scored(
                record, vector, targets[nearest[nearest >= 0]], is_target, k, least
            )
            order = np.argsort(-scores, kind="stable")[:k]
            top = list(zip(photos[order].tolist(), scores[order].tolist(), strict=True))
            for photo, score in top[:]:
                copies = spare[originals[spare] == originals[photo]][: k - len(top)]
                top += [(copy, score) for copy in copies.tolist()]
            return sorted(top, key=lambda match: -match[1])

        queries = zip(records.values(), asked, found.ids, strict=True)
        yield from zip(records, self._workers.map(best, queries), strict=True)

    def _scored(
        self, record: Record, vector: Array, nearest: Array, usable: Array, k: int, least: float
    ) -> tuple[Array, Array]:
        """Photos and their scores; none, if no check reaches `least`."""
        photos, checks = nearest, np.zeros(len(nearest))
        if record.features is not None:
            photos, checks = self._checked(record, nearest, usable, k)
            checks += SAME_PICTURE_SCORE * same_picture(record.sketch, self._sketches[photos])
            if checks.max() < least:
                return photos[:0], checks[:0]
        return photos, checks + similarity(np.linalg.norm(self._vectors[photos] - vector, axis=1))

    def _checked(
        self, record: Record, nearest: Array, usable: Array, k: int
    ) -> tuple[Array, Array]:
        """In rounds, as for a photo of the index: by fc7 and GPS, then by partners of partners."""
        assert record.features is not None
        own, checks = compact(record.features, self._index.projection)[None], dict[int, float]()

        def check(photos: Array) -> None:
            new = np.array([n for n in np.unique(photos).tolist() if n not in checks], int)
            slots, rows = np.concatenate([self._bank.read(new), own]), np.arange(len(new))
            found = check_pairs(slots, rows, np.full(len(new), len(new))).checks
            checks.update(zip(new.tolist(), found.tolist(), strict=True))

        metres = np.linalg.norm(self._points - in_space(record.facts["position"][None]), axis=1)
        located = np.flatnonzero(usable & np.isfinite(metres))
        check(np.r_[nearest[: max(NEAREST, k)], located[np.argsort(metres[located])[:BY_GPS]]])
        for start in range(NEAREST, len(nearest), NEAREST):
            if max(checks.values()) < WELL_PLACED:
                check(nearest[start : start + NEAREST])
        guides = [
            n for n in sorted(checks, key=lambda n: -checks[n])[:GUIDES] if checks[n] >= RECOGNISED
        ]
        shared = self._partners[guides].sum(0) * usable
        shared[list(checks)] = 0
        around = np.flatnonzero(shared)
        check(around[np.argsort(-shared[around], kind="stable")[: max(k, NEAREST // 2)]])
        return np.array(list(checks)), np.array(list(checks.values()))
