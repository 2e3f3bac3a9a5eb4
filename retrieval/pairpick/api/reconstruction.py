"""Towards a model: frames from a video, a COLMAP database, repairs, and the mapper."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError
from pairpick.core.formats import require_holdable, warn_of_unreadable
from pairpick.core.options import (
    BuildOptions,
    ExportOptions,
    MatchOptions,
    PairOptions,
    PathName,
    as_paths,
    optional_path,
)
from pairpick.core.results import Frames, Progress, Reconstruction, Skipped, Standing, silent
from pairpick.indexing.build import update_index
from pairpick.photos.finding import choose_photos
from pairpick.runtime.commands import DENYING, own_command
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import (
    default_index,
    replacing_folder,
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
    progress: Progress = silent,
) -> Reconstruction:
    """From photo folders and videos to COLMAP models in the folder `output`."""
    from pairpick.colmap import sift
    from pairpick.colmap.overview import overview
    from pairpick.colmap.splat import write_splat
    from pairpick.colmap.writing import write_database
    from pairpick.pairing.rules import Rules
    from pairpick.pairing.selection import select_pairs
    from pairpick.reconstruction import workspace
    from pairpick.reconstruction.mapping import left_out, map_and_mend
    from pairpick.reconstruction.matcher import OwnMatcher
    from pairpick.reconstruction.matching import Filler
    from pairpick.reconstruction.rounds import budget_of, run_rounds
    from pairpick.report.contents import Subject
    from pairpick.report.page import write_page
    from pairpick.runtime.workers import start_workers

    options, build, pairs = (
        options or MatchOptions(),
        build or BuildOptions(),
        pairs or PairOptions(),
    )
    folder = Path(output).absolute()
    sources = workspace.require_inputs(as_paths(inputs), Path(output))
    project, sparse = folder / workspace.DATABASE, folder / workspace.SPARSE
    with Helper("COLMAP", progress) as colmap, start_workers() as workers:
        colmap.call(sift.require_camera, options.camera_model, options.camera_params)
        with workspace.claim_folder(folder):
            images, videos = workspace.gather_photos(sources, folder, progress)
            update_index([images], folder / workspace.INDEX, build, progress)
            index = read_index(folder / workspace.INDEX)
            device = "cpu" if build.device == "cpu" else index.manifest.run["device"]
            with write_database(project) as database:
                matcher = OwnMatcher(workers, device, options.max_features)
                filler = Filler(database, project, index, matcher, colmap, progress)
                filler.add_photos(options, _masks(build), own=True)
                # From no pairs, so that a resumed run tries what a clean one would.
                outcomes, _ = run_rounds(index, filler.outcomes().only([]), pairs, filler.try_pairs)
                rules = Rules(index, pairs, outcomes.present, index.photos.names)
                spare = budget_of(pairs, outcomes) - len(outcomes.codes)
                models, suspects = map_and_mend(filler, outcomes, rules, spare, sparse, seed)
                outcomes = filler.outcomes()
            result = Reconstruction(
                photos=len(index.photos) + len(index.manifest.skipped),
                models=models,
                left_out=left_out(index, outcomes, models),
                sparse=str(Path(output, workspace.SPARSE)),
                images=str(images),
                videos=videos,
                report=str(Path(output, workspace.REPORT)),
                splat=str(Path(output, workspace.SPLAT)) if splat else "",
                look_alikes=suspects.named(index.photos.names),
                with_fixed_content=int((index.fixed.mask_of >= 0).sum()),
            )
            command = own_command(
                "reconstruct", *map(Path.absolute, sources), "-o", folder, *DENYING
            )
            subject = Subject(
                select_pairs(index, pairs, outcomes.present),
                command,
                outcomes,
                suspects,
                colmap.call(overview, sparse / "0", index.photos.names) if models else None,
                [len(model.registered) for model in models],
                result.left_out,
            )
            write_page(subject, Path(result.report), progress)
            _require_model(result, f" {result.report} shows what matched.")
            if splat:
                with replacing_folder(folder / workspace.SPLAT) as fresh:
                    colmap.call(write_splat, sparse / "0", images.absolute(), fresh)
    return result


def _masks(build: BuildOptions) -> Path | None:
    return None if build.masks is None else Path(build.masks).resolve()


def _require_model(result: Reconstruction, hint: str = "") -> None:
    if not result.models:
        raise PairpickError(
            f"No model could be made of the {result.photos} photos: it takes three or more that "
            f"overlap well, taken from different spots. Add such photos.{hint}"
        )


@public
def extract_frames(video: PathName, output: PathName, *, progress: Progress = silent) -> Frames:
    """Write the sharp, well-spaced frames of a video into the folder `output`."""
    from pairpick.photos.video import write_frames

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
    from pairpick.colmap.outcomes import outcomes_in
    from pairpick.reconstruction.mapping import STAMP, map_into

    images, project, folder = Path(images).absolute(), Path(project), Path(output)
    with open_database(project) as database:
        names = list(database.ids())
        pairs = database.pair_ids(names, outcomes_in(database, names, project).verified)
    if not any((images / name).is_file() for name in names):
        raise PairpickError(f"{images} has no {names[0]!r}; give the database's photo folder.")
    require_outside(folder, [images])
    ours = (folder / STAMP).exists() and all(e.name.isdigit() for e in folder.glob("[!.]*"))
    if folder.is_file() or (any(folder.glob("*")) and not ours):
        raise PairpickError(f"{folder} holds files that would be replaced; choose a new folder.")
    with Helper("COLMAP", progress) as colmap:
        models = map_into(folder, colmap, project.absolute(), pairs, images, len(names), seed)
    placed = set(models[0].registered if models else ())
    result = Reconstruction(
        photos=len(names),
        models=models,
        left_out=[
            Skipped(name, "not placed by the mapper") for name in names if name not in placed
        ],
        sparse=str(folder),
        images=str(images),
    )
    _require_model(result)
    return result


@public
def match(
    images: PathName,
    project: PathName,
    options: MatchOptions | None = None,
    *,
    index: PathName | None = None,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    progress: Progress = silent,
) -> Standing:
    """Make or extend a COLMAP database, until it is ready for the mapper."""
    from pairpick.colmap import sift
    from pairpick.colmap.writing import write_database
    from pairpick.pairing.rules import Rules
    from pairpick.reconstruction.matching import ColmapMatcher, Filler, require_same_photos
    from pairpick.reconstruction.rounds import run_rounds

    options, build, pairs = (
        options or MatchOptions(),
        build or BuildOptions(),
        pairs or PairOptions(),
    )
    images, project = Path(images), Path(project)
    folder = Path(index or default_index(images, project))
    require_outside(project, [images], folder)
    names = choose_photos(images, build.include, build.exclude, optional_path(build.image_list))[0]
    require_holdable("colmap", names, "Rename the files, or match a tree from --safe-names DIR.")
    require_same_photos(project, names)
    warn_of_unreadable("colmap", names, "`pairpick reconstruct` reads them.")
    with Helper("COLMAP") as colmap:
        colmap.call(sift.require_camera, options.camera_model, options.camera_params)
        update_index([images], folder, build, progress, named=index is not None)
        opened, masks, path = read_index(folder), _masks(build), project.absolute()
        with (
            sole_writer(folder / "match.lock", f"matching {project}"),
            write_database(project) as database,
        ):
            matcher = ColmapMatcher(
                colmap, path, Path(opened.manifest.images), masks, options.max_features
            )
            filler = Filler(database, path, opened, matcher, colmap, progress)
            filler.add_photos(options, masks)
            outcomes, rounds = run_rounds(opened, filler.outcomes(), pairs, filler.try_pairs)
            rules = Rules(opened, pairs, outcomes.present, opened.photos.names)
            found = filler.set_look_alikes_aside(outcomes, rules).named(opened.photos.names)
    command = own_command("map", images, "--project", project, "-o", project.with_name("sparse"))
    standing = outcomes.standing(opened.photos.names, opened.originals)
    return replace(
        standing, index=str(folder), rounds=rounds, next_command=command, look_alikes=found
    )


@public
def restore(project: PathName) -> int:
    """Put the pairs set aside as look-alikes back into a COLMAP database. Returns how many."""
    from pairpick.colmap.database import open_database
    from pairpick.colmap.writing import write_database

    with open_database(Path(project)) as database:
        database.names()  # refuses a file of another kind, before it is opened for writing
    with write_database(Path(project)) as writer:
        return writer.put_back()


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
    from pairpick.export.pair_list import next_command, written_names
    from pairpick.pairing.selection import DEFAULT_PER_PHOTO
    from pairpick.reconstruction.folds import read_verified
    from pairpick.reconstruction.repair import propose

    opened, pairs, output = read_index(Path(index)), pairs or PairOptions(), Path(output)
    naming = ExportOptions(project=project, prefix=prefix, strip_prefix=strip_prefix)
    names = written_names(opened, naming)
    listed = optional_path(look_alikes)
    for path in filter(None, (output, listed)):
        require_output(path, inputs=[Path(project), *pairs.files()])
    if listed and listed.resolve() == output.resolve():
        raise PairpickError("--look-alikes would replace the pair list; give it another file.")
    outcomes, rules, suspects = read_verified(Path(project), names, opened, pairs)
    if len(outcomes.codes) == 0:
        raise PairpickError(
            f"{project} has no matched pairs to repair; match the list from `export` first."
        )
    proposal = propose(
        opened, outcomes, rules, pairs.max_pairs or (pairs.k or DEFAULT_PER_PHOTO) * len(names)
    )
    used = np.unique(np.concatenate([*proposal.edges, *(suspects.edges if listed else ())]))
    require_holdable("colmap", (names[n] for n in used), "Rename the files.")
    write_lines(output, (f"{names[a]} {names[b]}" for a, b in zip(*proposal.edges, strict=True)))
    found = suspects.named(names)
    if listed:
        write_lines(listed, map(" ".join, found.pairs))
    return replace(
        outcomes.standing(names, opened.originals),
        look_alikes=found,
        index=str(Path(index)),
        proposed=proposal.by_reason(),
        next_command=next_command(naming, output, opened, len(proposal.reasons), names),
    )
