"""Where output may go, and writing it so that it appears whole or not at all."""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError, disk_remedy

PARTIAL_SUFFIX = ".pairpick-partial"


def is_stream(path: Path) -> bool:
    """Whether `path` is `-`, a pipe, a device, or a name for an open file, such as /dev/stdout."""
    named = re.fullmatch(r"-|/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+", str(path))
    return bool(named) or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents replace `path` only if the block ends well."""
    try:
        # A stream is appended to, since it may lead to a log file that the shell has open.
        if is_stream(path):
            with open(os.dup(1), "wb") if str(path) == "-" else path.open("ab") as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
        try:
            with partial.open("xb") as stream:
                # The target may not exist yet, or the file system may have no modes.
                with suppress(OSError):
                    shutil.copymode(target, partial)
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
            f"Cannot write {path}: {error.strerror}. {disk_remedy(error)}"
        ) from error


def write_bytes(path: Path, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Writes UTF-8 with LF line ends. A file name that is not UTF-8 keeps its bytes."""
    with writing(path) as stream:
        stream.writelines(f"{line}\n".encode("utf-8", "surrogateescape") for line in lines)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields an empty temporary folder next to `beside`, and so on the same disk.

    Its name is fixed, so that the next run clears what a killed one left. The caller must therefore
    hold the lock for writing `beside`.
    """
    folder = beside.absolute().with_name(f".{beside.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def sole_writer(lock: Path, work: str) -> Iterator[None]:
    """Holds `lock`, or fails at once if another process does. `work` goes into the message."""
    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout as error:
        raise PairpickError(f"Another pairpick is {work}; wait for it to finish.") from error


def index_cache() -> Path:
    return user_cache_path("pairpick") / "indexes"


def is_cached(path: Path) -> bool:
    return path.is_relative_to(index_cache())


def cached_index(sources: Sequence[Path]) -> Path:
    """Returns the folder in the user's cache for the index of the files and folders `sources`."""
    digest = hashlib.sha256(b"\0".join(map(os.fsencode, sources))).hexdigest()[:16]
    return index_cache() / digest
