"""The flags that an index was built with, which hold for its later builds too."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from pairpick.core.options import BuildOptions, as_paths
from pairpick.core.remembering import ONE_RUN, Flags, chosen, files_in, lasting, options_of, over
from pairpick.embedding.networks import own_weights
from pairpick.indexing.lineage import Lineage
from pairpick.photos.finding import Found, common_folder, find_among
from pairpick.runtime.inputs import also_reading
from pairpick.store.catalog import last_build

_OF_THE_MODEL = ("model", "weights", "descriptors")  # the manifest has fields for these


def to_remember(options: BuildOptions) -> Flags:
    return {n: value for n, value in chosen(options).items() if n not in ONE_RUN + _OF_THE_MODEL}


def lasting_weights(files: Sequence[str]) -> list[str]:
    """Returns the weight files that are worth remembering.

    Published weights have been cached by this point, so the user may delete their own copy.
    """
    return list(map(str, own_weights(as_paths(files))))


def lineage_of(index: Path, found: Found) -> Lineage | None:
    """Traces the photos of the index's last build. Returns None if there is no index yet."""
    last = last_build(index)
    return Lineage.trace(*last, found) if last else None


def with_remembered(
    given: BuildOptions | None, index: Path, images: Sequence[Path], reset: Sequence[str]
) -> BuildOptions:
    """Adds the flags that the index remembers to the `given` options.

    They are remembered for as long as the photos are the same ones, or lie in the same place.
    """
    given, remembered = with_paths_as_names(given or BuildOptions(), images), Flags()
    if (last := last_build(index)) and last[0].flags:
        lineage = Lineage.trace(*last, find_among(images))
        remembered = lineage.flags_followed(
            lasting(lineage.old.flags, bool(lineage.moves), given.overwrite)
        )
    also_reading(files_in(flags := over(chosen(given), remembered, reset, asdict(given))))
    return options_of(BuildOptions, flags)


def with_paths_as_names(options: BuildOptions, images: Sequence[Path]) -> BuildOptions:
    """Turns any paths in --include and --exclude into globs relative to the photo folder.

    A shell completes `--exclude photos/private` as a path, which matches no name below `photos`.
    """
    if not images:
        return options
    root = common_folder(images)

    def as_globs(glob: str) -> Iterator[str]:
        path = Path(os.path.abspath(glob))
        spellings = (path, root), (path.resolve(), root.resolve())
        name = next((p.relative_to(top) for p, top in spellings if top in p.parents), None)
        if name is None or not os.path.isabs(glob):
            yield glob
        if name is not None and name != Path(glob):
            yield f"/{name.as_posix()}"

    include, exclude = (
        [g for own in globs for g in as_globs(own)] for globs in (options.include, options.exclude)
    )
    return replace(options, include=include, exclude=exclude)
