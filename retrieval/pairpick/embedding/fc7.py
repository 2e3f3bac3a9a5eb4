"""The networks that `train` makes: a trunk that ends in a layer named fc7."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pairpick.core.errors import PairpickError
from pairpick.embedding.checkpoint import read_checkpoint, write_checkpoint
from pairpick.embedding.models import RESNETS, TRAINABLE
from pairpick.embedding.networks import Network, empty_trunk
from pairpick.embedding.weights import fill

FC7_WIDTH = 4096


@dataclass(frozen=True)
class Layout:
    trunk: str
    unit: bool  # D is taken between unit vectors
    turns: int  # the vector is the mean over this many evenly spaced turns of the photo: 1, 2 or 4
    stages: bool  # a ResNet pools its last three stages by generalised mean, not just the last


class _ResNetFc7(nn.Module):
    """fc7 starts as an isometry, so the network starts with the distances of its pooled trunk."""

    def __init__(self, resnet: Any, stages: bool) -> None:
        super().__init__()
        self.resnet, self.stages = resnet, stages
        last = resnet.inplanes
        pooled = last + last // 2 + last // 4 if stages else last
        self.fc7 = nn.Linear(pooled, pooled if stages else FC7_WIDTH)
        (nn.init.eye_ if stages else nn.init.orthogonal_)(self.fc7.weight)
        nn.init.zeros_(self.fc7.bias)

    def forward(self, images: Tensor) -> Tensor:
        net = self.resnet
        return self.fc7(net.pooled_stages(images, (2, 3, 4)) if self.stages else net(images))


class Fc7Network(Network):
    def __init__(self, layout: Layout, trunk: nn.Module) -> None:
        resnet = layout.trunk in RESNETS
        super().__init__(
            layout.trunk, _ResNetFc7(trunk, layout.stages) if resnet else trunk, layout.unit
        )
        self.layout = layout

    @property
    def fc7(self) -> nn.Linear:
        return [layer for layer in self.modules() if isinstance(layer, nn.Linear)][-1]

    @property
    def last_block(self) -> list[nn.Parameter]:
        """Of a ResNet. The AlexNets' fc6 is too large to train on a few photos."""
        if self.name not in RESNETS:
            return []
        return list(list(self.get_submodule("trunk.resnet.layer4").children())[-1].parameters())

    def raw(self, images: Tensor) -> Tensor:
        quarters = range(0, 4, 4 // self.layout.turns)
        turned = (images.rot90(quarter, (2, 3)) if quarter else images for quarter in quarters)
        return torch.stack([self.unturned(view) for view in turned]).mean(0)

    def unturned(self, images: Tensor) -> Tensor:
        return super().raw(images.contiguous(memory_format=torch.channels_last))


def save_network(network: Fc7Network, path: Path, **facts: Any) -> None:
    write_checkpoint(path, "embedding", network.state_dict(), **asdict(network.layout), **facts)


def load_network(path: Path) -> Fc7Network:
    tensors, facts = read_checkpoint(path, "embedding")
    layout = Layout(*map(facts.get, ("trunk", "unit", "turns", "stages")))  # type: ignore[arg-type]
    if layout.trunk not in TRAINABLE or layout.turns not in (1, 2, 4):
        raise PairpickError(f"{path} holds a network that this pairpick lacks; upgrade pairpick.")
    with torch.device("meta"):
        network = Fc7Network(layout, empty_trunk(layout.trunk))
    fill(network, tensors, str(path), layout.trunk)
    return network.eval()
