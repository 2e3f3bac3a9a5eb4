"""Where `pairs` and `match` keep their index, unless the user says."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pairpick.core.names import MANIFEST
from pairpick.core.remembering import SELECTING
from pairpick.indexing.remembered import lineage_of
from pairpick.photos.finding import find_among
from pairpick.runtime.outputs import cached_index, index_cache, is_cached, is_stream
from pairpick.store.manifest import Manifest, peek_manifest


def default_index(images: Sequence[Path], output: Path) -> Path:
    """Returns the default path of the index, which is beside the output.

    It is in the cache instead if the output lies among the photos, or is no ordinary file. An index
    remembers which photos to leave out. So the one that these photos had is found again, even if
    they have moved or have other folders beside them.
    """
    beside = output.absolute().parent.resolve() / f"{output.name}.pairpick"
    folders = [(path.parent if path.is_file() else path).resolve() for path in images]
    may_be_beside = not is_stream(output) and not any(map(beside.is_relative_to, folders))
    if may_be_beside and beside.exists():
        return beside
    own, found = cached_index(folders), None
    for index, manifest in _cached(own, output):
        if may_be_beside and not _is_for(manifest, output):
            break
        if index == own:
            return own
        if (
            lineage := lineage_of(index, found := found or find_among(images))
        ) and lineage.is_related:
            return index
    if may_be_beside:
        return beside
    # The folder that holds the earlier index has become an input, so copy the index to the cache.
    if (beside / MANIFEST).exists() and not own.exists():
        shutil.copytree(beside, own)
    return own


def _is_for(manifest: Manifest, output: Path) -> bool:
    return manifest.pair_list.get("output") == os.path.abspath(output)


def _cached(own: Path, output: Path) -> list[tuple[Path, Manifest]]:
    """Lists the cached indexes that may be reused: `own`, and any that leave photos out.

    Those made for this output come first, and then the most recent.
    """
    found = []
    for index in index_cache().glob("*/"):
        if manifest := peek_manifest(index):
            # Skip the indexes that `locate` caches here. Each has its model's list of photos.
            selecting = manifest.flags.keys() & SELECTING
            if index == own or (
                selecting and not is_cached(Path(manifest.flags.get("image_list", "")))
            ):
                found.append((index, manifest))
    return sorted(
        found,
        key=lambda entry: (_is_for(entry[1], output), (entry[0] / MANIFEST).stat().st_mtime_ns),
        reverse=True,
    )
