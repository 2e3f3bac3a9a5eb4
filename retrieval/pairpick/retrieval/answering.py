"""Each query photo's best matches in an index, or none if it shows another place."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.options import ACCELERATORS, QueryOptions, as_paths, optional_path
from pairpick.core.records import CONFIDENT, THUMBNAIL_AREAS, Record
from pairpick.core.results import Answers, Match, Progress, Skipped
from pairpick.networks.models import OWN_DESCRIPTORS, Model, own_weights, patch_model, recall_model
from pairpick.photos.boxes import box_as_stored
from pairpick.photos.decoding import Decoded
from pairpick.photos.finding import mask_of
from pairpick.photos.given import as_photo, name_photos
from pairpick.photos.reading import Wanted, decoded_area
from pairpick.retrieval.bank import open_bank
from pairpick.retrieval.describing import Describer
from pairpick.retrieval.descriptors import descriptors_of, read_descriptors
from pairpick.retrieval.evidence import SAME_PLACE
from pairpick.retrieval.fixed import free_features
from pairpick.retrieval.localising import Localiser, Query, check_together
from pairpick.runtime.gpu import find_device
from pairpick.runtime.workers import Workers, one_thread_each, start_workers
from pairpick.store.catalog import Index
from pairpick_index import Array

# From so many queries, their checks outlast torch's start on a GPU; and so many go there at once.
WORTH_A_GPU, GPU_QUERIES = 500, 256


@contextmanager
def open_answerer(
    index: Index, options: QueryOptions, usable: Array | None = None
) -> Iterator["Answerer"]:
    """`usable` marks the photos that may be answers."""
    manifest, model = index.manifest, _model_of(index, options)
    if options.min_chance and not manifest.rerank:
        index.require_chances()
    wanted = Wanted(manifest.description, manifest.rerank, tuple(options.box))
    usable = ~index.photos.facts["blank"] & (True if usable is None else usable)
    source = partial(free_features, index.photos, index.fixed)
    with start_workers() as workers, open_bank(source, index.projection) as bank:
        second = patch_model() if manifest.has_patches else None
        describer = Describer(model, options.device, wanted, workers, second)
        yield Answerer(Localiser(index, bank), describer, options, workers, usable)


def _model_of(index: Index, options: QueryOptions) -> Model:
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
        return Model(OWN_DESCRIPTORS, (), OWN_DESCRIPTORS, published=False)
    if options.descriptors is not None:
        raise PairpickError(f"The index {folder} was not made from --descriptors; leave them out.")
    model = recall_model(manifest.model, own_weights(as_paths(options.weights)) or manifest.weights)
    if not manifest.is_of(model.id, model.external_id):
        raise PairpickError(
            f"The index was made with other weights than {model.files[0]} has now, so they have "
            "changed or are damaged; pass the right ones with --weights, or rebuild it with "
            "--overwrite."
        )
    return model.as_in(manifest.description)


class Answerer:
    """Several threads may ask at once."""

    def __init__(
        self,
        localiser: Localiser,
        describer: Describer,
        options: QueryOptions,
        workers: Workers,
        usable: Array,
    ) -> None:
        self.localiser, self.describer, self.index = localiser, describer, localiser.index
        self._options, self._workers, self._usable = options, workers, usable
        self._targets = self._one_of_each(usable)
        self._own = read_descriptors(Path(options.descriptors)) if options.descriptors else None
        self._by_key = {key: n for n, key in enumerate(self.index.photos.facts["key"].tolist())}
        self._copies: dict[int, list[int]] = {}
        originals = self.index.originals
        for photo in np.flatnonzero(np.bincount(originals)[originals] > 1).tolist():
            self._copies.setdefault(int(originals[photo]), []).append(photo)

    def _one_of_each(self, usable: Array) -> Array:
        """One photo stands for each set of duplicates, so that they can't crowd out the rest."""
        members, targets = np.flatnonzero(usable), np.zeros(len(usable), bool)
        targets[members[np.unique(self.index.originals[members], return_index=True)[1]]] = True
        return targets

    def best_of(self, photo: Decoded, usable: Array, k: int) -> tuple[list[str], bool]:
        """For a decoded photo: always some, and whether it is their mirror image."""
        record = next(self.describer.readings([photo])).record
        assert record
        found = Query(self.localiser, record, self._one_of_each(usable)).ranked(k, wary=True)
        names = [self.index.photos.names[number] for number in found.photos[:k]]
        return names, bool(found.mirrored[found.evidence["check"].argmax()])

    def answer(self, given: Any, k: int, progress: Progress) -> tuple[Answers, dict[str, Record]]:
        """Also returns the record of every query that could be read."""
        root, usable, targets = optional_path(self._options.root), self._usable, self._targets
        photos = dict(name_photos(given, Path(self.index.manifest.images), root))
        records, skipped = self._described(photos, progress)
        if self._options.output:  # a list for localisation never pairs two queries
            keys = [record.facts["key"] for record in records.values()]
            usable = usable & ~np.isin(self.index.photos.facts["key"], keys)
            targets = self._one_of_each(usable)
        matches, work = [], partial(self._matches, usable, k)
        with one_thread_each():
            queries = self._queries(list(records.values()), targets, k)
            asked = zip(records, records.values(), queries, strict=True)
            for done, found in enumerate(self._workers.map(work, asked), 1):
                matches += found
                progress("Checking pairs", done, len(records))
        return Answers(matches, list(records), skipped, self.describer.device), records

    def _queries(self, records: list[Record], targets: Array, k: int) -> Iterator[Query]:
        queries = (Query(self.localiser, record, targets) for record in records)
        many = len(records) >= WORTH_A_GPU and self.index.manifest.rerank
        if not many or (device := find_device(self._options.device)) not in ACCELERATORS:
            yield from queries
        while batch := list(islice(queries, GPU_QUERIES)):
            nominated = list(self._workers.map(lambda query: query.nominate(k), batch))
            check_together(batch, nominated, self.localiser.bank, device)
            yield from batch

    def _mask_for(self, file: Path) -> Path | None:
        """A query from the index's photo folder gets its mask, as it would in the index."""
        manifest, path = self.index.manifest, file.parent.resolve() / file.name
        root, masks = Path(manifest.images), optional_path(manifest.flags.get("masks"))
        if not (masks and path.is_relative_to(root)):
            return None
        return mask_of(masks, root, path.relative_to(root).as_posix(), manifest.renamings)

    def _described(
        self, photos: dict[str, Any], progress: Progress
    ) -> tuple[dict[str, Record], list[Skipped]]:
        records, skipped = dict[str, Record](), list[Skipped]()
        area = decoded_area(self._options.box)
        given = [as_photo(photo, area, self._mask_for) for photo in photos.values()]
        for name, reading in zip(photos, self.describer.readings(given), strict=True):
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

    def _matches(self, usable: Array, k: int, asked: tuple[str, Record, Query]) -> list[Match]:
        (name, record, query), index, options = asked, self.index, self._options
        # The matcher that reads a pair list judges for itself.
        least = (
            options.min_chance
            if options.min_chance is not None
            else (0 if options.output else SAME_PLACE)
        )
        if record.facts["blank"] and (least or options.output):
            return []
        found = query.ranked(k)
        kept = ~(found.chances < least) & ~(found.mirrored & bool(options.output))
        if index.manifest.format_version < 3 and options.min_chance is None:
            kept |= kept.any() & ~found.mirrored  # such an index answers as it always has
        own, matches = self._by_key.get(record.facts["key"].item()), list[Match]()
        for row in np.flatnonzero(kept)[:k].tolist():
            photo, chance = int(found.photos[row]), float(found.chances[row])
            verified = bool(found.evidence["check"][row] >= CONFIDENT)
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
                    )
                )
        return matches


def _stored(box: Array, facts: Array) -> tuple[float, ...]:
    return tuple(box_as_stored(box, facts).round(1).tolist())
