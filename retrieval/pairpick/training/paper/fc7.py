"""The networks that `train` makes: a trunk that ends in a layer named fc7."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoints import read_checkpoint
from pairpick.embedding.networks import RESNETS
from pairpick.training.paper.checkpoints import fill, write_tensors
from pairpick.training.paper.networks import TorchNetwork, empty_trunk

FC7_WIDTH = 4096
# The only values of these checkpoint facts that can be trained. A checkpoint of format version 1
# may have others, which `embedding/graphs.py` still runs.
PLAIN = {"turns": 1, "stages": False}


class _ResNetFc7(nn.Module):
    """fc7 starts as an isometry, so the network starts with the distances of its pooled trunk."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.resnet, self.fc7 = resnet, nn.Linear(resnet.inplanes, FC7_WIDTH)
        nn.init.orthogonal_(self.fc7.weight)
        nn.init.zeros_(self.fc7.bias)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc7(self.resnet(images))


class Fc7Network(TorchNetwork):
    def __init__(self, name: str, trunk: nn.Module, unit: bool) -> None:
        super().__init__(name, _ResNetFc7(trunk) if name in RESNETS else trunk, unit)

    @property
    def fc7(self) -> nn.Linear:
        return [layer for layer in self.modules() if isinstance(layer, nn.Linear)][-1]

    def raw(self, images: Tensor) -> Tensor:
        return super().raw(images.contiguous(memory_format=torch.channels_last))


def save_network(network: Fc7Network, path: Path, **facts: Any) -> None:
    facts |= {"trunk": network.name, "unit": network.unit, **PLAIN}
    write_tensors(path, "embedding", network.state_dict(), **facts)


def load_network(path: Path) -> Fc7Network:
    tensors, facts = read_checkpoint(path, "embedding")
    if any(facts.get(name) != value for name, value in PLAIN.items()):
        raise PairpickError(
            f"{path} was trained with --turns or --stages, so it indexes photos but can't be "
            f"trained further; start from --init {facts['trunk']}."
        )
    with torch.device("meta"):
        network = Fc7Network(facts["trunk"], empty_trunk(facts["trunk"]), facts["unit"])
    fill(network, tensors, str(path), facts["trunk"])
    return network.eval()
