"""Published weights: downloaded or supplied once, and checked against their digest at each use."""

import errno
import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from pairpick.core.errors import PairpickError
from pairpick.runtime.helper import torch_helper
from pairpick.runtime.outputs import write_bytes

HUB_FILE = "model.safetensors"
# The advice names `build-index`, since not every command that needs a network has --weights.
_SUPPLY = "or run `pairpick build-index` once with the publisher's file as --weights FILE."
_DISK_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.EROFS,
    errno.ENOSPC,
)


class WeightsSource(NamedTuple):
    repository: str = ""  # on huggingface.co, at a fixed revision so that indexes stay valid
    revision: str = ""
    sha256: str = ""  # the file's digest, or the prefix of it that its publisher gives
    url: str = ""  # for weights that are not on huggingface.co


# The files that the user has given to this process. They are kept here too, since the cache may be
# read-only.
_supplied: dict[WeightsSource, Path] = {}


def digest_of(file: Path) -> str:
    status = file.stat()
    return _digest(file.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(16)
def _digest(file: Path, *_stamp: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def keep(file: Path, source: WeightsSource) -> None:
    """Copy a published file that the user gave into the cache, as if it had been downloaded."""
    if not any(_is_sound(path, source) for path in _cached(source)):
        _supplied[source] = file
        with suppress(PairpickError):
            write_bytes(_kept_as(source), file.read_bytes())


def published_weights(name: str, source: WeightsSource) -> Path:
    """Returns the cached weights file, after downloading it if it is missing or damaged."""
    cached = list(_cached(source))
    if sound := next((path for path in cached if _is_sound(path, source)), None):
        return sound
    state = f"in {cached[0]} are damaged" if cached else "are not cached"
    place = source.url or f"huggingface.co/{source.repository}"
    try:
        path = _from_hub(source, again=bool(cached)) if source.repository else _from_url(source)
    except PairpickError:
        raise
    except Exception as error:  # each layer of the network stack has errors of its own
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise PairpickError(
                f"Cannot keep the {name} weights in {error.filename or 'the cache'}: "
                f"{error.strerror}. "
                f"Set {'HF_HOME' if source.repository else 'TORCH_HOME'} to a writable folder."
            ) from error
        raise PairpickError(
            f"The {name} weights {state} and can't be downloaded from {place}; connect to the "
            f"network once, {_SUPPLY}"
        ) from error
    if not _is_sound(path, source):
        raise PairpickError(
            f"The {name} weights in {path} are damaged; delete that file and connect to the "
            f"network once, {_SUPPLY}"
        )
    return path


def _is_sound(path: Path, source: WeightsSource) -> bool:
    return path.is_file() and digest_of(path).startswith(source.sha256)


def _kept_as(source: WeightsSource) -> Path:
    suffix = Path(source.url or HUB_FILE).suffix
    return user_cache_path("pairpick") / "weights" / f"{source.sha256[:16]}{suffix}"


def _cached(source: WeightsSource) -> Iterator[Path]:
    if source.repository:
        # The cache is asked directly and not through the download call, since setting up a
        # connection takes a tenth of a small run.
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(source.repository, HUB_FILE, revision=source.revision)
        if isinstance(found, str):
            yield Path(found)
    yield from filter(Path.is_file, (_kept_as(source), _supplied.get(source, Path())))


def _from_hub(source: WeightsSource, again: bool) -> Path:
    from huggingface_hub import hf_hub_download

    # Its warnings and retries would bury the one line that says what to do.
    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        wanted = source.repository, HUB_FILE
        return Path(hf_hub_download(*wanted, revision=source.revision, force_download=again))
    finally:
        log.setLevel(level)


def _from_url(source: WeightsSource) -> Path:
    return torch_helper().call(_into_torchs_cache, source)


def _into_torchs_cache(source: WeightsSource) -> Path:
    """Downloads the file into torch's cache, unless torchvision has put it there already."""
    import torch

    path = Path(torch.hub.get_dir()) / "checkpoints" / source.url.rpartition("/")[2]
    if not _is_sound(path, source):
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(source.url, str(path), source.sha256, progress=False)
    return path
