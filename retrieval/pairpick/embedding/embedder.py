"""A model on a device, seen from the main process, which never loads torch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pairpick.core.errors import PairpickError
from pairpick.embedding import engine
from pairpick.embedding.models import CHECKPOINT, RESNETS, Model
from pairpick.runtime.gpu import find_device
from pairpick.runtime.helper import torch_helper
from pairpick_index import Array

NEEDS_RESNET = "Only a ResNet's fitted fc7 fits in a checkpoint; build with --model resnet18."


@dataclass(frozen=True)
class Embedder:
    model: Model
    device: str

    @classmethod
    def start(cls, model: Model, device: str) -> "Embedder":
        """Load the network. `device` may be "auto"."""
        embedder = cls(model, find_device(device))
        if model.staged:
            engine.session(model)
        else:
            torch_helper().call(_prepare, model, embedder.device)
        return embedder

    def embed(self, inputs: list[Array], threads: int, padded: bool) -> Array:
        if self.model.staged:
            return engine.embed(self.model, inputs, threads)
        return torch_helper().call(
            _embed, self.model, self.device, np.stack(inputs), threads, padded
        )


def _prepare(model: Model, device: str) -> None:
    from pairpick.embedding import inference

    inference.prepare(model, device)


def _embed(model: Model, device: str, pixels: Array, threads: int, padded: bool) -> Array:
    from pairpick.embedding import inference

    return inference.embed(model, device, pixels, threads, padded)


def embed_in_floats(model: Model, pixels: Array) -> Array:
    """One photo's embedding by a staged model, in the arithmetic of a checkpoint."""
    return torch_helper().call(_embed_in_floats, model, pixels)


def _embed_in_floats(model: Model, pixels: Array) -> Array:
    from pairpick.embedding import inference

    return inference.pooled_stages(model, engine.standardised(pixels))


def save_fitted(model: Model, fc7: Array, path: Path) -> None:
    """Runs in the helper. `fc7` is (the model's width, its own), and follows the model."""
    import torch

    from pairpick.embedding.fc7 import Fc7Network, Layout, load_network, save_network
    from pairpick.embedding.networks import pretrained

    layer = torch.tensor(fc7.T)
    if model.name == CHECKPOINT:
        network = load_network(Path(model.files[0]))
        if network.name not in RESNETS:  # their fc7 ends in a ReLU, so two layers are not one
            raise PairpickError(NEEDS_RESNET)
        weight, bias = layer @ network.fc7.weight, layer @ network.fc7.bias
        network.layout = replace(network.layout, unit=True)
    else:
        layout = Layout(model.name, unit=True, turns=1, stages=model.staged)
        network = Fc7Network(layout, pretrained(model.name, model.files).trunk)
        # A checkpoint's stages end with the fourth, which a staged model leaves out.
        weight = torch.nn.functional.pad(layer, (0, network.fc7.in_features - layer.shape[1]))
        bias = torch.zeros(len(layer))
    with torch.no_grad():  # the format's fc7 is wider, and zeros change no distance
        network.fc7.weight.zero_()[: len(layer)], network.fc7.bias.zero_()[: len(layer)] = (
            weight,
            bias,
        )
    save_network(network, path, training={"recipe": "fitted on an index"})
