"""All the reasons against a run's model, among them that the one before it was better."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pairpick.core.errors import count
from pairpick.core.results import BAD, DOUBTFUL, Reason, Skipped
from pairpick.sfm.project.layout import PREVIOUS
from pairpick.sfm.project.run import Mapped, Run
from pairpick.sfm.verdict import assessing
from pairpick.sfm.verdict.checks import Assessment, verdict_of, worst_first

# A model with less than this share of the previous one's points is worse, even if it has as many
# photos.
WORSE = 0.5


class RunVerdict(NamedTuple):
    reasons: list[Reason]  # against the run as a whole, worst first
    left_out: list[Skipped]
    assessments: list[Assessment]  # of each model
    by_model: dict[int, list[Reason]]  # for the largest model of each scene


def verdict_on_run(run: Run, mapped: Mapped) -> RunVerdict:
    modelling, models, builder = mapped.modelling, mapped.models, mapped.modelling.builder
    index, flags = builder.index, assessing.limiting_flags(run.settings.match, run.settings.pairs)
    left_out = assessing.left_out(
        index,
        builder.mirrored,
        modelling.matching.tried_pairs,
        modelling.matching.rules,
        models,
        modelling.scenes,
    )
    # Where a flag is the cause, the model's other faults follow from it.
    wrong = list(assessing.wrong_flags(builder, modelling.zooming))
    if not models:
        if run.settings.match.camera_params and not flags:
            flags = "--camera-params, or see that they are in the order of the --camera-model"
        reason = assessing.without_model(modelling.matching.tried_pairs, flags)
        return RunVerdict(wrong or [reason], left_out, [], {})
    assessments = [assessing.assess(modelling.matching, model, flags) for model in models]
    scene_of = dict(zip(index.photos.names, modelling.scenes.tolist(), strict=True))
    mains = {scene_of[model.names[0]]: n for n, model in reversed(list(enumerate(models)))}
    by_model = {}
    for number in sorted(mains.values()):
        # A photo whose scene has no model, or that could not be read, counts against the first.
        own = [photo for photo in left_out if mains.get(scene_of.get(photo.name, -1), 0) == number]
        found = [reason for reason in wrong if set(reason.photos) & set(models[number].names)]
        found = found or [
            *assessments[number].reasons(),
            *assessing.on_look_alikes(modelling.matching.suspects, index, models[number]),
        ]
        if found and run.settings.match.hold_camera:
            text = "The lens is held, and a wrong one causes such faults."
            remedy = "Check --camera-params against the photos' size, or pass --reset hold-camera."
            found.append(Reason("camera", DOUBTFUL, text, remedy, []))
        if (frame := mapped.frames[number]).origin and frame.gps_error != assessments[
            number
        ].fit.error:
            found += assessing.on_growth(modelling.best_fit(models[number]), frame)
        by_model[number] = worst_first([*found, *assessing.on_left_out(index, own, flags)])
    reasons = [
        replace(
            reason,
            level=DOUBTFUL if number else reason.level,
            text=f"In model {number}: " * (len(by_model) > 1) + reason.text,
        )
        for number, own_reasons in by_model.items()
        for reason in own_reasons
    ]
    if worse := _how_worse(run, mapped, verdict_of(reasons)):
        remedy = f"That one is in {PREVIOUS}/. If you did not mean this, undo the change."
        reasons.append(
            Reason("worse", DOUBTFUL, f"It is worse than the previous model, {worse}.", remedy, [])
        )
    return RunVerdict(worst_first(reasons), left_out, assessments, by_model)


def _how_worse(run: Run, mapped: Mapped, verdict: str) -> str:
    """Says how the new model is worse than the previous one, or returns "" if it is not.

    Photos that the user has deleted don't count, and nor does a model of other photos.
    """
    new, before = mapped.models[0], run.folder.record
    formerly = [old for old, now in mapped.successors.items() if now == 0]
    old = next(iter(mapped.old[min(formerly, default=0) :]), None)
    other = run.settings.build.overwrite and before and before.inputs != run.record.inputs
    if not (old and mapped.changed) or other:
        return ""
    root = Path(mapped.modelling.builder.index.manifest.images)
    keys = set(mapped.modelling.builder.index.photos.facts["key"].tolist())
    lasting = sum(run.had.get(name) in keys or (root / name).exists() for name in old.names)
    if len(new) < lasting:
        return f"with {count(len(new), 'photo')} against {lasting:,}"
    if len(new.points) < WORSE * len(old.points) * lasting / len(old):
        return f"with {len(new.points):,} points against {len(old.points):,}"
    return "which was not bad" if verdict == BAD != run.record.verdict else ""
