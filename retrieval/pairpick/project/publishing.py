"""Write a run's results, and all that is derived from them, into the project's folder."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from pairpick.assessment.verdict import verdict_of
from pairpick.colmap.arrays import save_model
from pairpick.colmap.splat import write_splat
from pairpick.core.results import BAD, Frames, Reconstruction
from pairpick.pairing.selection import select_pairs
from pairpick.project.inputs import remove_unused
from pairpick.project.layout import DATABASE, FRAME, GEOJSON, PLY, PREVIOUS, REPORT, SPARSE, SPLAT
from pairpick.project.reasons import Judged
from pairpick.project.record import Record, write_record
from pairpick.project.run import Mapped, Run
from pairpick.reconstruction import model_files
from pairpick.reconstruction.assessing import chosen_cameras, facts_of
from pairpick.report.contents import Topic
from pairpick.report.model import model_contents
from pairpick.report.page import write_page
from pairpick.runtime.commands import DENYING, own_command


def sum_up(
    run: Run, mapped: Mapped, judged: Judged, videos: list[Frames], output: Path
) -> Reconstruction:
    """`output` is the folder as the user spelled it."""
    update, models = mapped.modelling.update, mapped.models
    index = update.index
    located = bool(models) and np.isfinite(facts_of(update, models[0]).places[:, 0]).any()
    return Reconstruction(
        photos=len(index.photos) + len(index.manifest.skipped),
        models=list(map(model_files.summary_of, models)),
        left_out=judged.left_out,
        sparse=str(output / SPARSE) if models else "",
        images=index.manifest.images,
        videos=videos,
        report=str(output / REPORT) if models or not run.folder.has_model else "",
        splat=str(output / SPLAT) if models and run.settings.splat else "",
        look_alikes=mapped.modelling.suspects.named(index.photos.names),
        with_fixed_content=int((index.fixed.mask_of >= 0).sum()),
        poses=model_files.poses_of(models[0], mapped.frame) if models else [],
        verdict=verdict_of(judged.reasons),
        reasons=judged.reasons,
        cameras=chosen_cameras(update, models[0]) if models else [],
        frame=mapped.frame,
        ply=str(output / PLY) if models else "",
        geojson=str(output / GEOJSON) if located else "",
    )


def publish(run: Run, mapped: Mapped, judged: Judged, result: Reconstruction) -> None:
    folder, before = run.folder, run.folder.record or Record({})
    frame, zooming = asdict(mapped.frame) if mapped.frame else {}, list(mapped.modelling.zooming)
    record = replace(run.record, frame=frame, verdict=result.verdict, zooming=zooming)
    # A bad model never pushes a better one out of previous/.
    retiring = mapped.changed and folder.has_model
    retiring &= before.verdict != BAD or before.previous.get("verdict", BAD) == BAD
    if retiring:
        record = replace(
            record, previous={n: getattr(before, n) for n in ("verdict", "frame", "inputs")}
        )
    kept = {PREVIOUS: not retiring, SPARSE: not mapped.changed}
    splat = [name for name in folder.ledger.files if name.startswith(f"{SPLAT}/")]
    # One without the smaller copies is from a release that wrote none.
    whole = folder.ledger.has(f"{SPLAT}/images_4") and all(
        (folder.path / name).exists() for name in splat
    )
    kept[SPLAT] = run.settings.splat and whole and not mapped.changed
    with folder.publishing(lambda name: kept.get(name.partition("/")[0], False)) as stage:
        if retiring:
            folder.stage_previous(stage)
        if mapped.models:
            _write_model(
                run, mapped, result, stage, with_splat=run.settings.splat and not kept[SPLAT]
            )
        _write_report(run, mapped, judged, result, stage / REPORT)
        write_record(record, stage)
        mapped.modelling.update.database.close()
    remove_unused(folder.path, _inputs(before) + _inputs(folder.pending), _inputs(record))


def _inputs(record: Record | None) -> list[tuple[str, str]]:
    return [*record.inputs.items(), *record.previous.get("inputs", {}).items()] if record else []


def _write_model(
    run: Run, mapped: Mapped, result: Reconstruction, stage: Path, with_splat: bool
) -> None:
    update, (largest, *_), frame = mapped.modelling.update, mapped.models, mapped.frame
    assert frame
    for number, model in enumerate(mapped.models if mapped.changed else ()):
        run.colmap.call(save_model, model, run.folder.work / DATABASE, stage / SPARSE / str(number))
    model_files.write_frame(frame, stage / SPARSE / FRAME)
    model_files.write_points(largest, stage / PLY)
    if result.geojson:
        model_files.write_cameras(largest, frame, facts_of(update, largest).places, stage / GEOJSON)
    if with_splat:
        source = (stage if mapped.changed else run.folder.path) / SPARSE / "0"
        photos = update.index.photos
        files = dict(zip(photos.names, update.files, strict=True))
        turns = dict(zip(photos.names, photos.facts["orientation"].tolist(), strict=True))
        run.colmap.call(write_splat, source, files, turns, stage / SPLAT)


def _write_report(
    run: Run, mapped: Mapped, judged: Judged, result: Reconstruction, path: Path
) -> None:
    modelling, index = mapped.modelling, mapped.modelling.update.index
    found = judged.assessment
    topic = Topic(
        select_pairs(index, run.settings.pairs, modelling.outcomes.present),
        own_command("reconstruct", "-o", run.folder.path, *DENYING),
        modelling.outcomes,
        modelling.suspects,
        model_contents(found.model, index, found.angles * ~found.without_depth) if found else None,
        [len(model) for model in mapped.models],
        result,
        modelling.rules.denied,
    )
    write_page(topic, path, run.progress)
