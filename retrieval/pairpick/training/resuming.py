"""What a training run keeps beside its checkpoint, so that it can resume."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from pairpick.core.errors import PairpickError
from pairpick.runtime.outputs import PARTIAL_SUFFIX

STATE, _LOCK = "state.safetensors", "lock"


@dataclass
class State:
    run: str  # digest of the photos, labels, starting weights and settings
    margin: float = 0.0
    epoch: int = 0  # the number of finished epochs
    losses: list[float] = field(default_factory=list)  # of this epoch's steps so far
    history: list[dict[str, float | None]] = field(default_factory=list)


@contextmanager
def working_folder(checkpoint: Path) -> Iterator[Path]:
    """Yields a run's working folder. It is locked during the block, and removed on success."""
    folder = checkpoint.with_name(f"{checkpoint.name}.training")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, timeout=0):
            yield folder
            for pattern in (STATE, "bow-*.txt", f".*{PARTIAL_SUFFIX}"):
                for path in folder.glob(pattern):
                    path.unlink()
            for path in folder.glob("fit-" + 16 * "[0-9a-f]"):
                shutil.rmtree(path)
    except Timeout as error:
        raise PairpickError(f"Another pairpick is training {checkpoint}; wait for it.") from error
    except PairpickError:
        _remove_if_empty(folder)
        raise
    _remove_if_empty(folder)


def fit_folder(working: Path, *settings: object) -> Path:
    """Returns the folder for a closed-form fit's work. Other `settings` give another folder."""
    return working / f"fit-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]}"


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()


def discard_state(folder: Path) -> None:
    (folder / STATE).unlink(missing_ok=True)
