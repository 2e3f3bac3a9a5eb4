"""The trainable models in torch: (batch, 3, side, side) RGB in 0..1, to one vector a photo."""

from collections import OrderedDict

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from pairpick.embedding.networks import DEVIATION, MEAN, NETWORKS, SIDE, Network
from pairpick.embedding.weights import weights_of
from pairpick.training.paper.checkpoints import fill


class TorchNetwork(nn.Module):
    """`unit` says whether distances are taken between unit vectors or raw ones."""

    def __init__(self, name: str, trunk: nn.Module, unit: bool = True) -> None:
        super().__init__()
        self.name, self.trunk, self.unit = name, trunk, unit

    def standardise(self, images: Tensor) -> Tensor:
        if NETWORKS[self.name].family == "caffenet":  # it has an input layer of its own
            return images
        mean, deviation = images.new_tensor([MEAN, DEVIATION])
        return (images - mean[:, None, None]) / deviation[:, None, None]

    def raw(self, images: Tensor) -> Tensor:
        return self.trunk(self.standardise(images))

    def forward(self, images: Tensor) -> Tensor:
        vectors = self.raw(images).float()
        return functional.normalize(vectors) if self.unit else vectors


def as_images(pixels: Tensor) -> Tensor:
    """(batch, side, side, 3) uint8 as a network's input. The memory stays channels-last."""
    return pixels.permute(0, 3, 1, 2) / 255


class CaffeNet(nn.Sequential):
    """RGB in 0..1 to fc7, (batch, 4096)."""

    def __init__(self) -> None:
        def pool_and_normalise() -> nn.Module:
            return nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5, 1e-4, 0.75))

        layers: OrderedDict[str, nn.Module] = OrderedDict(
            input=_CaffeInput(),
            conv1=nn.Conv2d(3, 96, 11, stride=4),
            after1=pool_and_normalise(),
            conv2=nn.Conv2d(96, 256, 5, padding=2, groups=2),
            after2=pool_and_normalise(),
            conv3=nn.Conv2d(256, 384, 3, padding=1),
            after3=nn.ReLU(),
            conv4=nn.Conv2d(384, 384, 3, padding=1, groups=2),
            after4=nn.ReLU(),
            conv5=nn.Conv2d(384, 256, 3, padding=1, groups=2),
            after5=nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten()),
            fc6=nn.Linear(256 * 6 * 6, 4096),
            after6=nn.ReLU(),
            fc7=nn.Linear(4096, 4096),
            after7=nn.ReLU(),
        )
        super().__init__(layers)


class _CaffeInput(nn.Module):
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, SIDE, SIDE))

    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1) * 255 - self.mean  # BGR, 0 to 255


def empty_trunk(name: str) -> nn.Module:
    """A model without its classifier. Its weights take no memory until they are filled in."""
    with torch.device("meta"):
        if (family := NETWORKS[name].family) == "caffenet":
            return CaffeNet()
        if family == "alexnet":
            trunk = torchvision.models.alexnet(dropout=0.0)
            trunk.classifier = trunk.classifier[:-1]  # up to fc7 and its ReLU
        else:
            trunk = torchvision.models.get_model(name)
            trunk.fc = nn.Identity()
        return trunk


def pretrained(model: Network) -> TorchNetwork:
    fill(trunk := empty_trunk(model.name), weights_of(model), model.files[0], model.name)
    return TorchNetwork(model.name, trunk).eval()
