"""Read weights files, without ever running code from them."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from pairpick.core.errors import PairpickError


def read_tensors(path: str) -> dict[str, torch.Tensor]:
    try:
        if Path(path).suffix.lower() in (".pth", ".pt", ".bin"):
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        return safetensors.torch.load_file(path)
    except Exception as error:  # the unpickler, zip and safetensors each have their own
        raise PairpickError(
            f"{path} is not a file of plain weights; give a .safetensors file, or a .pth file "
            "that holds only a state dict."
        ) from error


def fill(network: nn.Module, tensors: dict[str, torch.Tensor], path: str, model: str) -> None:
    """Give `network` its weights. Extra ones, such as a classifier's, are left out."""
    wanted = network.state_dict()
    for key, slot in wanted.items():
        if key.endswith("num_batches_tracked"):  # absent from older files, and never used
            wanted[key] = torch.tensor(0)
        elif getattr(tensors.get(key), "shape", None) != slot.shape:
            raise PairpickError(
                f"{path} does not hold {model} weights: it has no {key} of shape "
                f"{tuple(slot.shape)}. Give the model that the file is for."
            )
        elif not tensors[key].isfinite().all():
            raise PairpickError(
                f"{path} has values in {key} that are not finite; use another file."
            )
        else:
            wanted[key] = tensors[key].to(slot.dtype)
    network.load_state_dict(wanted, assign=True)
