"""Which files a query is about, and what to call them."""

from collections import Counter
from collections.abc import Sequence
from os.path import abspath
from pathlib import Path

from pairpick.errors import PairpickError
from pairpick.photos.choosing import choose_photos


def name_queries(paths: Sequence[Path], images: Path, root: Path | None) -> dict[str, Path]:
    """By name: relative to `root`, else to the index's photo folder, else to the path given."""
    named: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise PairpickError(f"{path} does not exist; give a photo or a folder of photos.")
        if path.is_dir():
            named |= {path / name: name for name in choose_photos(path)[0]}
        else:
            named[path] = path.name
    for file in named:
        base = (root or images).resolve()
        places = Path(abspath(file)), file.parent.resolve() / file.name
        if inside := [place for place in places if place.is_relative_to(base)]:
            named[file] = inside[0].relative_to(base).as_posix()
        elif root is not None:
            raise PairpickError(f"{file} is not below {root}; give --root a folder that holds it.")
    distinct = {abspath(file): (name, file) for file, name in named.items()}.values()
    uses = Counter(name for name, _ in distinct)
    return {name if uses[name] == 1 else file.as_posix(): file for name, file in distinct}
