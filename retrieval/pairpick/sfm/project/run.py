"""One run of `reconstruct`, step by step: from the inputs to the models."""

import hashlib
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pairpick.core.edges import decode
from pairpick.core.errors import PairpickError, listing
from pairpick.core.names import Spellings
from pairpick.core.options import camera_is_given, optional_path, starting_model
from pairpick.core.remembering import Flags, files_in, lasting
from pairpick.core.results import BAD, DOUBTFUL, Changes, Frame, Frames, Progress
from pairpick.indexing.build import update_index
from pairpick.indexing.lineage import changes_between
from pairpick.indexing.remembered import lineage_of, with_paths_as_names
from pairpick.pairs.rules import Rules, listed_codes, vet_lists
from pairpick.photos.finding import find_among
from pairpick.runtime.gpu import find_device
from pairpick.runtime.helper import Helper
from pairpick.runtime.inputs import also_reading
from pairpick.runtime.outputs import write_lines
from pairpick.runtime.workers import start_workers
from pairpick.sfm.backend.arrays import load_models
from pairpick.sfm.backend.cameras import require_camera
from pairpick.sfm.backend.writing import write_database
from pairpick.sfm.mapping.growth import carried_over
from pairpick.sfm.mapping.modelling import Modelling
from pairpick.sfm.matching.database_builder import DatabaseBuilder
from pairpick.sfm.matching.lenses import settle_lenses
from pairpick.sfm.matching.matcher import Matcher
from pairpick.sfm.matching.shots import read_cameras
from pairpick.sfm.models.model import Model
from pairpick.sfm.project import version_1
from pairpick.sfm.project.folder import Folder
from pairpick.sfm.project.framing import Anchor, framed, measured
from pairpick.sfm.project.inputs import (
    gather_photos,
    name_inputs,
    names_in_common_folder,
    require_inputs,
)
from pairpick.sfm.project.layout import DATABASE, INDEX, PREVIOUS, SPARSE
from pairpick.sfm.project.numbering import keep_numbers
from pairpick.sfm.project.record import ProjectRecord, Settings
from pairpick.sfm.verdict.assessing import facts_of, photos_of
from pairpick.store.catalog import Index, read_index

# The settings that a model depends on, beyond its photos and the lists of pairs.
_MAPPING = {
    *(
        "max_features",
        "cameras",
        "camera_model",
        "camera_params",
        "hold_camera",
        "seed",
        "keep_fixed",
        "rig_config",
    ),
    *("k", "max_pairs", "min_chance", "max_gps_distance", "skip_same_shot", "keep_look_alikes"),
}

NOTHING_TO_HOLD = "--hold-camera needs a lens to hold; add --camera-params, or --reset hold-camera."


class Mapped(NamedTuple):
    modelling: Modelling
    models: list[Model]  # as numbered in sparse/
    frames: list[Frame]  # each model's coordinate frame
    old: list[Model]  # the models before this run, as they were numbered
    # Maps each old model's number to that of the new model which continues it.
    successors: dict[int, int]
    changed: bool


@dataclass
class Run:
    folder: Folder
    settings: Settings
    given: Settings  # the settings that this call gave, without the remembered ones
    record: ProjectRecord  # the record that will be published, as filled in so far
    colmap: Helper
    progress: Progress
    changes: Changes = Changes()  # noqa: RUF009 (it is a tuple)
    # The content key of each photo in the last finished run, by name.
    had: dict[str, bytes] = field(default_factory=dict)
    denied: dict[str, int] = field(default_factory=dict)  # as in `Reconstruction`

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
        """Begins a run. What the project remembers fills in whatever the user left out."""
        pending, afresh = folder.pending, given.build.overwrite
        if pending and inputs and set(map(str, inputs)) != set(pending.inputs.values()):
            pending = None  # that run was stopped because it was on the wrong photos
        last = pending or folder.record or ProjectRecord({})
        remedy = "put it back, or name the inputs that the project is to have"
        inputs = inputs or require_inputs([*map(Path, last.inputs.values())], folder.path, remedy)
        if not inputs:
            raise PairpickError("There is nothing to reconstruct; give photo folders or videos.")
        if folders := list(filter(Path.is_dir, inputs)):
            given = replace(given, build=with_paths_as_names(given.build, folders))
        settings = given.over(_remembered(folder, last, inputs, afresh), reset)
        also_reading(files_in(settings.remembered()))
        if camera_is_given(options := settings.match):
            colmap.call(require_camera, starting_model(options), options.camera_params)
        if options.hold_camera and not (options.camera_params or options.rig_config):
            raise PairpickError(NOTHING_TO_HOLD)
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
        aliases = names_in_common_folder(self.record.inputs)
        update_index(
            [images], index, build, self.progress, named, within, read, vet, aliases=aliases
        )
        opened, published = read_index(index), None
        with suppress(PairpickError):  # there is none, or it is damaged
            published = read_index(self.folder.path / INDEX).photos
        self.changes = changes_between(published, opened.photos)
        if published:
            self.had = dict(zip(published.names, published.facts["key"].tolist(), strict=True))
        if odd := [name for name in opened.photos.names if re.search("[\udc80-\udcff]", name)]:
            raise PairpickError(
                f"A model can't hold {listing(odd, 3)}, which is not UTF-8; rename it."
            )
        self._forgive_remembered_lists(opened)
        return opened, videos

    def _forgive_remembered_lists(self, index: Index) -> None:
        """Replaces the remembered --deny and --allow lists with copies that omit missing photos.

        The project also stores the denied pairs, since a list that was downloaded is soon deleted.
        """
        names, renamings = index.photos.names, index.manifest.renamings
        quoted = ['"' + name.replace('"', '""') + '"' for name in names]
        for kind in ("deny", "allow"):
            files, given = getattr(self.settings.pairs, kind), getattr(self.given.pairs, kind)
            there = [file for file in files if given or kind == "allow" or Path(file).exists()]
            with warnings.catch_warnings(action="ignore" if given else None):
                lists = [listed_codes([file], names, renamings, lenient=True) for file in there]
            codes = np.unique(np.concatenate([np.empty(0, np.int64), *lists]))
            pairs = np.column_stack(decode(codes)).tolist()
            if len(there) < len(files):
                find = Spellings(names, renamings=renamings).find
                known = (list(map(find, pair)) for pair in self.record.denied)
                pairs += [pair for pair in known if None not in pair]
            if kind == "deny":
                self.denied = {str(f): len(own) for f, own in zip(there, lists, strict=True)}
                denied = sorted({(names[a], names[b]) for a, b in pairs})
                self.record = replace(self.record, denied=list(map(list, denied)))
            if files and not given:
                lines = (f"{quoted[a]}\t{quoted[b]}" for a, b in pairs)
                write_lines(copy := self.folder.work / f"{kind}.txt", lines)
                copies: dict[str, Any] = {kind: [copy]}
                self.settings = replace(self.settings, pairs=replace(self.settings.pairs, **copies))

    @contextmanager
    def database(self, index: Index) -> Iterator[DatabaseBuilder]:
        build, options, path = self.settings.build, self.settings.match, self.folder.work / DATABASE
        device = "cpu" if build.scheduler else find_device(build.device)
        far = start_workers(build.scheduler) if build.scheduler else nullcontext()
        masks = (masks := optional_path(build.masks)) and masks.resolve()
        with (
            start_workers(photos=len(index.photos)) as workers,
            far as cluster,
            write_database(path) as database,
        ):
            version_1.migrate(database)
            matcher = Matcher(workers, device, options.max_features, cluster)
            yield DatabaseBuilder(
                database, path, index, matcher, options, masks, self.colmap, self.progress
            )

    def map(self, builder: DatabaseBuilder, remap: bool) -> Mapped:
        """Keep the models, grow them, or map afresh, whichever is the least that will do."""
        before, old = self.record, self._load(SPARSE) if self.folder.has_model else []
        reusable = self._are_reusable(old, builder) and not remap
        builder.add_photos(own=True, regroup=not reusable)
        settle_lenses(builder)
        modelling = Modelling(builder, self.settings.pairs, self.settings.seed)
        reusable &= bool(modelling.matching.tried_pairs.inliers.any())
        kept = carried_over(builder.database, old) if reusable else []
        changed = self._have_photos_changed(builder, old, kept) or not kept
        if not changed:
            modelling.resume(models := kept, before.zooming)
        # A rig's shots are found afresh, since a new photo may belong to any.
        elif kept and before.verdict != BAD and all(model.shots is None for model in old):
            models, kept = self._grown(modelling, old, kept), modelling.unmoved
        else:
            models, kept = modelling.map_afresh(), []
        models, successors = self._numbered(modelling, models, old)
        placed = self._framed(modelling, models, old, kept)
        models, frames = [model for model, _ in placed], [frame for _, frame in placed]
        return Mapped(modelling, models, frames, old, successors, changed)

    def _are_reusable(self, old: list[Model], builder: DatabaseBuilder) -> bool:
        """Whether the `old` models were mapped with this run's settings. It also records those."""
        before, published = self.record, self.folder.record or ProjectRecord({})
        mapped_with = _digest_settings(before.settings, self._listed(builder.index))
        if path := self.settings.match.rig_config:  # it is remembered by path, and may be edited
            cameras = [(c.prefix, c.pose.tolist(), c.lens) for c in read_cameras(Path(path))]
            mapped_with = _digest([mapped_with, cameras])
        self.record = replace(before, mapped_with=mapped_with)
        # A project of version 1 has no digest, so one is made from its settings.
        formerly = before.mapped_with or _digest_settings(published.settings, ([], []))
        if not (old and before.frame and mapped_with == formerly):
            return False
        # A mirrored photo distorts any model that holds it.
        return not np.isin(builder.index.photos.names, old[0].names)[builder.mirrored].any()

    def _have_photos_changed(
        self, builder: DatabaseBuilder, old: list[Model], kept: list[Model]
    ) -> bool:
        """Whether the photos have changed since the `old` models were mapped.

        `kept` is what is left of those models. It also records a digest of the present photos.
        """
        formerly, now = self.record.mapped_from, _digest(sorted(builder.database.names().items()))
        self.record = replace(self.record, mapped_from=now)
        if formerly:
            return now != formerly
        return builder.added > 0 or [model.names for model in old] != [
            model.names for model in kept
        ]

    def _grown(self, modelling: Modelling, old: list[Model], kept: list[Model]) -> list[Model]:
        keys, record = modelling.builder.index.photos.facts["key"], self.record
        new = ~np.isin(keys, [b"", *self.had.values()])
        lost = np.isin(keys, [self.had.get(name, b"") for model in old for name in model.names])
        verdicts = record.verdicts or [record.verdict] * len(old)
        good = [verdicts[_number_of(model, old)] not in (DOUBTFUL, BAD) for model in kept]
        return modelling.grow(kept, good, record.zooming, new, lost)

    def _numbered(
        self, modelling: Modelling, models: list[Model], old: list[Model]
    ) -> tuple[list[Model], dict[int, int]]:
        """Returns the `models` and the `successors` for `Mapped`."""
        index = modelling.builder.index
        keys = dict(zip(index.photos.names, index.photos.facts["key"].tolist(), strict=True))
        return keep_numbers(
            models,
            [{keys[name] for name in model.names} for model in models],
            [modelling.scenes[photos_of(index, model)[0]] for model in models],
            [{self.had.get(name) for name in model.names} for model in old],
        )

    def _framed(
        self, modelling: Modelling, models: list[Model], old: list[Model], unmoved: list[Model]
    ) -> list[tuple[Model, Frame]]:
        """Puts each model into its coordinate frame.

        One that has the cameras of an `unmoved` model is in its frame already.
        """
        builder, frames, rig = modelling.builder, self.record.frames(len(old)), modelling.rig
        anchors, placed = self._anchors(builder, old, frames), list[tuple[Model, Frame]]()
        rig_has_units = bool(rig and np.nansum(np.abs(rig.poses[:, :3, 3])))
        for model in models:
            facts = facts_of(builder, model)
            if any(np.isin(own.images, model.images).all() for own in unmoved):
                frame = Frame(**frames[_number_of(model, old)])
                placed.append((model, measured(frame, model, facts)))
                continue
            shared = [len(set(anchor.model.names) & set(model.names)) for anchor in anchors]
            # A further scene that is new has no frame to keep, so it is not aligned to any anchor.
            anchored = any(shared) or (anchors and not placed)
            anchor = anchors[np.argmax(shared)] if anchored else None
            placed.append(framed(model, facts, anchor, rig_has_units and model.shots is not None))
        return placed

    def _anchors(
        self, builder: DatabaseBuilder, old: list[Model], frames: list[dict[str, Any]]
    ) -> list[Anchor]:
        """Returns the models to align to: the last that were not bad. A fresh start has none."""
        previous, now = self.record.previous, builder.database.names()
        if frames[0] and self.record.verdict == BAD:
            old = self._load(PREVIOUS)[:1] if previous.get("verdict", BAD) != BAD else []
            frames = [previous.get("frame", {})]
        anchors = []
        for model, frame in zip(old if frames[0] else [], frames, strict=False):
            names = list(map(now.get, model.images.tolist(), model.names))
            anchors.append(Anchor(replace(model, names=names), Frame(**frame)))
        return anchors

    def _load(self, name: str) -> list[Model]:
        """Loads a subfolder's models. Damaged ones give an empty list, and are mapped again."""
        with suppress(PairpickError):
            return self.colmap.call(load_models, self.folder.path / name)
        return []

    def _listed(self, index: Index) -> object:
        names = index.photos.names
        return Rules(index, self.settings.pairs, np.ones(len(names), bool), names).named(names)


def _number_of(model: Model, old: list[Model]) -> int:
    """Returns the number of the old model that shares the most photos with `model`."""
    return max(range(len(old)), key=lambda n: np.isin(model.images, old[n].images).sum())


def _remembered(folder: Folder, last: ProjectRecord, inputs: Sequence[Path], afresh: bool) -> Flags:
    """The last run's flags that still hold. Photos that have moved are known by their contents."""
    flags, same = last.settings, not set(map(str, inputs)).isdisjoint(last.inputs.values())
    for source in () if same or not flags else filter(Path.is_dir, inputs):
        if (
            lineage := lineage_of(folder.path / INDEX, find_among([source]))
        ) and lineage.is_related:
            flags, same = lineage.flags_followed(flags), True
    return lasting(flags, same, overwrite=True) if afresh else flags


def _digest_settings(settings: dict[str, object], listed: object) -> str:
    return _digest([sorted((n, value) for n, value in settings.items() if n in _MAPPING), listed])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]
