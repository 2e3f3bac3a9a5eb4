"""Between checkpoints and torch's modules."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import read_checkpoint, write_checkpoint
from pairpick.embedding.weights import Weights, weight
from pairpick.training.resuming import STATE, State


def write_tensors(path: Path, kind: str, tensors: dict[str, torch.Tensor], **facts: Any) -> None:
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
    write_checkpoint(path, kind, arrays, **facts)


def fill(network: torch.nn.Module, weights: Weights, path: str, model: str) -> None:
    """Give `network` its weights. Extra ones, such as a classifier's, are left out."""
    wanted = {
        key: torch.tensor(0)  # absent from older files, and never used
        if key.endswith("num_batches_tracked")
        else torch.tensor(weight(weights, key, tuple(slot.shape), path, model))
        for key, slot in network.state_dict().items()
    }
    network.load_state_dict(wanted, assign=True)


def save_state(
    folder: Path, state: State, network: torch.nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, slots in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": value for name, value in slots.items()}
    write_tensors(folder / STATE, "training state", tensors, state=asdict(state))


def resume(
    folder: Path, run: str, network: torch.nn.Module, optimiser: torch.optim.Optimizer
) -> State | None:
    if not (folder / STATE).exists():
        return None
    tensors, facts = read_checkpoint(folder / STATE, "training state")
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
