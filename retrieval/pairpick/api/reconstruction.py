"""Towards a model: filling a COLMAP database, and repairing one."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.core.formats import require_holdable
from pairpick.core.options import (
    BuildOptions,
    ExportOptions,
    MatchOptions,
    PairOptions,
    PathName,
    optional_path,
)
from pairpick.core.results import Progress, Standing, silent
from pairpick.indexing.build import update_index
from pairpick.photos.finding import choose_photos
from pairpick.runtime.helper import Helper
from pairpick.runtime.outputs import default_index, require_spare_path, write_lines
from pairpick.store.catalog import read_index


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
    from pairpick.reconstruction import matching

    options, build, pairs = (
        options or MatchOptions(),
        build or BuildOptions(),
        pairs or PairOptions(),
    )
    images, project = Path(images), Path(project)
    folder = Path(index or default_index(images, project))
    if project.resolve().is_relative_to(images.resolve()):
        raise PairpickError(f"{project} is inside the photo folder; keep the database outside it.")
    names = choose_photos(images, build.include, build.exclude, optional_path(build.image_list))[0]
    require_holdable("colmap", names, "Rename the files, or match a tree from --safe-names DIR.")
    with Helper("COLMAP") as colmap:
        colmap.call(sift.require)
        matching.require_same_photos(project, names)
        update_index(images, folder, build, progress)
        opened = read_index(folder)
        with matching.claim_database(project, folder):
            masks = "" if build.masks is None else str(Path(build.masks).absolute())
            matching.extract_lacking(colmap, project, opened, options.max_features, masks, progress)
            standing = matching.match_in_rounds(colmap, project, opened, pairs, progress)
    command = (
        f"mkdir -p sparse && colmap mapper --database_path {shlex.quote(str(project))} "
        f"--image_path {shlex.quote(str(images))} --output_path sparse"
    )
    return replace(standing, index=str(folder), next_command=command)


def repair(
    index: PathName,
    project: PathName,
    output: PathName,
    *,
    pairs: PairOptions | None = None,
    prefix: str = "",
    strip_prefix: str = "",
) -> Standing:
    """Write the untried pairs that may join a COLMAP database's groups, or strengthen them."""
    from pairpick.colmap.outcomes import read_outcomes
    from pairpick.export.pair_list import next_command, written_names
    from pairpick.pairing.selection import DEFAULT_PER_PHOTO, Rules
    from pairpick.reconstruction.repair import propose

    opened, pairs, output = read_index(Path(index)), pairs or PairOptions(), Path(output)
    naming = ExportOptions(project=project, prefix=prefix, strip_prefix=strip_prefix)
    names = written_names(opened, naming)
    require_spare_path(output, Path(index), [Path(project), *pairs.files()])
    outcomes = read_outcomes(Path(project), names)
    if len(outcomes.codes) == 0:
        raise PairpickError(
            f"{project} has no matched pairs to repair; match the list from `export` first."
        )
    rules = Rules(opened, pairs, outcomes.present, names)
    proposal = propose(opened, outcomes, rules, pairs.max_pairs or DEFAULT_PER_PHOTO * len(names))
    used = np.unique(np.concatenate(proposal.edges))
    require_holdable("colmap", (names[n] for n in used), "Rename the files.")
    write_lines(output, (f"{names[a]} {names[b]}" for a, b in zip(*proposal.edges, strict=True)))
    return replace(
        outcomes.standing(names),
        index=str(Path(index)),
        proposed=proposal.by_reason(),
        next_command=next_command(naming, output, opened.manifest.images),
    )
