"""The public functions. Each imports its stages when called, so that importing is quick."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pairpick.core.errors import require_choice, require_positive
from pairpick.core.options import DEVICES, BuildOptions, ExportOptions, PairOptions, PathName
from pairpick.core.results import IndexInfo, Match, Pair, Progress, Skipped, Verdict, silent
from pairpick.store.catalog import open_index
from pairpick.store.manifest import FORMAT_VERSION


def build_index(
    images: PathName,
    index: PathName,
    options: BuildOptions | None = None,
    *,
    progress: Progress = silent,
) -> IndexInfo:
    """Make the index of a photo folder, or bring it up to date."""
    from pairpick.indexing.build import build

    build(Path(images), Path(index), options or BuildOptions(), progress)
    return info(index)


def info(index: PathName) -> IndexInfo:
    """What an index holds."""
    opened = open_index(Path(index))
    manifest, names, facts = opened.manifest, opened.photos.names, opened.photos.facts
    return IndexInfo(
        images=len(names),
        folder=manifest.images,
        format_version=FORMAT_VERSION,
        model=manifest.model,
        rerank=manifest.rerank,
        **manifest.run,
        with_gps=int(np.isfinite(facts["position"][:, 0]).sum()),
        skipped=[Skipped(**entry) for entry in manifest.skipped],
        blank=[names[photo] for photo in np.flatnonzero(facts["blank"])],
        duplicates={names[n]: names[o] for n, o in enumerate(opened.originals.tolist()) if n != o},
    )


def query(
    index: PathName,
    photos: PathName | Sequence[PathName] = (),
    *,
    k: int = 10,
    device: str = "auto",
    progress: Progress = silent,
) -> list[Match]:
    """The k best matches of each photo or folder given; without any, of each indexed photo."""
    require_positive("k", k)
    require_choice("device", device, DEVICES)
    opened = open_index(Path(index))
    paths = [Path(photos)] if isinstance(photos, str | os.PathLike) else list(map(Path, photos))
    if not paths:
        from pairpick.querying.localise import best_partners

        return best_partners(opened, k)
    from pairpick.querying.answering import answer

    return answer(opened, paths, k, device=device, progress=progress).matches


def export_pairs(
    index: PathName,
    output: PathName,
    options: ExportOptions | None = None,
    *,
    pairs: PairOptions | None = None,
) -> Verdict:
    """Write an index's best pairs for an SfM pipeline."""
    from pairpick.export.pair_list import write_pairs

    opened = open_index(Path(index))
    return write_pairs(opened, Path(output), pairs or PairOptions(), options or ExportOptions())


def find_pairs(
    images: PathName,
    *,
    index: PathName | None = None,
    build: BuildOptions | None = None,
    pairs: PairOptions | None = None,
    progress: Progress = silent,
) -> list[Pair]:
    """A folder's best pairs, most valuable first. Without `index`, nothing is kept."""
    from pairpick.pairing.selection import select_pairs

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(index or Path(scratch, "index"))
        build_index(images, folder, build, progress=progress)
        return list(select_pairs(open_index(folder), pairs or PairOptions()))
