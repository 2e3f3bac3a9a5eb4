"""The flags that an index was built with, which hold for its later builds too."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pairpick.core.options import BuildOptions, as_paths
from pairpick.core.remembering import ONE_RUN, SELECTING, Flags, chosen, options_of, over
from pairpick.embedding.networks import own_weights
from pairpick.indexing.lineage import Lineage
from pairpick.photos.finding import Found, find_among
from pairpick.store.catalog import last_build

_OF_THE_MODEL = ("model", "weights", "descriptors")  # the manifest has fields for these


def to_remember(options: BuildOptions) -> Flags:
    return {n: value for n, value in chosen(options).items() if n not in ONE_RUN + _OF_THE_MODEL}


def lasting_weights(files: Sequence[str]) -> list[str]:
    """Those worth remembering. A published file is cached by now, so the user may delete theirs."""
    return list(map(str, own_weights(as_paths(files))))


def lineage_of(index: Path, found: Found) -> Lineage | None:
    """None if there is no index yet."""
    last = last_build(index)
    return Lineage.trace(*last, found) if last else None


def with_remembered(
    given: BuildOptions | None, index: Path, images: Sequence[Path], reset: Sequence[str]
) -> BuildOptions:
    """The flags hold as long as the photos are the same ones, or lie in the same place."""
    given, flags = given or BuildOptions(), Flags()
    if (last := last_build(index)) and last[0].flags:
        lineage = Lineage.trace(*last, find_among(images))
        for name, value in lineage.old.flags.items() if lineage.moves else ():
            if name in SELECTING or not given.overwrite:
                flags[name] = lineage.followed(value) if isinstance(value, str) else value
    return options_of(BuildOptions, over(chosen(given), flags, reset, asdict(given)))
