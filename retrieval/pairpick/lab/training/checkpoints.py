"""Between checkpoints and torch's modules."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from pairpick.networks.weights import CHECKPOINT_KEY, CHECKPOINT_VERSION, Weights, weight
from pairpick.runtime.outputs import write_bytes


def write_checkpoint(path: Path, kind: str, tensors: dict[str, torch.Tensor], **facts: Any) -> None:
    header = json.dumps({"format_version": CHECKPOINT_VERSION, "kind": kind, **facts})
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(dense, {CHECKPOINT_KEY: header}))


def fill(network: torch.nn.Module, weights: Weights, path: str, model: str) -> None:
    """Give `network` its weights. Extra ones, such as a classifier's, are left out."""
    wanted = {
        key: torch.tensor(0)  # absent from older files, and never used
        if key.endswith("num_batches_tracked")
        else torch.tensor(weight(weights, key, tuple(slot.shape), path, model))
        for key, slot in network.state_dict().items()
    }
    network.load_state_dict(wanted, assign=True)
