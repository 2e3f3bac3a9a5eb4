"""All the reasons against a run's model, among them that the one before it was better."""

from pathlib import Path
from typing import NamedTuple

from pairpick.assessment.verdict import Assessment, verdict_of, worst_first
from pairpick.core.errors import count
from pairpick.core.results import BAD, DOUBTFUL, Reason, Skipped
from pairpick.project.layout import PREVIOUS
from pairpick.project.run import Mapped, Run
from pairpick.reconstruction import assessing

WORSE = 0.5  # of the points; a model with fewer is worse, though it has as many photos


class Judged(NamedTuple):
    reasons: list[Reason]  # worst first
    left_out: list[Skipped]
    assessment: Assessment | None


def judge_run(run: Run, mapped: Mapped) -> Judged:
    modelling, models, update = mapped.modelling, mapped.models, mapped.modelling.update
    flags = assessing.limiting_flags(run.settings.match, run.settings.pairs)
    left_out = assessing.left_out(update.index, modelling.outcomes, modelling.rules, models)
    # Where a flag is the cause, the model's other faults follow from it.
    reasons = list(assessing.wrong_flags(update, modelling.zooming))
    if not models:
        return Judged(
            reasons or [assessing.without_model(modelling.outcomes, flags)], left_out, None
        )
    assessment = assessing.assess(update, modelling.sound(), models[0], flags)
    reasons = reasons or [
        *assessment.reasons(),
        *assessing.on_look_alikes(modelling.suspects, update.index),
    ]
    reasons += assessing.on_left_out(update.index, left_out, flags)
    if worse := _how_worse(run, mapped, verdict_of(reasons)):
        remedy = f"That one is in {PREVIOUS}/0. If you did not mean this, undo the change."
        reasons.append(
            Reason("worse", DOUBTFUL, f"It is worse than the previous model, {worse}.", remedy, [])
        )
    return Judged(worst_first(reasons), left_out, assessment)


def _how_worse(run: Run, mapped: Mapped, verdict: str) -> str:
    """Photos that the user has deleted don't count, and nor does a model of other photos."""
    (new, *_), old, before = mapped.models, mapped.old, run.folder.record
    other = run.settings.build.overwrite and before and before.inputs != run.record.inputs
    if not (old and mapped.changed) or other:
        return ""
    root = Path(mapped.modelling.update.index.manifest.images)
    lasting = sum((root / name).exists() for name in old.names)
    if len(new) < lasting:
        return f"with {count(len(new), 'photo')} against {lasting:,}"
    if len(new.points) < WORSE * len(old.points) * lasting / len(old):
        return f"with {len(new.points):,} points against {len(old.points):,}"
    return "which was not bad" if verdict == BAD != run.record.verdict else ""
