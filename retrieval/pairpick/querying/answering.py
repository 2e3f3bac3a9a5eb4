"""Answer a query: describe the photos as the index's own were, then localise them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairpick.colmap.model import registered_names
from pairpick.embedding.models import recall_model
from pairpick.errors import PairpickError
from pairpick.export.projects import ABSENT, ids_by_name
from pairpick.indexing.describe import Describer
from pairpick.photos.describing import PhotoFile
from pairpick.photos.finding import Skipped
from pairpick.progress import Progress
from pairpick.querying.localise import Localiser
from pairpick.querying.queries import name_queries
from pairpick.results import Match
from pairpick.store.catalog import Index
from pairpick.store.records import Record
from pairpick.workers import start_workers


@dataclass(frozen=True)
class Answers:
    matches: list[Match]
    records: dict[str, Record]  # of every query that could be read
    skipped: list[Skipped]
    device: str

    @property
    def unmatched(self) -> list[str]:
        matched = {match.query for match in self.matches}
        return [name for name in self.records if name not in matched]


def answer(
    index: Index,
    paths: Sequence[Path],
    k: int,
    *,
    root: Path | None = None,
    only_registered: Path | None = None,
    weights: Sequence[Path] = (),
    device: str = "auto",
    among_queries: bool = True,
    progress: Progress,
) -> Answers:
    """`among_queries` lets a query that is itself in the index be a match."""
    photos, manifest = index.photos, index.manifest
    files = name_queries(paths, Path(manifest.images), root)
    usable = np.ones(len(photos), bool)
    if only_registered is not None:
        registered = dict.fromkeys(registered_names(only_registered), 0)
        usable = ids_by_name(registered, photos.names, only_registered) != ABSENT
    model = recall_model(manifest.model, weights or manifest.weights)
    if model.id != manifest.model_id:
        raise PairpickError(
            f"The index was made with other weights ({manifest.model_id}, not {model.id}); pass "
            "those with --weights, or rebuild it with --overwrite."
        )
    records: dict[str, Record] = {}
    skipped: list[Skipped] = []
    with start_workers() as workers:
        describer = Describer(model, device, manifest.rerank, workers)
        readings = describer.readings([PhotoFile(file) for file in files.values()])
        for done, (name, reading) in enumerate(zip(files, readings, strict=True), 1):
            if reading.record:
                records[name] = reading.record
            else:
                skipped.append(Skipped(name, reading.failure))
            progress("Describing photos", done, len(files))
        if not records:
            raise PairpickError(f"{skipped[0].name}: {skipped[0].reason}; give a readable photo.")
        if not among_queries:
            usable &= ~np.isin(photos.facts["key"], [r.facts["key"] for r in records.values()])
        localiser = Localiser(index, device, describer.device, workers, progress)
        found = localiser.matches(list(records.values()), usable, k)
    matches = [
        Match(name, photos.names[photo], round(score, 4))
        for name, scores in zip(records, found, strict=True)
        for photo, score in scores.items()
    ]
    return Answers(matches, records, skipped, describer.device)
