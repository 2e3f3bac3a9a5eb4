"""The files and folders that the running command reads, so that no write lands on one of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pairpick.core.errors import PairpickError
from pairpick.core.names import is_photo_name

_inputs: ContextVar[tuple[Path, ...]] = ContextVar("inputs", default=())


@contextmanager
def reading_only(paths: Iterable[Path]) -> Iterator[None]:
    """Within the block, `require_unread` guards these paths."""
    token = _inputs.set(tuple(paths))
    try:
        yield
    finally:
        _inputs.reset(token)


def also_reading(paths: Iterable[Path]) -> None:
    """Also guards `paths`: inputs that were not named in this run, such as remembered files."""
    _inputs.set(tuple(dict.fromkeys((*_inputs.get(), *paths))))


def require_unread(targets: Iterable[Path], output_folder: Path | None = None) -> None:
    """Refuses to replace an input file, or a photo or mask in an input folder.

    An input folder that contains the whole `output_folder` is exempt, since the targets are then
    outputs that merely lie below it.
    """
    files = {_identity(path) for path in _inputs.get() if path.is_file()}
    folders = {path.resolve() for path in _inputs.get() if path.is_dir()}
    folders -= set(output_folder.resolve().parents if output_folder else ())
    for target in filter(Path.is_file, targets):
        in_folder = is_photo_name(target.name) and not folders.isdisjoint(target.resolve().parents)
        if in_folder or _identity(target) in files:
            raise PairpickError(f"{target} is also an input, and would be lost; write elsewhere.")


def _identity(path: Path) -> tuple[int, int]:
    """Returns an id that is the same for every path to a file, and for every link to it."""
    found = path.stat()
    return found.st_dev, found.st_ino
