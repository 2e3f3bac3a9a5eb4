"""Read weights files, without ever running code from them."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import checkpoint_facts
from pairpick.embedding.networks import CHECKPOINT, Network, find_network
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array

Weights = dict[str, Array]


def weights_of(network: Network) -> Weights:
    """Reads the weights of a network that is not a checkpoint."""
    if network.spec.family == "caffenet":
        from pairpick.embedding.caffe import read_caffe

        return read_caffe(*network.files)
    return read_weights(network.files[0])


def read_weights(path: str) -> Weights:
    pickled = Path(path).suffix.lower() in (".pth", ".pt", ".bin")
    return torch_helper().call(_read, path, True) if pickled else _read(path, False)


def _read(path: str, pickled: bool) -> Weights:
    if pickled:
        import torch
    try:
        if pickled:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
            return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
        return safetensors.numpy.load_file(path)
    except Exception as error:  # The unpickler, zip and safetensors each have their own errors.
        raise PairpickError(
            f"{path} is not a file of plain weights; give a .safetensors file, or a .pth file "
            "that holds only a state dict."
        ) from error


def weight(weights: Weights, key: str, shape: tuple[int, ...], path: str, network: str) -> Array:
    """Returns the tensor `key` in float32. It must exist, have `shape`, and be finite."""
    if getattr(weights.get(key), "shape", None) != shape:
        raise PairpickError(
            f"{path} does not hold {network} weights: it has no {key} of shape {shape}. Give the "
            "model that the file is for."
        )
    if not np.isfinite(values := weights[key].astype(np.float32, copy=False)).all():
        raise PairpickError(f"{path} has values in {key} that are not finite; use another file.")
    return values


def identify(network: Network) -> Network:
    """Tells the backbone from its layers' names, if `--init FILE` is plain weights."""
    if network.name != CHECKPOINT or checkpoint_facts(Path(network.files[0])):
        return network
    layers = read_weights(network.files[0])
    resnet = "resnet50" if "layer1.0.conv3.weight" in layers else "resnet18"
    return find_network(
        "alexnet" if "features.0.weight" in layers else resnet, [Path(network.files[0])]
    )
