"""Write a run's results, and all that is derived from them, into the project's folder."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from pairpick.core.names import former_names
from pairpick.core.results import BAD, Frames, Reconstruction
from pairpick.photos.finding import find_among
from pairpick.sfm.backend.arrays import save_model, save_points, save_without
from pairpick.sfm.backend.splat import write_splat
from pairpick.sfm.mapping import model_files
from pairpick.sfm.project.inputs import remove_unused
from pairpick.sfm.project.layout import (
    DATABASE,
    FRAME,
    GEOJSON,
    PLY,
    PREVIOUS,
    REPORT,
    SPARSE,
    SPLAT,
    of_model,
)
from pairpick.sfm.project.numbering import move_users_files
from pairpick.sfm.project.reasons import RunVerdict
from pairpick.sfm.project.record import ProjectRecord, write_record
from pairpick.sfm.project.run import Mapped, Run
from pairpick.sfm.verdict.assessing import chosen_cameras, facts_of
from pairpick.sfm.verdict.checks import verdict_of


def sum_up(
    run: Run, mapped: Mapped, run_verdict: RunVerdict, videos: list[Frames], output: Path
) -> Reconstruction:
    """Builds the result of a run. `output` is the folder as the user spelled it."""
    builder, models = mapped.modelling.builder, mapped.models
    index = builder.index
    located = bool(models) and np.isfinite(facts_of(builder, models[0]).places[:, 0]).any()
    return Reconstruction(
        photos=len(index.photos) + len(index.manifest.skipped),
        models=[
            replace(
                model_files.summary_of(model),
                verdict=verdict_of(run_verdict.by_model[n]) if n in run_verdict.by_model else "",
                reasons=run_verdict.by_model.get(n, []),
                frame=mapped.frames[n],
                lenses=chosen_cameras(builder, model),
            )
            for n, model in enumerate(models)
        ],
        left_out=run_verdict.left_out,
        sparse=str(output / SPARSE) if models else "",
        images=index.manifest.images,
        videos=videos,
        changes=run.changes,
        report=str(output / REPORT) if models or not run.folder.has_model else "",
        splat=str(output / SPLAT) if models and run.settings.splat else "",
        look_alikes=mapped.modelling.matching.suspects.named(index.photos.names),
        with_fixed_content=int((index.fixed.mask_of >= 0).sum()),
        poses=model_files.poses_of(models[0], mapped.frames[0]) if models else [],
        verdict=verdict_of(run_verdict.reasons),
        reasons=run_verdict.reasons,
        cameras=chosen_cameras(builder, models[0]) if models else [],
        frame=next(iter(mapped.frames), None),
        ply=str(output / PLY) if models else "",
        geojson=str(output / GEOJSON) if located else "",
        denied=run.denied,
    )


def publish(
    run: Run, mapped: Mapped, result: Reconstruction, write_report: Callable[[Path], None]
) -> None:
    folder, before = run.folder, run.folder.record or ProjectRecord({})
    (frame, *others), zooming = (
        [*map(asdict, mapped.frames)] or [{}],
        list(mapped.modelling.zooming),
    )
    record = replace(
        run.record, frame=frame, other_frames=others, verdict=result.verdict, zooming=zooming
    )
    record = replace(record, verdicts=[model.verdict for model in result.models])
    # A bad model never pushes a better one out of previous/.
    retiring = mapped.changed and folder.has_model
    retiring &= before.verdict != BAD or before.previous.get("verdict", BAD) == BAD
    if retiring:
        record = replace(
            record, previous={n: getattr(before, n) for n in ("verdict", "frame", "inputs")}
        )
    kept = {PREVIOUS: not retiring, SPARSE: not mapped.changed}
    for splat in (of_model(SPLAT, number) for number in range(len(mapped.models))):
        files = [name for name in folder.ledger.files if name.startswith(f"{splat}/")]
        # A splat folder without the downscaled images is from a release that wrote none.
        whole = folder.ledger.has(f"{splat}/images_4") and all(
            (folder.path / name).exists() for name in files
        )
        kept[splat] = run.settings.splat and whole and not mapped.changed
    with folder.publishing(lambda name: kept.get(name.partition("/")[0], False)) as stage:
        if retiring:
            folder.stage_previous(stage)
        _leave_out_of_previous(run, mapped, stage, retiring)
        for number in range(len(mapped.models)):
            with_splat = run.settings.splat and not kept[of_model(SPLAT, number)]
            _write_model(run, mapped, number, stage, with_splat)
        write_report(stage / REPORT)
        write_record(record, stage)
        mapped.modelling.builder.database.close()
    if mapped.changed:
        move_users_files(folder.ledger, len(mapped.old), mapped.successors)
    remove_unused(folder.path, _inputs(before) + _inputs(folder.pending), _inputs(record))


def _leave_out_of_previous(run: Run, mapped: Mapped, stage: Path, retiring: bool) -> None:
    """Excluded photos may be private, so the earlier models are staged again without them."""
    build, index = run.settings.build, mapped.modelling.builder.index
    if not (build.exclude or build.include or build.image_list):
        return
    renamings, root = index.manifest.renamings, Path(index.manifest.images)
    taken = {*index.photos.names, *(entry["name"] for entry in index.manifest.skipped)}
    left_out = set(find_among([root], [*filter(None, run.record.inputs)]).names) - taken
    hidden = left_out.union(*(former_names(name, renamings) for name in left_out)) - taken
    for source in ((stage if retiring else run.folder.path) / PREVIOUS).glob("*/images.bin"):
        target = stage / PREVIOUS / source.parent.name
        run.colmap.call(save_without, source.parent, hidden, build.exclude, target)


def _inputs(record: ProjectRecord | None) -> list[tuple[str, str]]:
    return [*record.inputs.items(), *record.previous.get("inputs", {}).items()] if record else []


def _write_model(run: Run, mapped: Mapped, number: int, stage: Path, with_splat: bool) -> None:
    builder, model, frame = mapped.modelling.builder, mapped.models[number], mapped.frames[number]
    source = (stage if mapped.changed else run.folder.path) / SPARSE / str(number)
    if mapped.changed:
        run.colmap.call(save_model, model, run.folder.work / DATABASE, source)
    model_files.write_frame(frame, stage / SPARSE / of_model(FRAME, number))
    run.colmap.call(save_points, source, stage / of_model(PLY, number))
    if np.isfinite((places := facts_of(builder, model).places)[:, 0]).any():
        model_files.write_cameras(model, frame, places, stage / of_model(GEOJSON, number))
    if with_splat:
        photos = builder.index.photos
        files = dict(zip(photos.names, builder.files, strict=True))
        turns = dict(zip(photos.names, photos.facts["orientation"].tolist(), strict=True))
        run.colmap.call(write_splat, source, files, turns, stage / of_model(SPLAT, number))
