"""The networks that `train` makes: a trunk that ends in a layer named fc7."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pairpick.embedding.checkpoints import read_checkpoint
from pairpick.embedding.networks import RESNETS
from pairpick.training.checkpoints import fill, write_tensors
from pairpick.training.networks import TorchNetwork, empty_trunk

FC7_WIDTH = 4096


@dataclass(frozen=True)
class Layout:
    trunk: str
    unit: bool  # D is taken between unit vectors
    # Only checkpoints of format version 1 have other values than 1 and False for these.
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
        if not self.stages:
            return self.fc7(net(images))
        maps, pooled = net.layer1(net.maxpool(net.relu(net.bn1(net.conv1(images))))), []
        for stage in (net.layer2, net.layer3, net.layer4):
            cubes = (maps := stage(maps)).float().pow(3).mean((2, 3))
            pooled.append(functional.normalize(cubes.clamp(min=1e-12).pow(1 / 3)))
        return self.fc7(torch.cat(pooled, 1).to(maps.dtype))


class Fc7Network(TorchNetwork):
    def __init__(self, layout: Layout, trunk: nn.Module) -> None:
        resnet = layout.trunk in RESNETS
        super().__init__(
            layout.trunk, _ResNetFc7(trunk, layout.stages) if resnet else trunk, layout.unit
        )
        self.layout = layout

    @property
    def fc7(self) -> nn.Linear:
        return [layer for layer in self.modules() if isinstance(layer, nn.Linear)][-1]

    def raw(self, images: Tensor) -> Tensor:
        quarters = range(0, 4, 4 // self.layout.turns)
        turned = (images.rot90(quarter, (2, 3)) if quarter else images for quarter in quarters)
        return torch.stack([self.unturned(view) for view in turned]).mean(0)

    def unturned(self, images: Tensor) -> Tensor:
        return super().raw(images.contiguous(memory_format=torch.channels_last))


def save_network(network: Fc7Network, path: Path, **facts: Any) -> None:
    write_tensors(path, "embedding", network.state_dict(), **asdict(network.layout), **facts)


def load_network(path: Path) -> Fc7Network:
    tensors, facts = read_checkpoint(path, "embedding")
    layout = Layout(*map(facts.get, ("trunk", "unit", "turns", "stages")))  # type: ignore[arg-type]
    with torch.device("meta"):
        network = Fc7Network(layout, empty_trunk(layout.trunk))
    fill(network, tensors, str(path), layout.trunk)
    return network.eval()
