"""The flags that an index was built with, which hold for its later builds too."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.options import BuildOptions
from pairpick.core.remembering import ONE_RUN, Flags, chosen, options_of, over
from pairpick.photos.finding import choose_among
from pairpick.store.catalog import read_index
from pairpick.store.manifest import read_manifest

_OF_THE_MODEL = ("model", "weights", "descriptors")  # the manifest has fields for these


def to_remember(options: BuildOptions) -> Flags:
    return {n: value for n, value in chosen(options).items() if n not in ONE_RUN + _OF_THE_MODEL}


def with_remembered(
    given: BuildOptions | None, index: Path, images: Sequence[Path], reset: Sequence[str]
) -> BuildOptions:
    given, flags = given or BuildOptions(), Flags()
    with suppress(PairpickError):  # there is no index, or the build will say what is wrong with it
        manifest = read_manifest(index)
        if manifest.flags and not given.overwrite:
            root, names, _ = choose_among(images, (), (), None)
            # Another folder is the same one moved, if it has some of the names.
            if str(root) == manifest.images or set(names) & set(read_index(index).photos.names):
                flags = {n: _moved(v, manifest.images, root) for n, v in manifest.flags.items()}
    return options_of(BuildOptions, over(chosen(given), flags, reset, asdict(given)))


def _moved(value: object, before: str, now: Path) -> object:
    """Masks or a list that lie among the photos have moved with them."""
    inside = isinstance(value, str) and Path(value).is_relative_to(before)
    return str(now / Path(str(value)).relative_to(before)) if inside else value
