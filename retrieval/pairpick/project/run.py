"""One run of `reconstruct`, step by step: from the inputs to the models."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.assessment.frame import find_frame
from pairpick.colmap.arrays import load_models
from pairpick.colmap.sift import require_camera
from pairpick.colmap.writing import write_database
from pairpick.core.errors import PairpickError, listing
from pairpick.core.options import camera_is_given, optional_path
from pairpick.core.results import BAD, Frame, Frames, Progress
from pairpick.geometry.model import Model
from pairpick.indexing.build import update_index
from pairpick.pairing.edges import decode
from pairpick.pairing.rules import Rules, listed_codes, vet_lists
from pairpick.project import version_1
from pairpick.project.folder import Folder
from pairpick.project.framing import Anchor, framed, measured
from pairpick.project.inputs import gather_photos, name_inputs, require_inputs
from pairpick.project.layout import DATABASE, INDEX, PREVIOUS, SPARSE
from pairpick.project.record import Record, Settings
from pairpick.reconstruction.assessing import facts_of
from pairpick.reconstruction.growth import carried_over
from pairpick.reconstruction.lenses import settle_lenses
from pairpick.reconstruction.modelling import Modelling
from pairpick.reconstruction.own_matcher import OwnMatcher
from pairpick.reconstruction.update import DatabaseUpdate
from pairpick.runtime.gpu import find_device
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index, read_index

# The settings that a model depends on, beyond its photos and the lists of pairs.
_MAPPING = {
    *("max_features", "cameras", "camera_model", "camera_params", "seed", "keep_fixed"),
    *("k", "max_pairs", "min_chance", "max_gps_distance", "skip_same_shot", "keep_look_alikes"),
}


class Mapped(NamedTuple):
    modelling: Modelling
    models: list[Model]  # largest first, the first in `frame`
    frame: Frame | None
    old: Model | None  # the largest before this run
    changed: bool


@dataclass
class Run:
    folder: Folder
    settings: Settings
    given: Settings  # those of them that are not remembered
    record: Record  # as it is to be, so far
    colmap: Helper
    progress: Progress

    @classmethod
    def start(
        cls,
        folder: Folder,
        inputs: Sequence[Path],
        given: Settings,
        reset: Sequence[str],
        colmap: Helper,
        progress: Progress,
    ) -> "Run":
        """With what the project remembers wherever the user is silent."""
        pending, afresh = folder.pending, given.build.overwrite
        if pending and inputs and set(map(str, inputs)) != set(pending.inputs.values()):
            pending = None  # that run was stopped because it was on the wrong photos
        last = pending or folder.record or Record({})
        settings = given.over({} if afresh else last.settings, reset)
        inputs = inputs or require_inputs([*map(Path, last.inputs.values())], folder.path)
        if not inputs:
            raise PairpickError("There is nothing to reconstruct; give photo folders or videos.")
        if camera_is_given(options := settings.match):
            colmap.call(require_camera, options.camera_model, options.camera_params)
        named = name_inputs(inputs, folder.path, last.inputs)
        record = replace(folder.record or last, inputs=named, settings=settings.remembered())
        if afresh or (pending and not pending.frame):
            record = replace(record, frame={})  # a run that resumes this one starts afresh too
        folder.begin(record, afresh)
        return cls(folder, settings, given, record, colmap, progress)

    def describe(self) -> tuple[Index, list[Frames]]:
        images, videos = gather_photos(self.record.inputs, self.folder.path, self.progress)
        index, within = self.folder.work / INDEX, [name for name in self.record.inputs if name]
        # Only a project with a model has something to lose to the wrong folder.
        before = self.folder.record.inputs.values() if self.folder.record else ()
        guarded = self.folder.has_model and not set(before) & set(self.record.inputs.values())
        build, named = self.settings.build, self.folder.path if guarded else None
        read, vet = [*map(Path, self.record.inputs.values())], partial(vet_lists, self.given.pairs)
        update_index([images], index, build, self.progress, named, within, read, vet)
        opened = read_index(index)
        if odd := [name for name in opened.photos.names if re.search("[\udc80-\udcff]", name)]:
            raise PairpickError(
                f"A model can't hold {listing(odd, 3)}, which is not UTF-8; rename it."
            )
        self._forgive_remembered_lists(opened.photos.names)
        return opened, videos

    def _forgive_remembered_lists(self, names: list[str]) -> None:
        """They may name photos that have gone since, so the run reads copies without those."""
        for kind in ("deny", "allow"):
            if (files := getattr(self.settings.pairs, kind)) and not getattr(
                self.given.pairs, kind
            ):
                quoted = ['"' + name.replace('"', '""') + '"' for name in names]
                pairs = zip(*decode(listed_codes(files, names, lenient=True)), strict=True)
                write_lines(
                    copy := self.folder.work / f"{kind}.txt",
                    (f"{quoted[a]}\t{quoted[b]}" for a, b in pairs),
                )
                lists: dict[str, Any] = {kind: [copy]}
                self.settings = replace(self.settings, pairs=replace(self.settings.pairs, **lists))

    @contextmanager
    def database(self, index: Index) -> Iterator[DatabaseUpdate[OwnMatcher]]:
        build, options, path = self.settings.build, self.settings.match, self.folder.work / DATABASE
        device = find_device(build.device)
        masks = (masks := optional_path(build.masks)) and masks.resolve()
        with start_workers() as workers, write_database(path) as database:
            version_1.migrate(database)
            matcher = OwnMatcher(workers, device, options.max_features)
            yield DatabaseUpdate(
                database, path, index, matcher, options, masks, self.colmap, self.progress
            )

    def map(self, update: DatabaseUpdate[OwnMatcher], remap: bool) -> Mapped:
        """Keep the models, grow them, or map afresh, whichever is the least that will do."""
        before, old = self.record, self._load(SPARSE) if self.folder.has_model else []
        mapped_with = _digest_settings(before.settings, self._listed(update.index))
        published = self.folder.record or Record({})
        # Version 1 has only its settings to go by.
        formerly = before.mapped_with or _digest_settings(published.settings, ([], []))
        same = bool(old and before.frame and not remap and mapped_with == formerly)
        update.add_photos(own=True, regroup=not same)
        settle_lenses(update)
        modelling = Modelling(update, self.settings.pairs, self.settings.seed)
        kept = (
            carried_over(update.database, old) if same and modelling.outcomes.inliers.any() else []
        )
        mapped_from = _digest(sorted(update.database.names().items()))
        self.record = replace(before, mapped_with=mapped_with, mapped_from=mapped_from)
        if before.mapped_from:
            changed = not kept or mapped_from != before.mapped_from
        else:
            changed = (
                not kept or update.added > 0 or [m.names for m in old] != [m.names for m in kept]
            )
        if not changed:
            modelling.resume(models := kept, before.zooming)
        elif kept and before.verdict != BAD:
            models = modelling.grow(kept, before.zooming)
        else:
            return self._mapped_afresh(modelling, old[0] if old else None)
        frame = measured(Frame(**before.frame), models[0], facts_of(update, models[0]))
        return Mapped(modelling, models, frame, old[0], changed)

    def _mapped_afresh(self, modelling: Modelling, old: Model | None) -> Mapped:
        if not (models := modelling.map_afresh()):
            return Mapped(modelling, [], None, old, True)
        facts = [facts_of(modelling.update, model) for model in models]
        largest, frame = framed(models[0], facts[0], self._anchor(modelling.update, old))
        others = (
            m.moved(find_frame(m, f, gps=False).move)
            for m, f in zip(models[1:], facts[1:], strict=True)
        )
        return Mapped(modelling, [largest, *others], frame, old, True)

    def _anchor(self, update: DatabaseUpdate[OwnMatcher], old: Model | None) -> Anchor | None:
        """The last model that was not bad, unless the project starts afresh."""
        frame, previous = self.record.frame, self.record.previous
        if frame and self.record.verdict == BAD:
            usable = self._load(PREVIOUS) if previous.get("verdict", BAD) != BAD else []
            old, frame = next(iter(usable), None), previous.get("frame", {})
        if not (old and frame):
            return None
        now = update.database.names()
        names = [
            now.get(image, name) for image, name in zip(old.images.tolist(), old.names, strict=True)
        ]
        return Anchor(replace(old, names=names), Frame(**frame))

    def _load(self, name: str) -> list[Model]:
        """Models that are damaged are mapped again."""
        with suppress(PairpickError):
            return self.colmap.call(load_models, self.folder.path / name)
        return []

    def _listed(self, index: Index) -> object:
        names = index.photos.names
        return Rules(index, self.settings.pairs, np.ones(len(names), bool), names).named(names)


def _digest_settings(settings: dict[str, object], listed: object) -> str:
    return _digest([sorted((n, value) for n, value in settings.items() if n in _MAPPING), listed])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
