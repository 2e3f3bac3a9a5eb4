"""Towards a model: frames from a video, a COLMAP database, repairs, and the mapper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pairpick.api.boundary import public
from pairpick.colmap.model import require_pycolmap
from pairpick.core.errors import PairpickError, count, listing, warn
from pairpick.core.formats import require_holdable, warn_of_unreadable
from pairpick.core.names import Renamings
from pairpick.core.options import (
    BuildOptions,
    ExportOptions,
    MatchOptions,
    PairOptions,
    PathName,
    as_paths,
    camera_is_given,
    optional_path,
    starting_model,
)
from pairpick.core.results import (
    Frames,
    NoModel,
    Progress,
    Reconstruction,
    Skipped,
    Standing,
    silent,
)
from pairpick.indexing.build import update_index
from pairpick.indexing.default_place import default_index
from pairpick.indexing.remembered import with_remembered
from pairpick.runtime.commands import own_command
from pairpick.runtime.helper import Helper
from pairpick.runtime.ledger import Ledger
from pairpick.runtime.outputs import (
    sole_writer,
    write_lines,
)
from pairpick.runtime.overwriting import require_output, require_outside
from pairpick.store.catalog import read_index


@public
def reconstruct(
    inputs: PathName | Sequence[PathName],
    output: PathName,
    options: MatchOptions | None = None,
    *,
    splat: bool = False,
    seed: int = 0,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    remap: bool = False,
    reset: Sequence[str] = (),
    progress: Progress = silent,
) -> Reconstruction:
    """Reconstruct COLMAP models from photo folders and videos, in the project `output`.

    A project remembers its inputs, so they may be `[]`. A setting that is left at its default here
    takes the value that the project remembers, unless `reset` names it.
    """
    from pairpick.report.project import write_project_page
    from pairpick.sfm.backend.cameras import require_camera
    from pairpick.sfm.project.folder import claim_folder, require_room
    from pairpick.sfm.project.inputs import require_inputs
    from pairpick.sfm.project.publishing import publish, sum_up
    from pairpick.sfm.project.reasons import verdict_on_run
    from pairpick.sfm.project.record import Settings
    from pairpick.sfm.project.run import Run

    require_pycolmap()
    groups = options or MatchOptions(), build or BuildOptions(), pairs or PairOptions()
    given, path = Settings(*groups, splat, seed), Path(output).absolute()
    sources = require_inputs(as_paths(inputs), Path(output))
    require_room(path, with_inputs=bool(sources))
    with Helper("COLMAP", progress) as colmap:
        if camera_is_given(given.match) and not path.exists():  # so that a typo leaves nothing
            colmap.call(require_camera, starting_model(given.match), given.match.camera_params)
        with claim_folder(path, given.build.overwrite) as folder:
            run = Run.start(folder, sources, given, reset, colmap, progress)
            index, videos = run.describe()
            with run.database(index) as builder:
                mapped = run.map(builder, remap)
                run_verdict = verdict_on_run(run, mapped)
                result = sum_up(run, mapped, run_verdict, videos, Path(output))
                if result.report:
                    publish(
                        run,
                        mapped,
                        result,
                        partial(write_project_page, run, mapped, run_verdict, result),
                    )
            return _require_model(result)


def _require_model(result: Reconstruction) -> Reconstruction:
    if result.models:
        return result
    [reason, *_] = result.reasons
    rest = f"{result.report} shows what matched." if result.report else "Nothing was changed."
    error = NoModel(f"{reason.text} {reason.remedy} {rest}")
    error.result = result
    raise error


@public
def extract_frames(video: PathName, output: PathName, *, progress: Progress = silent) -> Frames:
    """Write the sharp, well-spaced frames of a video into the folder `output`."""
    from pairpick.photos.video.frames import write_frames

    return write_frames(Path(video), Path(output), progress)


@public
def map_database(
    images: PathName,
    project: PathName,
    output: PathName,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Reconstruction:
    """Run COLMAP's mapper on a database, which stays as it is. Models go to `output`/0, 1, ..."""
    from pairpick.colmap.database import open_database
    from pairpick.sfm.backend.mapper import Job, map_into
    from pairpick.sfm.backend.tried_pairs import read_tried_pairs
    from pairpick.sfm.mapping.model_files import poses_of, summary_of
    from pairpick.sfm.verdict.assessing import (
        NOT_PLACED,
        TRY_RECONSTRUCT,
        reasons_by_database,
        without_model,
    )
    from pairpick.sfm.verdict.checks import verdict_of

    require_pycolmap()
    images, project, folder = Path(images).absolute(), Path(project), Path(output)
    with open_database(project) as database:
        known = list(database.wanted_names().values())
        if not (names := [name for name in known if (images / name).is_file()]) and known:
            raise PairpickError(f"{images} has no {known[0]!r}; give the database's photo folder.")
        tried_pairs = read_tried_pairs(database, names, project)
        pairs = database.pair_ids(names, tried_pairs.verified)
    if gone := sorted(set(known) - set(names)):
        warn(f"Left out, since {images} no longer has them: {listing(gone, 3)}.")
    # Where the photos are in several subfolders, the folder that holds those may hold results too.
    tops = sorted({images / name.partition("/")[0] if "/" in name else images for name in names})
    require_outside(folder, photo_folders := tops if tops[1:] else [images])
    ledger = Ledger(folder, "map", photo_folders).recover()
    in_project = Ledger(folder.parent, "reconstruct").has(folder.name)
    if in_project or (ledger.strangers() and not ledger.has("0")):
        raise PairpickError(f"{folder} holds files that would be replaced; choose a new folder.")
    with Helper("COLMAP", progress) as colmap, ledger.staging() as stage:
        job = Job(project.absolute(), pairs, len(names), seed)
        models = colmap.call(map_into, job, images, stage.absolute())
        placed = set(models[0].names if models else ())
        reasons = [without_model(tried_pairs, "", TRY_RECONSTRUCT)]
        if models:
            with open_database(project) as database:
                reasons = reasons_by_database(models[0], database, names, tried_pairs)
        result = Reconstruction(
            photos=len(names),
            models=list(map(summary_of, models)),
            left_out=[Skipped(n, NOT_PLACED) for n in names if n not in placed],
            sparse=str(folder),
            images=str(images),
            poses=poses_of(models[0], None) if models else [],
            verdict=verdict_of(reasons),
            reasons=reasons,
        )
        return _require_model(result)


@public
def match(
    images: PathName | Sequence[PathName],
    project: PathName,
    options: MatchOptions | None = None,
    *,
    index: PathName | None = None,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    reset: Sequence[str] = (),
    progress: Progress = silent,
) -> Standing:
    """Make or extend a COLMAP database, until it is ready for the mapper."""
    from pairpick.pairs.rules import vet_lists
    from pairpick.photos.orientation import MIRRORED, UNMIRROR
    from pairpick.runtime.gpu import find_device
    from pairpick.runtime.workers import start_workers
    from pairpick.sfm.backend.cameras import require_camera
    from pairpick.sfm.backend.writing import write_database
    from pairpick.sfm.matching.database_builder import DatabaseBuilder, require_same_photos
    from pairpick.sfm.matching.lenses import settle_lenses
    from pairpick.sfm.matching.matcher import ONLY_SHARE, Matcher
    from pairpick.sfm.matching.pair_matching import PairMatching

    options, pairs = options or MatchOptions(), pairs or PairOptions()
    given, project = as_paths(images), Path(project)
    folder = Path(index or default_index(given, project))
    build = with_remembered(build, folder, given, reset)
    require_outside(project, filter(Path.is_dir, given), folder)

    def vet(root: Path, names: list[str], renamings: Renamings) -> None:
        remedy = "Rename the files, or match a tree from --safe-names DIR."
        require_holdable("colmap", names, remedy)
        require_same_photos(project, names)
        warn_of_unreadable("colmap", names, "`pairpick reconstruct` reads them.")
        vet_lists(pairs, root, names, renamings)

    with Helper("COLMAP") as colmap:
        colmap.call(require_camera, starting_model(options), options.camera_params)
        updated = update_index(
            given, folder, build, progress, optional_path(index), vet=vet, quick=True
        )
        opened, masks, path = read_index(folder), optional_path(build.masks), project.absolute()
        masks = masks and masks.resolve()
        with (
            sole_writer(folder / "match.lock", f"matching {project}"),
            write_database(project) as database,
            start_workers(photos=len(opened.photos)) as workers,
        ):
            device = find_device(build.device)
            matcher = Matcher(workers, device, options.max_features, share=ONLY_SHARE)
            builder = DatabaseBuilder(
                database, path, opened, matcher, options, masks, colmap, progress
            )
            earlier = builder.tried_pairs().verified if database.with_features() else None
            builder.add_photos(regroup=camera_is_given(options) or options.cameras != "auto")
            settle_lenses(builder, users=True)
            tried_pairs = (matching := PairMatching(builder, pairs)).tried_pairs
            # Match the earlier pairs again, so that a new camera or new features lose none of them.
            if earlier:
                lasting = tried_pairs.present[earlier.a] & tried_pairs.present[earlier.b]
                tried_pairs = builder.try_pairs(earlier.take(lasting), tried_pairs)
            matching.match(tried_pairs)
    root = given[0] if len(given) == 1 else Path(opened.manifest.images)
    command = own_command("map", root, "--project", project, "-o", project.with_name("sparse"))
    standing = matching.tried_pairs.standing(opened.photos.names, opened.originals)
    if mirrored := [opened.photos.names[n] for n in np.flatnonzero(builder.mirrored)]:
        warn(f"Left out, as they are {MIRRORED}: {listing(mirrored, 3)}. {UNMIRROR}")
    if not standing.verified:
        warn(
            f"None of {count(standing.tried, 'pair')} verified, so there is nothing to map. The "
            "photos must overlap, and any --camera-model and --camera-params must fit them."
        )
        command = ""
    return replace(
        standing,
        index=str(folder),
        changes=updated.changes,
        next_command=command,
        look_alikes=matching.suspects.named(opened.photos.names),
    )


@public
def restore(project: PathName) -> int:
    """Put the pairs set aside as look-alikes back into a COLMAP database. Returns how many."""
    from pairpick.colmap.database import DENIED, open_database
    from pairpick.sfm.backend.writing import write_database

    with open_database(Path(project)) as database:
        database.names()  # refuses a file of another kind, before it is opened for writing
    with write_database(Path(project)) as writer:
        count = writer.put_back() - len(writer.excluded_pairs())
        writer.set_aside([])
        writer.forget_notes(DENIED)
        return count


@public
def repair(
    index: PathName,
    project: PathName,
    output: PathName,
    *,
    pairs: PairOptions | None = None,
    look_alikes: PathName | None = None,
    prefix: str = "",
    strip_prefix: str = "",
) -> Standing:
    """Write the untried pairs that may join a COLMAP database's groups, or strengthen them.

    The file `look_alikes` gets the verified pairs that are suspected of folding the model.
    """
    from pairpick.pairs.pair_list import next_command, written_names
    from pairpick.pairs.selection import DEFAULT_PER_PHOTO
    from pairpick.sfm.matching.repair import propose
    from pairpick.sfm.matching.suspects import read_verified

    opened, pairs, output = read_index(Path(index)), pairs or PairOptions(), Path(output)
    naming = ExportOptions(project=project, prefix=prefix, strip_prefix=strip_prefix)
    names = written_names(opened, naming)
    listed = optional_path(look_alikes)
    for path in filter(None, (output, listed)):
        require_output(path)
    if listed and listed.resolve() == output.resolve():
        raise PairpickError("--look-alikes would replace the pair list; give it another file.")
    tried_pairs, rules, suspects = read_verified(Path(project), names, opened, pairs)
    if len(tried_pairs.codes) == 0:
        raise PairpickError(
            f"{project} has no matched pairs to repair; match the list from `export` first."
        )
    proposal = propose(
        opened, tried_pairs, rules, pairs.max_pairs or (pairs.k or DEFAULT_PER_PHOTO) * len(names)
    )
    used = np.unique(np.concatenate([*proposal.edges, *(suspects.edges if listed else ())]))
    require_holdable("colmap", (names[n] for n in used), "Rename the files.")
    write_lines(output, (f"{names[a]} {names[b]}" for a, b in zip(*proposal.edges, strict=True)))
    found = suspects.named(names)
    if listed:
        write_lines(listed, map(" ".join, found.pairs))
    return replace(
        tried_pairs.standing(names, opened.originals),
        look_alikes=found,
        index=str(Path(index)),
        proposed=proposal.by_reason(),
        next_command=next_command(naming, pairs, output, opened, len(proposal.reasons), names),
    )
