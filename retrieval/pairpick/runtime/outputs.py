"""Where output may go, and writing it so that it appears whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError
from pairpick.core.names import is_photo_name

PARTIAL_SUFFIX = ".pairpick-partial"

CHECKPOINT_FILE = b""
_HDF5 = b"\x89HDF"  # starts the one kind of export that is not text


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents replace `path` only if the block ends well."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device can't be replaced
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
        try:
            with partial.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PairpickError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another path."
        ) from error


def write_bytes(path: Path, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """UTF-8 and LF. A file name that is not UTF-8 keeps its bytes."""
    with writing(path) as stream:
        stream.writelines(f"{line}\n".encode("utf-8", "surrogateescape") for line in lines)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """An empty folder on the disk of `beside`, whose writer holds a lock.

    Its name is fixed, so that the next run clears what a killed one left.
    """
    folder = beside.absolute().with_name(f".{beside.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `folder` only if the block ends well."""
    with scratch_folder(folder) as scratch:
        (fresh := scratch / "new").mkdir()
        yield fresh
        if folder.exists():
            folder.rename(scratch / "old")
        fresh.rename(folder)


@contextmanager
def sole_writer(lock: Path, work: str) -> Iterator[None]:
    """Refuse at once if another process holds `lock`, and so is at the same `work`."""
    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout as error:
        raise PairpickError(f"Another pairpick is {work}; wait for it to finish.") from error


def require_output(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any slow work, an output file that is a folder, an input, or users' data."""
    if path.is_dir():
        raise PairpickError(f"{path} is a folder; give a file name to write to.")
    if parent := next(filter(Path.is_file, path.parents), None):
        raise PairpickError(f"{parent} is a file, so {path} can't be in it; choose another path.")
    if path.exists() and any(p and p.exists() and path.samefile(p) for p in inputs):
        raise PairpickError(f"{path} is also an input, and would be lost; write to another file.")
    if is_photo_name(path.name) and path.exists():
        raise PairpickError(f"{path} is a photo, and would be lost; write to another file.")
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as stream:
            start = stream.read(512)
        if b"\0" in start and not start.startswith(_HDF5):
            raise PairpickError(
                f"{path} holds a database, a model or other data that would be lost; write to "
                "another file."
            )


def require_spare_path(
    path: Path, index: Path, inputs: Iterable[Path | None] = (), replaces: bytes = b""
) -> None:
    """Refuse an output that would replace an input, a photo or a part of the index."""
    require_output(path, inputs)
    if path.resolve().is_relative_to(index.resolve()):
        raise PairpickError(f"{path} is inside the index; write it elsewhere.")


def default_index(images: Path, output: Path) -> Path:
    """Beside the output, unless that is among the photos or the output is no ordinary file."""
    beside = output.absolute().parent.resolve() / f"{output.name}.pairpick"
    streamed = output.absolute().is_relative_to("/dev") or (
        output.exists() and not output.is_file()
    )
    if not streamed and not beside.is_relative_to(images.resolve()):
        return beside
    digest = hashlib.sha256(os.fsencode(images.resolve())).hexdigest()[:16]
    return user_cache_path("pairpick") / "indexes" / digest
