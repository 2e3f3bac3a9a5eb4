"""Read weights files and checkpoints, without ever running code from them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pairpick.core.errors import PairpickError
from pairpick.networks.models import TRAINABLE, Model
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array

CHECKPOINT_VERSION, CHECKPOINT_KEY = 1, "pairpick"
_MAKERS = {"embedding": "train", "overlap head": "train-overlap", "training state": "train"}
Weights = dict[str, Array]


def weights_of(model: Model) -> Weights:
    """Of a model that is no checkpoint."""
    if model.spec.family == "caffenet":
        from pairpick.networks.caffe import read_caffe

        return read_caffe(*model.files)
    return read_weights(model.files[0])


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
    except Exception as error:  # the unpickler, zip and safetensors each have their own
        raise PairpickError(
            f"{path} is not a file of plain weights; give a .safetensors file, or a .pth file "
            "that holds only a state dict."
        ) from error


def weight(weights: Weights, key: str, shape: tuple[int, ...], path: str, model: str) -> Array:
    """In float32, if it is there with that shape."""
    if getattr(weights.get(key), "shape", None) != shape:
        raise PairpickError(
            f"{path} does not hold {model} weights: it has no {key} of shape {shape}. Give the "
            "model that the file is for."
        )
    if not np.isfinite(values := weights[key].astype(np.float32, copy=False)).all():
        raise PairpickError(f"{path} has values in {key} that are not finite; use another file.")
    return values


def read_checkpoint(path: Path, kind: str) -> tuple[Weights, dict[str, Any]]:
    """A safetensors file that says what network it holds."""
    remedy = f"give one from `pairpick {_MAKERS[kind]}`"
    if not path.is_file():
        raise PairpickError(f"There is no checkpoint {path}; {remedy}.")
    try:
        with safetensors.safe_open(path, "np") as file:
            facts = json.loads(file.metadata()[CHECKPOINT_KEY])
        if facts["format_version"] > CHECKPOINT_VERSION:
            raise PairpickError(
                f"The checkpoint {path} has format version {facts['format_version']}, newer than "
                f"this pairpick's {CHECKPOINT_VERSION}; upgrade pairpick."
            )
        if facts["kind"] != kind:
            raise PairpickError(f"{path} is a checkpoint for the {facts['kind']}; {remedy}.")
        if kind == "embedding" and not (
            facts["trunk"] in TRAINABLE and facts["turns"] in (1, 2, 4)
        ):
            raise PairpickError(f"{path} holds a network that this pairpick lacks; upgrade it.")
        return safetensors.numpy.load_file(path), facts
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        hint = " Plain weights go with --weights." if kind == "embedding" else ""
        raise PairpickError(
            f"{path} is damaged, or not a pairpick checkpoint; {remedy}.{hint}"
        ) from error


def is_checkpoint(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "np") as file:
            return CHECKPOINT_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False
