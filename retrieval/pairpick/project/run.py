"""One run of `reconstruct`, step by step: from the inputs to a model, a verdict and the files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairpick.assessment.frame import Fit, find_frame, gps_misses, onto_cameras
from pairpick.assessment.verdict import Assessment, verdict_of, worst_first
from pairpick.colmap.arrays import load_models
from pairpick.colmap.sift import require_camera
from pairpick.colmap.writing import write_database
from pairpick.core.errors import PairpickError
from pairpick.core.options import camera_is_given, optional_path
from pairpick.core.results import BAD, DOUBTFUL, Frame, Frames, Progress, Reason, Skipped
from pairpick.geometry.model import Model
from pairpick.indexing.build import update_index
from pairpick.pairing.rules import Rules
from pairpick.project import version_1
from pairpick.project.folder import Folder
from pairpick.project.inputs import gather_photos, name_inputs, require_inputs
from pairpick.project.layout import DATABASE, INDEX, PREVIOUS, SPARSE
from pairpick.project.record import Record, Settings
from pairpick.reconstruction import assessing
from pairpick.reconstruction.growth import carried_over
from pairpick.reconstruction.lenses import settle_lenses
from pairpick.reconstruction.modelling import Modelling
from pairpick.reconstruction.own_matcher import OwnMatcher
from pairpick.reconstruction.update import DatabaseUpdate
from pairpick.runtime.helper import Helper
from pairpick.runtime.workers import start_workers
from pairpick.store.catalog import Index, read_index

# The settings that a model depends on, beyond its photos and the lists of pairs.
_MAPPING = {
    *("max_features", "cameras", "camera_model", "camera_params", "seed", "keep_fixed"),
    *("k", "max_pairs", "min_chance", "max_gps_distance", "skip_same_shot", "keep_look_alikes"),
}
FEWEST_SHARED = 3  # photos of an old model, for a new one to be laid onto it
WORSE = 0.5  # of the points; a model with fewer is worse, though it has as many photos


class Mapped(NamedTuple):
    modelling: Modelling
    models: list[Model]  # largest first, the first in `frame`
    frame: Frame | None
    old: Model | None  # the largest before this run
    changed: bool


class Judged(NamedTuple):
    reasons: list[Reason]
    left_out: list[Skipped]
    assessment: Assessment | None
    worse: str


@dataclass
class Run:
    folder: Folder
    settings: Settings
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
        last, afresh = folder.pending or folder.record or Record({}), given.build.overwrite
        settings = given.over({} if afresh else last.settings, reset)
        if not (
            inputs := inputs or require_inputs([*map(Path, last.inputs.values())], folder.path)
        ):
            raise PairpickError("There is nothing to reconstruct; give photo folders or videos.")
        if camera_is_given(options := settings.match):
            colmap.call(require_camera, options.camera_model, options.camera_params)
        named = name_inputs(inputs, folder.path, last.inputs)
        record = replace(folder.record or last, inputs=named, settings=settings.remembered())
        if afresh or (folder.pending and not folder.pending.frame):
            record = replace(record, frame={})  # a run that resumes this one starts afresh too
        folder.begin(record, afresh)
        return cls(folder, settings, record, colmap, progress)

    def describe(self) -> tuple[Index, list[Frames]]:
        images, videos = gather_photos(self.record.inputs, self.folder.path, self.progress)
        index, within = self.folder.work / INDEX, [name for name in self.record.inputs if name]
        # Only a project with a model has something to lose to the wrong folder.
        guarded = self.folder.path if self.folder.has_model else None
        update_index([images], index, self.settings.build, self.progress, guarded, within)
        return read_index(index), videos

    @contextmanager
    def database(self, index: Index) -> Iterator[DatabaseUpdate[OwnMatcher]]:
        build, options, path = self.settings.build, self.settings.match, self.folder.work / DATABASE
        device = "cpu" if build.device == "cpu" else index.manifest.run["device"]
        masks = (masks := optional_path(build.masks)) and masks.resolve()
        with start_workers() as workers, write_database(path) as database:
            version_1.migrate(database)
            matcher = OwnMatcher(workers, device, options.max_features)
            yield DatabaseUpdate(
                database, path, index, matcher, options, masks, self.colmap, self.progress
            )

    def map(self, update: DatabaseUpdate[OwnMatcher], remap: bool) -> Mapped:
        """Keep the models, grow them, or map afresh, whichever is the least that will do."""
        index, before = update.index, self.record
        rules = Rules(
            index, self.settings.pairs, np.ones(len(index.photos), bool), index.photos.names
        )
        old = (
            self.colmap.call(load_models, self.folder.path / SPARSE)
            if self.folder.has_model
            else []
        )
        mapped_with = self._digest_settings(index, rules, before.settings)
        if (
            self.folder.record and not before.mapped_with
        ):  # version 1 has only its settings to go by
            before = replace(
                before, mapped_with=self._digest_settings(index, None, self.folder.record.settings)
            )
        same = bool(old and before.frame and not remap and mapped_with == before.mapped_with)
        update.add_photos(own=True, regroup=not same)
        settle_lenses(update)
        kept = carried_over(update.database, old) if same else []
        photos = sorted(update.database.names().items())
        self.record = replace(before, mapped_with=mapped_with, mapped_from=_digest(photos))
        modelling = Modelling(update, self.settings.pairs, self.settings.seed)
        if kept and (
            self.record.mapped_from == before.mapped_from or _all_tried(update, old, kept, before)
        ):
            modelling.resume(kept, before.zooming)
            return Mapped(modelling, kept, self._old_frame(update, kept[0]), old[0], False)
        if kept and before.verdict != BAD:
            models = modelling.grow(kept, before.zooming)
            return Mapped(modelling, models, self._old_frame(update, models[0]), old[0], True)
        models, frame = modelling.map_afresh(), None
        if models:
            lasting = old[0] if old and before.frame and before.verdict != BAD else None
            models[0], frame = self._framed(update, models[0], lasting)
            facts = (assessing.facts_of(update, model) for model in models[1:])
            models[1:] = [
                m.moved(find_frame(m, f, gps=False).move)
                for m, f in zip(models[1:], facts, strict=True)
            ]
        return Mapped(modelling, models, frame, old[0] if old else None, True)

    @staticmethod
    def _digest_settings(index: Index, rules: Rules | None, settings: dict[str, object]) -> str:
        chosen = sorted(
            (name, value) for name, value in settings.items() if name in _MAPPING and value != []
        )
        lists = [rules.named(index.photos.names) if rules else ([], [])]
        return _digest([chosen, lists])

    def _old_frame(self, update: DatabaseUpdate[OwnMatcher], model: Model) -> Frame:
        frame = Frame(**self.record.frame)
        if frame.origin:
            misses = gps_misses(model, assessing.facts_of(update, model), np.array(frame.origin))
            return replace(frame, gps_error=_root_mean_square(misses))
        return frame

    def _framed(
        self, update: DatabaseUpdate[OwnMatcher], model: Model, old: Model | None
    ) -> tuple[Model, Frame]:
        """On the old model's cameras if there is one, so that what was made from it still fits."""
        if old:
            _, rows, old_rows = np.intersect1d(model.names, old.names, return_indices=True)
            if len(rows) >= FEWEST_SHARED and (move := onto_cameras(model, rows, old, old_rows)):
                return (moved := model.moved(move)), self._old_frame(update, moved)
        fit: Fit = find_frame(model, assessing.facts_of(update, model))
        origin = fit.fixes.origin.tolist() if fit.fixes and fit.in_metres else None
        frame = Frame("gps" if origin else "upright", origin, _root_mean_square(fit.misses))
        return model.moved(fit.move), frame

    def judge(self, mapped: Mapped) -> Judged:
        modelling, models = mapped.modelling, mapped.models
        update, flags = (
            modelling.update,
            assessing.limiting_flags(self.settings.match, self.settings.pairs),
        )
        left_out = assessing.left_out(update.index, modelling.outcomes, modelling.rules, models)
        reasons = list(assessing.wrong_flags(update, modelling.zooming))
        assessment, worse = None, self.record.worse
        if models:
            assessment = assessing.assess(update, modelling.sound(), models[0], flags)
            # Where a flag is the cause, the model's other faults follow from it.
            reasons = reasons or [
                *assessment.reasons(),
                *assessing.on_look_alikes(modelling.suspects, update.index),
            ]
        else:
            reasons = reasons or [assessing.without_model(modelling.outcomes, flags)]
        reasons += assessing.on_left_out(update.index, left_out, flags) if models else ()
        if mapped.changed:
            worse = self._worse(mapped, verdict_of(reasons)) if mapped.old and models else ""
        if worse:
            remedy = f"The previous model is in {PREVIOUS}/0. Undo the change, and run again."
            reasons.append(Reason("worse", DOUBTFUL, worse, remedy, []))
        return Judged(worst_first(reasons), left_out, assessment, worse)

    def _worse(self, mapped: Mapped, verdict: str) -> str:
        """Photos that the user has deleted don't count."""
        (new, *_), old = mapped.models, mapped.old
        assert old
        root = Path(mapped.modelling.update.index.manifest.images)
        lasting = sum((root / name).exists() for name in old.names)
        if len(new) < lasting:
            return f"It is worse than the previous model, with {len(new)} photos against {lasting}."
        if len(new.points) < WORSE * len(old.points) * lasting / len(old):
            return (
                f"It is worse than the previous model, with {len(new.points):,} points against "
                f"{len(old.points):,}."
            )
        if verdict == BAD != self.record.verdict:
            return "It is worse than the previous model, which was not bad."
        return ""

    def finished_record(self, mapped: Mapped, judged: Judged) -> Record:
        frame = asdict(mapped.frame) if mapped.frame else {}
        zooming, verdict = list(mapped.modelling.zooming), verdict_of(judged.reasons)
        return replace(
            self.record, frame=frame, verdict=verdict, zooming=zooming, worse=judged.worse
        )


def _all_tried(
    update: DatabaseUpdate[OwnMatcher], old: list[Model], kept: list[Model], before: Record
) -> bool:
    """For version 1, which has no digest of its photos: none is new, and none is gone."""
    if before.mapped_from or [m.names for m in old] != [m.names for m in kept]:
        return False
    return update.added == 0


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def _root_mean_square(misses: np.ndarray) -> float | None:
    return round(float(np.sqrt(np.mean(misses**2))), 3) if len(misses) else None
