"""Answer a query: describe the photos as the index's own were, then localise them."""

from collections import Counter
from collections.abc import Sequence
from os.path import abspath
from pathlib import Path

import numpy as np

from pairpick.colmap.model import registered_names
from pairpick.core.errors import PairpickError
from pairpick.core.names import ABSENT, ids_by_name
from pairpick.core.options import QueryOptions, as_paths, optional_path
from pairpick.core.records import DESCRIPTION, Record
from pairpick.core.results import Answers, Match, Progress, Skipped
from pairpick.embedding.models import recall_model
from pairpick.indexing.describing import Describer
from pairpick.photos.finding import choose_photos
from pairpick.photos.reading import PhotoFile
from pairpick.querying.localise import Localiser
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index


def answer(
    index: Index, paths: Sequence[Path], options: QueryOptions, progress: Progress
) -> tuple[Answers, dict[str, Record]]:
    """Also returns the record of every query that could be read."""
    only_registered, device = optional_path(options.only_registered), options.device
    photos, manifest = index.photos, index.manifest
    files = name_queries(paths, Path(manifest.images), optional_path(options.root))
    usable = np.ones(len(photos), bool)
    if only_registered is not None:
        registered = dict.fromkeys(registered_names(only_registered), 0)
        usable = ids_by_name(registered, photos.names, only_registered) != ABSENT
    if manifest.description != DESCRIPTION:
        raise PairpickError(
            f"The index {photos.folder} describes photos otherwise than this pairpick does; run "
            "`build-index` on it again."
        )
    model = recall_model(manifest.model, as_paths(options.weights) or manifest.weights)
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
        if options.output:  # a list for localisation never pairs two queries
            usable &= ~np.isin(photos.facts["key"], [r.facts["key"] for r in records.values()])
        localiser = Localiser(index, device, describer.device, workers, progress)
        found = localiser.matches(list(records.values()), usable, options.k)
    matches = [
        Match(name, photos.names[photo], round(score, 4))
        for name, scores in zip(records, found, strict=True)
        for photo, score in scores.items()
    ]
    return Answers(matches, list(records), skipped, describer.device), records


def name_queries(paths: Sequence[Path], images: Path, root: Path | None) -> dict[str, Path]:
    """By name: relative to `root`, else to the index's photo folder, else to the path given."""
    named: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
        if path.is_dir():
            named |= {path / name: name for name in choose_photos(path)[0]}
        else:
            named[path] = path.name
    for file in named:
        base = (root or images).resolve()
        places = Path(abspath(file)), file.parent.resolve() / file.name
        if inside := [place for place in places if place.is_relative_to(base)]:
            named[file] = inside[0].relative_to(base).as_posix()
        elif root is not None:
            raise PairpickError(f"{file} is not below {root}; give --root a folder that holds it.")
    distinct = {abspath(file): (name, file) for file, name in named.items()}.values()
    uses = Counter(name for name, _ in distinct)
    return {name if uses[name] == 1 else file.as_posix(): file for name, file in distinct}
