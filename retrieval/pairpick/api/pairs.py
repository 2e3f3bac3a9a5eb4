"""From photos to an index, a pair list and a report."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pairpick.api.boundary import public
from pairpick.core.errors import PairpickError
from pairpick.core.names import Renamings
from pairpick.core.options import (
    LEARNED,
    BuildOptions,
    ExportOptions,
    PairOptions,
    PathName,
    as_paths,
    optional_path,
)
from pairpick.core.remembering import spelled
from pairpick.core.results import IndexInfo, Pair, Progress, Skipped, Verdict, silent
from pairpick.indexing.build import empty_index, note_pair_list, update_index
from pairpick.indexing.default_place import default_index
from pairpick.indexing.remembered import with_remembered
from pairpick.runtime.commands import own_command
from pairpick.runtime.overwriting import require_output
from pairpick.store.catalog import read_index
from pairpick.store.manifest import Manifest, read_manifest


@public
def build_index(
    images: PathName | Sequence[PathName],
    index: PathName,
    options: BuildOptions | None = None,
    *,
    reset: Sequence[str] = (),
    progress: Progress = silent,
) -> IndexInfo:
    """Make the index of a photo folder, or of several folders and files; or bring it up to date.

    An option that is left at its default here takes the value that the index remembers, unless
    `reset` names it.
    """
    options = with_remembered(options, Path(index), as_paths(images), reset)
    if options.overwrite and empty_index(as_paths(images), Path(index)):
        return _summary(read_manifest(Path(index)))
    updated = update_index(as_paths(images), Path(index), options, progress, Path(index))

    from pairpick.pairs.selection import select_pairs, verdict_on

    command = own_command("export", Path(index), "--format", "colmap", "-o", "pairs.txt")
    verdict = verdict_on(select_pairs(read_index(Path(index)), PairOptions()), command)
    return replace(info(index), **updated._asdict(), verdict=verdict)


@public
def info(index: PathName) -> IndexInfo:
    """What an index holds."""
    opened = read_index(Path(index))
    manifest, names, facts = opened.manifest, opened.photos.names, opened.photos.facts
    return replace(
        _summary(manifest),
        images=len(names),
        with_gps=int(np.isfinite(facts["position"][:, 0]).sum()),
        blank=[names[photo] for photo in np.flatnonzero(facts["blank"])],
        duplicates={names[n]: names[o] for n, o in enumerate(opened.originals.tolist()) if n != o},
        same_spot={
            names[n]: names[opened.leaders[n]]
            for n in np.flatnonzero(opened.leaders != opened.originals)
        },
        with_fixed_content=int((opened.fixed.mask_of >= 0).sum()),
        with_patches=len(names) * manifest.patches,
    )


def _summary(manifest: Manifest) -> IndexInfo:
    """Returns what the manifest alone says, as if the index had no photos."""
    return IndexInfo(
        images=0,
        folder=manifest.images,
        format_version=manifest.format_version,
        model=manifest.model,
        rerank=manifest.rerank,
        **manifest.run,
        with_gps=0,
        skipped=[Skipped(**entry) for entry in manifest.skipped],
        blank=[],
        duplicates={},
        flags=list(map(str, spelled(manifest.flags))),
    )


@public
def export_pairs(
    index: PathName,
    output: PathName,
    options: ExportOptions | None = None,
    *,
    pairs: PairOptions | None = None,
) -> Verdict:
    """Write an index's best pairs for an SfM pipeline."""
    from pairpick.pairs.pair_list import write_list

    opened = read_index(Path(index))
    return write_list(opened, Path(output), pairs or PairOptions(), options or ExportOptions())


@public
def find_pairs(
    images: PathName | Sequence[PathName],
    *,
    index: PathName | None = None,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    reset: Sequence[str] = (),
    progress: Progress = silent,
) -> list[Pair]:
    """A folder's best pairs, most valuable first. Without `index`, nothing is kept."""
    from pairpick.pairs.rules import vet_lists
    from pairpick.pairs.selection import select_pairs

    vet = partial(vet_lists, pairs := pairs or PairOptions())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(index or Path(scratch, "index"))
        build = with_remembered(build, folder, as_paths(images), reset)
        update_index(
            as_paths(images),
            folder,
            build,
            progress,
            folder,
            vet=vet,
            quick=pairs.matcher != LEARNED,
        )
        return list(select_pairs(read_index(folder), pairs))


@public
def write_pairs(
    images: PathName | Sequence[PathName],
    output: PathName,
    options: ExportOptions | None = None,
    *,
    index: PathName | None = None,
    report: PathName | None = None,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    reset: Sequence[str] = (),
    progress: Progress = silent,
) -> Verdict:
    """`build_index` and `export_pairs` in one. By default the index is kept beside the output."""
    from pairpick.pairs.next_steps import export_words, with_report
    from pairpick.pairs.pair_list import (
        choose_pairs,
        kind_written,
        list_flags,
        vet_names,
        with_matcher,
        write_list,
    )
    from pairpick.pairs.rules import vet_lists

    pairs, options = pairs or PairOptions(), options or ExportOptions()
    given, output, page = as_paths(images), Path(output), optional_path(report)
    build = with_remembered(
        build, folder := Path(index or default_index(given, output)), given, reset
    )
    require_output(output, kind_written(options), index=folder)
    if page:
        require_output(page, index=folder)
    if page and page.resolve() == output.resolve():
        raise PairpickError("--report would replace the pair list; give it another file.")

    def vet(root: Path, names: list[str], renamings: Renamings) -> None:
        vet_lists(pairs, root, names, renamings)
        if not page:
            vet_names(options, root, names)

    named, quick = optional_path(index), with_matcher(pairs, options).matcher != LEARNED
    updated = update_index(given, folder, build, progress, named, vet=vet, quick=quick)
    note_pair_list(folder, flags := list_flags(output, options, pairs))
    opened = read_index(folder)
    # The report goes first, since it can show names that the list's format can't hold.
    if page:
        from pairpick.report.contents import Topic
        from pairpick.report.page import write_page

        denying = {"deny": flags["deny"]} if "deny" in flags else {}
        commands = with_report(export_words(opened, flags), opened, page, denying)
        topic = Topic(choose_pairs(opened, pairs, options), commands, flags=flags)
        write_page(topic, page, progress)
    return replace(write_list(opened, output, pairs, options), changes=updated.changes)
