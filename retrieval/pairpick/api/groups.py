"""How the photos hold together: as a page to look at, and as lists to work with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError
from pairpick.core.options import ExportOptions, PairOptions, PathName, optional_path
from pairpick.core.remembering import chosen
from pairpick.core.results import Groups, Progress, silent
from pairpick.runtime.helper import Helper
from pairpick.runtime.inputs import also_reading
from pairpick.runtime.overwriting import require_output, require_outside
from pairpick.store.catalog import read_index


@public
def write_report(
    index: PathName,
    output: PathName,
    *,
    project: PathName | None = None,
    sparse: PathName | None = None,
    pairs: PairOptions | None = None,
    prefix: str = "",
    strip_prefix: str = "",
    progress: Progress = silent,
) -> None:
    """Write one offline page on an index's pairs, on what a COLMAP `project` verified, and on the
    model in `sparse`.
    """
    from pairpick.pairs.next_steps import export_words, match_words, with_report
    from pairpick.pairs.pair_list import as_listed, choose_pairs, written_names
    from pairpick.report.contents import Topic
    from pairpick.report.model import standing_contents
    from pairpick.report.page import write_page
    from pairpick.sfm.backend.arrays import load_model
    from pairpick.sfm.matching.suspects import read_verified
    from pairpick.sfm.project.record import RECORD, is_record, recorded_verdict

    opened, asked, page = read_index(Path(index)), pairs or PairOptions(), Path(output)
    (pairs, flags), database = as_listed(opened, asked), optional_path(project)
    also_reading(pairs.files())
    require_output(page)
    naming = ExportOptions(project=project, prefix=prefix, strip_prefix=strip_prefix)
    selection, names = choose_pairs(opened, pairs, naming), written_names(opened, naming)
    topic, words = Topic(selection, [], flags=flags), export_words(opened, flags)
    if database:
        tried_pairs, rules, suspects = read_verified(database, names, opened, pairs, progress)
        topic = replace(topic, tried_pairs=tried_pairs, suspects=suspects, denied=rules.denied)
        if is_record(database.parent / RECORD):
            words = ["reconstruct", "-o", database.parent]
        elif not (prefix or strip_prefix):
            words = match_words(opened, database, flags, for_page=True)
    own_flags = chosen(asked) | chosen(naming)
    if folder := optional_path(sparse):
        with Helper("COLMAP") as colmap:
            model = standing_contents(colmap.call(load_model, folder), opened, names, folder)
        topic = replace(topic, models=[model], verdict=recorded_verdict(folder))
        own_flags["sparse"] = str(folder.absolute())
    write_page(replace(topic, commands=with_report(words, opened, page, own_flags)), page, progress)


@public
def write_groups(
    index: PathName,
    output: PathName,
    *,
    project: PathName | None = None,
    pairs: PairOptions | None = None,
    prefix: str = "",
    strip_prefix: str = "",
) -> Groups:
    """Write each group's photos and pairs into a folder.

    The pairs are those that a COLMAP `project` verified, or without one, those expected to verify.
    """
    from pairpick.core.edges import Edges, encode
    from pairpick.pairs.groups import write_group_files
    from pairpick.pairs.pair_list import as_listed, choose_pairs, written_names
    from pairpick.pairs.selection import photo_groups, same_places
    from pairpick.sfm.matching.suspects import read_verified

    opened, pairs, database = (
        read_index(Path(index)),
        pairs or PairOptions(),
        optional_path(project),
    )
    pairs = as_listed(opened, pairs)[0]
    also_reading(pairs.files())
    require_outside(Path(output), [Path(opened.manifest.images)])
    naming = ExportOptions(project=project, prefix=prefix, strip_prefix=strip_prefix)
    names = written_names(opened, naming)
    if database:
        tried_pairs, rules, suspects = read_verified(database, names, opened, pairs)
        if len(tried_pairs.codes) == 0:
            raise PairpickError(
                f"{database} has no matched pairs; match it, or leave out --project."
            )
        tried_pairs = tried_pairs.only(np.setdiff1d(tried_pairs.codes, denied := rules.denied))
        groups, edges = tried_pairs.groups(opened.originals), tried_pairs.verified
        edges = edges.take(np.argsort(-tried_pairs.inliers[tried_pairs.inliers > 0], kind="stable"))
        edges = edges.take(~np.isin(encode(*edges), suspects.codes))
    else:
        selection = choose_pairs(opened, pairs, naming)
        groups, edges = photo_groups(selection), Edges(selection.pairs.a, selection.pairs.b)
        denied = selection.denied
    found = write_group_files(Path(output), names, groups, edges)
    return replace(found, same_place=same_places(opened, groups, denied))
