"""What a training run keeps beside its checkpoint, so that it can resume."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from pairpick.core.errors import PairpickError
from pairpick.lab.training.checkpoints import write_checkpoint
from pairpick.networks.weights import read_checkpoint
from pairpick.runtime.outputs import PARTIAL_SUFFIX

_STATE, _LOCK = "state.safetensors", "lock"


@dataclass
class State:
    run: str  # digest of the photos, labels, starting weights and settings
    margin: float = 0.0
    epoch: int = 0  # finished
    losses: list[float] = field(default_factory=list)  # of this epoch's steps so far
    history: list[dict[str, float | None]] = field(default_factory=list)


@contextmanager
def working_folder(checkpoint: Path) -> Iterator[Path]:
    """Locked during the block, and removed if the block ends well."""
    folder = checkpoint.with_name(f"{checkpoint.name}.training")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, timeout=0):
            yield folder
            for pattern in (_STATE, "bow-*.txt", f".*{PARTIAL_SUFFIX}"):
                for path in folder.glob(pattern):
                    path.unlink()
    except Timeout as error:
        raise PairpickError(f"Another pairpick is training {checkpoint}; wait for it.") from error
    except PairpickError:
        _remove_if_empty(folder)
        raise
    _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()


def save_state(
    folder: Path, state: State, network: torch.nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, slots in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": value for name, value in slots.items()}
    write_checkpoint(folder / _STATE, "training state", tensors, state=asdict(state))


def resume(
    folder: Path, run: str, network: torch.nn.Module, optimiser: torch.optim.Optimizer
) -> State | None:
    if not (folder / _STATE).exists():
        return None
    tensors, facts = read_checkpoint(folder / _STATE, "training state")
    state = State(**facts["state"])
    if state.run != run:
        raise PairpickError(
            f"{folder} holds an unfinished run with other photos or settings; repeat its command "
            "to finish it, or delete that folder."
        )
    owners: dict[str, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        owner, name = key.split("/")
        owners.setdefault(owner, {})[name] = torch.tensor(value)
    network.load_state_dict(owners.pop("network"))
    slots = {int(number): values for number, values in owners.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
    return state


def discard_state(folder: Path) -> None:
    (folder / _STATE).unlink(missing_ok=True)
